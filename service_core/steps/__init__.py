"""The preprocessing steps, one file each. `base.py` describes the interface that they share.

`clean`, `duplicates`, `derive` and `expect` run once on the whole table, before it is split. The other steps are fitted
again on the training rows of every fold. The remaining modules hold code that the steps call.
"""
