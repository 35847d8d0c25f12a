"""Connecting to SQLite or PostgreSQL, and bringing the schema up to date."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from dbos import DBOS
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite

from service_core.storage import schema

_MIGRATION_LOCK = 0x666F6C64
# The database is down, locked or out of connections: trying again later may work.
OUTAGES = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)


def connect(url: str) -> sa.Engine:
    # Parameters are hidden because error messages reach the logs, and parameters hold users' data.
    if not url.startswith("sqlite"):
        address = sa.make_url(url).set(drivername="postgresql+psycopg")
        options = {"connect_timeout": 5, "tcp_user_timeout": 15_000}
        return sa.create_engine(address, hide_parameters=True, pool_pre_ping=True, pool_size=10, connect_args=options)
    engine = sa.create_engine(url, hide_parameters=True, pool_size=10, max_overflow=40, connect_args={"timeout": 30})

    @sa.event.listens_for(engine, "connect")
    def keep_deleted_data_out_of_the_file(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA secure_delete=ON")

    return engine


def migrate(engine: sa.Engine, url: str) -> None:
    """Safe when several replicas start together: one migrates while the others wait."""
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    with _migration_lock(engine):
        with engine.begin() as connection:
            if engine.name == "sqlite":
                # With a write-ahead log, readers never wait for a writer.
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                # The driver would otherwise commit each CREATE by itself.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
        DBOS.migrate(url)


@contextmanager
def _migration_lock(engine: sa.Engine) -> Iterator[None]:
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


def upsert(connection: sa.Connection, table: sa.Table, **values: Any) -> None:
    insert = (sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert)(table).values(values)
    connection.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values))


def new_id() -> str:
    """Sorts by time of creation, so that lists page by id alone."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(8)}"


def installation_id(engine: sa.Engine) -> str:
    with engine.connect() as connection:
        return str(connection.execute(sa.select(schema.installation.c.id)).scalar_one())
