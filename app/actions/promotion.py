"""Promotion: pointing a pipeline's name, such as "churn", at a new version or back at an earlier one.

A new version is refused if it would break the name's callers, unless `force` is set. With `if_better`, it is also
refused unless it beats the current version on a given dataset.
"""

from functools import partial
from typing import NamedTuple

from fastapi import Response
from pydantic import ValidationError

from service_core import limits
from service_core.documents.checks import VersionComparison
from service_core.documents.new_rows import NewRowsOptions
from service_core.documents.resources import FromJob, IfBetter, RefusedPromotion, ToVersion
from service_core.field_errors import field_errors_from
from service_core.formats.readers.records import load_json
from service_core.jobs.child import Work
from service_core.pipeline.importing import import_pipeline
from service_core.pipeline.training_rows import TrainingRows
from service_core.problems import Problem, quoted, refuse_if_any
from service_core.storage import pipelines
from service_core.storage.pipelines import NameUpdate, NewVersion
from service_core.storage.records import Record
from service_core.study.promotion import (
    Version,
    breaking_changes,
    chosen_metric,
    compare_versions,
    describe,
    inputs_added,
)

from ..http.bodies import table_body
from ..http.problems import PROBLEM_TYPE
from ..http.resources import pipeline_json
from ..http.responses import json_response
from ..runtime.service import Caller
from ..serving.pipeline_cache import LoadedPipeline
from ..serving.sources import JobSource, load, of_version
from .ingestion import Upload
from .stored_rows import StoredRows, find_rows

_SMALL_BYTES = 1_000  # enough for ids and a metric, and too little for a pipeline
_ATTEMPTS = 20  # at an unconditional move while other requests keep moving the name
_MEMORY_PER_CELL = 24


class _Import(NamedTuple):
    """An exported pipeline that has been validated."""

    document: str
    loaded: LoadedPipeline


class _Candidate(NamedTuple):
    """The version that is proposed for a name: what would be stored, and its parsed pipeline."""

    version: NewVersion
    loaded: LoadedPipeline


async def put(caller: Caller, name: str, *, force: bool) -> Response:
    async with table_body(caller.request, caller.service) as body:
        _check_size(body.n_bytes)
        work = Work(partial(_read_body, body), body.megabytes, "Checking the pipeline", "Fit a smaller model")
        given = await caller.run(work, is_small=body.n_bytes < _SMALL_BYTES)
    if isinstance(given, ToVersion):
        await caller.in_thread(caller.backend.reserve.make_room)
        return await _moved(caller, await caller.query(pipelines.roll_back, name, given.version))
    await caller.in_thread(caller.backend.reserve.require_room_for_new_data)
    if isinstance(given, _Import):
        return await _promote(caller, name, _Candidate(NewVersion(given.document), given.loaded), force)
    candidate = await _candidate_from_job(caller, given.job_id)
    if given.if_better:
        return await _promote_if_better(caller, name, candidate, given.if_better, force)
    return await _promote(caller, name, candidate, force)


def _read_body(body: Upload) -> FromJob | ToVersion | _Import:
    given = load_json(body.read())
    if not isinstance(given, dict) or given.keys().isdisjoint({"job_id", "version", "if_better"}):
        document = import_pipeline(given).model_dump_json()
        return _Import(document, LoadedPipeline.of(document.encode()))
    kind = ToVersion if "version" in given and "job_id" not in given else FromJob
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        refuse_if_any("invalid_request", field_errors_from(error.errors(), given, kind, ""))
        raise


def _check_size(n_bytes: int) -> None:
    if n_bytes > limits.PIPELINE_MB * 2**20:
        detail = f"A named pipeline is limited to {limits.PIPELINE_MB} MB. Fit a smaller model, or fewer columns."
        raise Problem("too_large", detail, status=413)


async def _candidate_from_job(caller: Caller, job_id: str) -> _Candidate:
    stored = await caller.in_thread(partial(JobSource(job_id).find, caller))
    document = await caller.in_thread(stored.read)
    _check_size(len(document))
    version = NewVersion(document.decode(), job_id, await caller.in_thread(stored.read_row_hashes))
    return _Candidate(version, await load(caller, stored))


async def _promote(caller: Caller, name: str, candidate: _Candidate, force: bool) -> Response:
    """Move the name. If another request moves it first, check the candidate again against that version."""
    attempts_left = _ATTEMPTS
    while True:
        current = await _checked_current(caller, name, candidate, force)
        try:
            return await _moved(caller, await _replace(caller, name, current, candidate))
        except Problem as problem:
            attempts_left -= 1
            if problem.details.code != "name_moved" or not attempts_left:
                raise


