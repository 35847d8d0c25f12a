"""The service on a real file system that is full. Mounting one needs root or a user namespace: see `make test-disk`."""

import errno
import subprocess

import pytest

from tests.support import QUICK, Api, customers, eventually, ok, refused

pytestmark = pytest.mark.disk
ROW = customers(1).to_csv(index=False)


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    """Take every free byte, as another program's log would."""
    with pytest.raises(OSError) as caught, (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))
    assert caught.value.errno == errno.ENOSPC


def upload_until_refused(api):
    """Return the ids of the datasets that fitted on the disk."""
    csv = customers(60_000).to_csv(index=False)
    stored = []
    while (answer := api.post("/v1/datasets", content=csv)).is_success:
        stored.append(answer.json()["id"])
    refused(answer, 507, "storage_full")
    return stored


def test_a_full_disk_is_emptied_through_the_api(disk, tmp_path):
    with Api(tmp_path, DATA_DIR=disk) as api:
        job = api.run(customers(), {"target": "spend", "model": {"method": "forest"}} | QUICK)
        ok(api.put("/v1/pipelines/spending", json={"job_id": job["id"]}))
        stored = upload_until_refused(api)
        fill(disk)
        assert api.delete(job["links"]["self"]).status_code == 204
        refused(api.post("/v1/datasets", content=ROW), 507, "storage_full")
    fill(disk)
    with Api(tmp_path, DATA_DIR=disk) as api:
        fill(disk)
        assert ok(api.post("/v1/pipelines/spending/predict", content=ROW))["total"] == 1
        for dataset in stored:
            assert api.delete(f"/v1/datasets/{dataset}").status_code == 204
        api.run(customers(), {"target": "spend"} | QUICK)


def test_retention_frees_a_full_disk(disk, tmp_path):
    with Api(tmp_path, DATA_DIR=disk) as api:
        upload_until_refused(api)
    fill(disk)
    with Api(tmp_path, DATA_DIR=disk, RETENTION_DAYS=1e-6, SWEEP_SECONDS=2) as api:
        fill(disk)
        eventually(lambda: not ok(api.get("/v1/datasets"))["items"])
        assert eventually(lambda: api.post("/v1/datasets", content=ROW).is_success)
