"""Signs what goes into a store, and says what may be believed of all that comes out."""
