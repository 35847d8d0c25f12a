"""Converting the database records of datasets, jobs and named pipelines into the JSON objects that the API returns.

The objects are plain dicts, whose schemas are in `service_core.documents.resources`. Each has `links` to its routes.
`prefix` starts every link: it is the path under which a proxy serves the API, or an empty string.
"""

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
    return {
        "id": record.id,
        "name": record.name,
        **json.loads(record.summary),
        "created_at": _timestamp(record.created_at),
        "links": links,
    }


def job_json(record: Record, prefix: str, result: dict[str, Any] | None = None) -> dict[str, Any]:
    return {
        "id": record.id,
        "name": record.name,
        "state": record.state,
        "progress": {"stage": record.stage, "done": record.done, "total": record.total},
        "dataset_id": record.dataset_id,
        "test_dataset_id": record.test_dataset_id,
        **{name: _timestamp(getattr(record, name)) for name in ("created_at", "started_at", "finished_at")},
        # A Fragment embeds stored JSON without parsing it. `spec` has every default filled in; `given_spec` is as sent.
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
