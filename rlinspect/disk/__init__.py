"""Writes, bounds and reads recordings as folders. docs/stored-formats.md has their layout."""
