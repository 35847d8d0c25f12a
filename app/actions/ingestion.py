"""Parsing uploaded tables and job requests, and validating a job before it is queued.

The dataset and job routes call these functions once a body has arrived. They use the file store but never the database,
so they can run in a child process. A request is "small" if it is sure to be quick. It then runs in a thread, which
saves starting a process.

A job request becomes a `Submission` for the queue: its spec, which describes the pipeline, and its datasets' ids.
"""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, ValidationError

from service_core import limits
from service_core.documents.base import Document, optional
from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.documents.notices import FieldError
from service_core.field_errors import field_errors_from
from service_core.formats.blocks import may_have_blocks, read_blocks
from service_core.formats.dataset import build_dataset
from service_core.formats.raw_table import Blocks, RawTable
from service_core.formats.readers.records import load_json, table_from_json
from service_core.formats.source import JSON_OPTIONS, check_options_apply, is_packed, read_source
from service_core.jobs.attempt import load_plan
from service_core.jobs.queue import Estimate, Submission
from service_core.pipeline.checks import estimate_width
from service_core.pipeline.spec import Spec, read_spec
from service_core.problems import Problem, refuse_if_any
from service_core.storage.datasets import NewDataset, StoredDataset
from service_core.storage.files import Files
from service_core.storage.tables import dataset_folder, save_dataset
from service_core.study.schedule import estimate_seconds, max_fits
from service_core.study.sizing import SpecSize

from ..http.queries import MAX_NAME_LENGTH
from ..serving.text_cost import max_characters, pattern_ops

_MEMORY_PER_UPLOADED_BYTE = 8
_SIGNATURE_BYTES = 1 << 16  # how much of a file's start is read to guess its format
# The limits of a small request: the arithmetic operations to validate a job, the characters of an upload, and the
# stored size of a job's datasets.
_SMALL_PLANNING_OPS = 2_000_000
_SMALL_CHARACTERS = 256_000
_SMALL_STORED_BYTES = 256 << 10


@dataclass(frozen=True)
class Upload:
    """A request's body, or the file in its form. `content` is its bytes or, if it is large, a temporary file's path."""

    content: bytes | Path
    content_type: str
    max_bytes: int  # the limit on what a compressed file may unpack to
    name: str | None = None  # of the file, in a form

    @property
    def n_bytes(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)

    @property
    def is_small(self) -> bool:
        """Whether reading it is sure to be quick. A compressed file may unpack to any size."""
        if isinstance(self.content, Path) or is_packed(self.content):
            return False
        return max_characters(self.content) <= _SMALL_CHARACTERS

    @property
    def megabytes(self) -> float:
        """Estimate the memory needed to read this upload."""
        return _MEMORY_PER_UPLOADED_BYTE * self.n_bytes / 2**20

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content

    def table(self, options: ReadOptions, expected: Collection[str] = ()) -> RawTable:
        """Parse the whole file into untyped cells. The `expected` column names help to locate its header."""
        return read_source(self.read(), options, self.content_type, max_bytes=self.max_bytes, expected=expected)

    def blocks(self, options: ReadOptions, expected: Collection[str]) -> Blocks:
        """Parse the file as `table` does, but a batch of rows at a time if its format allows."""
        return read_blocks(self.content, options, self.content_type, max_bytes=self.max_bytes, expected=expected)

    @property
    def has_blocks(self) -> bool:
        """Whether this is a large file in a format that seems readable in blocks, a batch of rows at a time."""
        if not isinstance(self.content, Path):
            return False
        with self.content.open("rb") as file:
            return may_have_blocks(file.read(_SIGNATURE_BYTES), self.content_type)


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
    """The pipeline and its evaluation. `{"target": "churn"}` is a complete spec."""
    dataset_id: str | None = optional()
    """A dataset that was uploaded before."""
    data: list[dict[str, Any]] | InlineTable | None = optional()
    """The rows themselves. They are stored as a new dataset."""
    test_dataset_id: str | None = optional()
    """A dataset to use as the test set, in place of a test split. It needs no target."""
    name: str | None = optional(max_length=MAX_NAME_LENGTH)
    """A name to know the job by. Default: the dataset's."""


class _Envelope(Document):
    """A JobRequest whose `spec` and `data` are not validated yet. The spec and table readers do that later."""

    spec: Any
    dataset_id: str | None = None
    data: Any = None
    test_dataset_id: str | None = None
    name: str | None = optional(max_length=MAX_NAME_LENGTH)


class DatasetSlot(NamedTuple):
    """Where an upload will be stored. The id is chosen in advance, so that a killed child's files can be removed."""

    files: Files
    dataset_id: str


def store_upload(slot: DatasetSlot, upload: Upload, options: ReadOptions, name: str | None = None) -> NewDataset:
    """Parse an upload, type its columns and save it in the file store. It is not yet added to the database."""
    return _store(slot, upload.table(options), options, name or upload.name)


def _store(slot: DatasetSlot, raw: RawTable, options: ReadOptions, name: str | None) -> NewDataset:
    dataset = build_dataset(raw, options)
    save_dataset(slot.files, slot.dataset_id, dataset)
    n_bytes = slot.files.size_of(dataset_folder(slot.dataset_id))
    return NewDataset(StoredDataset(slot.dataset_id, dataset.summary), n_bytes, printable_name(name))


