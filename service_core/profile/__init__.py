"""Finding data problems in a table, and the pieces of spec that fix them."""
