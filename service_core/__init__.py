"""The private core of foldwise: reading, preprocessing, evaluation and jobs.

Nothing here is public API, and any name may change between releases. Programs import `foldwise` instead.
"""

__version__ = "0.3.0"
