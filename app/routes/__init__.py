"""The routes. Their docstrings are what readers of the API see."""
