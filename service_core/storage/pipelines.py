"""Named pipelines in the database. A name points at one of its versions, which never change."""

import time
from collections.abc import Callable
from typing import NamedTuple

import sqlalchemy as sa

from service_core import limits
from service_core.problems import Problem, quoted, require_at_most
from service_core.storage import owners
from service_core.storage.database import new_id, purge_deleted, upsert
from service_core.storage.records import Record, not_found
from service_core.storage.schema import deleted_versions
from service_core.storage.schema import pipeline_names as names
from service_core.storage.schema import pipeline_versions as versions

_OF_NAME = (versions.c.owner == sa.bindparam("owner")) & (versions.c.name == sa.bindparam("name"))
_JOINED = versions.join(names, (names.c.owner == versions.c.owner) & (names.c.name == versions.c.name))
_IS_CURRENT = versions.c.version == names.c.version
_METADATA = sa.select(
    *(column for column in versions.c if column.name not in ("pipeline", "row_hashes")),
    names.c.updated_at,
    _IS_CURRENT.label("is_current"),
).select_from(_JOINED)
# Built once: constructing a query costs more than running it.
_CURRENT = _METADATA.where(_OF_NAME, _IS_CURRENT)
_NUMBERED = _METADATA.where(_OF_NAME, versions.c.version == sa.bindparam("number"))


class NewVersion(NamedTuple):
    pipeline: str  # as JSON
    job_id: str | None = None  # None for an import
    row_hashes: bytes | None = None


class NameUpdate(NamedTuple):
    """The versions that a name points at after and before a change."""

    current: Record
    previous: Record | None


def _find(connection: sa.Connection, owner: str, name: str, version: int | None = None) -> Record | None:
    key = {"owner": owner, "name": name}
    if version is None:
        return connection.execute(_CURRENT, key).first()
    return connection.execute(_NUMBERED, key | {"number": version}).first()


def _require(connection: sa.Connection, owner: str, name: str, version: int | None = None) -> Record:
    if record := _find(connection, owner, name, version):
        return record
    if version is None or _find(connection, owner, name) is None:
        raise not_found("pipeline", name)
    detail = f"The pipeline {quoted(name)} has no version {version}. Its `/versions` lists those that it has."
    raise Problem("not_found", detail, status=404)


def find(engine: sa.Engine, owner: str, name: str, version: int | None = None) -> Record:
    """Fetch a version's metadata, by default that of the current version."""
    with engine.connect() as connection:
        return _require(connection, owner, name, version)


def find_if_exists(engine: sa.Engine, owner: str, name: str) -> Record | None:
    with engine.connect() as connection:
        return _find(connection, owner, name)


def row_hashes(engine: sa.Engine, record: Record) -> bytes | None:
    query = sa.select(versions.c.row_hashes).where(_OF_NAME, versions.c.id == record.id)
    with engine.connect() as connection:
        stored: bytes | None = connection.scalar(query, {"owner": record.owner, "name": record.name})
        return stored


def document(engine: sa.Engine, record: Record) -> bytes:
    query = sa.select(versions.c.pipeline).where(_OF_NAME, versions.c.id == record.id)
    with engine.connect() as connection:
        text = connection.scalar(query, {"owner": record.owner, "name": record.name})
    if text is None:
        raise not_found("pipeline", record.name)
    return str(text).encode()


def list_current(engine: sa.Engine, owner: str) -> list[Record]:
    with engine.connect() as connection:
        return list(
            connection.execute(_METADATA.where(versions.c.owner == owner, _IS_CURRENT).order_by(versions.c.name))
        )


def list_versions(engine: sa.Engine, owner: str, name: str) -> list[Record]:
    with engine.connect() as connection:
        _require(connection, owner, name)
        query = _METADATA.where(_OF_NAME).order_by(versions.c.version.desc())
        return list(connection.execute(query, {"owner": owner, "name": name}))


def put(
    engine: sa.Engine,
    owner: str,
    name: str,
    new: NewVersion,
    quota_mb: float | None = None,
    may_replace: Callable[[Record | None], bool] = lambda current: True,
) -> NameUpdate:
    """Add a version and point the name at it.

    Setting a name to what it already holds adds no version, so a request can be repeated. `may_replace` is called
    under the lock with the current version, so that a caller can insist on the one that it has checked.
    """
    key = {"owner": owner, "name": name}
    with owners.locked(engine, owner) as connection:
        previous = _find(connection, owner, name)
        if previous and previous.job_id == new.job_id:
            is_same = sa.select(versions.c.pipeline == new.pipeline).where(_OF_NAME, versions.c.id == previous.id)
            if connection.scalar(is_same, key):
                return NameUpdate(previous, previous)
        if not may_replace(previous):
            detail = f"Another request changed {quoted(name)} while this version was checked. Send the request again."
            raise Problem("name_moved", detail, status=409)
        count = connection.scalar(sa.select(sa.func.count()).where(_OF_NAME), key) or 0
        require_at_most(count + 1, limits.VERSIONS, "A name's number of versions", "Delete some, with `?version=`.", "")
        number = _highest_number(connection, owner, name) + 1
        n_bytes = len(new.pipeline) + len(new.row_hashes or b"")
        fields = {"id": new_id(), "version": number, "created_at": time.time(), "stored_bytes": n_bytes}
        connection.execute(versions.insert().values(**key, **fields, **new._asdict()))
        owners.require_within_quota(connection, owner, quota_mb)
        return NameUpdate(_set_current(connection, owner, name, number), previous)


def _highest_number(connection: sa.Connection, owner: str, name: str) -> int:
    """Return the highest version number that a name has ever had, or 0."""
    key = {"owner": owner, "name": name}
    existing = connection.scalar(sa.select(sa.func.max(versions.c.version)).where(_OF_NAME), key)
    deleted = connection.scalar(sa.select(deleted_versions.c.highest).filter_by(**key))
    return max(existing or 0, deleted or 0)


def roll_back(engine: sa.Engine, owner: str, name: str, version: int) -> NameUpdate:
    with owners.locked(engine, owner) as connection:
        _require(connection, owner, name, version)
        previous = _require(connection, owner, name)
        return NameUpdate(_set_current(connection, owner, name, version), previous)


def _set_current(connection: sa.Connection, owner: str, name: str, version: int) -> Record:
    upsert(connection, names, owner=owner, name=name, version=version, updated_at=time.time())
    return _require(connection, owner, name)


def delete(engine: sa.Engine, owner: str, name: str, version: int | None = None) -> None:
    """Delete one version, or the name with all of its versions."""
    key = {"owner": owner, "name": name}
    with owners.locked(engine, owner) as connection:
        record = _require(connection, owner, name, version)
        upsert(connection, deleted_versions, **key, highest=_highest_number(connection, owner, name))
        if version is None:
            connection.execute(versions.delete().where(_OF_NAME), key)
            connection.execute(names.delete().where(names.c.owner == owner, names.c.name == name))
        elif record.is_current:
            detail = f"Version {version} is the current one. Move the name to another first, or delete the whole name."
            raise Problem("version_in_use", detail, status=409)
        else:
            connection.execute(versions.delete().where(_OF_NAME, versions.c.id == record.id), key)
    purge_deleted(engine)
