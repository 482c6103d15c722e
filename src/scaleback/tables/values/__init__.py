"""What the cells of one column say: numbers, units, dates, gaps and words."""
