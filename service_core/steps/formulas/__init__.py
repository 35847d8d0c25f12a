"""The formulas of `derive`. They are parsed and interpreted here, and never run as Python."""
