"""A folder for one process's temporary files. It holds users' rows, so it must not outlive even a killed process."""

import atexit
import fcntl
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_YOUNG_SECONDS = 2  # a folder is made just before it is locked


def create_locked_folder(root: Path) -> Path:
    """Create a folder that stays locked for as long as this process lives."""
    root.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=root))
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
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
            if path.stat().st_mtime < time.time() - _YOUNG_SECONDS:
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
