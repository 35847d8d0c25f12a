"""Reading files into typed tables, and writing tables out."""
