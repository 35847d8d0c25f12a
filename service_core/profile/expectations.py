"""Suggesting validation rules from a table: loose enough to pass the next file, and tight enough to catch a bad one.

An `expect` rule in a spec validates later files, for example that a column lies in a range. Its tolerance is the share
of rows that may fail it. A dataset's profile lists the suggestions as `suggested_expectations`.

Like pandera's and TensorFlow Data Validation's schema inference, the rules describe what this table holds. They also
get slack, since a table's extremes and rare labels do not repeat exactly. Sentinels (codes for missing, such as -999)
are left out of ranges. benchmarks/expectations.py measures the rules.
"""

import keyword
import math
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from service_core import limits
from service_core.formats.dataset import Dataset
from service_core.labels import is_identifier, is_named_like_id, is_whole, sorted_labels
from service_core.pipeline.changes import ChangeLog
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.retyping import retype
from service_core.pipeline.spec import Spec
from service_core.profile.dependence import time_columns
from service_core.profile.sentinels import find_date_sentinel, find_sentinel
from service_core.steps.expect import CheckedRows, ExpectRule
from service_core.steps.statistics import sorted_present
from service_core.table import Column, Table

Rule = dict[str, Any]

_MIN_ROWS = 20  # fewer rows say too little about the next file
_MAX_COLUMNS = 200  # more rules than these give could not be reviewed, and would near a spec's limit
_MIN_TOLERANCE = 0.01  # a stray row or two should not stop a file
_SPARE_ROWS = 3  # the rule of three: an event that n rows do not show may still have a rate of 3/n
_STANDARD_ERRORS = 4  # of the difference between two files' failure rates; a table has many rules that can fail
_MISSING_RATE_DRIFT = 0.5  # relative; missing rates move from month to month by more than sampling explains
_ROUNDING_SLACK = 1e-9  # keeps floating-point error from rounding a tolerance up by a whole percent
_MAX_TOLERANCE = 0.9  # a rule that tolerates more cannot tell an emptied column from a sparse one
_RANGE_MARGIN = 0.25  # of the range, at each end; more would let a doubled unit pass
_BULK_QUANTILES = (0.05, 0.95)  # the tails lie beyond these, which a few extreme rows cannot move
_TAIL_MARGIN = 2  # of the distance from the 95th percentile to the extreme, since long tails keep growing
_MAX_COUNT_START = 2  # whole numbers that start this low are taken for a count, which may reach 0
_POSITIVE_MINIMUM_FACTOR = 0.5  # a positive column's lower limit stays above 0, but may fall to half its minimum
_MAX_LISTED_NUMBERS = 2  # only a flag is listed; a count or a rating can gain a value
_MAX_LISTED_LABELS = 250  # enough for the countries of the world
_MAX_UNSEEN_SHARE = 0.05  # if more of the next file's labels are likely to be new, the list is not closed
_MAX_PATTERN_LABELS = 10_000  # any exception among the others is covered by the tolerance
_MAX_CODE_LENGTH = 20  # longer labels are addresses or remarks, whose shape is a coincidence
_MIN_KEY_SHARE = 0.98  # distinct values; an id that repeats more is a customer or a product, and not a key
_YEARS = (1600, 2100)  # a time column that stays within this range is taken for years
_SPARE_YEARS = 30  # at each end, so that a range of years does not expire while its pipeline is in use
_DAYS_IN_YEAR = 366  # a limit of at least this lets any month, week or day of the year pass
_TIME_INDEX_GROWTH = 10  # a time index keeps counting, so its limit is this multiple of its latest value
_MIN_RULE_YEAR = "1000"  # an earlier limit would not have a four-digit year
_MAX_EXACT_INTEGER = 1e15  # a float holds every whole number of up to 15 digits exactly
_DAY = 86_400e6  # in microseconds
# Columns with such names take values in next month's file that this month's does not show.
_CALENDAR_NAME = re.compile(
    r"(?<![a-z])(year|yr|quarter|season|month|mnth|week|day|date|period)(?![a-z])|[年月日]", re.IGNORECASE
)


