"""The database queries of named pipelines, which work like a model registry.

A name belongs to an owner (a tenant), and has numbered versions. Each version is a fitted pipeline that never changes.
The name points at one of them, the current version. Every change takes the owner's lock.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import sqlalchemy as sa

from service_core import limits
from service_core.problems import Problem, quoted, require_at_most
from service_core.storage import owners
from service_core.storage.database import new_id, purge_deleted, upsert
from service_core.storage.records import Record, not_found
from service_core.storage.schema import deleted_versions, jobs
from service_core.storage.schema import pipeline_names as names
from service_core.storage.schema import pipeline_versions as versions

# Selects one name's versions. A query that uses it is run with the parameters `owner` and `name`.
_MATCHES_NAME = (versions.c.owner == sa.bindparam("owner")) & (versions.c.name == sa.bindparam("name"))
_VERSIONS_WITH_NAMES = versions.join(names, (names.c.owner == versions.c.owner) & (names.c.name == versions.c.name))
_IS_CURRENT = versions.c.version == names.c.version
_SELECT_METADATA = sa.select(
    *(column for column in versions.c if column.name not in ("pipeline", "row_hashes")),
    names.c.updated_at,
    _IS_CURRENT.label("is_current"),
).select_from(_VERSIONS_WITH_NAMES)
# Built once: constructing a query costs more than running it.
_SELECT_CURRENT = _SELECT_METADATA.where(_MATCHES_NAME, _IS_CURRENT)
_SELECT_BY_NUMBER = _SELECT_METADATA.where(_MATCHES_NAME, versions.c.version == sa.bindparam("number"))


class NewVersion(NamedTuple):
    pipeline: str  # as JSON
    job_id: str | None = None  # None for an import
    row_hashes: bytes | None = None  # of the training rows, so that a comparison of versions can leave those rows out


class NameUpdate(NamedTuple):
    """The versions that a name points at after and before a change."""

    current: Record
    previous: Record | None


def _find(connection: sa.Connection, owner: str, name: str, version: int | None = None) -> Record | None:
    key = {"owner": owner, "name": name}
    if version is None:
        return connection.execute(_SELECT_CURRENT, key).first()
    return connection.execute(_SELECT_BY_NUMBER, key | {"number": version}).first()


def _require(connection: sa.Connection, owner: str, name: str, version: int | None = None) -> Record:
    """Fetch a version's metadata, or raise a 404 that says whether the name or only the version is missing."""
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
    """Fetch the hashes of a version's training rows, or None if it has none, as after an import."""
    query = sa.select(versions.c.row_hashes).where(_MATCHES_NAME, versions.c.id == record.id)
    with engine.connect() as connection:
        stored: bytes | None = connection.scalar(query, {"owner": record.owner, "name": record.name})
        return stored


def document(engine: sa.Engine, record: Record) -> bytes:
    """Fetch a version's fitted pipeline, as JSON."""
    query = sa.select(versions.c.pipeline).where(_MATCHES_NAME, versions.c.id == record.id)
    with engine.connect() as connection:
        text = connection.scalar(query, {"owner": record.owner, "name": record.name})
    if text is None:
        raise not_found("pipeline", record.name)
    return str(text).encode()


def list_current(engine: sa.Engine, owner: str) -> list[Record]:
    with engine.connect() as connection:
        return list(
            connection.execute(_SELECT_METADATA.where(versions.c.owner == owner, _IS_CURRENT).order_by(versions.c.name))
        )


def list_versions(engine: sa.Engine, owner: str, name: str) -> list[Record]:
    with engine.connect() as connection:
        _require(connection, owner, name)
        job_exists = sa.exists().where(jobs.c.id == versions.c.job_id).label("job_exists")
        query = _SELECT_METADATA.add_columns(job_exists).where(_MATCHES_NAME).order_by(versions.c.version.desc())
        return list(connection.execute(query, {"owner": owner, "name": name}))


def put(
    engine: sa.Engine,
    owner: str,
    name: str,
    new_version: NewVersion,
    quota_mb: float | None = None,
    may_replace: Callable[[Record | None], bool] = lambda current: True,
) -> NameUpdate:
    """Add a version and point the name at it.

    If the current version is already this pipeline, nothing is added, so a request can be repeated. `may_replace` is
    called under the lock, with the current version or None. If it returns False, the request gets a 409. That lets a
    caller make sure that the version which it compared against is still the current one.
    """
    key = {"owner": owner, "name": name}
    with owners.locked(engine, owner) as connection:
        previous = _find(connection, owner, name)
        if previous and previous.job_id == new_version.job_id:
            is_same = sa.select(versions.c.pipeline == new_version.pipeline).where(
                _MATCHES_NAME, versions.c.id == previous.id
            )
            if connection.scalar(is_same, key):
                return NameUpdate(previous, previous)
        if not may_replace(previous):
            detail = f"Another request changed {quoted(name)} while this version was checked. Send the request again."
            raise Problem("name_moved", detail, status=409)
        n_versions = connection.scalar(sa.select(sa.func.count()).where(_MATCHES_NAME), key) or 0
        require_at_most(
            n_versions + 1, limits.VERSIONS, "A name's number of versions", "Delete some, with `?version=`.", ""
        )
        number = _highest_number(connection, owner, name) + 1
        n_bytes = len(new_version.pipeline) + len(new_version.row_hashes or b"")
        fields = {"id": new_id(), "version": number, "created_at": time.time(), "stored_bytes": n_bytes}
        connection.execute(versions.insert().values(**key, **fields, **new_version._asdict()))
        owners.require_within_quota(connection, owner, quota_mb)
        return NameUpdate(_set_current(connection, owner, name, number), previous)


def _highest_number(connection: sa.Connection, owner: str, name: str) -> int:
    """Return the highest version number that a name has ever had, or 0."""
    key = {"owner": owner, "name": name}
    existing = connection.scalar(sa.select(sa.func.max(versions.c.version)).where(_MATCHES_NAME), key)
    deleted = connection.scalar(sa.select(deleted_versions.c.highest).filter_by(**key))
    return max(existing or 0, deleted or 0)


def point_at_version(engine: sa.Engine, owner: str, name: str, version: int) -> NameUpdate:
    """Point the name at a version that it already has."""
    with owners.locked(engine, owner) as connection:
        _require(connection, owner, name, version)
        previous = _require(connection, owner, name)
        return NameUpdate(_set_current(connection, owner, name, version), previous)


def _set_current(connection: sa.Connection, owner: str, name: str, version: int) -> Record:
    upsert(connection, names, owner=owner, name=name, version=version, updated_at=time.time())
    return _require(connection, owner, name)


def delete(engine: sa.Engine, owner: str, name: str, version: int | None = None) -> None:
    """Delete one version, which must not be the current one. Without `version`, delete the name and all versions."""
    key = {"owner": owner, "name": name}
    with owners.locked(engine, owner) as connection:
        record = _require(connection, owner, name, version)
        # Remember the highest number, so that it is never given to a later version.
        upsert(connection, deleted_versions, **key, highest=_highest_number(connection, owner, name))
        if version is None:
            connection.execute(versions.delete().where(_MATCHES_NAME), key)
            connection.execute(names.delete().where(names.c.owner == owner, names.c.name == name))
        elif record.is_current:
            detail = f"Version {version} is the current one. Move the name to another first, or delete the whole name."
            raise Problem("version_in_use", detail, status=409)
        else:
            connection.execute(versions.delete().where(_MATCHES_NAME, versions.c.id == record.id), key)
    purge_deleted(engine)  # SQLite's write-ahead log would otherwise keep the deleted data
