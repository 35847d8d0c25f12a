"""Scratch folders: each process has one for its temporary files.

They hold users' rows, so they must not outlive even a killed process. A process holds a file lock on its folder, which
the kernel releases when it dies. Any other process can then see that the folder is abandoned, and remove it.
"""

import atexit
import fcntl
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_GRACE_SECONDS = 2  # a newer folder is never removed, since its process may be just about to lock it


def create_locked_folder(root: Path) -> Path:
    """Create a folder that stays locked for as long as this process lives."""
    root.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=root))
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)  # the descriptor is never closed, which keeps the lock
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def is_in_use(folder: Path) -> bool:
    """Whether the process that created this folder is still alive."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def remove_abandoned(root: Path) -> None:
    """Remove the folders of processes that have ended. Replicas may share `root`."""
    for path in root.iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _GRACE_SECONDS:
                _remove_unless_locked(path)


def _remove_unless_locked(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    finally:
        os.close(descriptor)
