"""The database records of jobs, and their changes of state. An owner is the tenant that a job belongs to.

A job is `queued`, then `running`, and ends as `succeeded`, `failed` or `cancelled`. The first ending wins: `succeed`,
`fail` and `cancel` return False, and change nothing, if the job has already ended or been deleted.

In a record, `done` and `total` count model fits, `seconds` is the estimated work, and `starts` counts the times that
the job was queued. `stored_bytes` is the size of its outputs, which is an estimate until it ends.
"""

import json
import time
from typing import Any

import sqlalchemy as sa

from service_core.problems import Problem
from service_core.storage import records
from service_core.storage.database import purge_deleted
from service_core.storage.records import Record, RecordPage, is_owned, not_found, without_nul
from service_core.storage.schema import UNFINISHED, jobs

# Built once: constructing a query costs more than running it, and every transform runs this one.
_SELECT_OUTPUTS = sa.select(jobs.c.id, jobs.c.name, jobs.c.state, jobs.c.error, jobs.c.outputs).where(
    jobs.c.owner == sa.bindparam("owner"), jobs.c.id == sa.bindparam("id")
)
_SELECT_ANY_QUEUED = sa.select(jobs.c.id).where(jobs.c.state == "queued").limit(1)


def job_folder(job_id: str) -> str:
    return f"jobs/{job_id}"


def find(engine: sa.Engine, owner: str, job_id: str) -> Record:
    return records.find(engine, jobs, owner, job_id)


def find_outputs(engine: sa.Engine, owner: str, job_id: str) -> Record:
    """Fetch only a job's `id`, `name`, `state`, `error` and `outputs`."""
    with engine.connect() as connection:
        job = connection.execute(_SELECT_OUTPUTS, {"owner": owner, "id": without_nul(job_id)}).first()
        if job is None:
            raise records.not_found_with_hint(connection, jobs, owner, job_id)
    return job


def list_newest(
    engine: sa.Engine, owner: str, limit: int, before: str | None, search: str | None, dataset_ids: list[str] | None
) -> RecordPage:
    """Return a page of the owner's jobs. Unless `dataset_ids` is None, only those on these datasets are listed."""
    of_dataset = sa.true() if dataset_ids is None else jobs.c.dataset_id.in_([*map(without_nul, dataset_ids)])
    return records.list_newest(engine, jobs, owner, limit, before, records.name_contains(jobs, search), of_dataset)


def rename(engine: sa.Engine, owner: str, job_id: str, name: str) -> Record:
    with engine.begin() as connection:
        return records.rename(connection, jobs, owner, job_id, name)


def with_idempotency_key(connection: sa.Connection, owner: str, key: str) -> Record | None:
    return connection.execute(jobs.select().where(jobs.c.owner == owner, jobs.c.idempotency_key == key)).first()


def insert(connection: sa.Connection, **values: Any) -> Record:
    statement = jobs.insert().values(state="queued", stage="queued", done=0, starts=1, created_at=time.time(), **values)
    return connection.execute(statement.returning(jobs)).one()


def status(engine: sa.Engine, job_id: str) -> Record | None:
    """Fetch a job's `state` and `outputs`, or None if it has been deleted."""
    with engine.connect() as connection:
        return connection.execute(sa.select(jobs.c.state, jobs.c.outputs).where(jobs.c.id == job_id)).first()


def is_unfinished(engine: sa.Engine, job_id: str) -> bool:
    job = status(engine, job_id)
    return job is not None and job.state in UNFINISHED


def _update_unfinished(engine: sa.Engine, job_id: str, **values: Any) -> Record | None:
    """Update a job and return it, or return None if it has ended or been deleted.

    Every change of state comes through here, so a job ends only once.
    """
    update = jobs.update().where(jobs.c.id == job_id, jobs.c.state.in_(UNFINISHED)).values(values)
    with engine.begin() as connection:
        return connection.execute(update.returning(jobs)).first()


