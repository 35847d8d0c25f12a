"""The models, one family to a file. Each has a `Model` with the user's parameters, and a `Fitted` with what it
learned."""
