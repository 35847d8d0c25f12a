"""The formula language of `derive` and `expect`. Formulas are parsed and interpreted, and never run as Python.

`parsing` turns a formula into a tree, `functions` and `text` implement its calls, and `steps/derive.py` evaluates it.
"""
