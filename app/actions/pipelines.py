from functools import partial

from fastapi import Response
from pydantic import ValidationError

from service_core import limits
from service_core.documents.resources import FromJob, ToVersion
from service_core.formats.readers.records import load_json
from service_core.jobs.child import Work
from service_core.pipeline.importing import import_pipeline
from service_core.problems import Problem
from service_core.storage import pipelines
from service_core.storage.pipelines import NameUpdate
from service_core.storage.records import Record

from ..http.bodies import table_body
from ..http.resources import pipeline_json
from ..http.responses import JSON, as_download, json_response
from ..runtime.service import Caller
from ..serving.sources import JobSource, NamedSource, load, of_version
from .ingestion import Upload

_SMALL_BYTES = 1_000  # an id, or a number


def _list(caller: Caller, records: list[Record]) -> Response:
    return json_response({"items": [pipeline_json(record, caller.prefix) for record in records], "next": None})


async def list_current(caller: Caller) -> Response:
    return _list(caller, await caller.query(pipelines.list_current))


async def versions(caller: Caller, name: str) -> Response:
    return _list(caller, await caller.query(pipelines.list_versions, name))


async def put(caller: Caller, name: str) -> Response:
    async with table_body(caller.request, caller.service) as body:
        _check_size(body.n_bytes)
        work = Work(partial(_read_body, body), body.megabytes, "Checking the pipeline", "Fit a smaller model")
        given = await caller.run(work, is_small=body.n_bytes < _SMALL_BYTES)
    current, previous = await _set_current(caller, name, given)
    outputs = await _outputs(caller, current)
    earlier = await _outputs(caller, previous) if previous else outputs
    changes = {
        "outputs_added": [column for column in outputs if column not in earlier],
        "outputs_removed": [column for column in earlier if column not in outputs],
    }
    response = json_response(pipeline_json(current, caller.prefix) | changes, 200 if previous else 201)
    response.headers.update(of_version(caller, current).headers)
    return response


async def _set_current(caller: Caller, name: str, given: FromJob | ToVersion | str) -> NameUpdate:
    quota = caller.service.settings.max_storage_mb
    if isinstance(given, ToVersion):
        await caller.in_thread(caller.backend.reserve.make_room)
        return await caller.query(pipelines.roll_back, name, given.version)
    await caller.in_thread(caller.backend.reserve.require_room_for_new_data)
    if isinstance(given, str):
        return await caller.query(pipelines.put, name, given, None, quota)
    document = await caller.in_thread(lambda: JobSource(given.job_id).find(caller).read())
    _check_size(len(document))
    return await caller.query(pipelines.put, name, document.decode(), given.job_id, quota)


async def _outputs(caller: Caller, version: Record) -> dict[str, None]:
    loaded = await load(caller, of_version(caller, version))
    return dict.fromkeys(loaded.pipeline.outputs)


async def show(caller: Caller, source: NamedSource | JobSource, *, download: bool = False) -> Response:
    stored = await caller.in_thread(partial(source.find, caller))
    response = Response(await caller.in_thread(stored.read), headers=JSON | stored.headers)
    return as_download(response, stored.name, "pipeline", "json" if download else None)


async def delete(caller: Caller, name: str, version: int | None) -> None:
    await caller.in_thread(caller.backend.reserve.make_room)
    await caller.query(pipelines.delete, name, version)


def _check_size(n_bytes: int) -> None:
    if n_bytes > limits.PIPELINE_MB * 2**20:
        detail = f"A named pipeline is limited to {limits.PIPELINE_MB} MB. Fit a smaller model, or fewer columns."
        raise Problem("too_large", detail, status=413)


def _read_body(body: Upload) -> FromJob | ToVersion | str:
    """Parse the body of a PUT. An exported pipeline is validated, and returned as JSON text."""
    given = load_json(body.read())
    if not isinstance(given, dict) or given.keys().isdisjoint({"job_id", "version"}):
        return import_pipeline(given).model_dump_json()
    try:
        return FromJob.model_validate(given) if "job_id" in given else ToVersion.model_validate(given)
    except ValidationError:
        detail = 'Send {"job_id": "..."} alone, {"version": 1} alone, or an exported pipeline.'
        raise Problem("invalid_request", detail, pointer="/job_id" if "job_id" in given else "/version") from None
