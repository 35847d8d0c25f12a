"""The database, the file store, the job queue and the runner of child processes, opened once for each process."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa
from dbos import DBOSClient, DBOSPortableJSONSerializer

from service_core.jobs import scratch
from service_core.jobs.child import ChildRunner
from service_core.jobs.config import Config
from service_core.storage import database, migrating
from service_core.storage.files import Files
from service_core.storage.reserve import DiskReserve

APPLICATION = "foldwise"
# Change it only with the workflows' steps. Unfinished jobs of another version are queued anew.
APPLICATION_VERSION = "2"
LARGE_JOBS = "large"
# Small jobs have their own queue, so that they never wait for long ones.
SMALL_JOBS = "small"
# A long job is split into shards, which are batches of its fits that several workers run. The job waits for them in
# this queue, so that it never holds a worker's slot that they need.
SPREAD_JOBS = "spread"


@dataclass
class Backend:
    config: Config
    engine: sa.Engine
    files: Files
    queue: DBOSClient
    scratch: Path
    reserve: DiskReserve
    children: ChildRunner
    wake_worker: Callable[[str], None] = lambda queue: None  # set by a worker in the same process


def open_backend(config: Config) -> Backend:
    config.scratch_dir.mkdir(parents=True, exist_ok=True)
    scratch.remove_abandoned(config.scratch_dir)
    reserve = DiskReserve.beside(config.database)
    if not reserve.refill():
        reserve.make_room()
    migrating.migrate(config.database)
    engine = database.connect(config.database)
    files = Files(config.storage, database.installation_id(engine))
    queue = DBOSClient(
        system_database_engine=engine,
        serializer=DBOSPortableJSONSerializer(),
        application_name=APPLICATION,
        retry_connection_errors=False,
    )
    folder = scratch.create_locked_folder(config.scratch_dir)
    return Backend(config, engine, files, queue, folder, reserve, ChildRunner(config, folder, reserve))