def printable_name(name: str | None) -> str | None:
    """Drop a name's unprintable characters and cut it to the maximum length. Return None if nothing is left."""
    return "".join(filter(str.isprintable, name or ""))[:MAX_NAME_LENGTH] or None


def submission_from_json(slot: DatasetSlot, body: Upload, options: ReadOptions) -> Submission:
    """Parse a job request that was sent as JSON. Rows in its `data` are stored in `slot`."""
    envelope = _validate_envelope(load_json(body.read()), has_file=False)
    if envelope.data is None:
        return _submission_for_stored_dataset(envelope, options)
    # Refuse all reading options but those of a JSON file. The body is decoded already, so `encoding` is refused too.
    check_options_apply(options, JSON_OPTIONS - {"encoding"}, "rows that are sent as `data`")
    raw = table_from_json(envelope.data, ReadReport(format="json"))
    return _submission(envelope, _store(slot, raw, options, name=None))


def submission_from_form(
    slot: DatasetSlot, fields: dict[str, Any], file: Upload | None, options: ReadOptions
) -> Submission:
    """Parse a job request that was sent as a multipart form. Its `file`, if it has one, is stored in `slot`."""
    if "spec" in fields:
        fields = fields | {"spec": load_json(fields["spec"], "`spec`")}
    envelope = _validate_envelope(fields, has_file=file is not None)
    if file is None:
        return _submission_for_stored_dataset(envelope, options)
    return _submission(envelope, store_upload(slot, file, options))


def _submission_for_stored_dataset(envelope: _Envelope, options: ReadOptions) -> Submission:
    # Refuse every reading option, since none can have an effect.
    check_options_apply(options, (), "a dataset, which was read when it was uploaded")
    return _submission(envelope, new_dataset=None)


def _validate_envelope(body: Any, *, has_file: bool) -> _Envelope:
    """Validate the top-level keys of a job request, and require that its rows were sent in exactly one way."""
    errors = []
    try:
        envelope = _Envelope.model_validate(body)
    except ValidationError as error:
        errors = field_errors_from(error.errors(), body, _Envelope, "")
    if isinstance(body, dict):
        n_row_sources = sum([has_file, body.get("dataset_id") is not None, body.get("data") is not None])
        if n_row_sources != 1:
            cause = "The rows were sent twice" if n_row_sources else "No file and no rows were sent"
            message = f"{cause}. Send them in exactly one way: as `dataset_id`, as `data`, or as a multipart `file`."
            errors.append(FieldError(pointer="/dataset_id", message=message))
    refuse_if_any("invalid_request", errors)
    if len(json.dumps(envelope.spec, ensure_ascii=False)) > limits.SPEC_MB * 2**20:
        detail = f"A spec is limited to {limits.SPEC_MB} MB. Let one rule name several `columns`, or shorten its lists."
        raise Problem("too_large", detail, status=413)
    return envelope


def _submission(envelope: _Envelope, new_dataset: NewDataset | None) -> Submission:
    # The hash tells whether a repeated Idempotency-Key comes with the same request. It covers the parsed request, so
    # a retry with another multipart boundary or key order still matches.
    rows_identity = new_dataset.stored.summary.sha256 if new_dataset else envelope.dataset_id
    request_identity = [envelope.spec, rows_identity, envelope.test_dataset_id]
    request_hash = hashlib.sha256(json.dumps(request_identity, sort_keys=True).encode()).hexdigest()
    dataset_id = new_dataset.stored.id if new_dataset else envelope.dataset_id or ""
    return Submission(
        envelope.spec, dataset_id, envelope.test_dataset_id, request_hash, new_dataset, printable_name(envelope.name)
    )


def are_checks_small(spec: Any, dataset: StoredDataset, test_dataset: StoredDataset | None, n_bytes: int) -> bool:
    """Return whether validating a job is sure to be quick, without loading any rows. Refuse a spec over a size limit.

    `n_bytes` is the stored size of the datasets. They are compressed, so that size does not bound the length of their
    text, and a spec with a regular expression or a formula is never small.
    """
    summary = dataset.summary
    size = SpecSize.checked(read_spec(spec, dict.fromkeys(column.name for column in summary.columns)), summary.n_rows)
    n_rows = summary.n_rows + (test_dataset.summary.n_rows if test_dataset else 0)
    if n_bytes > _SMALL_STORED_BYTES or pattern_ops(spec):
        return False
    return size.planning_ops(n_rows, len(summary.columns)) <= _SMALL_PLANNING_OPS


def estimate_job(files: Files, spec: Any, dataset: StoredDataset, test_dataset: StoredDataset | None) -> Estimate:
    """Run every check that needs no fitting, and estimate the job's fits, time and size."""
    plan = load_plan(files, spec, dataset, test_dataset)
    fits = max_fits(plan)
    # A plan has one candidate pipeline, or several under a grid search. The widest after encoding sets the size.
    encoded_width = max(
        estimate_width(candidate.spec, plan.parts_of(candidate).inputs) for candidate in plan.candidates
    )
    cells = max(dataset.n_cells, dataset.summary.n_rows * encoded_width) + (test_dataset.n_cells if test_dataset else 0)
    # The plan's spec has every default filled in.
    return Estimate(plan.spec.model_dump_json(), fits, estimate_seconds(plan), cells)
