"""Applying stored pipelines to new rows: finding and caching a pipeline, its operations, and their estimated cost."""
