"""Finding the table in a file: its header, its rows, and what is neither."""
