"""Ways to show a fitted model: text, plots, a report and exported equations."""
