"""A request becomes a frozen plan of cells and keys, which can be saved."""
