"""The HTTP service and the command line.

`routes` declares the endpoints and `actions` implements them, with `http` for requests and responses and `serving` for
stored pipelines. `runtime` starts the processes, and `cli` is the `foldwise` command.

This folder is installed as `foldwise_server`, since most projects have an `app` of their own. Its modules therefore use
relative imports for each other.
"""
