"""Applying stored pipelines to new rows."""
