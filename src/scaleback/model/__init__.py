"""Fitted models and scalings, and their saved form."""
