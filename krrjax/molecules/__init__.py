"""The `Molecules` container, readers, SMILES embedding and data sets."""
