"""Named pipelines in the database."""

import time

import sqlalchemy as sa

from service_core.storage.database import new_id, upsert
from service_core.storage.records import Record, not_found
from service_core.storage.schema import pipelines

_ABOUT = (pipelines.c.name, pipelines.c.version, pipelines.c.job_id, pipelines.c.updated_at)
_IS_NAMED = (pipelines.c.owner == sa.bindparam("owner")) & (pipelines.c.name == sa.bindparam("name"))
# Built once: constructing a query costs more than running it.
_VERSION = sa.select(pipelines.c.version).where(_IS_NAMED)


def _first(engine: sa.Engine, query: sa.Executable, owner: str, name: str) -> Record:
    with engine.connect() as connection:
        record = connection.execute(query, {"owner": owner, "name": name}).first()
    if record is None:
        raise not_found("pipeline", name)
    return record


def current_version(engine: sa.Engine, owner: str, name: str) -> str:
    return str(_first(engine, _VERSION, owner, name).version)


def document(engine: sa.Engine, owner: str, name: str) -> str:
    return str(_first(engine, sa.select(pipelines.c.pipeline).where(_IS_NAMED), owner, name).pipeline)


def by_name(engine: sa.Engine, owner: str) -> list[Record]:
    with engine.connect() as connection:
        return list(connection.execute(sa.select(*_ABOUT).where(pipelines.c.owner == owner).order_by("name")))


def put(engine: sa.Engine, owner: str, name: str, pipeline_json: str, job_id: str | None) -> tuple[Record, bool]:
    """The record, and whether the name is new."""
    key = {"owner": owner, "name": name}
    facts = {"version": new_id(), "job_id": job_id, "updated_at": time.time()}
    with engine.begin() as connection:
        is_new = connection.execute(_VERSION, key).first() is None
        upsert(connection, pipelines, **key, **facts, pipeline=pipeline_json)
        return connection.execute(sa.select(*_ABOUT).where(_IS_NAMED), key).one(), is_new


def delete(engine: sa.Engine, owner: str, name: str) -> None:
    with engine.begin() as connection:
        if not connection.execute(pipelines.delete().where(_IS_NAMED), {"owner": owner, "name": name}).rowcount:
            raise not_found("pipeline", name)
