"""Migrating the database at start-up: foldwise's own tables with Alembic, and then those of DBOS, the job queue."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from dbos import DBOS
from filelock import FileLock

from service_core.problems import Problem
from service_core.storage import database
from service_core.storage.schema import REVISION

_MIGRATION_LOCK = 0x666F6C64  # the key of a PostgreSQL advisory lock: "fold" in ASCII


def migrate(url: str) -> None:
    """Apply the pending migrations. When several replicas start together, one migrates while the others wait."""
    engine = database.connect(url, wait_forever=True)
    try:
        with _migration_lock(engine):
            has_tables = sa.inspect(engine).has_table("alembic_version")
            if not has_tables or check_revision(engine) != REVISION:
                _upgrade(engine)
            DBOS.migrate(url)
    finally:
        engine.dispose()


def check_revision(engine: sa.Engine) -> str:
    """Return the schema's revision. Raise a 503 if a newer release has migrated it past what this one knows."""
    with engine.connect() as connection:
        revision = str(connection.scalar(sa.text("SELECT version_num FROM alembic_version")) or "")
    if revision > REVISION:  # revisions are zero-padded numbers, so they sort as text
        detail = (
            f"A newer foldwise has moved the database to revision {revision}; this one knows {REVISION}. Upgrade it."
        )
        raise Problem("outdated_replica", detail, status=503)
    return revision


def _upgrade(engine: sa.Engine) -> None:
    from alembic import command, config  # slow to import, and seldom needed

    settings = config.Config()
    settings.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    with engine.begin() as connection:
        if engine.name == "sqlite":
            # With a write-ahead log, readers never wait for a writer.
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            # The driver would otherwise commit each CREATE by itself.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        settings.attributes["connection"] = connection
        command.upgrade(settings, "head")


@contextmanager
def _migration_lock(engine: sa.Engine) -> Iterator[None]:
    """Hold a lock that excludes other processes: a file lock for SQLite, or an advisory lock for PostgreSQL."""
    if engine.name == "sqlite":
        with FileLock(f"{engine.url.database}.migration.lock"):
            yield
        return
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        # Polling, because a session that waits inside a query would block the holder's CREATE INDEX CONCURRENTLY.
        while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_MIGRATION_LOCK))):
            time.sleep(0.1)
        try:
            yield
        finally:
            connection.execute(sa.select(sa.func.pg_advisory_unlock(_MIGRATION_LOCK)))
