"""Choosing a pipeline: no search, a grid search, or the automatic search."""
