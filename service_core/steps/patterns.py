"""Users' regular expressions, for the `replace` method of `clean` and the text functions of formulas.

A pattern is applied once to each of a column's distinct labels (its `levels`). It runs on Arrow's RE2 engine, which
does not backtrack, so no pattern can take exponential time.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core import limits
from service_core.table import Array, Column

_ESTIMATE_SLACK = 10  # a replacement is not computed if its length could exceed the limit by more than this factor


class PatternError(ValueError):
    """A pattern or a replacement that RE2 does not accept."""


@contextmanager
def _raising_pattern_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, UnicodeEncodeError) as error:
        raise PatternError(
            f"{error}. The syntax is RE2's, which has no look-around, and \\1 is the first group."
        ) from None


def _levels_of(column: Column) -> pa.Array:
    """Return the column's levels and one extra empty text, whose result the callers drop with `[:-1]`.

    The extra text makes Arrow check the pattern even if the column is empty.
    """
    return pa.array([*column.levels, ""], pa.large_string())


def contains(column: Column, pattern: str) -> Array:
    """Return 1 where a cell has a match, 0 where it has none, and NaN where it is missing."""
    with _raising_pattern_errors():
        has_match = pc.match_substring_regex(_levels_of(column), pattern).to_pylist()[:-1]
    return column.per_row([float(is_match) for is_match in has_match], np.nan)


def extracted(column: Column, pattern: str) -> Column:
    """Reduce each cell to the pattern's first group, or to its whole match. A cell without a match becomes missing."""
    levels = _levels_of(column)
    # Replacing the whole cell by a group extracts that group: \1 is the user's pattern, and \2 its first group.
    whole_cell = f"^(?s:.*?)({pattern})(?s:.*)$"
    with _raising_pattern_errors():
        has_match = pc.match_substring_regex(levels, pattern)
        try:
            matches = pc.replace_substring_regex(levels, whole_cell, r"\2")
        except pa.ArrowInvalid:  # the pattern has no group
            matches = pc.replace_substring_regex(levels, whole_cell, r"\1")
    return column.relabelled([label or None for label in pc.if_else(has_match, matches, None).to_pylist()[:-1]])


def replaced(column: Column, pattern: str, replacement: str) -> Column:
    """Replace every match in each cell, and trim the result.

    A cell becomes missing if nothing is left of it, or if it could grow past the length limit. Without that limit, a
    few replacements in a row could fill the memory.
    """
    levels = _levels_of(column)
    with _raising_pattern_errors():
        lengths = pc.utf8_length(levels).to_numpy()
        n_matches = pc.count_substring_regex(levels, pattern).to_numpy()
        n_group_copies = len(re.findall(r"\\[0-9]", replacement))
        length_bounds = lengths + n_matches * len(replacement) + (n_matches > 0) * n_group_copies * lengths
        # The bound is loose, so it only keeps the worst cases from being computed. The real length is tested below.
        max_lengths = np.maximum(lengths, limits.MADE_TEXT_CHARACTERS)
        is_affordable = length_bounds <= _ESTIMATE_SLACK * max_lengths
        results = pc.replace_substring_regex(pc.if_else(is_affordable, levels, None), pattern, replacement)
    is_within_limit = pc.less_equal(pc.utf8_length(results), max_lengths)
    labels = pc.if_else(is_within_limit, pc.utf8_trim_whitespace(results), None).to_pylist()[:-1]
    return column.relabelled([label or None for label in labels])
