"""The file store: a folder or S3. Files are written once, under keys that are never used again."""

import datetime as dt
import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, from_url

from service_core.problems import Problem

_RETRIES: Any = {"max_retries": 3, "retry_timeout": dt.timedelta(seconds=10)}


def disk_full() -> Problem:
    detail = "The service's storage is full, so nothing was saved. Delete old datasets and jobs, or add space."
    return Problem("storage_full", detail, status=507)


def is_disk_full(error: BaseException) -> bool:
    words = ("No space left", "disk is full", "Disk quota exceeded", "File too large")
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(word in str(error) for word in words)


def _unavailable() -> Problem:
    return Problem("storage_unavailable", "The file store does not answer. Try again shortly.", status=503)


@contextmanager
def _as_problems() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise Problem(
            "not_found", "This record's files are gone; it may just have been deleted.", status=404
        ) from error
    except (BaseError, OSError) as error:
        if is_disk_full(error):
            raise disk_full() from error
        raise _unavailable() from error


@dataclass(frozen=True)
class Files:
    url: str  # a folder's path, or a URL such as s3://bucket/prefix
    # Every key starts with the database's own id, so a sweep can never take another database's files for orphans.
    installation: str

    def __reduce__(self) -> tuple[Any, ...]:
        # A child process opens its own connections.
        return Files, (self.url, self.installation)

    @cached_property
    def _store(self) -> Any:
        if "://" not in self.url:
            return LocalStore(Path(self.url), mkdir=True)
        if self.url.startswith("file://"):
            return LocalStore.from_url(self.url, mkdir=True)
        return from_url(self.url, retry_config=_RETRIES)

    def _key(self, key: str) -> str:
        return f"{self.installation}/{key}"

    def _local(self, key: str) -> Path | None:
        store = self._store
        return Path(store.prefix or "/") / self._key(key) if isinstance(store, LocalStore) else None

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self.create(key) as file:
            file.write(data)

    @contextmanager
    def create(self, key: str) -> Iterator[IO[bytes]]:
        """A new file. It need not appear all at once, since no record refers to it until it is whole."""
        with _as_problems():
            if path := self._local(key):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    yield file
                    # The database will soon say that this file exists, and must still be right after a power cut.
                    file.flush()
                    os.fsync(file.fileno())
            else:
                yield (buffer := io.BytesIO())
                buffer.seek(0)
                obstore.put(self._store, self._key(key), buffer)

    def check(self) -> None:
        """Reading is enough once the marker exists, so a service with a full disk stays up to serve and to delete."""
        with suppress(Problem):
            self.get("marker")
            return
        try:
            self.put("marker", b"foldwise keeps its files here\n")
        except Problem as problem:
            raise _unavailable() from problem

    def get(self, key: str) -> bytes:
        with _as_problems():
            return bytes(obstore.get(self._store, self._key(key)).bytes())

    @contextmanager
    def open(self, key: str) -> Iterator[Any]:
        """A path or a seekable file, so that a page of a large table reads only its own part."""
        with _as_problems():
            yield self._local(key) or _RangeReader(self._store, self._key(key))

    def list(self, folder: str) -> Iterator[tuple[str, dt.datetime]]:
        """Each key under a folder, with the time at which it was written."""
        with _as_problems():
            for batch in obstore.list(self._store, self._key(folder)):
                yield from ((item["path"].removeprefix(self._key("")), item["last_modified"]) for item in batch)

    def delete(self, key: str) -> None:
        with _as_problems(), suppress(FileNotFoundError):
            obstore.delete(self._store, self._key(key))
        if path := self._local(key):
            # The record's own folders go with their last file; `datasets` and `jobs` stay for others to write into.
            for folder in path.parents[: max(0, key.count("/") - 1)]:
                with suppress(OSError):
                    folder.rmdir()

    def discard(self, folder: str) -> None:
        """Remove files that no record refers to. If the store is down, the sweep gets them later."""
        with suppress(Problem):
            self.delete_folder(folder)

    def delete_folder(self, folder: str) -> None:
        for key, _ in [*self.list(folder)]:
            self.delete(key)


class _RangeReader(io.RawIOBase):
    def __init__(self, store: Any, key: str) -> None:
        self._store = store
        self._key = key
        self._position = 0
        self._size: int = obstore.head(store, key)["size"]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._size if size < 0 else min(self._position + size, self._size)
        if start >= self._position:
            return b""
        return bytes(obstore.get_range(self._store, self._key, start=start, end=self._position))
