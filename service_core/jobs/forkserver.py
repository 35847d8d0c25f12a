"""Starting multiprocessing's fork server: the process from which the children that run jobs are forked.

This module imports nothing heavy, so that it can be used early in start-up.
"""

import multiprocessing
import os
from collections.abc import Sequence
from multiprocessing import forkserver

_ENVIRONMENT = {
    # A fit frees and allocates the same large arrays over and over; glibc would return them to the kernel each time.
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    # Work is spread over processes. Threads on top of those would only fight for the same cores.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    # The server is started by `python -c`, which would import the working folder's files in place of libraries.
    "PYTHONSAFEPATH": "1",
}


def start_forkserver(modules: Sequence[str]) -> None:
    """Start the fork server, so that child processes begin with these modules already imported."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    multiprocessing.set_forkserver_preload([*modules, "service_core.jobs.preload"])
    forkserver.ensure_running()
