"""Running a function in a process of its own, since nothing else can stop numpy or survive its crash."""

import logging
import math
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import psutil

from service_core.jobs.config import Config
from service_core.problems import Problem
from service_core.storage.files import disk_full, is_disk_full

T = TypeVar("T")
# Gets the stage and the fits done so far, a few times a second. Returns whether the work is still wanted.
Watcher = Callable[[str, int], bool]

_TICK_SECONDS = 0.1
_logger = logging.getLogger("foldwise")


class Abandoned(Exception):
    """The watcher no longer wanted the work."""


def wait_for_forkserver(config: Config) -> None:
    """So that the first request does not wait for its imports."""
    run_in_child(os.getpid, config.model_copy(update={"job_timeout_seconds": 60, "job_memory_mb": math.inf}))


def describe_bug(error: BaseException) -> str:
    """The type and the stack, for the log. The message is left out, since it may quote a user's cells."""
    return "".join([*traceback.format_tb(error.__traceback__), type(error).__qualname__])


def internal_error() -> Problem:
    return Problem("internal_error", "foldwise hit a bug. The server's log says where.", status=500)


def run_in_child(work: Callable[..., T], config: Config, watcher: Watcher | None = None) -> T:
    """The result of `work()`, within the time and memory limits. With a watcher, `work` gets a `progress` callback."""
    context = multiprocessing.get_context("forkserver")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(work, sender, watcher is not None))
    with receiver:
        with sender:
            process.start()
        assert process.pid is not None
        try:
            result: T = _supervise(process.pid, receiver, config, watcher)
            return result
        finally:
            # The group holds the processes that the child forked. The child itself may not have made it yet.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            if process.is_alive():
                process.kill()


def _supervise(pid: int, receiver: Connection, config: Config, watcher: Watcher | None) -> Any:
    started = checked = time.monotonic()
    stage = "preparing"
    done = 0
    while True:
        if receiver.poll(_TICK_SECONDS):
            try:
                kind, value = receiver.recv()
            except (EOFError, OSError):
                raise _crashed() from None
            if kind == "result":
                return value
            if kind == "progress":
                stage = value[0]
                done = done + value[1]
            elif kind == "problem":
                raise Problem.of(value)
            else:
                _logger.error("A child process hit a bug", extra={"stack": value})
                raise internal_error()
        if (now := time.monotonic()) - checked < _TICK_SECONDS:
            continue
        checked = now
        megabytes = _megabytes(pid, config.job_memory_mb)
        if megabytes is None and not receiver.poll():
            raise _crashed()
        if megabytes and megabytes > config.job_memory_mb:
            raise _out_of_memory(f"the memory limit of {config.job_memory_mb:,.0f} MB")
        if now - started > config.job_timeout_seconds:
            detail = (
                f"The work passed the time limit of {config.job_timeout_seconds:g} seconds and was stopped. Use fewer "
                "`bias_variance.rounds`, folds or candidates, or raise FOLDWISE_JOB_TIMEOUT_SECONDS."
            )
            raise Problem("time_limit", detail)
        if watcher and not watcher(stage, done):
            raise Abandoned


def _megabytes(pid: int, limit: float) -> float | None:
    """The memory of a process and those that it forked, or None if it has ended."""
    try:
        leader = psutil.Process(pid)
        if leader.status() == psutil.STATUS_ZOMBIE:
            return None
        family = [leader, *leader.children()]
    except psutil.NoSuchProcess:
        return None
    with suppress(psutil.Error):
        resident: float = sum(member.memory_info().rss for member in family) / 2**20
        if resident <= limit:
            return resident
        # That counts shared pages once for each process. The exact figure is slow, so it waits until it matters.
        return float(sum(getattr(info := member.memory_full_info(), "pss", info.uss) for member in family) / 2**20)
    return 0


def _crashed() -> Problem:
    detail = (
        "The process that did the work was killed or crashed, most often for lack of memory. "
        "Try a smaller table or spec, or give the machine more memory."
    )
    return Problem("crashed", detail)


def _out_of_memory(limit: str) -> Problem:
    detail = (
        f"The work passed {limit} and was stopped. Use fewer rows or output columns, or raise FOLDWISE_JOB_MEMORY_MB."
    )
    return Problem("memory_limit", detail)


def _serve(work: Callable[..., Any], sender: Connection, reports_progress: bool) -> None:
    os.setpgid(0, 0)
    # Requests that are answered at once matter more than work that takes a while anyway.
    os.nice(10)
    # A service manager may signal every process at once. The parent decides what that means for the job.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    message: tuple[str, Any]
    try:
        extra = {"progress": lambda *news: sender.send(("progress", news))} if reports_progress else {}
        message = "result", work(**extra)
    except Problem as problem:
        message = "problem", problem.details
    except MemoryError:
        message = "problem", _out_of_memory("the machine's memory").details
    except BrokenProcessPool:
        message = "problem", _crashed().details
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
