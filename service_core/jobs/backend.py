"""`Backend`, the resources that the API and the workers need, opened once for each process.

They are the database, the file store, the job queue and the runner of child processes. The DBOS library keeps the
queues in the database, and runs each job as a workflow. This module also names the three queues.
"""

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
# The version of the workflows. Change it only when their steps change: unfinished jobs of another are queued anew.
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
    scratch: Path  # this process's folder for temporary files
    reserve: DiskReserve  # disk space that can be freed, so that deleting works on a full disk
    children: ChildRunner
    # Makes a worker look at the named queue at once. It does nothing unless a worker runs in this process.
    wake_worker: Callable[[str], None] = lambda queue: None


def open_backend(config: Config) -> Backend:
    """Migrate the database, clear the temporary files of dead processes, and open the resources."""
    config.scratch_dir.mkdir(parents=True, exist_ok=True)
    scratch.remove_abandoned(config.scratch_dir)
    # The reserve is a filler file beside an SQLite database. If the disk is too full to restore it, a piece is freed
    # as needed, so that the database can still be written.
    reserve = DiskReserve.beside(config.database)
    if not reserve.refill():
        reserve.make_room()
    migrating.migrate(config.database)
    engine = database.connect(config.database)
    # The database's random id prefixes its keys in the file store.
    files = Files(config.storage, database.installation_id(engine))
    queue = DBOSClient(
        system_database_engine=engine,
        serializer=DBOSPortableJSONSerializer(),
        application_name=APPLICATION,
        retry_connection_errors=False,
    )
    # The lock marks the folder as in use, so that another process does not take it for abandoned.
    folder = scratch.create_locked_folder(config.scratch_dir)
    children = ChildRunner(config, folder, reserve)
    return Backend(config, engine, files, queue, scratch=folder, reserve=reserve, children=children)
