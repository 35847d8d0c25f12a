"""Running work in a supervised child process, within limits on memory and time.

Unlike a thread, a process can be stopped in the middle of a numpy call, and can crash without harming the service.
"""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, TypeVar

import psutil

from service_core.jobs.budget import Abandoned, Budget, Reservation
from service_core.jobs.config import Config
from service_core.jobs.neighbours import Neighbours
from service_core.problems import Problem
from service_core.storage.files import disk_full, is_disk_full
from service_core.storage.reserve import DiskReserve

T = TypeVar("T")
# Gets the stage and the fits done so far, a few times a second. Returns whether the work is still wanted.
Watcher = Callable[[str, int], bool]

_TICK_SECONDS = 0.1
_logger = logging.getLogger("foldwise")


@dataclass(frozen=True)
class Work(Generic[T]):
    """A function to run in a child process, with its memory estimate and the wording for its errors."""

    function: Callable[..., T]
    megabytes: float  # an estimate, from the size of its data
    name: str  # the subject of the error message if it passes a limit, such as "The job"
    fix: str  # what the user can do then
    fits_models: bool = False  # then `function` also gets `progress` and `processes`


class _Preempted(Exception):
    """The child was stopped because all children together used too much memory. It is retried with more reserved."""


def describe_bug(error: BaseException) -> str:
    """Format an exception's type and stack for the log. Its message is left out, since it may quote a user's cells."""
    return "".join([*traceback.format_tb(error.__traceback__), type(error).__qualname__])


def internal_error() -> Problem:
    return Problem("internal_error", "foldwise hit a bug. The server's log says where.", status=500)


class ChildRunner:
    """Starts child processes within the shared memory budget, and kills those that pass a limit."""

    def __init__(self, config: Config, scratch: Path, disk_reserve: DiskReserve) -> None:
        self._config = config
        self._scratch = scratch
        self._disk_reserve = disk_reserve
        neighbours = Neighbours(scratch) if config.shares_memory else None
        self.budget = Budget(config.memory_mb, config.job_processes, neighbours)

    def run(self, work: Work[T], watcher: Watcher) -> T:
        """Run the work in a child process and return its result. Raise `Abandoned` if the watcher returns False."""
        megabytes = work.megabytes
        processes = self._config.job_processes if work.fits_models else 1
        # The child's temporary folder needs a little space, even if the work only loads a model.
        self._disk_reserve.make_room(is_essential=False)
        while watcher("preparing", 0):
            with self.budget.reserve(megabytes, processes, lambda: watcher("preparing", 0)) as reservation:
                with (
                    suppress(_Preempted),
                    tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as temp,
                ):
                    return self._run_once(work, reservation, watcher, temp)
                megabytes = 2 * reservation.megabytes
        raise Abandoned

    def _run_once(self, work: Work[T], reservation: Reservation, watcher: Watcher, temp: str) -> T:
        context = multiprocessing.get_context("forkserver")
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_serve, args=(work, sender, reservation.processes, temp))
        with receiver:
            with sender:
                process.start()
            assert process.pid is not None
            try:
                result: T = self._supervise(work, reservation, watcher, process.pid, receiver)
                return result
            finally:
                # The group holds the processes that the child forked. The child itself may not have made it yet.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                if process.is_alive():
                    process.kill()

    def _supervise(
        self, work: Work[T], reservation: Reservation, watcher: Watcher, pid: int, receiver: Connection
    ) -> Any:
        started = checked = time.monotonic()
        stage = "preparing"
        done = 0
        while True:
            if receiver.poll(_TICK_SECONDS):
                kind, value = _next_message(receiver, work)
                if kind == "result":
                    return value
                stage = value[0]
                done += value[1]
            if (now := time.monotonic()) - checked < _TICK_SECONDS:
                continue
            checked = now
            rough_up_to = min(reservation.reserved_mb, self._config.max_job_mb)
            used = _megabytes(pid, rough_up_to, may_fork=reservation.processes > 1)
            if used is None and not receiver.poll():
                raise _crashed(work)
            reservation.used_mb = used or 0
            self._check_limits(work, reservation, now - started)
            if not watcher(stage, done):
                raise Abandoned

    def _check_limits(self, work: Work[T], reservation: Reservation, seconds: float) -> None:
        config = self._config
        if reservation.used_mb > config.max_job_mb:
            raise _stopped(
                "memory_limit", work, f"the memory limit of {config.max_job_mb:,.0f} MB", config.memory_setting
            )
        if seconds > config.job_timeout_seconds:
            limit = f"the time limit of {config.job_timeout_seconds:g} seconds"
            raise _stopped("time_limit", work, limit, "FOLDWISE_JOB_TIMEOUT_SECONDS")
        if self.budget.should_preempt(reservation):
            raise _Preempted


