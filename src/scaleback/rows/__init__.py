"""Rows of numbers: blocks, their sources and summaries, and the arithmetic done per row."""
