"""Disk space that is set aside, so that users can still delete data through the API when the disk is full.

SQLite has to write to its log even to delete a row. So a filler file beside the database, the reserve, holds some
space. On a full disk it is shrunk piece by piece, so that the service can still delete, start and predict. New data is
accepted only while the reserve has its full size.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from service_core.storage.files import disk_full, is_disk_full

_RESERVE_BYTES = 16 << 20
_PIECE_BYTES = 2 << 20  # the space that is freed at a time: far more than a delete or a start-up writes


@dataclass(frozen=True)
class DiskReserve:
    path: Path | None  # None for PostgreSQL, which does not need this machine's disk

    @classmethod
    def beside(cls, database_url: str) -> "DiskReserve":
        url = sa.make_url(database_url)
        return cls(Path(f"{url.database}.reserve") if url.get_backend_name() == "sqlite" else None)

    def make_room(self, *, is_essential: bool = True) -> None:
        """Free a piece of the reserve if the disk is nearly full.

        The last half of the reserve is only for essential work, such as deleting.
        """
        if self.path is None or shutil.disk_usage(self.path.parent).free >= _PIECE_BYTES // 2:
            return
        with suppress(FileNotFoundError):
            size = self.path.stat().st_size
            if is_essential or size > _RESERVE_BYTES // 2:
                os.truncate(self.path, max(size - _PIECE_BYTES, 0))

    def refill(self) -> bool:
        """Restore the reserve to its full size. Return False if the disk lacks room for that and one more piece."""
        if self.path is None:
            return True
        size = self.path.stat().st_size if self.path.exists() else 0
        missing_bytes = max(_RESERVE_BYTES - size, 0)
        if shutil.disk_usage(self.path.parent).free < missing_bytes + _PIECE_BYTES:
            return False
        if missing_bytes:
            try:
                self.path.touch()
                with self.path.open("r+b") as file:
                    file.seek(size)
                    # Random bytes, because a file system that compresses would store zeros in no space at all.
                    file.write(os.urandom(missing_bytes))
            except OSError as error:
                if not is_disk_full(error):
                    raise
                return False
        return True

    def require_room_for_new_data(self) -> None:
        if not self.refill():
            raise disk_full()
