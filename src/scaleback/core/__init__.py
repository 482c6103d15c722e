"""Numbers only: nothing in this package reads a file or prints."""
