"""Near-duplicate detection for `duplicates.similarity`: vectors, neighbours, the threshold, and the groups."""
