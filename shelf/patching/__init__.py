"""A recipe's patches as commits: `shelf edit`, `shelf bump` and `shelf outdated`."""
