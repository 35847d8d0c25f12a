"""Reading, preprocessing, evaluation and jobs. `service_core.notebook` is the way in without a server."""

__version__ = "0.2.0"
