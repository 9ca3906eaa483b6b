"""Builds a file again from its trail, with no recipe folder and past every cache."""
