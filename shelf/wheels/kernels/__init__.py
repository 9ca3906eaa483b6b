"""Each kernel of a wheel: what its code object says of it, its name, and whether the host registers it."""
