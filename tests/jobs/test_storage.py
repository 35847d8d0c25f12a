import errno
import json
import os
import shutil
import time
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import foldwise
from foldwise_server.actions import ingestion
from service_core.documents.datasets import ReadOptions
from service_core.jobs import housekeeping, queue
from service_core.jobs.backend import open_backend
from service_core.jobs.config import Config
from service_core.storage import jobs, records, schema
from service_core.storage.database import new_id
from service_core.storage.datasets import NewDataset
from tests.support import Api, customers, ok, refusal

FORMAT_1 = Path(__file__).parent.parent / "fixtures/format_1"


@pytest.fixture
def backend(tmp_path):
    return open_backend(Config(data_dir=tmp_path))


def store(backend):
    upload = ingestion.Upload(customers().to_csv(index=False).encode(), "", 2**30)
    return ingestion.store_upload(ingestion.DatasetSlot(backend.files, new_id()), upload, ReadOptions()).stored


def queue_job(backend, dataset):
    order = queue.Submission({}, dataset.id, None, "", NewDataset(dataset, 0, None))
    return queue.enqueue(backend, "me", None, order, ingestion.estimate_job(backend.files, {}, dataset, None))


def test_the_migrations_make_the_declared_schema(backend):
    options = {"include_name": lambda name, kind, _: kind != "table" or name in schema.metadata.tables}
    with backend.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), schema.metadata) == []


def test_the_sweep_takes_only_old_files_that_nothing_refers_to(backend, tmp_path):
    kept, orphan = store(backend), store(backend)
    running, done = queue_job(backend, kept), queue_job(backend, store(backend))
    for key in (f"jobs/{running.id}/a/x", f"jobs/{done.id}/published/x", f"jobs/{done.id}/abandoned/x"):
        backend.files.put(key, b"x")
    jobs.succeed(backend.engine, done.id, f"jobs/{done.id}/published", "{}", 0)
    (foreign := tmp_path / "files/another/datasets/d/rows.parquet").parent.mkdir(parents=True)
    foreign.touch()
    for path in (tmp_path / "files").rglob("*"):
        os.utime(path, (0, 0))
    fresh = store(backend)
    housekeeping.sweep(backend)
    left = {path.name for path in (tmp_path / "files").rglob("*")}
    assert left >= {kept.id, fresh.id, running.id, "published", "d"} and left.isdisjoint({orphan.id, "abandoned"})


def test_retention_is_off_by_default_and_spares_unfinished_work(backend):
    running, done = queue_job(backend, store(backend)), queue_job(backend, store(backend))
    jobs.cancel(backend.engine, done.id)

    def remaining():
        housekeeping.sweep(backend)
        return [
            {r.id for r in records.list_newest(backend.engine, table, "me", 9, None)[0]}
            for table in (schema.jobs, schema.datasets)
        ]

    with backend.engine.begin() as connection:
        connection.execute(schema.jobs.update().values(finished_at=schema.jobs.c.finished_at - 10**6))
        connection.execute(schema.datasets.update().values(used_at=time.time() - 10**6))
    assert [len(ids) for ids in remaining()] == [2, 2]
    backend.config.retention_days = 7
    assert remaining() == [{running.id}, {running.dataset_id}]


def test_a_job_that_the_queue_gave_up_on_fails(backend):
    job = queue_job(backend, store(backend))
    with backend.engine.begin() as connection:
        connection.execute(sa.text("UPDATE workflow_status SET status = 'MAX_RECOVERY_ATTEMPTS_EXCEEDED'"))
    housekeeping.requeue_orphaned_jobs(backend)
    assert "worker_lost" in jobs.find(backend.engine, "me", job.id).error


def test_a_full_disk_is_a_clear_error_that_leaves_no_part_behind(backend, tmp_path, monkeypatch):
    earlier, before = store(backend), sorted((tmp_path / "files").rglob("*.parquet"))

    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_space)
    with refusal("storage is full", status=507):
        store(backend)
    assert sorted((tmp_path / "files").rglob("*.parquet")) == before and len(earlier.load(backend.files).table) == 200


def test_a_pipeline_of_format_1_still_transforms():
    expected = json.loads((FORMAT_1 / "expected.json").read_text("utf-8"))
    rows = foldwise.Pipeline(foldwise.load(FORMAT_1 / "pipeline.json").pipeline).transform(FORMAT_1 / "rows.csv")
    assert list(rows) == expected["transform"]["columns"]
    assert rows.to_numpy().tolist() == [pytest.approx(row) for row in expected["transform"]["data"]]


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """A service on a data folder that version 0.1.0 wrote."""
    folder = tmp_path_factory.mktemp("upgraded")
    shutil.copytree(FORMAT_1 / "data", folder, dirs_exist_ok=True)
    with Api(folder) as api:
        yield api


def test_a_data_folder_of_format_1_still_opens(upgraded):
    expected = json.loads((FORMAT_1 / "expected.json").read_text("utf-8"))
    for path, answer in expected["get"].items():
        assert answer.items() <= ok(upgraded.get(path)).items(), path
    job = ok(upgraded.get(f"/v1/jobs/{expected['finished']}"))
    assert job["result"]["cv"] == expected["cv"] and upgraded.get(job["links"]["report"]).status_code == 200
    page = ok(upgraded.post("/v1/pipelines/rents/transform", content=(FORMAT_1 / "rows.csv").read_bytes()))
    assert page["data"] == [pytest.approx(row) for row in expected["transform"]["data"]]


def test_a_job_that_an_earlier_release_queued_runs_with_that_releases_defaults(upgraded):
    job = upgraded.job({"id": json.loads((FORMAT_1 / "expected.json").read_text("utf-8"))["queued"]}, 60)
    assert job["state"] == "succeeded"
    assert (job["spec"]["clean"], job["spec"]["prediction_range"]) == ({"method": "none"}, None)


def test_a_dataset_of_format_1_can_be_a_test_dataset(upgraded):
    finished = json.loads((FORMAT_1 / "expected.json").read_text("utf-8"))["finished"]
    old = ok(upgraded.get(f"/v1/jobs/{finished}"))["dataset_id"]
    job = upgraded.run(old, {}, test_dataset_id=old)
    assert job["result"]["rows"]["test"] == ok(upgraded.get(f"/v1/datasets/{old}"))["n_rows"]
