"""Imported by the fork server alone, so that no child pays for these first uses."""

import gc
from contextlib import suppress

import pyarrow

from service_core import libraries
from service_core.evaluation.pool import thread_pools
from service_core.formats.values.units import registry
from service_core.jobs import attempt  # noqa: F401
from service_core.machine import usable_cores
from service_core.models.boosting import load_lightgbm
from service_core.problems import Problem
from service_core.study import profile  # noqa: F401

# Arrow would follow OMP_NUM_THREADS, but reading a file has the cores to itself.
pyarrow.set_cpu_count(usable_cores())
libraries.load(libraries.FOR_FITS)
with suppress(Problem):
    load_lightgbm()
thread_pools()
registry()
# A collection in a child would touch, and so copy, every page that it shares with the server.
gc.freeze()
