"""Separate thread pools for each owner, so that one owner's requests cannot use up another's threads.

An owner is a tenant of the service: the name before the colon in an API key's `owner:key` entry.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from service_core.problems import Problem

T = TypeVar("T")
_THREADS_PER_OWNER = 6
# How many of an owner's requests may queue for each pool. Without a bound, a backlog would grow until memory ran out.
_MAX_WAITING_FOR_THREADS = 1_000
_MAX_WAITING_FOR_CHILDREN = 100


class BoundedPool:
    """A thread pool with a bounded queue. Work past the bound is refused with a 429."""

    def __init__(self, n_threads: int, max_waiting: int) -> None:
        self._pool = ThreadPoolExecutor(n_threads)
        self._max_in_flight = n_threads + max_waiting
        self._in_flight = 0  # running or queued; only the event loop changes it, so it needs no lock

    async def run(self, work: Callable[[], T]) -> T:
        if self._in_flight >= self._max_in_flight:
            detail = f"{self._in_flight:,} of your requests are under way, which is the limit. Send fewer at once."
            raise Problem("too_many_requests", detail, status=429)
        self._in_flight += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work)
        finally:
            self._in_flight -= 1


class OwnerPools:
    """One owner's two pools.

    `threads` runs database queries and small work directly. Each thread of `children` starts a child process for heavy
    work and waits for it, so `n_children` limits how many such processes the owner's requests run at once.
    """

    def __init__(self, n_children: int) -> None:
        self.threads = BoundedPool(_THREADS_PER_OWNER, _MAX_WAITING_FOR_THREADS)
        self.children = BoundedPool(n_children, _MAX_WAITING_FOR_CHILDREN)
