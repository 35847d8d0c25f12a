"""One file for each family of models: what a user writes, and what a fit learned."""
