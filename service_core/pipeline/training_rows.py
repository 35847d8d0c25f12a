"""Hashes of a model's training rows, which tell whether a batch holds rows that the model has already seen.

They are stored beside a job and a named version. They are left out of the export, because anyone who has them can
test whether a known person was in the training data.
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
from service_core.steps.duplicates import repeats_are_ordinary
from service_core.table import Array, Column, Table

# Columns identify a row if an unseen row has at most this probability of equalling a training row in all of them.
_RARE_CHANCE = 0.01
_MAX_CHANCE = 0.6  # past this, leaving out the matching rows would leave too few, and untypical ones
_SIGNIFICANCE = 0.01  # at which a number of matching rows counts as more than chance
# Saving and reading a file can change the last digits of a decimal. Dropping 20 of 52 bits keeps nine digits.
_DROPPED_BITS = np.uint64(20)
_MISSING = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class TrainingRows:
    columns: list[str]  # those that were hashed; empty if most rows repeat by chance
    hashes: Array  # sorted and distinct
    chance: float  # the probability that an unseen row equals a training row anyway
    test_rows_seen: list[int]  # the rows of the job's own test dataset that were trained on

    @classmethod
    def of(cls, pipeline: FittedPipeline, train: Table, separate_test: Table | None) -> "TrainingRows":
        """Hash the fewest columns that identify a row, since later batches may lack the others.

        The target comes last. Leaving out rows because of their target would bias the scores of those that remain.
        """
        inputs = list(pipeline.required)
        sent = [column for column in pipeline.inputs if column.name not in (pipeline.derive or {})]
        with_ids = inputs + [column.name for column in sent if column.role == "id"]
        without_target = inputs + [column.name for column in sent if column.role != "target"]
        whole = without_target + [column.name for column in sent]
        choices = dict.fromkeys(tuple(dict.fromkeys(names)) for names in (inputs, with_ids, without_target, whole))
        hashed = []
        for columns in choices:
            hashed.append(cls._of_columns(train, list(columns)))
            if hashed[-1].chance <= _RARE_CHANCE:
                return hashed[-1]._with_test_rows(separate_test)
        # No columns identify a row. Many training rows in a batch still show as far more matches than chance gives.
        usable = [
            each for each in hashed if each.chance <= _MAX_CHANCE and len(each.columns) >= len(set(without_target))
        ]
        return usable[0]._with_test_rows(separate_test) if usable else cls([], np.empty(0, np.uint64), 1.0, [])

    @classmethod
    def _of_columns(cls, train: Table, columns: list[str]) -> "TrainingRows":
        hashes, first, counts = np.unique(hash_rows(train, columns), return_index=True, return_counts=True)
        # The share of rows that equal another estimates how often a new row will (Good, 1953). Two standard errors
        # are added, with the variance doubled because equal rows come in pairs.
        n_repeated = int(counts[counts > 1].sum())
        chance = (n_repeated + 2 * math.sqrt(2 * n_repeated)) / len(train)
        if chance > _RARE_CHANCE and not repeats_are_ordinary(train.only(columns).take(first)):
            chance = _RARE_CHANCE  # the repeats are copies, and say nothing about chance
        return cls(columns, hashes, chance, [])

    def _with_test_rows(self, test: Table | None) -> "TrainingRows":
        return (
            self
            if test is None
            else replace(self, test_rows_seen=test.index[find_overlap(self, test).is_seen].tolist())
        )

    def to_bytes(self) -> bytes:
        header = {"columns": self.columns, "chance": self.chance, "test_rows_seen": self.test_rows_seen}
        return json.dumps(header).encode() + b"\n" + self.hashes.astype("<u8").tobytes()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "TrainingRows":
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
    if column.has_levels:
        digests = b"".join(
            hashlib.blake2b(level.encode(errors="replace"), digest_size=8).digest() for level in column.levels
        )
        # The code -1 of a missing value reads the last entry.
        return np.asarray(np.append(np.frombuffer(digests, "<u8"), _MISSING)[column.values])
    values = column.values + 0.0  # turns -0 into 0
    exact = values.view(np.uint64)
    rounded = (exact + (np.uint64(1) << (_DROPPED_BITS - np.uint64(1)))) >> _DROPPED_BITS << _DROPPED_BITS
    # Whole numbers, such as long ids and timestamps, survive any file format and need all of their digits.
    return np.where(np.isnan(values), _MISSING, np.where(values == np.floor(values), exact, rounded))


class Overlap(NamedTuple):
    is_seen: Array  # for each row, whether the model was trained on it
    unchecked: str | None = None  # the reason, if that could not be found out


def needs_every_column(pipeline: FittedPipeline, training_rows: TrainingRows | None) -> bool:
    """Whether finding the overlap takes columns that predicting does not read."""
    return training_rows is not None and not pipeline.required.keys() >= set(training_rows.columns)


def find_overlap(training_rows: TrainingRows | None, rows: Table) -> Overlap:
    """Find the rows that were trained on. A few matches that chance explains do not count."""
    overlap = _matching_rows(training_rows, rows)
    if _is_beyond_chance(training_rows, int(overlap.is_seen.sum()), len(rows)):
        return overlap
    return overlap._replace(is_seen=np.zeros(len(rows), dtype=bool))


def _is_beyond_chance(training_rows: TrainingRows | None, n_matching: int, n_rows: int) -> bool:
    if training_rows is None or not n_matching:
        return False
    return bool(scipy.special.bdtrc(n_matching - 1, n_rows, training_rows.chance) <= _SIGNIFICANCE)


def _matching_rows(training_rows: TrainingRows | None, rows: Table) -> Overlap:
    none = np.zeros(len(rows), dtype=bool)
    if training_rows is None:
        return Overlap(none, "the pipeline was loaded from an export, or fitted before foldwise 0.3")
    if not training_rows.columns:
        return Overlap(none, "different rows of this table are mostly equal by chance. Train with an id column")
    if absent := [name for name in training_rows.columns if name not in rows.columns]:
        return Overlap(none, f"it takes {listed(absent)} to tell the rows apart, which this batch lacks")
    return Overlap(_are_among(hash_rows(rows, training_rows.columns), training_rows.hashes))


def unchecked_notice(overlap: Overlap, whose: str) -> Notice:
    message = (
        f"Overlap with the training rows of {whose} could not be checked: {overlap.unchecked}. "
        "If it was trained on some of these rows, its scores are optimistic."
    )
    return notice("overlap_unchecked", message, (), "info")


class OverlapCount:
    """Counts the training rows in a checked batch, over its blocks."""

    def __init__(self, training_rows: TrainingRows | None) -> None:
        self._training_rows = training_rows
        self._n_rows = 0
        self._seen = AffectedRows(0, [], [])
        self._unchecked: list[Notice] = []

    def add(self, rows: Table) -> None:
        overlap = _matching_rows(self._training_rows, rows)
        self._n_rows += len(rows)
        self._seen = self._seen.followed_by(AffectedRows.at(rows.index[overlap.is_seen]))
        self._unchecked = [unchecked_notice(overlap, "the model")] if overlap.unchecked else []

    def notices(self, *, is_scored: bool) -> list[Notice]:
        """Warn that the batch holds training rows, or say that this is not known of rows that were scored."""
        if not _is_beyond_chance(self._training_rows, self._seen.n_rows, self._n_rows):
            return self._unchecked if is_scored else []
        effect = "the scores are optimistic and drift is understated" if is_scored else "drift is understated"
        message = (
            f"The model was trained on {self._seen.n_rows:,} of these {counted(self._n_rows, 'row')} "
            f"(rows {self._seen.positions()}), so {effect}. Leave them out to see how it does on new rows."
        )
        return [notice("train_test_overlap", message)]
