"""What a file is, what changed, and whether a release is sound. Pages, commands, notes and JSON only render these."""
