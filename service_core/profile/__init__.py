"""Profiling a table: column summaries, tests of missingness, data problems, and suggested fixes.

A fix is a piece of spec, which is the user's JSON description of a pipeline.
"""
