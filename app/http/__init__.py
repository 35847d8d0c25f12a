"""The HTTP layer that all routes share: bodies, query options, responses, middleware, errors and OpenAPI."""
