"""A cell is published already, or compiled here, or a miss with its reason."""
