"""A job as one self-contained HTML page."""
