from functools import partial

from fastapi import Response

from service_core.formats.finding.records import load_json
from service_core.pipeline.importing import import_pipeline
from service_core.problems import Problem
from service_core.storage import pipelines

from ..answers import JSON, json_response
from ..bodies import table_body
from ..intake import Upload
from ..resources import pipeline_json
from ..service import Caller


async def by_name(caller: Caller) -> Response:
    records = await caller.query(pipelines.by_name)
    return json_response({"items": [pipeline_json(record) for record in records], "next": None})


async def put(caller: Caller, name: str) -> Response:
    service = caller.service
    async with table_body(caller.request, service) as body:
        job_id, exported = await service.run(partial(_job_or_export, body), heavy=body.is_heavy)
    if job_id is not None:
        exported = await service.run(lambda: service.pipelines.of_job(caller.owner, job_id).model_dump_json())
    record, is_new = await caller.query(pipelines.put, name, exported, job_id)
    return json_response(pipeline_json(record), 201 if is_new else 200)


async def show(caller: Caller, name: str) -> Response:
    return Response(await caller.query(pipelines.document, name), headers=JSON)


async def delete(caller: Caller, name: str) -> None:
    await caller.query(pipelines.delete, name)


def _job_or_export(body: Upload) -> tuple[str | None, str]:
    given = load_json(body.read())
    if not isinstance(given, dict) or "job_id" not in given:
        return None, import_pipeline(given).model_dump_json()
    if len(given) > 1 or not isinstance(given["job_id"], str):
        raise Problem("invalid_request", 'Send {"job_id": "..."} alone, or an exported pipeline.', pointer="/job_id")
    return given["job_id"], ""
