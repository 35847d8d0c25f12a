"""Warming up the fork server: the process from which the child processes that run jobs are forked.

Only the fork server imports this module. The import loads the heavy libraries and makes the calls that are slow the
first time, so that every child inherits the results.
"""

import gc
from contextlib import suppress

import numpy as np
import pyarrow

from service_core import libraries
from service_core.evaluation.engine.pool import thread_pools
from service_core.evaluation.resampling.splits import Layout, held_out_rows
from service_core.formats.arrow import from_arrow, to_arrow
from service_core.formats.values.units import registry
from service_core.jobs import attempt  # noqa: F401
from service_core.machine import usable_cores
from service_core.models.boosting import load_lightgbm
from service_core.pipeline.evaluation_spec import Split
from service_core.problems import Problem
from service_core.study import profile  # noqa: F401
from service_core.study.run import library_versions
from service_core.table import Table, label_column

# Arrow would follow OMP_NUM_THREADS, but reading a file has the cores to itself.
pyarrow.set_cpu_count(usable_cores())
libraries.load(libraries.FOR_FITS)
with suppress(Problem):
    load_lightgbm()
thread_pools()
registry()  # the registry of units
# Each of these looks through the installed packages the first time.
library_versions()
held_out_rows(Layout(n_rows=5), Split(), seed=0)
from_arrow(to_arrow(Table({"x": label_column("a")}, np.arange(1)), index=True))
# A garbage collection in a child would touch, and so copy, every page that it shares with the server.
gc.freeze()
