"""Lists of the libraries that are slow to import, for long-running processes to load ahead of time.

Other code imports these libraries inside the functions that use them, so that commands start quickly.
"""

from importlib import import_module

# The service loads these at start, because its threads need them to check small jobs and to transform new rows.
FOR_REQUESTS = (
    "pandas",
    "scipy.cluster.hierarchy",
    "scipy.interpolate",
    "scipy.linalg",
    "scipy.sparse",
    "scipy.sparse.csgraph",
    "scipy.special",
    "sklearn.feature_extraction.text",
    "sklearn.impute",
    "sklearn.metrics",
    "sklearn.model_selection",
    "sklearn.neighbors",
    "sparse_dot_topn",
)
# The fork server loads these, so that the child processes which run jobs start with them already imported.
FOR_FITS = (
    *FOR_REQUESTS,
    "imblearn.over_sampling",
    "imblearn.under_sampling",
    "scipy.optimize",
    "sklearn.calibration",
    "sklearn.cluster",
    "sklearn.decomposition",
    "sklearn.ensemble",
    "sklearn.feature_selection",
    "sklearn.linear_model",
    "sklearn.svm",
)


def load(names: tuple[str, ...]) -> None:
    for name in names:
        import_module(name)
