"""The HTTP service and the command line.

This folder is installed as `foldwise_server`, since most projects have an `app` of their own. So its imports of
itself are relative.
"""