def claim(engine: sa.Engine, job_id: str) -> Record | None:
    """Mark the job as running and return it, or return None if it has ended. A retry may claim it again."""
    started_at = sa.func.coalesce(jobs.c.started_at, time.time())
    return _update_unfinished(engine, job_id, state="running", stage="preparing", started_at=started_at)


def report_progress(engine: sa.Engine, job_id: str, stage: str, fits: int, *, is_increment: bool) -> bool:
    """Record a job's stage and its number of finished fits. Return whether the job is still unfinished.

    With `is_increment`, `fits` is added to the count, as each shard (one worker's share of the fits) reports only its
    own. The count is capped at the total, since a shard may run twice.
    """
    count = jobs.c.done + fits if is_increment else sa.literal(fits)
    capped = sa.case((count > jobs.c.total, jobs.c.total), else_=count)
    return _update_unfinished(engine, job_id, stage=stage, done=capped) is not None


def _end(engine: sa.Engine, job_id: str, state: str, **values: Any) -> bool:
    return _update_unfinished(engine, job_id, state=state, stage=state, finished_at=time.time(), **values) is not None


def succeed(engine: sa.Engine, job_id: str, folder: str, resolved_spec: str, n_bytes: int) -> bool:
    """End a job as succeeded, and publish `folder` as the place of its outputs."""
    outputs = {"outputs": folder, "resolved_spec": resolved_spec, "stored_bytes": n_bytes}
    return _end(engine, job_id, "succeeded", done=jobs.c.total, **outputs)


def fail(engine: sa.Engine, job_id: str, problem: Problem) -> bool:
    return _end(engine, job_id, "failed", stored_bytes=0, error=json.dumps(problem.details.model_dump()))


def cancel(engine: sa.Engine, job_id: str) -> bool:
    return _end(engine, job_id, "cancelled", stored_bytes=0)


def delete(engine: sa.Engine, owner: str, job_id: str) -> None:
    with engine.begin() as connection:
        if not connection.execute(jobs.delete().where(is_owned(jobs, owner, job_id))).rowcount:
            raise not_found("job", job_id)
    purge_deleted(engine)


def count_by_state(engine: sa.Engine) -> dict[str, int]:
    with engine.connect() as connection:
        counts = connection.execute(sa.select(jobs.c.state, sa.func.count().label("n")).group_by(jobs.c.state))
        return {row.state: row.n for row in counts}


def any_queued(engine: sa.Engine) -> bool:
    with engine.connect() as connection:
        return connection.execute(_SELECT_ANY_QUEUED).first() is not None


def unfinished(engine: sa.Engine) -> list[Record]:
    """List the unfinished jobs, without their specs."""
    query = sa.select(jobs.c.id, jobs.c.owner, jobs.c.starts, jobs.c.seconds, jobs.c.total)
    with engine.connect() as connection:
        return list(connection.execute(query.where(jobs.c.state.in_(UNFINISHED))))


def increment_starts(connection: sa.Connection, job: Record) -> Record | None:
    """Count one more workflow for a job that is being queued again. Return None if another worker did so first."""
    update = jobs.update().where(jobs.c.id == job.id, jobs.c.starts == job.starts).values(starts=job.starts + 1)
    return connection.execute(update.returning(jobs)).first()


def ended_before(engine: sa.Engine, cutoff: float) -> list[Record]:
    """List the `owner` and `id` of each job that ended before `cutoff`, a Unix time."""
    with engine.connect() as connection:
        return list(connection.execute(sa.select(jobs.c.owner, jobs.c.id).where(jobs.c.finished_at < cutoff)))


def folders_in_use(engine: sa.Engine) -> set[str]:
    """List the folders to keep: an unfinished job's whole folder, and the folder of a finished job's outputs."""
    with engine.connect() as connection:
        all_jobs = connection.execute(sa.select(jobs.c.id, jobs.c.state, jobs.c.outputs))
        return {job_folder(job.id) if job.state in UNFINISHED else job.outputs for job in all_jobs}
