"""Writes, bounds and reads recordings as folders. docs/folders.md has their layout."""
