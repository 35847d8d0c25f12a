"""Disk space that is set aside, so that a full disk can be emptied through the API.

SQLite has to write to its log even to delete a row. So a file beside the database holds some space, which is given
up piece by piece for deleting, starting and predicting. New data is accepted only while that file is whole.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from service_core.storage.files import disk_full, is_disk_full

_RESERVE_BYTES = 16 << 20
_ROOM_BYTES = 2 << 20  # far more than a delete or a start writes


@dataclass(frozen=True)
class DiskReserve:
    path: Path | None  # None for PostgreSQL, which does not need this machine's disk

    @classmethod
    def beside(cls, database_url: str) -> "DiskReserve":
        url = sa.make_url(database_url)
        return cls(Path(f"{url.database}.reserve") if url.get_backend_name() == "sqlite" else None)

    def make_room(self, *, is_essential: bool = True) -> None:
        """Give up a piece of the reserve if the disk is nearly full. Half of it is kept for essential work."""
        if self.path is None or shutil.disk_usage(self.path.parent).free >= _ROOM_BYTES // 2:
            return
        with suppress(FileNotFoundError):
            size = self.path.stat().st_size
            if is_essential or size > _RESERVE_BYTES // 2:
                os.truncate(self.path, max(size - _ROOM_BYTES, 0))

    def refill(self) -> bool:
        """Make the reserve whole if the disk has room for it and some to spare. Return whether it had."""
        if self.path is None:
            return True
        size = self.path.stat().st_size if self.path.exists() else 0
        lacking = max(_RESERVE_BYTES - size, 0)
        if shutil.disk_usage(self.path.parent).free < lacking + _ROOM_BYTES:
            return False
        if lacking:
            try:
                self.path.touch()
                with self.path.open("r+b") as file:
                    file.seek(size)
                    # Random bytes, because a file system that compresses would store zeros in no space at all.
                    file.write(os.urandom(lacking))
            except OSError as error:
                if not is_disk_full(error):
                    raise
                return False
        return True

    def require_room_for_new_data(self) -> None:
        if not self.refill():
            raise disk_full()
