"""A cell becomes a raw wheel and its record."""
