"""Admission control for child processes: the memory and the cores that all children of one process share.

A child reserves its estimated memory before it starts, and waits if there is no room.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from service_core.jobs.neighbours import Neighbours

_CHILD_MB = 60  # what a child needs of its own before it has any data
_SMALL_MB = 2 * _CHILD_MB
# Large work leaves this much of the budget, so that small work can always start.
_SPARE_FRACTION = 0.15
_TICK_SECONDS = 0.1


class Abandoned(Exception):
    """The work was cancelled, or its caller has disconnected."""


@dataclass(eq=False)
class Reservation:
    """One child's part of the budget."""

    reserved_mb: float
    processes: int
    used_mb: float = 0

    @property
    def megabytes(self) -> float:
        return max(self.reserved_mb, self.used_mb)


class Budget:
    def __init__(self, megabytes: float, cores: int, neighbours: Neighbours | None = None) -> None:
        """With `neighbours`, the memory is shared with the children of other processes too."""
        self._neighbours = neighbours
        self.megabytes = megabytes
        self._cores = cores
        self._reservations: list[Reservation] = []
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, data_mb: float, processes: int, is_wanted: Callable[[], bool]) -> Iterator[Reservation]:
        """Wait until the budget has room, and reserve it. The child gets the free cores, and at least one."""
        wanted = min(_CHILD_MB + data_mb, self.megabytes * (1 - _SPARE_FRACTION))
        while (reservation := self._try_to_reserve(wanted, processes)) is None:
            if not is_wanted():
                raise Abandoned
        try:
            yield reservation
        finally:
            with self._changed:
                self._reservations.remove(reservation)
                self._publish()
                self._changed.notify_all()

    def _try_to_reserve(self, megabytes: float, processes: int) -> Reservation | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._has_room(megabytes), _TICK_SECONDS):
                return None
            free_cores = self._cores - sum(other.processes for other in self._reservations)
            reservation = Reservation(megabytes, max(1, min(processes, free_cores)))
            self._reservations.append(reservation)
            self._publish()
            return reservation

    def _publish(self) -> None:
        if self._neighbours:
            self._neighbours.publish((each.reserved_mb, each.used_mb) for each in self._reservations)

    def _all_reservations(self) -> list[Reservation]:
        others = self._neighbours.children() if self._neighbours else []
        return self._reservations + [Reservation(reserved, 0, used) for reserved, used in others]

    def _has_room(self, megabytes: float) -> bool:
        """Whether a reservation fits. Large ones must also, together, leave the spare fraction of the budget free."""
        if megabytes <= _SMALL_MB and not self._reservations:
            return True
        reservations = self._all_reservations()
        large = [reservation for reservation in reservations if reservation.reserved_mb > _SMALL_MB]
        fits_beside_large = self._taken(large) + megabytes <= self.megabytes * (1 - _SPARE_FRACTION)
        fits = self._taken(reservations) + megabytes <= self.megabytes
        return fits and (megabytes <= _SMALL_MB or fits_beside_large)

    @staticmethod
    def _taken(reservations: list[Reservation]) -> float:
        return sum(reservation.megabytes for reservation in reservations)

    def should_preempt(self, reservation: Reservation) -> bool:
        """Whether this child must stop and retry: the budget is exceeded, and it is furthest over its estimate."""
        with self._changed:
            self._publish()
            reservations = self._all_reservations()
            is_over = sum(each.used_mb for each in reservations) > self.megabytes
            furthest = max(reservations, key=lambda each: each.used_mb - each.reserved_mb)
            return is_over and reservation is furthest and len(reservations) > 1
