"""`shelf key`."""
