"""A raw wheel is stamped, verified, loaded and uploaded, unless its payload is published already."""
