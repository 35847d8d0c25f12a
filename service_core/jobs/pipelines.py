"""Fitted pipelines by job or by name. Each use asks the database, so a delete or a repoint counts on every replica."""

import time
from functools import lru_cache

import sqlalchemy as sa

from service_core.jobs.backend import Backend
from service_core.jobs.outputs import require_outputs
from service_core.jobs.records import Record, not_found
from service_core.pipeline.fitted import FittedPipeline
from service_core.storage.database import new_id, upsert
from service_core.storage.schema import jobs, pipelines

_CACHED_PIPELINES = 64
_ABOUT = (pipelines.c.name, pipelines.c.version, pipelines.c.job_id, pipelines.c.updated_at)
_IS_NAMED = (pipelines.c.owner == sa.bindparam("owner")) & (pipelines.c.name == sa.bindparam("name"))
# Built once: constructing a query costs more than running it.
_JOB_OUTPUTS = sa.select(jobs.c.state, jobs.c.outputs).where(
    jobs.c.owner == sa.bindparam("owner"), jobs.c.id == sa.bindparam("id")
)
_VERSION = sa.select(pipelines.c.version).where(_IS_NAMED)


class Pipelines:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # Keyed by what never changes: an attempt's folder, or a version.
        self._from_folder = lru_cache(_CACHED_PIPELINES)(self._load_folder)
        self._from_version = lru_cache(_CACHED_PIPELINES)(self._load_version)

    def _first(self, query: sa.Executable, noun: str, **key: str) -> Record:
        with self._backend.engine.connect() as connection:
            record = connection.execute(query, key).first()
        if record is None:
            raise not_found(noun, key["id" if noun == "job" else "name"])
        return record

    def _load_folder(self, folder: str) -> FittedPipeline:
        return FittedPipeline.model_validate_json(self._backend.files.get(f"{folder}/pipeline.json"))

    def _load_version(self, owner: str, name: str, version: str) -> FittedPipeline:
        # If the name was repointed since `version` was read, this is the newer pipeline, which is just as right.
        return FittedPipeline.model_validate_json(self.find(owner, name).pipeline)

    def of_job(self, owner: str, job_id: str) -> FittedPipeline:
        job = self._first(_JOB_OUTPUTS, "job", owner=owner, id=job_id.replace("\0", " "))
        return self._from_folder(require_outputs(job_id, job.state, job.outputs))

    def named(self, owner: str, name: str) -> FittedPipeline:
        return self._from_version(owner, name, self._first(_VERSION, "pipeline", owner=owner, name=name).version)

    def find(self, owner: str, name: str) -> Record:
        return self._first(pipelines.select().where(_IS_NAMED), "pipeline", owner=owner, name=name)

    def all(self, owner: str) -> list[Record]:
        with self._backend.engine.connect() as connection:
            return list(connection.execute(sa.select(*_ABOUT).where(pipelines.c.owner == owner).order_by("name")))

    def put(self, owner: str, name: str, pipeline_json: str, job_id: str | None) -> tuple[Record, bool]:
        """The record, and whether the name is new."""
        key = {"owner": owner, "name": name}
        with self._backend.engine.begin() as connection:
            is_new = connection.execute(_VERSION, key).first() is None
            facts = {"version": new_id(), "job_id": job_id, "updated_at": time.time()}
            upsert(connection, pipelines, **key, **facts, pipeline=pipeline_json)
            return connection.execute(sa.select(*_ABOUT).where(_IS_NAMED), key).one(), is_new

    def delete(self, owner: str, name: str) -> None:
        with self._backend.engine.begin() as connection:
            if not connection.execute(pipelines.delete().where(_IS_NAMED), {"owner": owner, "name": name}).rowcount:
                raise not_found("pipeline", name)
