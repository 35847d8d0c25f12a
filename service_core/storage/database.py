"""Connecting to SQLite or PostgreSQL, and a few helpers that all queries share.

Connections have timeouts, so that a database which hangs gives an error in `OUTAGES` and never blocks a request for
ever. A PostgreSQL server that has become read-only, as during a failover, counts as an outage too.
"""

import secrets
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from service_core.problems import Problem
from service_core.storage import schema

# The database is down, locked, read-only or out of connections: trying again later may work.
OUTAGES = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
_TIMEOUT_SECONDS = 5  # the longest wait for a connection from the pool, or for PostgreSQL to answer
_CONNECT_SECONDS = 3
_SQLITE_LOCK_SECONDS = 15  # the longest wait for another writer
_TCP_TIMEOUT_MS = 15_000  # how long sent data may go unacknowledged before the connection is dropped
_READ_ONLY_SQLSTATE = "25006"  # PostgreSQL's error code for a write in a read-only transaction


def database_unavailable(error: BaseException | None = None) -> Problem:
    is_read_only = getattr(getattr(error, "orig", None), "sqlstate", None) == _READ_ONLY_SQLSTATE
    cause = "is read-only just now, as during a failover" if is_read_only else "does not answer"
    return Problem("database_unavailable", f"The database {cause}. Try again shortly.", status=503)


def connect(url: str, *, connections: int = 10, wait_forever: bool = False) -> sa.Engine:
    """Create an engine. With `wait_forever`, statements have no timeout, which migrations need."""
    # Parameters are hidden because error messages reach the logs, and parameters hold users' data.
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": connections, "pool_timeout": _TIMEOUT_SECONDS}
    if url.startswith("sqlite"):
        engine = sa.create_engine(url, max_overflow=-1, connect_args={"timeout": _SQLITE_LOCK_SECONDS}, **options)
        # `secure_delete` overwrites deleted records, so that users' data does not linger in the file.
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA secure_delete=ON"))
        return engine
    address = sa.make_url(url).set(drivername="postgresql+psycopg")
    timeouts = {"connect_timeout": _CONNECT_SECONDS, "tcp_user_timeout": _TCP_TIMEOUT_MS}
    engine = sa.create_engine(address, max_overflow=0, pool_pre_ping=True, connect_args=timeouts, **options)
    sa.event.listen(engine, "handle_error", _read_only_is_an_outage)
    if not wait_forever:
        sa.event.listen(engine, "do_connect", _connect_with_deadlines)
    return engine


def _read_only_is_an_outage(context: Any) -> None:
    """Treat a read-only error as a lost connection. After a failover, new connections find the new primary."""
    error = context.original_exception
    if getattr(error, "sqlstate", None) == _READ_ONLY_SQLSTATE:
        context.is_disconnect = True
        raise sa.exc.OperationalError(None, None, error, connection_invalidated=True)


def _connect_with_deadlines(_dialect: Any, _record: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """Open a psycopg connection that times out if the server goes silent. This is SQLAlchemy's `do_connect` hook."""
    import psycopg  # slow to import, and SQLite needs none of it

    class Connection(psycopg.Connection[Any]):
        def wait(self, gen: Any, *others: Any, **named: Any) -> Any:
            try:
                return super().wait(_with_read_timeout(gen), *others, **named)
            except TimeoutError:
                self.pgconn.finish()
                raise psycopg.OperationalError("connection failed: the server has gone silent") from None

    return Connection.connect(*arguments, **options)


def _with_read_timeout(exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Wrap one of psycopg's I/O generators, and raise TimeoutError if the server stays silent for too long.

    The generator yields what it waits for, and is sent whether the socket became ready. TCP's own timeouts would not
    notice a frozen server, since its kernel still answers.
    """
    last_heard = time.monotonic()
    try:
        wait_request = next(exchange)
        while True:
            if ready := (yield wait_request):
                last_heard = time.monotonic()
            elif time.monotonic() - last_heard > _TIMEOUT_SECONDS:
                raise TimeoutError
            wait_request = exchange.send(ready)
    except StopIteration as stop:
        return stop.value


def upsert(connection: sa.Connection, table: sa.Table, **values: Any) -> None:
    """Insert a row, or update the row that has the same primary key."""
    insert = (sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert)(table).values(values)
    connection.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values))


def purge_deleted(engine: sa.Engine) -> None:
    """Truncate SQLite's write-ahead log, whose old pages still hold the names and cells of deleted records."""
    if engine.name == "sqlite":
        with suppress(*OUTAGES), engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def new_id() -> str:
    """Return a random id that sorts by its time of creation, so that lists can be paged by id alone."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(8)}"


def installation_id(engine: sa.Engine) -> str:
    """Return this database's random id, which prefixes its keys in the file store."""
    with engine.connect() as connection:
        return str(connection.execute(sa.select(schema.installation.c.id)).scalar_one())
