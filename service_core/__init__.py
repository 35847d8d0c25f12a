"""Reading, preprocessing, evaluation and jobs. `foldwise._local` is the way in without a server."""

__version__ = "0.3.0"
