"""Typing a table's cells: numbers, units, dates and labels."""