def suggest_expectations(dataset: Dataset, prepared: Prepared) -> list[Rule]:
    """Return rules that the dataset passes, as it was read and under the spec that gave `prepared`.

    `prepared` is the dataset after that spec's steps before the split. Only its target and column roles are used.
    """
    names = _checked_columns(dataset, prepared)
    if len(dataset.table) < _MIN_ROWS or not names:
        return []
    rows = _rows_as_read(dataset, names)
    target = prepared.spec.target
    without_sentinels = rows.table.updated({name: _without_sentinel(rows.table[name]) for name in names})
    times = time_columns(without_sentinels.only(names))

    proposed: list[Rule] = []
    inputs = [name for name in names if name != target]
    if complete := [name for name in inputs if not without_sentinels[name].missing().any()]:
        proposed.append({"method": "not_null", "columns": complete})
    proposed += [{"method": "not_null", "columns": [name]} for name in inputs if name not in complete]
    for name in names:
        proposed += _value_rules(
            name, without_sentinels[name], is_time=name in times or bool(_CALENDAR_NAME.search(name))
        )
    proposed += _whole_number_rules(without_sentinels.only(names))

    rules = []
    for rule in proposed:
        failures = ExpectRule.model_validate(rule).failures
        # The rule has to pass whether or not the user's spec turns the sentinels into missing values.
        failing_share = max(failures(rows).mean(), failures(rows._replace(table=without_sentinels)).mean())
        tolerance = _tolerance(rule, float(failing_share), without_sentinels)
        if tolerance > _MAX_TOLERANCE:
            continue
        rule |= {"tolerance": tolerance} if tolerance else {}
        # If training rows fail a rule, it only warns. A tolerance cannot save such a row when it is predicted alone.
        # `unique` is exempt, since a row on its own always passes it.
        only_warns = target and failing_share and rule["method"] != "unique"
        rules.append(rule | {"severity": "warning"} if only_warns else rule)
    return rules


def _checked_columns(dataset: Dataset, prepared: Prepared) -> list[str]:
    """Return the columns to suggest rules for. With a target, unused ones are skipped: a rule would require them."""
    names = list(dataset.table.columns)
    if prepared.target:
        used = {*prepared.roles.features, *prepared.roles.ids, prepared.target.name}
        names = [name for name in names if name in used]
    return names[:_MAX_COLUMNS]


def _rows_as_read(dataset: Dataset, names: list[str]) -> CheckedRows:
    """Return the rows that a default job would test its expectations on."""
    # This rule is never tested. `retype` keeps the original cells only of the columns that some rule names.
    spec = Spec(expect=[ExpectRule(method="not_null", columns=names)])
    typed, _, _, as_read = retype(dataset, spec, ChangeLog())
    return CheckedRows(spec.duplicates.run(typed, []).table, as_read, is_training=True)


def _without_sentinel(column: Column) -> Column:
    """Return the column with any sentinel made missing, so that it cannot stretch a range. A suspect 0 stays."""
    if column.has_levels:
        return column
    sentinel = find_date_sentinel(column.values) if column.kind == "datetime" else find_sentinel(column.values)
    if sentinel is None or (sentinel.value == 0 and column.kind != "datetime"):
        return column
    return column.blanked(column.values == sentinel.value)


def _tolerance(rule: Rule, share: float, table: Table) -> float:
    """Return the share of the next file's rows that may fail a rule which `share` of these rows fail."""
    if rule["method"] == "unique" and not share:
        return 0
    if rule["method"] == "values":
        share = min(1, share + _unseen_share(table[rule["columns"][0]]))
    n_rows = len(table)
    slack = _STANDARD_ERRORS * math.sqrt(2 * share * (1 - share) / n_rows)
    if rule["method"] == "not_null" and share:
        slack = max(slack, _MISSING_RATE_DRIFT * min(share, 1 - share))
    tolerance = share + max(slack, _SPARE_ROWS / n_rows, _MIN_TOLERANCE)
    return math.ceil(100 * tolerance - _ROUNDING_SLACK) / 100


def _unseen_share(column: Column) -> float:
    """Estimate the share of new rows with an unseen value, as the share of values seen once (Good-Turing)."""
    counts = np.unique(column.present(), return_counts=True)[1]
    return float((counts == 1).sum() / len(column.values))


def _value_rules(name: str, column: Column, *, is_time: bool) -> Iterator[Rule]:
    """Yield the rules on one column's values, without their tolerances."""
    present = column.present()
    n_distinct = len(np.unique(present))
    if n_distinct < 2:
        return  # a constant is often the file's own month or branch
    is_id = is_identifier(name, column)  # distinct values under a name like `id`, row numbers, or unique text
    if is_id and (is_named_like_id(name) or not column.has_levels) and n_distinct >= _MIN_KEY_SHARE * len(present):
        yield {"method": "unique", "columns": [name]}
    if column.has_levels:  # labels or text, as opposed to numbers or dates
        labels = sorted_labels(column.seen_levels())
        is_closed = len(labels) <= _MAX_LISTED_LABELS and _unseen_share(column) <= _MAX_UNSEEN_SHARE
        if is_closed and not (is_time or is_named_like_id(name)):
            yield {"method": "values", "columns": [name], "values": labels}
        elif pattern := _shared_pattern(labels[:_MAX_PATTERN_LABELS], can_grow=is_id or is_time):
            yield {"method": "pattern", "columns": [name], "pattern": pattern}
    elif column.kind == "datetime":
        # Later dates are expected. Much earlier ones are defaults such as 1900-01-01, or misread.
        earliest = present.min() - max(np.ptp(present), _DAYS_IN_YEAR * _DAY)
        earliest_year = np.datetime64(int(earliest), "us").astype("datetime64[Y]")
        if earliest_year >= np.datetime64(_MIN_RULE_YEAR):
            yield {"method": "range", "columns": [name], "min": f"{earliest_year}-01-01"}
    elif is_id or is_named_like_id(name):
        if present.min() >= 0:
            yield {"method": "range", "columns": [name], "min": 0}  # a counter has no upper limit
    elif is_time:
        yield from _time_range(name, float(present.min()), float(present.max()))
    elif n_distinct <= _MAX_LISTED_NUMBERS and is_whole(column) and np.ptp(present) == 1:
        yield {"method": "values", "columns": [name], "values": [int(present.min()), int(present.max())]}
    else:
        yield from _number_range(name, column)


