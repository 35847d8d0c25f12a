"""What is wrong with a table, and the spec that mends it."""
