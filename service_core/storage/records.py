"""Database queries that datasets and jobs share. `table` is the datasets table or the jobs table.

A record is one row of either. It belongs to an owner (a tenant), and other owners cannot tell that it exists.
"""

from typing import Any, NamedTuple

import sqlalchemy as sa

from service_core.problems import Problem, quoted
from service_core.storage.schema import datasets, jobs

Record = sa.Row[*tuple[Any, ...]]


class RecordPage(NamedTuple):
    records: list[Record]
    has_more: bool


def not_found(noun: str, name: str) -> Problem:
    route = "pipelines" if noun not in ("job", "dataset") else f"{noun}s"
    detail = f"There is no {noun} {quoted(name)}. It may have been deleted; `GET /v1/{route}` lists yours."
    return Problem("not_found", detail, status=404)


def not_found_with_hint(connection: sa.Connection, table: sa.Table, owner: str, record_id: str) -> Problem:
    """Build the 404 for a missing record. If a dataset's id was sent as a job's, or the reverse, it says so."""
    other_table = datasets if table is jobs else jobs
    if connection.execute(sa.select(other_table.c.id).where(is_owned(other_table, owner, record_id))).first() is None:
        return not_found(table.name.removesuffix("s"), record_id)
    if table is jobs:
        fix = "is a dataset's id, not a job's. Send it as `dataset_id` to `POST /v1/jobs`, and use the `id` of that job"
    else:
        fix = "is a job's id, not a dataset's. Use that job's `dataset_id`"
    return Problem("not_found", f"{quoted(record_id)} {fix}.", status=404)


def without_nul(record_id: str) -> str:
    # PostgreSQL refuses to even compare text that holds NUL.
    return record_id.replace("\0", " ")


def is_owned(table: sa.Table, owner: str, record_id: str) -> sa.ColumnElement[bool]:
    """Build the condition that matches the record with this id, provided that it is this owner's."""
    return (table.c.owner == owner) & (table.c.id == without_nul(record_id))


def find(engine: sa.Engine, table: sa.Table, owner: str, record_id: str) -> Record:
    """Fetch one of the owner's records, or raise a 404."""
    with engine.connect() as connection:
        record = connection.execute(table.select().where(is_owned(table, owner, record_id))).first()
        if record is None:
            raise not_found_with_hint(connection, table, owner, record_id)
    return record


def rename(connection: sa.Connection, table: sa.Table, owner: str, record_id: str, name: str) -> Record:
    update = table.update().where(is_owned(table, owner, record_id)).values(name=name).returning(table)
    record = connection.execute(update).first()
    if record is None:
        raise not_found_with_hint(connection, table, owner, record_id)
    return record


def name_contains(table: sa.Table, text: str | None) -> sa.ColumnElement[bool]:
    """Build the condition that a name contains `text` in any case. SQLite ignores the case of ASCII letters only."""
    return table.c.name.icontains(without_nul(text), autoescape=True) if text else sa.true()


def list_newest(
    engine: sa.Engine, table: sa.Table, owner: str, limit: int, before: str | None, *conditions: sa.ColumnElement[bool]
) -> RecordPage:
    """Return a page of the owner's records, the newest first.

    Ids sort by time of creation, so `before`, the last id of the previous page, serves as the cursor.
    """
    query = table.select().where(table.c.owner == owner, *conditions).order_by(table.c.id.desc()).limit(limit + 1)
    if before:
        query = query.where(table.c.id < before)
    with engine.connect() as connection:
        records = connection.execute(query).all()
    return RecordPage(list(records[:limit]), len(records) > limit)
