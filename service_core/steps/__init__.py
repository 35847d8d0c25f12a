"""The preprocessing steps, one file each. `base.py` describes the interface that they share."""
