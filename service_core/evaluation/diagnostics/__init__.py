"""Diagnostics explain a pipeline's scores. `base` defines one, `registry` lists them, and each other module is one."""
