"""The types that all other parts share: columns, events and sinks. Workers are sent them too."""
