"""From rows of features to coefficients."""
