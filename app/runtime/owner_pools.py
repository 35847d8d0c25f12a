"""Each owner's places for work. Owners queue apart, so that one's requests never wait behind another's."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from service_core.problems import Problem

T = TypeVar("T")
_THREADS = 6
_MOST_WAITING_FOR_THREADS = 1_000
_MOST_WAITING_FOR_CHILDREN = 100


class Places:
    """A number of threads, and a line of bounded length before them."""

    def __init__(self, count: int, most_waiting: int) -> None:
        self._pool = ThreadPoolExecutor(count)
        self._most = count + most_waiting
        self._inside = 0

    async def run(self, work: Callable[[], T]) -> T:
        if self._inside >= self._most:
            detail = f"{self._inside:,} of your requests are under way, which is the limit. Send fewer at once."
            raise Problem("too_many_requests", detail, status=429)
        self._inside += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work)
        finally:
            self._inside -= 1


class OwnerPlaces:
    def __init__(self, n_children: int) -> None:
        self.threads = Places(_THREADS, _MOST_WAITING_FOR_THREADS)
        self.children = Places(n_children, _MOST_WAITING_FOR_CHILDREN)
