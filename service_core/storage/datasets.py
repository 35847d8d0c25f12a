"""The database records of datasets (uploaded tables), each private to its owner. The rows are in the file store."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa

from service_core.documents.datasets import DatasetSummary
from service_core.formats.dataset import Dataset
from service_core.problems import Problem
from service_core.storage import owners, records
from service_core.storage.database import OUTAGES, purge_deleted
from service_core.storage.files import Files
from service_core.storage.records import Record, RecordPage, is_owned, not_found
from service_core.storage.schema import UNFINISHED, datasets, jobs
from service_core.storage.tables import dataset_rows_key, load_dataset, load_original_upload, load_page
from service_core.table import Table, as_booleans

_MAX_ALIKE = 500  # their ids become the parameters of another query


class StoredDataset(NamedTuple):
    """What a process needs to load a dataset from the file store, without the database."""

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

    def load_page(self, files: Files, start: int, stop: int | None) -> tuple[Table, int]:
        """Return a range of rows for output, and the dataset's row count."""
        rows, total = load_page(files, dataset_rows_key(self.id), start, stop)
        booleans = {column.name: as_booleans(rows[column.name]) for column in self.summary.columns if column.boolean}
        return rows.updated(booleans), total

    def load_with_original_text(self, files: Files) -> Dataset:
        """Load the dataset with the original text of its numbers and dates, so that it can be read as other types."""
        return replace(self.load(files), original_upload=load_original_upload(files, self.id))


class NewDataset(NamedTuple):
    """A dataset whose files are in the store, but which is not yet in the database."""

    stored: StoredDataset
    n_bytes: int
    name: str | None


def find(engine: sa.Engine, owner: str, dataset_id: str) -> Record:
    return records.find(engine, datasets, owner, dataset_id)


def find_if_exists(engine: sa.Engine, owner: str, dataset_id: str) -> Record | None:
    with engine.connect() as connection:
        return connection.execute(datasets.select().where(is_owned(datasets, owner, dataset_id))).first()


def list_newest(
    engine: sa.Engine, owner: str, limit: int, before: str | None, search: str | None, sha256: str | None
) -> RecordPage:
    # The hash has no column of its own, so it is looked for in the summary's JSON.
    has_hash = datasets.c.summary.contains(f'"sha256":"{sha256}"') if sha256 else sa.true()
    return records.list_newest(
        engine, datasets, owner, limit, before, records.name_contains(datasets, search), has_hash
    )


def with_same_columns(engine: sa.Engine, owner: str, dataset_id: str) -> list[str]:
    """List the ids of the newest other datasets that have jobs, and the same column names as this one in any order."""
    record = find(engine, owner, dataset_id)
    names = _column_names(record.summary)
    # Looking for one name in the summaries' JSON leaves few of them to parse.
    has_a_name = datasets.c.summary.contains(f'"name":{json.dumps(min(names), ensure_ascii=False)}', autoescape=True)
    has_jobs = sa.exists().where(jobs.c.dataset_id == datasets.c.id)
    query = sa.select(datasets.c.id, datasets.c.summary).order_by(datasets.c.id.desc()).limit(_MAX_ALIKE)
    query = query.where(datasets.c.owner == owner, datasets.c.id != record.id, has_a_name, has_jobs)
    with engine.connect() as connection:
        return [other.id for other in connection.execute(query) if _column_names(other.summary) == names]


def _column_names(summary: str) -> set[str]:
    return {column["name"] for column in json.loads(summary)["columns"]}


def rename(engine: sa.Engine, owner: str, dataset_id: str, name: str) -> Record:
    """Rename a dataset, and those of its jobs that have no name of their own."""
    is_dataset = is_owned(datasets, owner, dataset_id)
    # A job without a name was given its dataset's when it was submitted.
    has_old_name = jobs.c.name.is_not_distinct_from(sa.select(datasets.c.name).where(is_dataset).scalar_subquery())
    is_its_job = jobs.c.dataset_id.in_(sa.select(datasets.c.id).where(is_dataset))
    with engine.begin() as connection:
        connection.execute(jobs.update().where(is_its_job, has_old_name).values(name=name))
        return records.rename(connection, datasets, owner, dataset_id, name)


def insert(connection: sa.Connection, owner: str, new: NewDataset) -> Record:
    now = time.time()
    statement = datasets.insert().values(
        id=new.stored.id,
        owner=owner,
        name=new.name,
        stored_bytes=new.n_bytes,
        created_at=now,
        used_at=now,
        summary=new.stored.summary.model_dump_json(),
    )
    return connection.execute(statement.returning(datasets)).one()


def add(engine: sa.Engine, owner: str, new: NewDataset, quota_mb: float | None) -> Record:
    """Insert a dataset in a transaction of its own, unless that would exceed the owner's storage quota."""
    with owners.locked(engine, owner) as connection:
        record = insert(connection, owner, new)
        owners.require_within_quota(connection, owner, quota_mb)
        return record


def lock_for_job(connection: sa.Connection, owner: str, dataset_id: str) -> None:
    """Lock a dataset's row by updating it. A concurrent delete then either comes first, or sees the new job."""
    touch = datasets.update().where(is_owned(datasets, owner, dataset_id)).values(used_at=time.time())
    if not connection.execute(touch).rowcount:
        raise not_found("dataset", dataset_id)


def mark_as_used(engine: sa.Engine, owner: str, dataset_id: str) -> None:
    """Restart a dataset's retention period. An outage is ignored, so that reads work on a read-only database."""
    with suppress(*OUTAGES), engine.begin() as connection:
        lock_for_job(connection, owner, dataset_id)


def delete(engine: sa.Engine, owner: str, dataset_id: str) -> None:
    """Delete a dataset's record, but not its files. Raise a 409, which rolls that back, if a job still needs it."""
    uses_dataset = (jobs.c.dataset_id == dataset_id) | (jobs.c.test_dataset_id == dataset_id)
    with engine.begin() as connection:
        if not connection.execute(datasets.delete().where(is_owned(datasets, owner, dataset_id))).rowcount:
            raise not_found("dataset", dataset_id)
        if job_id := connection.scalar(sa.select(jobs.c.id).where(jobs.c.state.in_(UNFINISHED), uses_dataset).limit(1)):
            detail = f"The unfinished job {job_id} needs this dataset. Wait for it, or cancel it."
            raise Problem("dataset_in_use", detail, status=409)
    purge_deleted(engine)  # SQLite's write-ahead log would otherwise keep the deleted data


def unused_since(engine: sa.Engine, cutoff: float) -> list[Record]:
    """List the `owner` and `id` of each dataset that was last used before `cutoff`, a Unix time."""
    with engine.connect() as connection:
        return list(connection.execute(sa.select(datasets.c.owner, datasets.c.id).where(datasets.c.used_at < cutoff)))


def all_ids(engine: sa.Engine) -> list[str]:
    with engine.connect() as connection:
        return list(connection.scalars(sa.select(datasets.c.id)))
