"""Datasets, jobs and named pipelines as the API shows them."""

import datetime as dt
import json
from typing import Any, Literal

import orjson

from service_core.document import Document
from service_core.jobs.records import Record
from service_core.jobs.result import JobResult
from service_core.pipeline.spec import Spec
from service_core.problems import ProblemDetails
from service_core.tables.dataset import DatasetSummary

_JOB_OUTPUTS = ("data", "pipeline", "transform", "inverse_transform", "changes", "held_out_predictions", "report")


class Dataset(DatasetSummary):
    """A stored table, and how it was read."""

    id: str
    """The dataset's id."""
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
    """The fits made so far."""
    total: int
    """The most fits that the job can need. It is known before the job runs."""


class Job(Document):
    """One run of a spec on a dataset."""

    id: str
    """The job's id."""
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    """Where it stands. The last three are final."""
    progress: Progress
    """How far it has come."""
    dataset_id: str
    """The dataset. Rows that were sent with the job are stored as one."""
    test_dataset_id: str | None
    """The separate test dataset, if there is one."""
    created_at: dt.datetime
    """When it was accepted."""
    started_at: dt.datetime | None
    """When a worker first took it."""
    finished_at: dt.datetime | None
    """When it ended."""
    spec: Spec
    """The spec with every default filled in."""
    error: ProblemDetails | None
    """Why it failed."""
    links: dict[str, str]
    """The paths of this job and of its outputs."""
    result: JobResult | None
    """What it found. Null until it has succeeded, and in lists."""


class JobList(Document):
    """Jobs, the newest first, without their results."""

    items: list[Job]
    """This page's jobs."""
    next: str | None
    """The address of the next page, or null."""


class NamedPipeline(Document):
    """A stable name for a fitted pipeline."""

    name: str
    """The name."""
    version: str
    """Changes each time that the name is set."""
    job_id: str | None
    """The job that it was set from, which may have been deleted since. Null if it was imported."""
    updated_at: dt.datetime
    """When it was last set."""
    links: dict[str, str]
    """The paths of the pipeline and its transforms."""


class NamedPipelineList(Document):
    """Named pipelines, by name."""

    items: list[NamedPipeline]
    """All of them."""
    next: str | None
    """Always null: the list is not paged."""


class FromJob(Document):
    """Take a finished job's pipeline."""

    job_id: str
    """The job."""


class Health(Document):
    """A probe's answer."""

    status: Literal["ok"]
    """Anything else is an error response."""


def _moment(seconds: float | None) -> dt.datetime | None:
    return None if seconds is None else dt.datetime.fromtimestamp(seconds, dt.UTC)


def _links(path: str, *children: str) -> dict[str, str]:
    return {"self": path} | {child: f"{path}/{child}" for child in children}


def dataset_json(record: Record) -> dict[str, Any]:
    facts = {"created_at": _moment(record.created_at), "links": _links(f"/v1/datasets/{record.id}", "data", "profile")}
    return {"id": record.id, **json.loads(record.summary), **facts}


def job_json(record: Record, result: dict[str, Any] | None = None) -> dict[str, Any]:
    return {
        "id": record.id,
        "state": record.state,
        "progress": {"stage": record.stage, "done": record.done, "total": record.total},
        "dataset_id": record.dataset_id,
        "test_dataset_id": record.test_dataset_id,
        **{name: _moment(getattr(record, name)) for name in ("created_at", "started_at", "finished_at")},
        "spec": orjson.Fragment(record.resolved_spec),
        "error": record.error and orjson.Fragment(record.error),
        "links": _links(f"/v1/jobs/{record.id}", "cancel", *_JOB_OUTPUTS),
        "result": result,
    }


def pipeline_json(record: Record) -> dict[str, Any]:
    return {
        "name": record.name,
        "version": record.version,
        "job_id": record.job_id,
        "updated_at": _moment(record.updated_at),
        "links": _links(f"/v1/pipelines/{record.name}", "transform", "inverse_transform"),
    }
