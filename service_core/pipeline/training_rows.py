"""Hashes of a model's training rows, which tell whether a batch holds rows that the model has already seen.

Scores on such rows are optimistic. But in a table with few distinct values, a new row can equal a training row by
coincidence. That probability, `chance`, is estimated in training, and a batch's matches count only if a binomial test
finds more than it explains.

The hashes are stored beside a job and a named pipeline version. They are left out of the export, because anyone who has
them can test whether a known person was in the training data.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from service_core.documents.notices import Notice
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import counted, listed, notice
from service_core.row_warnings import AffectedRows
from service_core.steps.duplicates import repeats_are_expected_by_chance
from service_core.table import Array, Column, Table

# Columns identify a row if an unseen row has at most this probability of equalling a training row in all of them.
_IDENTIFYING_CHANCE = 0.01
_MAX_CHANCE = 0.6  # above this, the rows that do not match would be too few and too untypical to score on
_SIGNIFICANCE = 0.01  # of the one-sided binomial test of the number of matching rows
# Saving and reading a file can change the last digits of a decimal. Dropping 20 of 52 bits keeps nine digits.
_DROPPED_BITS = np.uint64(20)
_MISSING_BITS = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class TrainingRowHashes:
    """The hashes of the training rows, and the columns from which they were computed."""

    columns: list[str]  # those that were hashed; empty if most rows repeat by chance
    hashes: Array  # sorted and distinct
    chance: float  # the probability that an unseen row equals a training row anyway
    test_rows_seen: list[int]  # the rows of the job's own test dataset that were trained on

    @classmethod
    def of(cls, pipeline: FittedPipeline, train: Table, separate_test: Table | None) -> "TrainingRowHashes":
        """Hash the fewest columns that identify a row, since later batches may lack the others.

        Four growing sets are tried: the required inputs, those with the ids, all columns but the target, and all
        columns. The target comes last because matching rows are left out of scores, and choosing them by their target
        would bias the scores of the rest.
        """
        inputs = list(pipeline.required)
        file_columns = [column for column in pipeline.inputs if column.name not in (pipeline.derive or {})]
        with_ids = inputs + [column.name for column in file_columns if column.role == "id"]
        without_target = inputs + [column.name for column in file_columns if column.role != "target"]
        with_target = without_target + [column.name for column in file_columns]
        # `dict.fromkeys` drops repeated names within a set, and then repeated sets, and keeps their order.
        column_sets = dict.fromkeys(
            tuple(dict.fromkeys(names)) for names in (inputs, with_ids, without_target, with_target)
        )
        attempts = []
        for columns in column_sets:
            attempts.append(cls._of_columns(train, list(columns)))
            if attempts[-1].chance <= _IDENTIFYING_CHANCE:
                return attempts[-1]._with_test_rows(separate_test)
        # No set identifies a row. A batch with many training rows still has far more matches than chance gives, so
        # the first set that has every column but the target is used, if its chance is not too high.
        usable = [
            attempt
            for attempt in attempts
            if attempt.chance <= _MAX_CHANCE and len(attempt.columns) >= len(set(without_target))
        ]
        if not usable:
            return cls(columns=[], hashes=np.empty(0, np.uint64), chance=1.0, test_rows_seen=[])
        return usable[0]._with_test_rows(separate_test)

    @classmethod
    def _of_columns(cls, train: Table, columns: list[str]) -> "TrainingRowHashes":
        """Hash these columns, and estimate an upper bound for the probability that a new row matches by coincidence."""
        hashes, first, counts = np.unique(hash_rows(train, columns), return_index=True, return_counts=True)
        # The share of rows that equal another estimates how often a new row will (Good, 1953). Two standard errors
        # are added, with the variance doubled because equal rows come in pairs.
        n_repeated = int(counts[counts > 1].sum())
        chance = (n_repeated + 2 * math.sqrt(2 * n_repeated)) / len(train)
        if chance > _IDENTIFYING_CHANCE and not repeats_are_expected_by_chance(train.only(columns).take(first)):
            # Coincidence would also give many rows that differ in just one column. There are few, so the repeats are
            # duplicated records, which say nothing about chance.
            chance = _IDENTIFYING_CHANCE
        return cls(columns, hashes, chance, test_rows_seen=[])

    def _with_test_rows(self, test: Table | None) -> "TrainingRowHashes":
        if test is None:
            return self
        return replace(self, test_rows_seen=test.index[find_overlap(self, test).is_seen].tolist())

    def to_bytes(self) -> bytes:
        header = {"columns": self.columns, "chance": self.chance, "test_rows_seen": self.test_rows_seen}
        return json.dumps(header).encode() + b"\n" + self.hashes.astype("<u8").tobytes()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "TrainingRowHashes":
        header, _, hashes = stored.partition(b"\n")
        return cls(hashes=np.frombuffer(hashes, "<u8"), **json.loads(header))


def hash_rows(table: Table, columns: Sequence[str]) -> Array:
    """Return a 64-bit hash of each row. Stored hashes depend on this function, so its results must never change."""
    hashes = np.zeros(len(table), np.uint64)
    for name in columns:
        hashes = _mix(hashes + _cell_bits(table[name]))
    return hashes


def _are_among(hashes: Array, sorted_hashes: Array) -> Array:
    positions = sorted_hashes.searchsorted(hashes).clip(max=len(sorted_hashes) - 1)
    return np.asarray(sorted_hashes[positions] == hashes)


def _mix(bits: Array) -> Array:
    """Scramble 64-bit integers with the SplitMix64 function (Steele, Lea and Flood, 2014)."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def _cell_bits(column: Column) -> Array:
    """Return 64 bits for each cell, which stay the same when the value is written to a file and read again."""
    if column.has_levels:
        digests = b"".join(
            hashlib.blake2b(level.encode(errors="replace"), digest_size=8).digest() for level in column.levels
        )
        # The code -1 of a missing value reads the last entry.
        return np.asarray(np.append(np.frombuffer(digests, "<u8"), _MISSING_BITS)[column.values])
    values = column.values + 0.0  # turns -0 into 0
    exact = values.view(np.uint64)
    # Round to the nearest: add half of the dropped range, and then clear the dropped bits.
    rounded = (exact + (np.uint64(1) << (_DROPPED_BITS - np.uint64(1)))) >> _DROPPED_BITS << _DROPPED_BITS
    # Whole numbers, such as long ids and timestamps, survive any file format and need all of their digits.
    return np.where(np.isnan(values), _MISSING_BITS, np.where(values == np.floor(values), exact, rounded))


