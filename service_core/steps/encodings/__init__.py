"""What each method of `encode` learns. The rule that chooses among them is in `steps/encode.py`."""
