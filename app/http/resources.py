"""Datasets, jobs and named pipelines as the API shows them."""

import datetime as dt
import json
from typing import Any

import orjson

from service_core.storage.records import Record

_OPERATIONS = ("predict", "check", "transform", "inverse_transform")
_JOB_OUTPUTS = ("data", "pipeline", *_OPERATIONS, "changes", "review", "held_out_predictions", "report")


def _timestamp(seconds: float | None) -> dt.datetime | None:
    return None if seconds is None else dt.datetime.fromtimestamp(seconds, dt.UTC)


def _links(path: str, *children: str) -> dict[str, str]:
    return {"self": path} | {child: f"{path}/{child}" for child in children}


def dataset_json(record: Record, prefix: str) -> dict[str, Any]:
    links = _links(f"{prefix}/v1/datasets/{record.id}", "data", "profile")
    fields = {"created_at": _timestamp(record.created_at), "links": links}
    return {"id": record.id, "name": record.name, **json.loads(record.summary), **fields}


def job_json(record: Record, prefix: str, result: dict[str, Any] | None = None) -> dict[str, Any]:
    return {
        "id": record.id,
        "name": record.name,
        "state": record.state,
        "progress": {"stage": record.stage, "done": record.done, "total": record.total},
        "dataset_id": record.dataset_id,
        "test_dataset_id": record.test_dataset_id,
        **{name: _timestamp(getattr(record, name)) for name in ("created_at", "started_at", "finished_at")},
        "spec": orjson.Fragment(record.resolved_spec),
        "given_spec": orjson.Fragment(record.given_spec),
        "error": record.error and orjson.Fragment(record.error),
        "links": _links(f"{prefix}/v1/jobs/{record.id}", "cancel", *_JOB_OUTPUTS),
        "result": result,
    }


def pipeline_json(record: Record, prefix: str) -> dict[str, Any]:
    return {
        "name": record.name,
        "version": record.version,
        "current": bool(record.is_current),
        "job_id": record.job_id,
        "created_at": _timestamp(record.created_at),
        "updated_at": _timestamp(record.updated_at),
        "links": _links(f"{prefix}/v1/pipelines/{record.name}", "versions", *_OPERATIONS),
    }
