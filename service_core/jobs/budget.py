"""Admission control for child processes: the memory and the cores that all children of one process share.

A child runs one job or one heavy request. It reserves its estimated memory before it starts, and waits if there is no
room. If the children then use more than the budget, the one that is furthest over its estimate is preempted: stopped,
and retried. Neighbours are other foldwise processes on this machine, whose children share the same memory.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from service_core.jobs.neighbours import Neighbours

_CHILD_MB = 60  # what a child needs of its own before it has any data
_SMALL_MB = 2 * _CHILD_MB  # a reservation up to this size counts as small work
# Large work leaves this much of the budget, so that small work can always start.
_SPARE_FRACTION = 0.15
_TICK_SECONDS = 0.1  # how often work that waits for room checks whether it is still wanted


class Abandoned(Exception):
    """The work was cancelled, or its caller has disconnected."""


@dataclass(eq=False)
class Reservation:
    """One child's part of the budget."""

    reserved_mb: float
    processes: int  # how many cores the child may use
    used_mb: float = 0  # as last measured

    @property
    def megabytes(self) -> float:
        """The memory that the child counts for: its estimate, or its measured use if that is more."""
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
        """Wait until the budget has room, and reserve it. Raise `Abandoned` if `is_wanted` returns False meanwhile.

        The child gets up to `processes` of the free cores, and at least one.
        """
        wanted_mb = min(_CHILD_MB + data_mb, self.megabytes * (1 - _SPARE_FRACTION))
        while (reservation := self._try_to_reserve(wanted_mb, processes)) is None:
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
        """Wait for one tick at most, and return a reservation, or None if there is still no room."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._has_room(megabytes), _TICK_SECONDS):
                return None
            free_cores = self._cores - sum(other.processes for other in self._reservations)
            reservation = Reservation(megabytes, max(1, min(processes, free_cores)))
            self._reservations.append(reservation)
            self._publish()
            return reservation

    def _publish(self) -> None:
        """Tell the neighbours what this process's children have reserved and use."""
        if self._neighbours:
            self._neighbours.publish((each.reserved_mb, each.used_mb) for each in self._reservations)

    def _all_reservations(self) -> list[Reservation]:
        others = self._neighbours.children() if self._neighbours else []
        return self._reservations + [Reservation(reserved, processes=0, used_mb=used) for reserved, used in others]

    def _has_room(self, megabytes: float) -> bool:
        """Whether a reservation fits. Large ones must also, together, leave the spare fraction of the budget free."""
        # One small child can always start, so that neighbours cannot starve this process.
        if megabytes <= _SMALL_MB and not self._reservations:
            return True
        reservations = self._all_reservations()
        large = [reservation for reservation in reservations if reservation.reserved_mb > _SMALL_MB]
        fits_beside_large = self._total_mb(large) + megabytes <= self.megabytes * (1 - _SPARE_FRACTION)
        fits = self._total_mb(reservations) + megabytes <= self.megabytes
        return fits and (megabytes <= _SMALL_MB or fits_beside_large)

    @staticmethod
    def _total_mb(reservations: list[Reservation]) -> float:
        return sum(reservation.megabytes for reservation in reservations)

    def harmless_overestimate_mb(self, reservation: Reservation) -> float:
        """Return how high this child's use may be overstated without holding up small work.

        That is its own reservation, or more as long as half of the budget stays free. Measuring memory exactly is
        costly, so up to this figure the caller makes do with RSS, which counts shared pages once for each process.
        """
        with self._changed:
            others = [other for other in self._all_reservations() if other is not reservation]
        return max(reservation.reserved_mb, self.megabytes / 2 - self._total_mb(others))

    def should_preempt(self, reservation: Reservation) -> bool:
        """Whether this child must stop and retry: the budget is exceeded, and it is furthest over its estimate."""
        with self._changed:
            self._publish()
            reservations = self._all_reservations()
            is_over = sum(other.used_mb for other in reservations) > self.megabytes
            furthest_over = max(reservations, key=lambda other: other.used_mb - other.reserved_mb)
            return is_over and reservation is furthest_over and len(reservations) > 1
