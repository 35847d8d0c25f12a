"""Taking in files and checking jobs. These need the store but no database, so large ones can run in a child."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, ValidationError

from service_core.documents.base import Document, optional
from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.documents.notices import Mistake
from service_core.evaluation.tasks import seconds_per_fit
from service_core.formats.dataset import build_dataset
from service_core.formats.finding.records import load_json, table_from_json
from service_core.formats.raw_table import RawTable
from service_core.formats.source import FOR_JSON, check_options_apply, is_packed, read_source
from service_core.jobs.attempt import load_plan
from service_core.jobs.queue import Estimate, Submission
from service_core.mistakes import validation_mistakes
from service_core.pipeline.spec import Spec
from service_core.problems import refuse_if_any
from service_core.storage.database import new_id
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files
from service_core.storage.tables import save_dataset
from service_core.study.schedule import most_fits


@dataclass(frozen=True)
class Upload:
    """A request's body or file. A large one waits on disk."""

    content: bytes | Path
    content_type: str
    most_bytes: int
    name: str | None = None  # of the file, in a form

    @property
    def is_heavy(self) -> bool:
        return isinstance(self.content, Path) or is_packed(self.content)

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content

    def table(self, options: ReadOptions, expected: Collection[str] = ()) -> RawTable:
        return read_source(self.read(), options, self.content_type, most_bytes=self.most_bytes, expected=expected)


class InlineTable(Document):
    """A table in pandas' `orient="split"`."""

    model_config = ConfigDict(extra="ignore")

    columns: list[str]
    """The columns' names."""
    data: list[list[Any]]
    """The rows."""


class JobRequest(Document):
    """A spec, and either `dataset_id` or `data`."""

    spec: Spec
    """What to do. `{"target": "churn"}` is a whole spec."""
    dataset_id: str | None = optional()
    """A dataset that was uploaded before."""
    data: list[dict[str, Any]] | InlineTable | None = optional()
    """The rows themselves. They are stored as a new dataset."""
    test_dataset_id: str | None = optional()
    """A dataset that takes the place of the test part. It needs no target."""


class _Envelope(Document):
    """A JobRequest whose large parts are checked later, by the code that knows them."""

    spec: Any
    dataset_id: str | None = None
    data: Any = None
    test_dataset_id: str | None = None


def store_upload(files: Files, upload: Upload, options: ReadOptions) -> StoredDataset:
    return _store(files, upload.table(options), options)


def _store(files: Files, raw: RawTable, options: ReadOptions) -> StoredDataset:
    dataset = build_dataset(raw, options)
    dataset_id = new_id()
    save_dataset(files, dataset_id, dataset)
    return StoredDataset(dataset_id, dataset.summary)


def submission_from_json(files: Files, body: Upload, options: ReadOptions) -> Submission:
    given = _envelope(load_json(body.read()), has_file=False)
    if given.data is None:
        return _for_stored_dataset(given, options)
    check_options_apply(options, FOR_JSON - {"encoding"}, "rows that are sent as `data`")
    return _submission(given, _store(files, table_from_json(given.data, ReadReport(format="json")), options))


def submission_from_form(files: Files, fields: dict[str, Any], file: Upload | None, options: ReadOptions) -> Submission:
    if "spec" in fields:
        fields = fields | {"spec": load_json(fields["spec"], "`spec`")}
    given = _envelope(fields, has_file=file is not None)
    if file is None:
        return _for_stored_dataset(given, options)
    return _submission(given, store_upload(files, file, options))


def _for_stored_dataset(given: _Envelope, options: ReadOptions) -> Submission:
    check_options_apply(options, (), "a dataset, which was read when it was uploaded")
    return _submission(given, None)


def _envelope(body: Any, *, has_file: bool) -> _Envelope:
    mistakes = []
    try:
        given = _Envelope.model_validate(body)
    except ValidationError as error:
        mistakes = validation_mistakes(error.errors(), body, _Envelope, "")
    if isinstance(body, dict) and has_file + sum(body.get(key) is not None for key in ("dataset_id", "data")) != 1:
        message = "Send the rows in exactly one way: as `dataset_id`, as `data`, or as a multipart `file`."
        mistakes.append(Mistake(pointer="/dataset_id", message=message))
    refuse_if_any("invalid_request", mistakes)
    return given


def _submission(given: _Envelope, new: StoredDataset | None) -> Submission:
    # What the request means, so that a retry with another multipart boundary or key order is still the same.
    meaning = [given.spec, new.summary.sha256 if new else given.dataset_id, given.test_dataset_id]
    request_hash = hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()
    return Submission(given.spec, new.id if new else given.dataset_id or "", given.test_dataset_id, request_hash, new)


def estimate_job(files: Files, spec: Any, dataset: StoredDataset, test_dataset: StoredDataset | None) -> Estimate:
    """Everything that can be checked without fitting."""
    plan = load_plan(files, spec, dataset, test_dataset)
    fits = most_fits(plan)
    return Estimate(plan.spec.model_dump_json(), fits, fits * seconds_per_fit(plan, plan.candidates[0]))
