"""Recorded data in memory: columns, episodes and the memory budget."""
