"""Running tasks side by side. Forked workers share the plan's arrays, so a task is sent without its rows."""

import functools
import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Self

import numpy as np
from threadpoolctl import ThreadpoolController

from service_core import libraries
from service_core.evaluation.engine.run_task import run_task
from service_core.evaluation.engine.tasks import Outcomes, Task, seconds_for_each
from service_core.evaluation.plan import Plan
from service_core.models.boosting import load_lightgbm
from service_core.problems import Problem

_WORTH_FORKING_SECONDS = 0.08
_CHUNK_SECONDS = 0.02
_forked_plan: Plan  # set in forked workers alone


@functools.cache
def thread_pools() -> ThreadpoolController:
    """Finding the loaded BLAS and OpenMP libraries is slow, so it is done once, with all of them loaded."""
    libraries.load(("scipy.linalg", "sklearn"))
    return ThreadpoolController()


@contextmanager
def single_threaded() -> Iterator[None]:
    """One thread for each process, since sums depend on their order. Libraries' warnings become notices elsewhere."""
    with thread_pools().limit(limits=1), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _adopt(plan: Plan) -> None:
    global _forked_plan
    _forked_plan = plan


def _run_forked(tasks: Sequence[Task]) -> Outcomes:
    outcomes = Outcomes()
    for task in tasks:
        outcomes |= run_task(_forked_plan, task)
    return outcomes


class FitPool:
    """`start` returns at once, so that the caller can do its own share of the work before it calls `finish`."""

    def __init__(self, plan: Plan, processes: int, outcomes: Outcomes, on_fits: Callable[[int], None]):
        """New outcomes are added to `outcomes`."""
        self._plan = plan
        self._processes = processes
        self._outcomes = outcomes
        self._on_fits = on_fits
        self._pool: ProcessPoolExecutor | None = None
        self._futures: list[Future[Outcomes]] = []
        self._waiting: list[Task] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def start(self, tasks: Iterable[Task]) -> None:
        todo = self._outcomes.still_to_run(tasks)
        seconds = seconds_for_each(self._plan, todo)
        # Fork is not safe on macOS, and absent on Windows.
        can_fork = self._processes > 1 and sys.platform == "linux"
        if can_fork and not self._pool and sum(seconds) > _WORTH_FORKING_SECONDS:
            # Here and once, or each process would import it for itself.
            with suppress(Problem):
                load_lightgbm()
            context = multiprocessing.get_context("fork")
            self._pool = ProcessPoolExecutor(self._processes, context, initializer=_adopt, initargs=(self._plan,))
        if self._pool:
            self._futures += [self._pool.submit(_run_forked, chunk) for chunk in _chunks(todo, seconds)]
        else:
            self._waiting += todo

    def finish(self) -> None:
        here = (run_task(self._plan, task) for task in self._waiting)
        elsewhere = (future.result() for future in as_completed(self._futures))
        for outcomes in chain(here, elsewhere):
            self._outcomes.update(outcomes)
            self._on_fits(len(outcomes))
        self._waiting = []
        self._futures = []


def _chunks(tasks: list[Task], seconds: list[float]) -> Iterator[list[Task]]:
    """The slowest first, so that no process is left with a long one at the end. Quick ones travel together."""
    chunk: list[Task] = []
    total = 0.0
    for position in np.argsort(seconds, kind="stable")[::-1]:
        chunk.append(tasks[position])
        total += seconds[position]
        if total >= _CHUNK_SECONDS:
            yield chunk
            chunk = []
            total = 0.0
    if chunk:
        yield chunk
