"""The database, the file store and the queue, opened once for each process."""

from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa
from dbos import DBOSClient, DBOSPortableJSONSerializer

from service_core.jobs.config import Config
from service_core.storage import database
from service_core.storage.files import Files

APPLICATION = "foldwise"
# Constant, because DBOS would otherwise strand queued jobs at every upgrade. Change it only with the workflows' steps.
APPLICATION_VERSION = "1"
WORK_QUEUE = "work"
# A job that is spread over workers waits for its parts here, so that it never holds a place that they need.
WAITING_QUEUE = "waiting"


@dataclass
class Backend:
    config: Config
    engine: sa.Engine
    files: Files
    queue: DBOSClient
    wake_worker: Callable[[], None] = lambda: None  # set by a worker in the same process


def open_backend(config: Config) -> Backend:
    config.scratch_dir.mkdir(parents=True, exist_ok=True)
    engine = database.connect(config.database)
    database.migrate(engine, config.database)
    files = Files(config.storage, database.installation_id(engine))
    queue = DBOSClient(
        system_database_engine=engine,
        serializer=DBOSPortableJSONSerializer(),
        application_name=APPLICATION,
        retry_connection_errors=False,
    )
    return Backend(config, engine, files, queue)


def check_ready(backend: Backend) -> None:
    database.installation_id(backend.engine)
    backend.files.check()
