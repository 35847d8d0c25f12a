"""Splits, fold schemes and the bootstrap: which rows each fit trains on and predicts."""
