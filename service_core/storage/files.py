"""The file store for datasets and job outputs: a local folder, or an object store such as S3.

Files are written once, under keys that are never used again. A file is written before the database record that refers
to it, and a periodic sweep deletes files that have no record. The store's errors are raised as a `Problem`, which is an
error with a message for the user.
"""

import datetime as dt
import errno
import io
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, from_url

from service_core.problems import Problem

_RETRIES: Any = {"max_retries": 3, "retry_timeout": dt.timedelta(seconds=3)}
_TIMEOUT_SECONDS = 5
# The store sends nothing until an upload is complete, so a large upload needs a longer read timeout.
_UPLOAD_TIMEOUT_SECONDS = 60
_LARGE_UPLOAD_BYTES = 4 << 20
# For text in the store's error message, the misconfiguration that it shows. Each continues "The file store ...".
_CAUSES = {
    "NoSuchBucket": "has no such bucket",
    "InvalidAccessKeyId": "does not know the access key",
    "SignatureDoesNotMatch": "refuses the secret key",
    "BadScheme": "is on plain HTTP, which needs AWS_ALLOW_HTTP=true",
    "Permission denied": "is a folder that this user may not write to",
    "Read-only file system": "is on a read-only file system",
    "403 Forbidden": "refuses access with these credentials",
    "401 Unauthorized": "refuses access with these credentials",
}
_logger = logging.getLogger("foldwise")


class StoredFile(NamedTuple):
    key: str
    written_at: dt.datetime
    size: int


def disk_full() -> Problem:
    detail = "The service's storage is full, so nothing was saved. Delete old datasets and jobs, or add space."
    return Problem("storage_full", detail, status=507)


def is_disk_full(error: BaseException) -> bool:
    words = ("No space left", "disk is full", "Disk quota exceeded", "File too large")
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(word in str(error) for word in words)


def storage_unavailable() -> Problem:
    return Problem("storage_unavailable", "The file store does not answer. Try again shortly.", status=503)


def _misconfigured(cause: str) -> Problem:
    detail = f"The file store {cause}. Check FOLDWISE_STORAGE_URL, FOLDWISE_DATA_DIR and the AWS_* variables."
    return Problem("storage_misconfigured", detail, status=503)


@contextmanager
def _as_problems() -> Iterator[None]:
    """Convert the store's errors to problems. Its own messages hold addresses and keys, so they are not passed on."""
    try:
        yield
    except (BaseError, OSError) as error:
        if cause := next((cause for error_text, cause in _CAUSES.items() if error_text in str(error)), None):
            raise _misconfigured(cause) from error
        if isinstance(error, FileNotFoundError):
            detail = "This record's files are gone; it may just have been deleted."
            raise Problem("not_found", detail, status=404) from error
        raise (disk_full() if is_disk_full(error) else storage_unavailable()) from error


@dataclass(frozen=True)
class Files:
    """A handle on the file store, which can be pickled for a child process. Keys are paths such as `jobs/<id>/...`."""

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
        return self._remote(_TIMEOUT_SECONDS)

    def _remote(self, timeout_seconds: float) -> Any:
        """Connect to an object store. A transfer may take any time, as long as it does not stall."""
        if not self.url.startswith(("s3://", "s3a://", "gs://", "az://", "abfs://", "https://")):
            raise _misconfigured("must be a folder, or a URL such as s3://bucket/prefix")
        client: Any = {"connect_timeout": "3s", "read_timeout": f"{timeout_seconds}s", "timeout": "1day"}
        # Options that are given replace those from the environment, so this one has to be passed on.
        client["allow_http"] = os.environ.get("AWS_ALLOW_HTTP", "false")
        # Not every S3 has the call that deletes many files at once.
        options: Any = {"disable_bulk_delete": True} if self.url.startswith("s3") else {}
        return from_url(self.url, retry_config=_RETRIES, client_options=client, **options)

    def _key(self, key: str) -> str:
        return f"{self.installation}/{key}"

    def _local_path(self, key: str) -> Path | None:
        """Return the key's path on disk, or None if the store is remote."""
        store = self._store
        return Path(store.prefix or "/") / self._key(key) if isinstance(store, LocalStore) else None

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self.create(key) as file:
            file.write(data)

    @contextmanager
    def create(self, key: str) -> Iterator[IO[bytes]]:
        """Open a new file. The write need not be atomic, since no record refers to the file until it is complete."""
        with _as_problems():
            if path := self._local_path(key):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    yield file
                    # The database will soon say that this file exists, and must still be right after a power cut.
                    file.flush()
                    os.fsync(file.fileno())
            else:
                yield (buffer := io.BytesIO())
                store = self._store if buffer.tell() < _LARGE_UPLOAD_BYTES else self._remote(_UPLOAD_TIMEOUT_SECONDS)
                buffer.seek(0)
                obstore.put(store, self._key(key), buffer)

    def check(self) -> None:
        """Check that the store answers, by reading a marker file.

        The marker is written only if it is missing, so a service with a full disk still passes.
        """
        try:
            self.get("marker")
        except Problem as problem:
            if problem.details.code != "not_found":
                raise
            self.put("marker", b"foldwise keeps its files here\n")

    def check_permissions(self) -> None:
        """Check that files can be written and deleted."""
        key = f"probe-{secrets.token_hex(8)}"
        self.put(key, b"")
        self.delete(key)

    def get(self, key: str) -> bytes:
        with _as_problems():
            return bytes(obstore.get(self._store, self._key(key)).bytes())

    @contextmanager
    def open(self, key: str) -> Iterator[Any]:
        """Yield a path or a seekable file, so that a page of a large table can be read without the rest."""
        with _as_problems():
            yield self._local_path(key) or _RangeReader(self._store, self._key(key))

    def list(self, folder: str) -> Iterator[StoredFile]:
        with _as_problems():
            for batch in obstore.list(self._store, self._key(folder)):
                for item in batch:
                    yield StoredFile(item["path"].removeprefix(self._key("")), item["last_modified"], item["size"])

    def size_of(self, folder: str) -> int:
        return sum(file.size for file in self.list(folder))

    def delete(self, key: str) -> None:
        with _as_problems(), suppress(FileNotFoundError):
            obstore.delete(self._store, self._key(key))
        if path := self._local_path(key):
            # Remove the folders that are now empty, except the top-level `datasets` and `jobs`, which others write to.
            for folder in path.parents[: max(0, key.count("/") - 1)]:
                with suppress(OSError):
                    folder.rmdir()

    def discard(self, folder: str) -> None:
        """Delete all files in a folder that no record refers to. If the store is down, the sweep deletes them later."""
        try:
            for file in [*self.list(folder)]:
                self.delete(file.key)
        except Problem as problem:
            # If the folder vanished while it was being listed, another process has deleted it.
            if problem.details.code != "not_found":
                _logger.warning("Files could not be deleted, and wait for the sweep: %s", problem)


class _RangeReader(io.RawIOBase):
    """A seekable file over a remote object, which fetches only the byte ranges that are read."""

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
