"""Thread helpers for reading and writing long tables. Threads help because Arrow releases the GIL while it works."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")
_MAX_ROWS_WITHOUT_THREADS = 10_000


def map_in_threads(function: Callable[[T], R], items: Iterable[T], n_rows: int) -> list[R]:
    """Map `function` over `items` in order, using threads only if the table is long enough to repay them."""
    if n_rows <= _MAX_ROWS_WITHOUT_THREADS:
        return [function(item) for item in items]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, items))


def prefetched(items: Iterator[T], is_last: Callable[[T], bool]) -> Iterator[T]:
    """Yield each item while a background thread produces the next. If the first item is the last, no thread starts."""
    item = next(items, None)
    if item is not None and not is_last(item):
        with ThreadPoolExecutor(1) as pool:
            while item is not None and not is_last(item):
                following = pool.submit(next, items, None)
                yield item
                item = following.result()
    if item is not None:
        yield item


class Background:
    """Runs one piece of work at a time in a thread, in order, while the caller prepares the next.

    An error is raised by the next call of `run`, or on leaving the `with` block.
    """

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._running: Future[None] | None = None

    def run(self, work: Callable[[], None], *, is_last: bool) -> None:
        """Wait for the previous work, and start this. The last runs in the caller's thread, so one alone needs none."""
        self._wait()
        if is_last:
            work()
        else:
            self._pool = self._pool or ThreadPoolExecutor(1)
            self._running = self._pool.submit(work)

    def _wait(self) -> None:
        running, self._running = self._running, None
        if running:
            running.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown()
        self._wait()