def _time_range(name: str, earliest: float, latest: float) -> Iterator[Rule]:
    """Yield a range for years, months or a time index that leaves room for decades of further files."""
    if _YEARS[0] <= earliest and latest <= _YEARS[1]:
        margin = max(latest - earliest, _SPARE_YEARS)
        yield {"method": "range", "columns": [name], "min": int(earliest - margin), "max": int(latest + margin)}
    elif earliest >= 0 and latest < _MAX_EXACT_INTEGER:
        yield {
            "method": "range",
            "columns": [name],
            "min": 0,
            "max": max(_DAYS_IN_YEAR, _TIME_INDEX_GROWTH * math.ceil(latest)),
        }


def _whole_number_rules(table: Table) -> Iterator[Rule]:
    """Yield a rule that each column of whole numbers stays whole. Fractions suggest a new unit or swapped columns."""
    for name in table.names_of("number"):
        column = table[name]
        if "`" in name or not is_whole(column) or len(np.unique(column.present())) <= _MAX_LISTED_NUMBERS:
            continue
        is_plain_name = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        formula = f"{name if is_plain_name else f'`{name}`'} % 1 == 0"
        if len(formula) <= limits.FORMULA_CHARACTERS:
            yield {"method": "formula", "formula": formula}


def _number_range(name: str, column: Column) -> Iterator[Rule]:
    """Yield a range with a margin at each end. It keeps the column's sign, so that -1 and a smaller unit fail it."""
    ordered = sorted_present(column.values)
    smallest, largest = float(ordered[0]), float(ordered[-1])
    inner_low, inner_high = np.quantile(ordered, _BULK_QUANTILES)
    margin = _RANGE_MARGIN * (largest - smallest)
    low = smallest - max(margin, _TAIL_MARGIN * (inner_low - smallest))
    high = largest + max(margin, min(_TAIL_MARGIN * (largest - inner_high), largest - smallest))
    if not math.isfinite(high - low):
        return
    if smallest >= 0:
        is_count = is_whole(column) and smallest <= _MAX_COUNT_START
        if is_count or not smallest:
            low = 0
        else:
            # The further the small values spread below the bulk, as a ratio, the lower the next file's may go.
            low = max(low, smallest * min(_POSITIVE_MINIMUM_FACTOR, (smallest / inner_low) ** 2))
    # Round outwards, to the second digit of the range. A positive lower limit must not be rounded down to 0.
    step = 10 ** (math.floor(math.log10(high - low)) - 1)
    low_step = min(step, 10 ** math.floor(math.log10(low))) if low > 0 else step
    yield {
        "method": "range",
        "columns": [name],
        "min": _tidy_number(math.floor(low / low_step) * low_step),
        "max": _tidy_number(math.ceil(high / step) * step),
    }


def _tidy_number(value: float) -> float:
    """Remove the binary noise from a round number, and write a whole one without a decimal point."""
    value = float(f"{value:.15g}")
    return int(value) if value.is_integer() and abs(value) < _MAX_EXACT_INTEGER else value


def _shared_pattern(labels: list[str], *, can_grow: bool) -> str | None:
    """Return a regular expression for the labels if all are codes of one shape, such as AB-1234, and otherwise None.

    With `can_grow`, a run of digits may have any length, since a counter outgrows its width.
    """
    # A label's shape is its runs of one character class, each with its length.
    shapes: list[list[tuple[str, int]]] = []
    for label in labels:
        shape = [(kind, len(list(run))) for kind, run in groupby(map(_character_class, label))]
        if len(label) > _MAX_CODE_LENGTH or (shapes and [kind for kind, _ in shape] != [kind for kind, _ in shapes[0]]):
            return None
        shapes.append(shape)
    if r"\d" not in dict(shapes[0]):
        return None
    pattern = ""
    for runs in zip(*shapes, strict=True):
        kind, length = runs[0]
        is_fixed = len(set(runs)) == 1 and not (can_grow and kind == r"\d")
        if not is_fixed:
            pattern += kind + "+"
        else:
            pattern += kind + (f"{{{length}}}" if length > 1 else "")
    return pattern


def _character_class(character: str) -> str:
    if not character.isascii():
        return r"[^\x00-\x7F]"
    if character.isalnum():
        return r"\d" if character.isdigit() else "[A-Z]" if character.isupper() else "[a-z]"
    return character if character in "-_/:# " else re.escape(character)
