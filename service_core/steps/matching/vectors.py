"""The first stage of near-duplicate detection: turning a table's key columns into vectors that can be compared.

The keys are normalised, and each distinct key is called a record. A record becomes a TF-IDF vector of character
trigrams, and the cosine of two vectors is the similarity of their records.

A text `Column` is dictionary-encoded: `levels` are its distinct labels, and `values` are codes into them.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from service_core.formats.values.cells import as_text
from service_core.table import Array, Column

MAX_CELL_CHARACTERS = 500  # only the start of a longer cell is compared
_ACCENTS_AND_APOSTROPHES = re.compile("[\u0300-\u036f'’]")
_DIGITS_TO_LETTERS = str.maketrans("0123456789", "abcdefghij")


class Records(NamedTuple):
    """The distinct keys of a table, after normalising their text."""

    columns: list[Column]  # one row for each record
    of_row: Array  # each table row's record, or -1 if its key is blank
    identifying: list[int]  # the positions of the columns with many distinct values: a name, but not a town or a gender
    n_respelt: int  # how many distinct keys were collapsed because they differ only in case, accents or punctuation

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def texts(self, records: Array, positions: Iterable[int]) -> list[str]:
        """Return one string for each of the `records`, which joins its cells in the columns at `positions`."""
        by_column = [self.columns[position].take(records).to_list() for position in positions]
        return [" ".join(filter(None, cells)) for cells in zip(*by_column, strict=True)]


class Vectors(NamedTuple):
    """The records as TF-IDF vectors."""

    matrix: Any  # sparse, with one row of unit length for each record
    information: Array  # each record's total TF-IDF weight, which is low for short and commonplace text


def normalised(column: Column) -> Column:
    """Return a column as text without case, accents or punctuation. A cell with nothing else becomes missing.

    A number keeps its point. The digits of a negative one become letters, so that -49.99 does not resemble 49.99.
    """
    text = as_text(column)
    if column.kind == "number":
        return text.relabelled(
            [level.translate(_DIGITS_TO_LETTERS) if level[0] == "-" else level for level in text.levels]
        )
    levels = (level[:MAX_CELL_CHARACTERS] for level in text.levels)
    if column.kind == "datetime":
        levels = (level.removesuffix("T00:00:00") for level in levels)
    folded = [_ACCENTS_AND_APOSTROPHES.sub("", unicodedata.normalize("NFKD", level).casefold()) for level in levels]
    # Python's \w would also drop the vowel signs of Indic scripts and Thai, so Unicode's categories are used.
    unpunctuated = pc.replace_substring_regex(pa.array(folded, pa.large_string()), r"[\pP\pZ\s]+", " ").to_pylist()
    return text.relabelled([unicodedata.normalize("NFC", label.strip()) or None for label in unpunctuated])


def distinct_records(key_columns: Sequence[Column]) -> Records:
    """Collapse the rows whose normalised keys are equal, and set aside the rows whose key is blank."""
    columns = [normalised(column) for column in key_columns]
    # A row that has only its town or its gender says nothing about who it is, so its key counts as blank too. A key
    # needs one cell in an identifying column, or else at least three cells that fill over half of the columns.
    n_levels = [len(column.seen_levels()) for column in columns]
    identifying = [position for position, n in enumerate(n_levels) if n >= max(n_levels) / 2]
    is_filled = np.array([~column.missing() for column in columns])
    has_identifying_cell = is_filled[identifying].any(axis=0)
    is_mostly_filled = is_filled.sum(axis=0) > max(2, len(columns) / 2)
    has_key = has_identifying_cell | is_mostly_filled
    codes = np.column_stack([column.values for column in columns])[has_key]
    _, first, inverse = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    of_row = np.full(len(has_key), -1)
    of_row[has_key] = inverse.ravel()
    rows = np.flatnonzero(has_key)[first]
    original_codes = np.column_stack([as_text(column).values for column in key_columns])[has_key]
    n_respelt = len(np.unique(original_codes, axis=0)) - len(rows)
    return Records(
        columns=[column.take(rows) for column in columns], of_row=of_row, identifying=identifying, n_respelt=n_respelt
    )


def vectorise(records: Records) -> Vectors:
    """Give each column a TF-IDF vector of unit length, so that all weigh the same, then join and normalise them."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
    from sklearn.preprocessing import normalize

    blocks = []
    information = np.zeros(len(records))
    for column in records.columns:
        if column.missing().all():
            continue
        counter = CountVectorizer(analyzer="char_wb", ngram_range=(3, 3), lowercase=False, dtype=np.float32)
        # The code -1 of a missing cell selects the empty last row.
        counts = counter.fit_transform([*column.levels, ""])[column.values]
        weights = TfidfTransformer(norm=None).fit_transform(counts)
        information += np.asarray(weights.sum(axis=1)).ravel()
        blocks.append(normalize(weights, copy=False))
    matrix = normalize(scipy.sparse.hstack(blocks, format="csr", dtype=np.float32), copy=False)
    return Vectors(matrix=matrix, information=information)
