"""Each module here, other than `measure`, has a `run()` that prints its figures."""
