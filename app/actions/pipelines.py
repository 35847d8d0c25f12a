"""The work behind the routes that list, export and delete named pipelines. `promotion.py` adds their versions.

A named pipeline is a stable name, such as "churn", for a series of fitted versions, one of which is current.
"""

from functools import partial

from fastapi import Response

from service_core.storage import pipelines

from ..http.resources import pipeline_json
from ..http.responses import JSON, as_download, json_response
from ..runtime.service import Caller
from ..serving.sources import JobSource, NamedSource


async def list_current(caller: Caller) -> Response:
    records = await caller.query(pipelines.list_current)
    return json_response({"items": [pipeline_json(record, caller.prefix) for record in records], "next": None})


async def versions(caller: Caller, name: str) -> Response:
    records = await caller.query(pipelines.list_versions, name)
    items = [pipeline_json(record, caller.prefix) | {"job_exists": bool(record.job_exists)} for record in records]
    return json_response({"items": items, "next": None})


async def show(caller: Caller, source: NamedSource | JobSource, *, download: bool = False) -> Response:
    """Answer with the stored JSON of a named pipeline or of a job's pipeline. With `download`, as a file to save."""
    stored = await caller.in_thread(partial(source.find, caller))
    response = Response(await caller.in_thread(stored.read), headers=JSON | stored.headers)
    return as_download(response, stored.name, "pipeline", "json" if download else None)


async def delete(caller: Caller, name: str, version: int | None) -> None:
    """Delete one version of a name or, if `version` is None, the name with all its versions."""
    # Even a delete writes to the database, so on a full disk some reserved space is released first.
    await caller.in_thread(caller.backend.reserve.make_room)
    await caller.query(pipelines.delete, name, version)
