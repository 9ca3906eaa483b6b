"""Fills the compiler cache ahead of a build: by a survey, by shards, and from the store."""
