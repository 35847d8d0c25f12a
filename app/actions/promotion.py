"""Promotion: pointing a pipeline's name, such as "churn", at a new version or back at an earlier one.

A new version is refused if it would break the name's callers, unless `force` is set. With `if_better`, it is also
refused unless it beats the current version on a given dataset. To break callers is to make a request that works now
fail or change its meaning, for example by needing a new input column.

`caller` is the authenticated request. Its `query` calls a storage function for the request's owner, and its `run` runs
work in a thread if that is small, or else in a child process. A version's row hashes identify its training rows.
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
from service_core.pipeline.training_rows import TrainingRowHashes
from service_core.problems import Problem, quoted, refuse_if_any
from service_core.storage import pipelines
from service_core.storage.pipelines import NameUpdate, NewVersion
from service_core.storage.records import Record
from service_core.study.promotion import (
    Version,
    breaking_changes,
    chosen_metric,
    compare_versions,
    describe_comparison,
    inputs_added,
)

from ..http.bodies import table_body
from ..http.problems import PROBLEM_TYPE
from ..http.resources import pipeline_json
from ..http.responses import json_response
from ..runtime.service import Caller
from ..serving.pipeline_cache import LoadedPipeline
from ..serving.sources import JobSource, load, stored_version
from .ingestion import Upload
from .stored_rows import StoredRows, find_rows

_SMALL_BODY_BYTES = 1_000  # enough for ids and a metric, and too little for a pipeline
_MAX_ATTEMPTS = 20  # how often to try a promotion while concurrent requests keep changing the current version
_MEMORY_BYTES_PER_CELL = 24  # estimated, for each cell of the transformed rows in a comparison
_MAX_LISTED_CHANGES = 10


class _ImportedPipeline(NamedTuple):
    """An exported pipeline that was sent as the request's body: its validated JSON, and its parsed form."""

    document: str
    loaded: LoadedPipeline


class _Candidate(NamedTuple):
    """The version that is proposed for a name: what would be stored, and its parsed pipeline."""

    version: NewVersion
    loaded: LoadedPipeline


async def put(caller: Caller, name: str, *, force: bool) -> Response:
    """Handle `PUT /v1/pipelines/{name}`, whose body holds a job's id, an exported pipeline or a version's number."""
    async with table_body(caller.request, caller.service) as body:
        _check_size(body.n_bytes)
        work = Work(partial(_read_body, body), body.megabytes, name="Checking the pipeline", fix="Fit a smaller model")
        requested = await caller.run(work, is_small=body.n_bytes < _SMALL_BODY_BYTES)
    if isinstance(requested, ToVersion):
        # A rollback stores no new data, so on a full disk it may use reserved space.
        await caller.in_thread(caller.backend.reserve.make_room)
        return await _promotion_response(
            caller, await caller.query(pipelines.point_at_version, name, requested.version)
        )
    await caller.in_thread(caller.backend.reserve.require_room_for_new_data)
    if isinstance(requested, _ImportedPipeline):
        return await _promote(caller, name, _Candidate(NewVersion(requested.document), requested.loaded), force)
    candidate = await _candidate_from_job(caller, requested.job_id)
    if requested.if_better:
        return await _promote_if_better(caller, name, candidate, requested.if_better, force)
    return await _promote(caller, name, candidate, force)


def _read_body(body: Upload) -> FromJob | ToVersion | _ImportedPipeline:
    """Tell the three kinds of body apart by their keys, and validate the one that was sent."""
    parsed = load_json(body.read())
    if not isinstance(parsed, dict) or parsed.keys().isdisjoint({"job_id", "version", "if_better"}):
        document = import_pipeline(parsed).model_dump_json()
        return _ImportedPipeline(document, LoadedPipeline.of(document.encode()))
    body_type = ToVersion if "version" in parsed and "job_id" not in parsed else FromJob
    try:
        return body_type.model_validate(parsed)
    except ValidationError as error:
        refuse_if_any("invalid_request", field_errors_from(error.errors(), parsed, body_type, prefix=""))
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
    """Make the candidate the current version. If another request changes that first, check again and retry."""
    attempts_left = _MAX_ATTEMPTS
    while True:
        current = await _current_if_compatible(caller, name, candidate, force)
        try:
            return await _promotion_response(caller, await _add_version(caller, name, current, candidate))
        except Problem as problem:
            attempts_left -= 1
            if problem.details.code != "name_moved" or not attempts_left:
                raise


