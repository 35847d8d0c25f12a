"""Running tasks side by side. Forked workers share the study's arrays, and need nothing sent but task numbers."""

import functools
import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from itertools import chain
from typing import Self

import numpy as np
from threadpoolctl import ThreadpoolController

from service_core.evaluation.fitting import run_task
from service_core.evaluation.study import Study
from service_core.evaluation.tasks import Key, Outcomes, Task, seconds_per_fit

_WORTH_FORKING_SECONDS = 0.08
_CHUNK_SECONDS = 0.02
_forked_study: Study  # set in forked workers alone


@functools.cache
def thread_pools() -> ThreadpoolController:
    """Finding the loaded BLAS and OpenMP libraries is slow, so it is done once."""
    return ThreadpoolController()


@contextmanager
def steady_arithmetic() -> Iterator[None]:
    """One thread for each process, since sums depend on their order. Libraries' warnings become notices elsewhere."""
    with thread_pools().limit(limits=1), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _adopt(study: Study) -> None:
    global _forked_study
    _forked_study = study


def _run_forked(tasks: Sequence[Task]) -> Outcomes:
    return {key: outcome for task in tasks for key, outcome in run_task(_forked_study, task).items()}


class Runner:
    """`start` returns at once, so that the caller can do its own share of the work before it calls `finish`."""

    def __init__(self, study: Study, workers: int, on_fits: Callable[[int], None], known: Outcomes | None = None):
        self._study = study
        self._workers = workers
        self._on_fits = on_fits
        self._outcomes = dict(known or {})
        self._pool: ProcessPoolExecutor | None = None
        self._futures: list[Future[Outcomes]] = []
        self._waiting: list[Task] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def start(self, tasks: Iterable[Task]) -> None:
        todo = [task for task in tasks if Key(*task[:3], task.members[0]) not in self._outcomes]
        if not todo:
            return
        seconds = seconds_per_fit(self._study) * len(todo[-1].members)
        # Fork is not safe on macOS, and absent on Windows.
        is_worth_it = self._workers > 1 and sys.platform == "linux" and seconds * len(todo) > _WORTH_FORKING_SECONDS
        if is_worth_it and not self._pool:
            context = multiprocessing.get_context("fork")
            self._pool = ProcessPoolExecutor(self._workers, context, initializer=_adopt, initargs=(self._study,))
        if not self._pool:
            self._waiting += todo
            return
        size = max(1, min(int(_CHUNK_SECONDS / seconds), len(todo) // (16 * self._workers)))
        self._futures += [self._pool.submit(_run_forked, todo[n : n + size]) for n in range(0, len(todo), size)]

    def finish(self) -> Outcomes:
        """Every outcome so far."""
        here = (run_task(self._study, task) for task in self._waiting)
        for outcomes in chain(here, (future.result() for future in as_completed(self._futures))):
            self._outcomes |= outcomes
            self._on_fits(len(outcomes))
        self._waiting = []
        self._futures = []
        return self._outcomes
