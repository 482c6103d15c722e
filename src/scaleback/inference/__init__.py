"""How far to trust a fit, worked out after it is solved."""
