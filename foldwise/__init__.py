"""Leak-free preprocessing, cross-validation and bias/variance estimates, in your own process or over HTTP.

`run` cleans a table and evaluates a model on it, `profile` describes a table and suggests a spec, and `load` opens
a saved pipeline. `Preprocessor` is a spec's steps as a scikit-learn transformer, and `Client` calls a running
service. The types of their results, such as `JobResult` and `Profile`, can be imported from here too.

>>> import foldwise
>>> run = foldwise.run("examples/rentals.csv", {"target": "rent"})
>>> predictions = run.predict("examples/new_rentals.csv")
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from service_core import __version__

if TYPE_CHECKING:
    from foldwise._pipeline import Pipeline, load
    from foldwise._reading import ReadTable, profile, read
    from foldwise._run import Report, Run, run
    from foldwise.client import Client, FoldwiseError
    from foldwise.transformer import Preprocessor
    from service_core.documents.analysis import BiasVariance, Diagnosis, Effect, Importance, SearchResult
    from service_core.documents.checks import BatchCheck, ExpectationResult, JobComparison, VersionComparison
    from service_core.documents.datasets import DatasetSummary
    from service_core.documents.notices import FieldError, Notice, ProblemDetails
    from service_core.documents.profile import ColumnProfile, Finding, Missingness, Profile
    from service_core.documents.resources import Dataset, Job, NamedPipeline, Repointed
    from service_core.documents.result import JobResult
    from service_core.documents.scores import CrossValidation, HoldOutScores, MetricScores
    from service_core.pipeline.saved import FittedPipeline
    from service_core.pipeline.spec import Spec
    from service_core.problems import Problem

__all__ = [
    "BatchCheck",
    "BiasVariance",
    "Client",
    "ColumnProfile",
    "CrossValidation",
    "Dataset",
    "DatasetSummary",
    "Diagnosis",
    "Effect",
    "ExpectationResult",
    "FieldError",
    "Finding",
    "FittedPipeline",
    "FoldwiseError",
    "HoldOutScores",
    "Importance",
    "Job",
    "JobComparison",
    "JobResult",
    "MetricScores",
    "Missingness",
    "NamedPipeline",
    "Notice",
    "Pipeline",
    "Preprocessor",
    "Problem",
    "ProblemDetails",
    "Profile",
    "ReadTable",
    "Repointed",
    "Report",
    "Run",
    "SearchResult",
    "Spec",
    "VersionComparison",
    "__version__",
    "load",
    "profile",
    "read",
    "run",
]

# A module is imported when one of its names is first used, so a program that only needs `Client` stays light.
_NAMES_BY_MODULE = {
    "foldwise._pipeline": ["Pipeline", "load"],
    "foldwise._reading": ["ReadTable", "profile", "read"],
    "foldwise._run": ["Report", "Run", "run"],
    "foldwise.client": ["Client", "FoldwiseError"],
    "foldwise.transformer": ["Preprocessor"],
    "service_core.documents.analysis": ["BiasVariance", "Diagnosis", "Effect", "Importance", "SearchResult"],
    "service_core.documents.checks": ["BatchCheck", "ExpectationResult", "JobComparison", "VersionComparison"],
    "service_core.documents.datasets": ["DatasetSummary"],
    "service_core.documents.notices": ["FieldError", "Notice", "ProblemDetails"],
    "service_core.documents.profile": ["ColumnProfile", "Finding", "Missingness", "Profile"],
    "service_core.documents.resources": ["Dataset", "Job", "NamedPipeline", "Repointed"],
    "service_core.documents.result": ["JobResult"],
    "service_core.documents.scores": ["CrossValidation", "HoldOutScores", "MetricScores"],
    "service_core.pipeline.saved": ["FittedPipeline"],
    "service_core.pipeline.spec": ["Spec"],
    "service_core.problems": ["Problem"],
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use (PEP 562), and cache it in this module."""
    defining_module = next((module for module, names in _NAMES_BY_MODULE.items() if name in names), None)
    if defining_module is None:
        raise AttributeError(f"module 'foldwise' has no attribute {name!r}")
    import_module(defining_module)
    from foldwise._publishing import publish

    # `publish` makes a type present itself as `foldwise.X`. Do that for the names of every module imported so far,
    # since a user meets types without asking for them: `run` returns a `Run` and raises a `Problem`.
    for module in _NAMES_BY_MODULE.keys() & set(sys.modules):
        for public_name in _NAMES_BY_MODULE[module]:
            globals()[public_name] = publish(getattr(import_module(module), public_name))
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