async def _promote_if_better(
    caller: Caller, name: str, candidate: _Candidate, condition: IfBetter, force: bool
) -> Response:
    # The condition is validated even for a new name, so that a mistake shows on the first run and not on the second.
    rows = await find_rows(caller, condition.dataset_id)
    chosen_metric(candidate.loaded.pipeline, condition.metric)
    current = await _checked_current(caller, name, candidate, force)
    comparison = None
    if current and current.job_id != candidate.version.job_id:
        comparison = await _compare(caller, current, candidate, rows, condition.metric)
        if not comparison.better:
            return _not_better(name, current, comparison)
    return await _moved(caller, await _replace(caller, name, current, candidate), comparison)


async def _checked_current(caller: Caller, name: str, candidate: _Candidate, force: bool) -> Record | None:
    """Return the name's current version, if it has one, and refuse a candidate that would break its callers."""
    current = await caller.query(pipelines.find_if_exists, name)
    if current is None or force:
        return current
    loaded = await load(caller, of_version(caller, current))
    if changes := await caller.in_thread(partial(breaking_changes, loaded.pipeline, candidate.loaded.pipeline)):
        detail = (
            f"This pipeline would break the callers of {quoted(name)}, which stays at version {current.version}. "
            f"{' '.join(changes[:10])} Use another name, or send `force=true` once the callers are ready."
        )
        raise Problem("breaking_change", detail, status=409)
    return current


async def _replace(caller: Caller, name: str, checked: Record | None, candidate: _Candidate) -> NameUpdate:
    """Add the version in one transaction, provided that the name still points at the version that was checked."""

    def is_unchanged(current: Record | None) -> bool:
        return (current and current.id) == (checked and checked.id)

    return await caller.query(
        pipelines.put, name, candidate.version, caller.service.settings.max_storage_mb, is_unchanged
    )


async def _compare(
    caller: Caller, current: Record, candidate: _Candidate, rows: StoredRows, metric: str | None
) -> VersionComparison:
    stored = of_version(caller, current)
    loaded = await load(caller, stored)
    old = _as_version(loaded, await caller.in_thread(stored.read_row_hashes))
    new = _as_version(candidate.loaded, candidate.version.row_hashes)
    width = max(len(old.pipeline.outputs), len(new.pipeline.outputs))
    megabytes = rows.megabytes + rows.n_rows * width * _MEMORY_PER_CELL / 2**20
    megabytes += loaded.megabytes + candidate.loaded.megabytes
    compare = partial(_compare_in_child, old, new, rows, metric)
    return await caller.run(Work(compare, megabytes, "The comparison", "Use a smaller dataset"), is_small=False)


def _as_version(loaded: LoadedPipeline, row_hashes: bytes | None) -> Version:
    return Version(loaded.pipeline, TrainingRows.from_bytes(row_hashes) if row_hashes else None)


def _compare_in_child(current: Version, candidate: Version, rows: StoredRows, metric: str | None) -> VersionComparison:
    return compare_versions(current, candidate, *rows.read(NewRowsOptions()), metric)


def _not_better(name: str, current: Record, comparison: VersionComparison) -> Response:
    detail = f"The job's model is not clearly better, so {quoted(name)} stays at version {current.version}."
    details = Problem("not_better", f"{detail} {describe(comparison)}", status=409).details
    refusal = RefusedPromotion(**details.model_dump(), comparison=comparison)
    return Response(refusal.model_dump_json(), 409, media_type=PROBLEM_TYPE)


async def _moved(caller: Caller, update: NameUpdate, comparison: VersionComparison | None = None) -> Response:
    """Build the response to a promotion, with the input and output columns that it added or removed."""
    stored = of_version(caller, update.current)
    later = (await load(caller, stored)).pipeline
    earlier = (await load(caller, of_version(caller, update.previous))).pipeline if update.previous else later
    earlier_outputs, later_outputs = set(earlier.outputs), set(later.outputs)
    changes = {
        "outputs_added": [column for column in later.outputs if column not in earlier_outputs],
        "outputs_removed": [column for column in earlier.outputs if column not in later_outputs],
        "inputs_added": inputs_added(earlier, later),
        "inputs_removed": inputs_added(later, earlier),
        "comparison": comparison and comparison.model_dump(mode="json"),
    }
    response = json_response(pipeline_json(update.current, caller.prefix) | changes, 200 if update.previous else 201)
    response.headers.update(stored.headers)
    return response
