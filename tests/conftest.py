import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support import Api  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    with Api(tmp_path_factory.mktemp("service")) as client:
        yield client