def _next_message(receiver: Connection, work: Work[T]) -> tuple[str, Any]:
    """Receive a result or a progress report from the child. Raise the error that it sends instead, if any."""
    try:
        kind, value = receiver.recv()
    except (EOFError, OSError):
        raise _crashed(work) from None
    if kind == "problem":
        raise Problem.of(value)
    if kind == "bug":
        _logger.error("A child process hit a bug", extra={"stack": value})
        raise internal_error()
    return kind, value


def _megabytes(pid: int, rough_up_to: float, *, may_fork: bool) -> float | None:
    """Measure the memory of a process and its children, or return None if it has ended.

    Up to `rough_up_to` megabytes, a quick overestimate is returned.
    """
    try:
        leader = psutil.Process(pid)
        if leader.status() == psutil.STATUS_ZOMBIE:
            return None
        # Finding the children reads every process of the machine, which is most of the cost of supervising.
        family = [leader, *leader.children()] if may_fork else [leader]
    except psutil.NoSuchProcess:
        return None
    with suppress(psutil.Error):
        resident: float = sum(member.memory_info().rss for member in family) / 2**20
        if resident <= rough_up_to:
            return resident
        # RSS counts shared pages once for each process. PSS is exact but slow, so it is read only near the limit.
        return float(sum(getattr(info := member.memory_full_info(), "pss", info.uss) for member in family) / 2**20)
    return 0


def _crashed(work: Work[T]) -> Problem:
    return Problem("crashed", f"{work.name} was killed or crashed, most often for lack of memory. {work.fix}.")


def _stopped(code: Any, work: Work[T], limit: str, setting: str) -> Problem:
    return Problem(code, f"{work.name} passed {limit} and was stopped. {work.fix}, or raise {setting}.")


def _serve(work: Work[T], sender: Connection, processes: int, temp: str) -> None:
    """The child's entry point: run the work, send its result or error to the parent, and kill the process group."""
    os.setpgid(0, 0)
    # Requests that are answered at once matter more than work that takes a while anyway.
    os.nice(10)
    # A service manager may signal every process at once. The parent decides what that means for the job.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Libraries put users' rows in temporary files, which a killed child cannot remove.
    tempfile.tempdir = temp
    threading.Thread(target=_die_with_parent, daemon=True).start()
    message: tuple[str, Any]
    try:
        extra = {"progress": lambda *news: sender.send(("progress", news)), "processes": processes}
        message = "result", work.function(**extra if work.fits_models else {})
    except Problem as problem:
        message = "problem", problem.details
    except MemoryError:
        message = "problem", _stopped("memory_limit", work, "the machine's memory", "that").details
    except BrokenProcessPool:
        message = "problem", _crashed(work).details
    except BaseException as error:  # a Rust library's panic is no Exception
        message = ("problem", disk_full().details) if is_disk_full(error) else ("bug", describe_bug(error))
    with suppress(OSError):
        sender.send(message)
    os.killpg(0, signal.SIGKILL)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)
