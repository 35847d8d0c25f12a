"""The methods of the `encode` step: how each is fitted and applied. `steps/encode.py` chooses among them."""
