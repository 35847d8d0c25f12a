import gc
import os

import pytest
from hypothesis import settings

# Idle OpenMP and OpenBLAS threads spin by default, which takes the core of the other test worker.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

pytest.register_assert_rewrite("tests.support")

from tests.support import LAB, SALES, SALES_SPARE, Api, bearer  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Otherwise every full garbage collection scans all the imported libraries again.
    gc.freeze()


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    with Api(tmp_path_factory.mktemp("service")) as client:
        yield client


@pytest.fixture(scope="session")
def keyed_api(tmp_path_factory):
    """A service with two owners and tight limits. Requests come from `sales` unless they carry another key."""
    keys = f"sales:{SALES},sales:{SALES_SPARE},lab:{LAB}"
    limits = {"MAX_QUEUED_JOBS": 3, "STALL_SECONDS": 1, "CONCURRENT_JOBS": 1, "JOB_MEMORY_MB": 900}
    with Api(tmp_path_factory.mktemp("keyed"), API_KEYS=keys, **limits) as client:
        client.headers.update(bearer(SALES))
        yield client
