"""A table again, with computed columns in it."""
