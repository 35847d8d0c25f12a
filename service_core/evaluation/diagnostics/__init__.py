"""Diagnostics are the checks and measurements that follow a job's cross-validation, and explain its scores.

`base` defines a diagnostic, and `registry` lists them all. The `variance_*` modules are the estimators that
`bias_variance` uses, and each other module is one diagnostic.
"""
