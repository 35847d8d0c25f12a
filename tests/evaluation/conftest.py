import pytest

from service_core.evaluation.engine.pool import thread_pools


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """The scikit-learn oracles are tiny, and OpenMP threads make them ten times slower on a busy machine."""
    with thread_pools().limit(limits=1):
        yield
