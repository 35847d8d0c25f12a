"""The API's resources (datasets, jobs and named pipelines), and the request bodies that change them.

A job runs a spec, which describes a pipeline, on a dataset. A named pipeline is a stable name for a fitted pipeline, as
in a model registry: the name has numbered versions, and points at the current one.
"""

import datetime as dt
from typing import Any, Literal

from pydantic import Field

from service_core.documents.base import Document, optional
from service_core.documents.checks import VersionComparison
from service_core.documents.datasets import DatasetSummary
from service_core.documents.notices import ProblemDetails
from service_core.documents.result import JobResult
from service_core.documents.tables import OnInvalid


class Dataset(DatasetSummary):
    """A stored table, and how it was read."""

    id: str
    """The dataset's id."""
    name: str | None = None
    """The name that the user gave the dataset, or else its file's name."""
    created_at: dt.datetime
    """When it was uploaded."""
    links: dict[str, str]
    """The paths of this dataset, its rows and its profile."""


class DatasetList(Document):
    """Datasets, the newest first."""

    items: list[Dataset]
    """This page's datasets."""
    next: str | None
    """The address of the next page, or null."""


class Progress(Document):
    """How far a job has come."""

    stage: str
    """`queued`, `preparing`, `evaluating`, `summarising`, or the state that it ended in."""
    done: int
    """The number of model fits that are done."""
    total: int
    """The largest number of fits that the job can need. It is known before the job runs."""


class Job(Document):
    """One run of a spec on a dataset."""

    id: str
    """The job's id."""
    name: str | None = None
    """The name that the user gave the job, or else its dataset's name."""
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    """The job's state. `succeeded`, `failed` and `cancelled` are final."""
    progress: Progress
    """The job's stage, and the number of fits that are done."""
    dataset_id: str
    """The id of the job's dataset. Rows that were sent with the job are stored as a new dataset."""
    test_dataset_id: str | None
    """The id of the separate test dataset, or null."""
    created_at: dt.datetime
    """When it was accepted."""
    started_at: dt.datetime | None
    """When a worker first started the job. Null while it is queued."""
    finished_at: dt.datetime | None
    """When it ended."""
    spec: dict[str, Any]
    """The spec with every default filled in."""
    given_spec: dict[str, Any] = {}
    """The spec as it was sent."""
    error: ProblemDetails | None
    """The problem that made the job fail, or null."""
    links: dict[str, str]
    """The paths of this job and of its outputs."""
    result: JobResult | None
    """The scores, diagnostics and warnings. Null until the job has succeeded, and in lists."""


class JobList(Document):
    """Jobs, the newest first, without their results."""

    items: list[Job]
    """This page's jobs."""
    next: str | None
    """The address of the next page, or null."""


class NamedPipeline(Document):
    """One version of a named pipeline."""

    name: str
    """The pipeline's name."""
    version: int
    """The version's number, from 1. A name never reuses a number."""
    current: bool
    """Whether this is the version that the name points at."""
    job_id: str | None
    """The job that fitted this version, which may have been deleted since. Null if the version was imported."""
    job_exists: bool | None = optional()
    """In a list of a name's versions, whether that job is still stored."""
    created_at: dt.datetime
    """When this version was added."""
    updated_at: dt.datetime
    """When the name was last pointed at a version."""
    links: dict[str, str]
    """The paths of the name, its versions and its operations."""


class Repointed(NamedPipeline):
    """The version that a name now points at, and how it differs from the one before."""

    outputs_added: list[str]
    """Output columns that are new. They shift the positions of those after them."""
    outputs_removed: list[str]
    """Output columns that are gone."""
    inputs_added: list[str] = []
    """Columns that new rows must now have, and did not need before."""
    inputs_removed: list[str] = []
    """Columns that new rows no longer need."""
    comparison: VersionComparison | None = None
    """With `if_better`, the scores of both versions. Null if there was no other version to compare with."""


class RefusedPromotion(ProblemDetails):
    """The error response when a name was not pointed at the new version."""

    comparison: VersionComparison | None = optional()
    """For `not_better`, the scores of both versions."""


class NamedPipelineList(Document):
    """The current version of each named pipeline, sorted by name, or all versions of one name."""

    items: list[NamedPipeline]
    """All the items."""
    next: str | None
    """Always null: the list is not paged."""


class IfBetter(Document):
    """Point the name at the job's model only if it is significantly better than the current version on a dataset."""

    dataset_id: str
    """The id of a labelled dataset to score both models on. Rows that either was trained on are left out."""
    metric: str | None = optional(max_length=100)
    """Any metric of the task. Default: `mse` for regression, and `brier` for classification."""
    on_invalid: OnInvalid = "error"
    """`missing` imputes a cell that cannot be read as its column's type, instead of refusing the dataset."""


class FromJob(Document):
    """Add a finished job's pipeline as a new version, and point the name at it."""

    job_id: str
    """The id of a job that has succeeded."""
    if_better: IfBetter | None = optional()
    """A condition on moving the name. A name that does not exist yet is created without a comparison."""


class ToVersion(Document):
    """Point the name at a version that it already has."""

    version: int = Field(ge=1, le=2**31 - 1, strict=True)
    """The version's number."""


class Renaming(Document):
    """A new name for a dataset or a job."""

    name: str = Field(min_length=1, max_length=200)
    """The new name."""


class Health(Document):
    """The response to a liveness or readiness check."""

    status: Literal["ok"]
    """Always `ok`. A check that fails gives an error response."""
