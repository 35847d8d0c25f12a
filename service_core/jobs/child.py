"""Running work in a supervised child process, within limits on memory and time.

Unlike a thread, a process can be stopped in the middle of a numpy call, and can crash without harming the service. Jobs
and heavy requests both run this way. The child sends `(kind, value)` messages through a pipe: any number of "progress",
and then one "result", "problem" (an error for the user) or "bug". Meanwhile the parent measures it.

All children share one `Budget` of memory and cores. Each waits for a `Reservation`, its part of that budget, before it
starts. If together they exceed the budget, the one that is furthest over its estimate is preempted.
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
# Called a few times a second with the stage and the number of finished fits. Returns False to cancel the work.
Watcher = Callable[[str, int], bool]

_TICK_SECONDS = 0.1  # how often the parent checks a child's memory, time and cancellation
_CHILD_NICENESS = 10  # a lower CPU priority, so that requests which are answered at once come first
_logger = logging.getLogger("foldwise")


@dataclass(frozen=True)
class Work(Generic[T]):
    """A function to run in a child process, with its memory estimate and the wording for its errors."""

    function: Callable[..., T]
    megabytes: float  # an estimate, from the size of its data
    name: str  # the subject of the error message if it passes a limit, such as "The job"
    fix: str  # the advice in that message, such as "Use fewer rows"
    fits_models: bool = False  # if true, `function` is called with the keywords `progress` and `processes`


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
        # If the budget is the whole machine's memory, the children of other foldwise processes count against it too.
        neighbours = Neighbours(scratch) if config.shares_memory else None
        self.budget = Budget(config.memory_mb, config.job_processes, neighbours)

    def run(self, work: Work[T], watcher: Watcher) -> T:
        """Run the work in a child process and return its result. Raise `Abandoned` if the watcher returns False."""
        megabytes = work.megabytes
        processes = self._config.job_processes if work.fits_models else 1
        # The child's temporary folder needs a little space, even if the work only loads a model. On a full disk,
        # this frees some of the space that the service has set aside.
        self._disk_reserve.make_room(is_essential=False)
        while watcher("preparing", 0):
            with self.budget.reserve(megabytes, processes, lambda: watcher("preparing", 0)) as reservation:
                with (
                    suppress(_Preempted),
                    tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as temp_dir,
                ):
                    return self._run_once(work, reservation, watcher, temp_dir)
                # Only a preempted child gets here. It is retried with twice the memory.
                megabytes = 2 * reservation.megabytes
        raise Abandoned

    def _run_once(self, work: Work[T], reservation: Reservation, watcher: Watcher, temp_dir: str) -> T:
        context = multiprocessing.get_context("forkserver")
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_child_main, args=(work, sender, reservation.processes, temp_dir))
        with receiver:
            with sender:
                process.start()
            assert process.pid is not None
            try:
                result: T = self._supervise(work, reservation, watcher, process.pid, receiver)
                return result
            finally:
                # Kill the child's process group, with any processes that it forked. It may not have a group yet.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                if process.is_alive():
                    process.kill()

    def _supervise(
        self, work: Work[T], reservation: Reservation, watcher: Watcher, pid: int, receiver: Connection
    ) -> Any:
        """Wait for the child's result. Raise if it fails, passes a limit or is cancelled by the watcher."""
        started = last_check = time.monotonic()
        stage = "preparing"
        n_fits = 0
        while True:
            if receiver.poll(_TICK_SECONDS):
                kind, value = _next_message(receiver, work)
                if kind == "result":
                    return value
                stage, new_fits = value
                n_fits += new_fits
            if (now := time.monotonic()) - last_check < _TICK_SECONDS:
                continue
            last_check = now
            # An overestimate will do, unless it could hold up other work or get this child stopped.
            exact_above_mb = min(self.budget.harmless_overestimate_mb(reservation), self._config.max_job_mb)
            used_mb = _measure_memory_mb(pid, exact_above_mb, may_fork=reservation.processes > 1)
            if used_mb is None and not receiver.poll():
                raise _crashed(work)
            reservation.used_mb = used_mb or 0
            self._check_limits(work, reservation, now - started)
            if not watcher(stage, n_fits):
                raise Abandoned

    def _check_limits(self, work: Work[T], reservation: Reservation, seconds: float) -> None:
        config = self._config
        if reservation.used_mb > config.max_job_mb:
            raise _limit_exceeded(
                "memory_limit", work, f"the memory limit of {config.max_job_mb:,.0f} MB", config.memory_setting
            )
        if seconds > config.job_timeout_seconds:
            limit = f"the time limit of {config.job_timeout_seconds:g} seconds"
            raise _limit_exceeded("time_limit", work, limit, "FOLDWISE_JOB_TIMEOUT_SECONDS")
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


def _measure_memory_mb(pid: int, exact_above_mb: float, *, may_fork: bool) -> float | None:
    """Return the megabytes that a process and its children use, or None if it has ended.

    The figure is a quick overestimate, unless that exceeds `exact_above_mb`. It is 0 if it could not be read.
    """
    try:
        leader = psutil.Process(pid)
        if leader.status() == psutil.STATUS_ZOMBIE:
            return None
        # Finding the children reads every process of the machine, so it is skipped where there can be none.
        family = [leader, *leader.children()] if may_fork else [leader]
    except psutil.NoSuchProcess:
        return None
    with suppress(psutil.Error):
        resident: float = sum(member.memory_info().rss for member in family) / 2**20
        if resident <= exact_above_mb:
            return resident
        # RSS counts shared pages once for each process. PSS is exact, but reading it at every tick takes a third of a
        # core, so it is read only near a limit.
        return float(sum(getattr(info := member.memory_full_info(), "pss", info.uss) for member in family) / 2**20)
    return 0


def _crashed(work: Work[T]) -> Problem:
    return Problem("crashed", f"{work.name} was killed or crashed, most often for lack of memory. {work.fix}.")


def _out_of_memory(work: Work[T]) -> Problem:
    detail = f"{work.name} ran out of memory and was stopped. {work.fix}, or use a machine with more memory."
    return Problem("memory_limit", detail)


def _limit_exceeded(code: Any, work: Work[T], limit: str, setting: str) -> Problem:
    return Problem(code, f"{work.name} passed {limit} and was stopped. {work.fix}, or raise {setting}.")


def _child_main(work: Work[T], sender: Connection, processes: int, temp_dir: str) -> None:
    """The child's entry point: run the work, send its result or error to the parent, and kill the process group."""
    os.setpgid(0, 0)
    os.nice(_CHILD_NICENESS)
    # A service manager may signal every process at once. The parent decides what that means for the job.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Libraries put users' rows in temporary files, which a killed child cannot remove.
    tempfile.tempdir = temp_dir
    threading.Thread(target=_die_with_parent, daemon=True).start()
    message: tuple[str, Any]
    try:
        fit_arguments = {"progress": lambda *report: sender.send(("progress", report)), "processes": processes}
        message = "result", work.function(**fit_arguments) if work.fits_models else work.function()
    except Problem as problem:
        message = "problem", problem.details
    except MemoryError:
        message = "problem", _out_of_memory(work).details
    except BrokenProcessPool:
        message = "problem", _crashed(work).details
    except BaseException as error:  # a Rust library's panic is no Exception
        message = ("problem", disk_full().details) if is_disk_full(error) else ("bug", describe_bug(error))
    with suppress(OSError):
        sender.send(message)
    os.killpg(0, signal.SIGKILL)


def _die_with_parent() -> None:
    """Wait for the parent process to end, and then kill this process group, so that no orphan keeps running."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)
