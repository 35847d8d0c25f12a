"""Datasets and jobs in the database. Each record belongs to an owner, and other owners cannot tell that it exists."""

import json
import time
from contextlib import suppress
from typing import Any, NamedTuple

import sqlalchemy as sa

from service_core.documents.datasets import DatasetSummary
from service_core.formats.dataset import Dataset
from service_core.jobs.backend import Backend
from service_core.problems import Problem, quoted
from service_core.storage.files import Files
from service_core.storage.schema import datasets, jobs
from service_core.storage.tables import dataset_folder, load_dataset

UNFINISHED = ("queued", "running")
Record = sa.Row[*tuple[Any, ...]]


class StoredDataset(NamedTuple):
    """Enough to load a dataset in a process that has no database."""

    id: str
    summary: DatasetSummary

    @classmethod
    def of(cls, record: Record) -> "StoredDataset":
        return cls(record.id, DatasetSummary.model_validate_json(record.summary))

    @property
    def n_cells(self) -> int:
        return self.summary.n_rows * len(self.summary.columns)

    def load(self, files: Files) -> Dataset:
        return load_dataset(files, self.id, self.summary)


def not_found(noun: str, name: str) -> Problem:
    return Problem("not_found", f"There is no {noun} {quoted(name)}. It may have been deleted.", status=404)


def _owned(table: sa.Table, owner: str, record_id: str) -> sa.ColumnElement[bool]:
    # PostgreSQL refuses to even compare text that holds NUL.
    return (table.c.owner == owner) & (table.c.id == record_id.replace("\0", " "))


def find(backend: Backend, table: sa.Table, owner: str, record_id: str) -> Record:
    with backend.engine.connect() as connection:
        record = connection.execute(table.select().where(_owned(table, owner, record_id))).first()
    if record is None:
        raise not_found(table.name.removesuffix("s"), record_id)
    return record


def newest(backend: Backend, table: sa.Table, owner: str, limit: int, before: str | None) -> tuple[list[Record], bool]:
    """One page of records, and whether there are more."""
    query = table.select().where(table.c.owner == owner).order_by(table.c.id.desc()).limit(limit + 1)
    with backend.engine.connect() as connection:
        records = connection.execute(query.where(table.c.id < before) if before else query).all()
    return list(records[:limit]), len(records) > limit


def insert_dataset(connection: sa.Connection, owner: str, dataset: StoredDataset) -> Record:
    now = time.time()
    summary = dataset.summary.model_dump_json()
    insert = datasets.insert().values(id=dataset.id, owner=owner, created_at=now, used_at=now, summary=summary)
    return connection.execute(insert.returning(datasets)).one()


def add_dataset(backend: Backend, owner: str, dataset: StoredDataset) -> Record:
    with backend.engine.begin() as connection:
        return insert_dataset(connection, owner, dataset)


def hold_dataset(connection: sa.Connection, owner: str, dataset_id: str) -> None:
    """Writing to the row locks it, so a delete either came first or waits and then sees the new job."""
    if not connection.execute(
        datasets.update().where(_owned(datasets, owner, dataset_id)).values(used_at=time.time())
    ).rowcount:
        raise not_found("dataset", dataset_id)


def delete_dataset(backend: Backend, owner: str, dataset_id: str) -> None:
    with backend.engine.begin() as connection:
        if not connection.execute(datasets.delete().where(_owned(datasets, owner, dataset_id))).rowcount:
            raise not_found("dataset", dataset_id)
        uses_it = (jobs.c.dataset_id == dataset_id) | (jobs.c.test_dataset_id == dataset_id)
        if job_id := connection.scalar(sa.select(jobs.c.id).where(jobs.c.state.in_(UNFINISHED), uses_it).limit(1)):
            detail = f"The unfinished job {job_id} needs this dataset. Wait for it, or cancel it."
            raise Problem("dataset_in_use", detail, status=409)
    discard(backend, dataset_folder(dataset_id))


def discard(backend: Backend, folder: str) -> None:
    """Remove files that no record refers to. If the store is down, the sweep gets them later."""
    with suppress(Problem):
        backend.files.delete_folder(folder)


def job_folder(job_id: str) -> str:
    return f"jobs/{job_id}"


def update_unfinished(backend: Backend, job_id: str, **values: Any) -> bool:
    """Every change of state comes through here, so a job ends once however many attempts try to end it."""
    with backend.engine.begin() as connection:
        update = jobs.update().where(jobs.c.id == job_id, jobs.c.state.in_(UNFINISHED)).values(values)
        return bool(connection.execute(update).rowcount)


def end_job(backend: Backend, job_id: str, state: str, **values: Any) -> bool:
    return update_unfinished(backend, job_id, state=state, stage=state, finished_at=time.time(), **values)


def fail_job(backend: Backend, job_id: str, problem: Problem) -> None:
    end_job(backend, job_id, "failed", error=json.dumps(problem.details.model_dump()))


def cancel_job(backend: Backend, owner: str, job_id: str) -> Record:
    """The worker that runs it notices the new state, and kills its process. A finished job stays as it is."""
    find(backend, jobs, owner, job_id)
    if end_job(backend, job_id, "cancelled"):
        backend.queue.cancel_workflow(job_id, cancel_children=True)
    return find(backend, jobs, owner, job_id)


def delete_job(backend: Backend, owner: str, job_id: str) -> None:
    cancel_job(backend, owner, job_id)
    with backend.engine.begin() as connection:
        connection.execute(jobs.delete().where(_owned(jobs, owner, job_id)))
    discard(backend, job_folder(job_id))


def count_by_state(backend: Backend) -> dict[str, int]:
    with backend.engine.connect() as connection:
        counts = connection.execute(sa.select(jobs.c.state, sa.func.count()).group_by(jobs.c.state))
        return {state: count for state, count in counts}  # noqa: C416
