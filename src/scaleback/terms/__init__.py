"""Terms: how a table's columns become a model's features."""
