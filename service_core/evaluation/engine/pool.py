"""Running tasks in parallel. Forked workers inherit the plan's arrays, so a task is sent without its rows.

A task fits some candidate pipelines on one fold or other sample of rows, and an outcome is what is kept of each fit.
The plan holds the job's rows and folds.
"""

import functools
import multiprocessing
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from typing import Self

import numpy as np
from threadpoolctl import ThreadpoolController

from service_core import libraries
from service_core.evaluation.engine.run_task import run_task
from service_core.evaluation.engine.tasks import FitTask, Outcomes, Wave, count_fits, estimate_task_seconds
from service_core.evaluation.plan import Plan
from service_core.models.boosting import load_lightgbm
from service_core.problems import Problem

_MIN_SECONDS_TO_FORK = 0.08  # less work than this would be finished by the time that a pool had started
_CHUNK_SECONDS = 0.02  # quicker tasks are sent together, since each message has a cost
_WORKER_NICENESS = 8
_forked_plan: Plan  # set only in forked workers


@functools.cache
def thread_pools() -> ThreadpoolController:
    """Return the controller of the BLAS and OpenMP thread pools. Finding them is slow, so it is done once."""
    libraries.load(("scipy.linalg", "sklearn"))
    return ThreadpoolController()


@contextmanager
def single_threaded() -> Iterator[None]:
    """Run numerical code on one thread, so that sums have a fixed order and results are reproducible.

    Python warnings are silenced too. The code that meets a numerical problem reports it in the job's own warnings.
    """
    with thread_pools().limit(limits=1), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _start_worker(plan: Plan) -> None:
    global _forked_plan
    _forked_plan = plan
    # The parent's work, such as the final fit, cannot be shared out. So it goes first, and is not left over at the end.
    os.nice(_WORKER_NICENESS)


def _run_forked(pickled_tasks: bytes) -> Outcomes:
    outcomes = Outcomes()
    for task in pickle.loads(pickled_tasks):
        outcomes |= run_task(_forked_plan, task)
    return outcomes


class FitPool:
    """Runs tasks in forked processes, or in this process if they are too quick to be worth a fork.

    `start` returns at once, so the caller can do other work before `finish` adds the new outcomes to `outcomes`.
    `on_fits` is called with the number of fits that have just finished.
    """

    def __init__(self, plan: Plan, processes: int, outcomes: Outcomes, on_fits: Callable[[int], None]):
        self._plan = plan
        self._processes = processes
        self._outcomes = outcomes
        self._on_fits = on_fits
        self._pool: ProcessPoolExecutor | None = None
        self._submitted: dict[Future[Outcomes], Wave] = {}
        self._waiting: Wave = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def start(self, tasks: Iterable[FitTask]) -> None:
        """Submit the tasks that have no outcome yet or, without a pool, keep them for `finish` to run."""
        pending = self._outcomes.still_to_run(tasks)
        seconds = estimate_task_seconds(self._plan, pending)
        # Fork is not safe on macOS, and absent on Windows.
        can_fork = self._processes > 1 and sys.platform == "linux"
        if can_fork and not self._pool and sum(seconds) > _MIN_SECONDS_TO_FORK:
            # Importing LightGBM before the fork saves each worker from importing it.
            with suppress(Problem):
                load_lightgbm()
            context = multiprocessing.get_context("fork")
            self._pool = ProcessPoolExecutor(
                self._processes, mp_context=context, initializer=_start_worker, initargs=(self._plan,)
            )
        if self._pool:
            for chunk in _chunks(pending, seconds):
                # Pickle here: the pool would do so on another thread, and would fail if this thread filled in a
                # candidate's `cached_property` at the same time.
                self._submitted[self._pool.submit(_run_forked, pickle.dumps(chunk))] = chunk
        else:
            self._waiting += pending

    def finish(self) -> None:
        """Run the tasks that were kept for this process, wait for the submitted ones, and record all outcomes."""
        for task in self._waiting:
            self._record([task], run_task(self._plan, task))
        for future in as_completed(self._submitted):
            self._record(self._submitted[future], future.result())
        self._waiting = []
        self._submitted = {}

    def run(self, tasks: Iterable[FitTask]) -> None:
        self.start(tasks)
        self.finish()

    def _record(self, tasks: Wave, outcomes: Outcomes) -> None:
        self._outcomes.update(outcomes)
        self._on_fits(count_fits(tasks))


def _chunks(tasks: Wave, seconds: list[float]) -> Iterator[Wave]:
    """Batch the tasks, slowest first, so that no process is left with a long task at the end."""
    chunk: Wave = []
    chunk_seconds = 0.0
    for position in np.argsort(seconds, kind="stable")[::-1]:
        chunk.append(tasks[position])
        chunk_seconds += seconds[position]
        if chunk_seconds >= _CHUNK_SECONDS:
            yield chunk
            chunk = []
            chunk_seconds = 0.0
    if chunk:
        yield chunk
