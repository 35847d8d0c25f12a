"""The pydantic models of the API's JSON bodies. Their docstrings become the OpenAPI descriptions.

They need only pydantic, so that the client loads nothing heavier. Throughout, a spec is the user's description of a
pipeline, and a job is one run of a spec on a dataset.
"""
