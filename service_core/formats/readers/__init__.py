"""One reader for each file format, and the rules that find the table among titles, notes and totals."""