class Overlap(NamedTuple):
    is_seen: Array  # for each row, whether the model was trained on it
    unchecked: str | None = None  # the reason, if that could not be found out


def needs_every_column(pipeline: FittedPipeline, training_rows: TrainingRowHashes | None) -> bool:
    """Whether finding the overlap takes columns that predicting does not read."""
    return training_rows is not None and not pipeline.required.keys() >= set(training_rows.columns)


def find_overlap(training_rows: TrainingRowHashes | None, rows: Table) -> Overlap:
    """Find the rows that were trained on. A few matches that chance explains do not count."""
    overlap = _matching_rows(training_rows, rows)
    if _is_beyond_chance(training_rows, int(overlap.is_seen.sum()), len(rows)):
        return overlap
    return overlap._replace(is_seen=np.zeros(len(rows), dtype=bool))


def _is_beyond_chance(training_rows: TrainingRowHashes | None, n_matching: int, n_rows: int) -> bool:
    if training_rows is None or not n_matching:
        return False
    # `bdtrc(k - 1, n, p)` is the binomial probability of at least k matches.
    return bool(scipy.special.bdtrc(n_matching - 1, n_rows, training_rows.chance) <= _SIGNIFICANCE)


def _matching_rows(training_rows: TrainingRowHashes | None, rows: Table) -> Overlap:
    """Find the rows whose hash equals a training row's, whether or not by coincidence."""
    no_rows = np.zeros(len(rows), dtype=bool)
    if training_rows is None:
        return Overlap(no_rows, unchecked="the pipeline was loaded from an export, or fitted before foldwise 0.3")
    if not training_rows.columns:
        return Overlap(
            no_rows, unchecked="different rows of this table are mostly equal by chance. Train with an id column"
        )
    if absent := [name for name in training_rows.columns if name not in rows.columns]:
        return Overlap(no_rows, unchecked=f"it takes {listed(absent)} to tell the rows apart, which this batch lacks")
    return Overlap(_are_among(hash_rows(rows, training_rows.columns), training_rows.hashes))


def unchecked_notice(overlap: Overlap, whose: str) -> Notice:
    """Say why overlap could not be checked. `whose` names the model in the message, as in `the candidate`."""
    message = (
        f"Overlap with the training rows of {whose} could not be checked: {overlap.unchecked}. "
        "If it was trained on some of these rows, its scores are optimistic."
    )
    return notice("overlap_unchecked", message, severity="info")


class OverlapCount:
    """Counts the training rows in a batch that is read in blocks, for the `check` operation."""

    def __init__(self, training_rows: TrainingRowHashes | None) -> None:
        self._training_rows = training_rows
        self._n_rows = 0
        self._seen = AffectedRows(n_rows=0, first=[], examples=[])
        self._unchecked: list[Notice] = []

    def add(self, rows: Table) -> None:
        overlap = _matching_rows(self._training_rows, rows)
        self._n_rows += len(rows)
        self._seen = self._seen.followed_by(AffectedRows.at(rows.index[overlap.is_seen]))
        self._unchecked = [unchecked_notice(overlap, "the model")] if overlap.unchecked else []

    def notices(self, *, is_scored: bool) -> list[Notice]:
        """Warn if the batch holds more training rows than chance explains.

        If that could not be checked, say so only where it matters, which is when the batch was scored.
        """
        if not _is_beyond_chance(self._training_rows, self._seen.n_rows, self._n_rows):
            return self._unchecked if is_scored else []
        effect = "the scores are optimistic and drift is understated" if is_scored else "drift is understated"
        message = (
            f"The model was trained on {self._seen.n_rows:,} of these {counted(self._n_rows, 'row')} "
            f"(rows {self._seen.positions()}), so {effect}. Leave them out to see how it does on new rows."
        )
        return [notice("train_test_overlap", message)]
