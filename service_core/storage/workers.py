"""Workers' heartbeats in the database.

Each worker (a process that runs jobs) regularly records the Unix time. The others take over its jobs if it stops.
"""

import sqlalchemy as sa

from service_core.storage.database import upsert
from service_core.storage.schema import workers


def record_heartbeat(engine: sa.Engine, worker_id: str, now: float) -> None:
    with engine.begin() as connection:
        upsert(connection, workers, id=worker_id, seen_at=now)


def last_heartbeats(engine: sa.Engine) -> dict[str, float]:
    with engine.connect() as connection:
        return {row.id: row.seen_at for row in connection.execute(sa.select(workers))}


def delete_before(engine: sa.Engine, cutoff: float) -> None:
    with engine.begin() as connection:
        connection.execute(workers.delete().where(workers.c.seen_at < cutoff))
