"""The models, one family to a file: a `Model` holds the user's parameters, and a `Fitted` holds what a fit learned."""
