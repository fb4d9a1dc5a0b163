"""What SMILES cost, how good intervals are, and the memory of a long prediction."""
