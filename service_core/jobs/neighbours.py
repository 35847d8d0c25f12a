"""Sharing figures on memory use between the foldwise processes on one machine, which are each other's neighbours.

Replicas and workers that share a data folder, as those of docker-compose do, would otherwise each budget for the whole
machine's memory. Each process writes what its child processes use to a file in its scratch (temporary) folder, and
`Budget` reads the others' files. No lock is taken: if two processes start work at the same moment and exceed the
budget, one child is stopped and retried.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from service_core.jobs import scratch
from service_core.machine import machine_id

# The file keeps this size, so that updating it needs no free space on the disk.
_FILE_BYTES = 4096

Usage = tuple[float, float]  # one child's reserved and used megabytes


class Neighbours:
    """The live processes on this machine that have their scratch folders beside `own_folder`."""

    def __init__(self, own_folder: Path) -> None:
        # A shared volume may also be mounted on other machines, whose memory is their own.
        self._own_file = own_folder / f"memory-{machine_id()}.json"
        self.publish([])

    def publish(self, children: Iterable[Usage]) -> None:
        """Write the usage of this process's children for the neighbours to read. A failed write is ignored."""
        text = json.dumps([[round(reserved), round(used)] for reserved, used in children])
        with suppress(OSError):
            descriptor = os.open(self._own_file, os.O_WRONLY | os.O_CREAT)
            try:
                os.write(descriptor, text.ljust(_FILE_BYTES).encode())
            finally:
                os.close(descriptor)

    def children(self) -> list[Usage]:
        """Return the usage of the other processes' children."""
        usages = []
        for file in self._own_file.parent.parent.glob(f"*/{self._own_file.name}"):
            # The file may be in the middle of being written, or of being removed.
            with suppress(OSError, ValueError):
                if file != self._own_file and scratch.is_in_use(file.parent):
                    usages += [(reserved, used) for reserved, used in json.loads(file.read_bytes())]
        return usages
