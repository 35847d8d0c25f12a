"""Queries that datasets and jobs share. A record belongs to an owner, and other owners cannot tell that it exists."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from service_core.problems import Problem, quoted

Record = sa.Row[*tuple[Any, ...]]


class RecordPage(NamedTuple):
    records: list[Record]
    has_more: bool


def not_found(noun: str, name: str) -> Problem:
    return Problem("not_found", f"There is no {noun} {quoted(name)}. It may have been deleted.", status=404)


def comparable(record_id: str) -> str:
    # PostgreSQL refuses to even compare text that holds NUL.
    return record_id.replace("\0", " ")


def owned(table: sa.Table, owner: str, record_id: str) -> sa.ColumnElement[bool]:
    return (table.c.owner == owner) & (table.c.id == comparable(record_id))


def find(engine: sa.Engine, table: sa.Table, owner: str, record_id: str) -> Record:
    with engine.connect() as connection:
        record = connection.execute(table.select().where(owned(table, owner, record_id))).first()
    if record is None:
        raise not_found(table.name.removesuffix("s"), record_id)
    return record


def newest(engine: sa.Engine, table: sa.Table, owner: str, limit: int, before: str | None) -> RecordPage:
    query = table.select().where(table.c.owner == owner).order_by(table.c.id.desc()).limit(limit + 1)
    if before:
        query = query.where(table.c.id < before)
    with engine.connect() as connection:
        records = connection.execute(query).all()
    return RecordPage(list(records[:limit]), len(records) > limit)
