"""The HTTP endpoints. Each declares its options and responses, and leaves the work to `actions`.

An endpoint's docstring is its description in the OpenAPI document, so it is written for the API's users.
"""
