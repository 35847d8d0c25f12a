"""Models, metrics, cross-validation, bias and variance, and search."""