async def _promote_if_better(
    caller: Caller, name: str, candidate: _Candidate, condition: IfBetter, force: bool
) -> Response:
    """Promote the candidate if it beats the current version on the condition's dataset, and otherwise answer 409.

    There is no comparison if the name is new, or if its current version comes from the same job. Unlike `_promote`,
    this does not retry if another request changes the current version meanwhile.
    """
    # The condition is validated even for a new name, so that a mistake shows on the first run and not on the second.
    rows = await find_rows(caller, condition.dataset_id)
    chosen_metric(candidate.loaded.pipeline, condition.metric)  # raises for an unknown metric
    current = await _current_if_compatible(caller, name, candidate, force)
    comparison = None
    if current and current.job_id != candidate.version.job_id:
        comparison = await _compare(caller, current, candidate, rows, condition)
        if not comparison.better:
            return _not_better_response(name, current, comparison)
    return await _promotion_response(caller, await _add_version(caller, name, current, candidate), comparison)


async def _current_if_compatible(caller: Caller, name: str, candidate: _Candidate, force: bool) -> Record | None:
    """Return the current version, or None for a new name. Without `force`, refuse a breaking candidate."""
    current = await caller.query(pipelines.find_if_exists, name)
    if current is None or force:
        return current
    loaded = await load(caller, stored_version(caller, current))
    if changes := await caller.in_thread(partial(breaking_changes, loaded.pipeline, candidate.loaded.pipeline)):
        detail = (
            f"This pipeline would break the callers of {quoted(name)}, which stays at version {current.version}. "
            f"{' '.join(changes[:_MAX_LISTED_CHANGES])} "
            "Use another name, or send `force=true` once the callers are ready."
        )
        raise Problem("breaking_change", detail, status=409)
    return current


async def _add_version(caller: Caller, name: str, expected_current: Record | None, candidate: _Candidate) -> NameUpdate:
    """Store the candidate as the current version. Raise `name_moved` if `expected_current` is no longer current."""

    def is_unchanged(current: Record | None) -> bool:
        return (current and current.id) == (expected_current and expected_current.id)

    return await caller.query(
        pipelines.put, name, candidate.version, caller.service.settings.max_storage_mb, is_unchanged
    )


async def _compare(
    caller: Caller, current: Record, candidate: _Candidate, rows: StoredRows, condition: IfBetter
) -> VersionComparison:
    """Score the current version and the candidate on `rows` in a child process, leaving out their training rows."""
    stored = stored_version(caller, current)
    loaded = await load(caller, stored)
    old = _as_version(loaded, await caller.in_thread(stored.read_row_hashes))
    new = _as_version(candidate.loaded, candidate.version.row_hashes)
    width = max(len(old.pipeline.outputs), len(new.pipeline.outputs))
    megabytes = rows.megabytes + rows.n_rows * width * _MEMORY_BYTES_PER_CELL / 2**20
    megabytes += loaded.megabytes + candidate.loaded.megabytes
    compare = partial(_compare_in_child, old, new, rows, condition)
    return await caller.run(
        Work(compare, megabytes, name="The comparison", fix="Use a smaller dataset"), is_small=False
    )


def _as_version(loaded: LoadedPipeline, row_hashes: bytes | None) -> Version:
    return Version(loaded.pipeline, TrainingRowHashes.from_bytes(row_hashes) if row_hashes else None)


def _compare_in_child(current: Version, candidate: Version, rows: StoredRows, condition: IfBetter) -> VersionComparison:
    raw, options = rows.read(NewRowsOptions(on_invalid=condition.on_invalid))
    return compare_versions(current, candidate, raw, options, condition.metric)


def _not_better_response(name: str, current: Record, comparison: VersionComparison) -> Response:
    detail = f"The job's model is not clearly better, so {quoted(name)} stays at version {current.version}."
    details = Problem("not_better", f"{detail} {describe_comparison(comparison)}", status=409).details
    refusal = RefusedPromotion(**details.model_dump(), comparison=comparison)
    return Response(refusal.model_dump_json(), 409, media_type=PROBLEM_TYPE)


async def _promotion_response(
    caller: Caller, update: NameUpdate, comparison: VersionComparison | None = None
) -> Response:
    """Build the response to a promotion, with the input and output columns that it added or removed."""
    stored = stored_version(caller, update.current)
    later = (await load(caller, stored)).pipeline
    earlier = (await load(caller, stored_version(caller, update.previous))).pipeline if update.previous else later
    earlier_outputs, later_outputs = set(earlier.outputs), set(later.outputs)
    changes = {
        "outputs_added": [column for column in later.outputs if column not in earlier_outputs],
        "outputs_removed": [column for column in earlier.outputs if column not in later_outputs],
        "inputs_added": inputs_added(earlier, later),
        "inputs_removed": inputs_added(later, earlier),
        "comparison": comparison and comparison.model_dump(mode="json"),
    }
    response = json_response(pipeline_json(update.current, caller.prefix) | changes, 200 if update.previous else 201)
    response.headers.update(stored.headers)  # the version's number, as `x-foldwise-version`
    return response
