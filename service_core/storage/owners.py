"""The storage quota and the queue limit of each owner, which is a tenant of the service as named by its API key.

They are checked under a lock on the owner's row, so they hold under parallel requests.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from service_core.problems import Problem
from service_core.storage.database import upsert
from service_core.storage.schema import datasets, jobs, owners, pipeline_versions


@contextmanager
def locked(engine: sa.Engine, owner: str) -> Iterator[sa.Connection]:
    """Open a transaction that holds the owner's lock. Writing the owner's row takes the lock, until the commit."""
    with engine.begin() as connection:
        upsert(connection, owners, id=owner)
        yield connection


def require_within_quota(connection: sa.Connection, owner: str, quota_mb: float | None) -> None:
    """Refuse if the owner is over quota. Call this after an insert, which the refusal then rolls back."""
    if quota_mb is None:
        return
    tables = (datasets, jobs, pipeline_versions)
    queries = (sa.select(sa.func.sum(table.c.stored_bytes)).where(table.c.owner == owner) for table in tables)
    megabytes = sum(int(connection.scalar(query) or 0) for query in queries) / 2**20
    if megabytes > quota_mb:
        detail = (
            f"This would bring your stored data to {megabytes:,.1f} MB; the quota is {quota_mb:g} MB. "
            "Delete old datasets, jobs or pipelines."
        )
        raise Problem("quota_exceeded", detail, status=507)


def require_room_in_queue(connection: sa.Connection, owner: str, max_queued: int) -> None:
    is_waiting = (jobs.c.owner == owner) & (jobs.c.state == "queued")
    queued = connection.scalar(sa.select(sa.func.count()).where(is_waiting)) or 0
    if queued >= max_queued:
        raise Problem(
            "queue_full", f"{queued:,} of your jobs are waiting, which is the limit. Try again shortly.", status=429
        )
