"""`search.auto`: the candidates that it generates, its rounds, and how it blends them. docs/auto.md has the method."""
