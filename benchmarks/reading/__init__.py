"""Reading files, beside ASE."""
