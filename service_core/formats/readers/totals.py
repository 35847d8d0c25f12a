"""Finding and removing total rows, which sum other rows. Left among the data, one of them dominates every statistic.

This runs on a text file or a sheet after its header is found and before its columns are typed. `skip_totals` is the
entry point. The `Grid` holds the data rows as text. The `Shape` describes the file's first rows, by column position:
`kinds` has only the columns of numbers or dates, and `counts` has every column, with how often each cell occurs in it.

A row is "labelled" if it has a word such as Total or Mean, and the "parts", or summands, are the rows that a total may
sum. A labelled row is removed if it sums some rows. A row without a label must sum all the others, with a match too
exact to be chance. Matching a mean, a minimum or a maximum is never enough alone.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core.documents.datasets import ColumnSchema
from service_core.documents.notices import Notice
from service_core.formats.readers.grid import Grid
from service_core.formats.readers.shape import Row, Shape, kind_of
from service_core.formats.values.cells import cell_text, rows_equal, sample_text
from service_core.formats.values.numbers import DecimalMark, decimal_shown, plain_numbers, read_quantity
from service_core.formats.values.parsing import parse_column
from service_core.problems import notice, quoted
from service_core.table import Array

_MAX_SUMMED_COLUMNS = 20
_LABEL_COLUMNS = 3  # labels are searched for in this many leading columns
_SHORT_TABLE_ROWS = 5_000  # in a longer table, a total without a label is looked for only at the ends
_SAMPLED_ROWS = 30  # how many rows are inspected at an end of the table, or in its middle
_SUMMED_GROUPS = 4  # `condense_rows` leaves this many rows, since a total is only recognised if it has several parts
_MAX_SUMMABLE = 1e300  # larger values could overflow a sum
_MAX_UNPROVEN_LABELS = 50  # after this many labelled rows that sum nothing, the word is just common in this table
_ROUNDING_TOLERANCE = 1e-3  # the share by which a total may differ from the sum of its rounded parts
_CLEAR_MISS = 0.02  # a value that is further than this share from its column's sum speaks against a total
# The highest acceptable probability that the sums are a coincidence. It is lower for rows that look more like data.
_CHANCE_IF_MARKED = 1e-2  # to remove a row whose label may be a name, or to suspect an unlabelled first or last row
_CHANCE_AT_END = 1e-3  # to remove a suspected row that otherwise looks like data
_CHANCE_INSIDE = 1e-5  # to suspect an unlabelled row in the middle of the table

_OTHER_WORDS = "sum|summe|suma|somme|gesamt(summe|ergebnis)?|insgesamt|toplam|razem|celkem|итого|итоговое|всего"
# A word for a total, such as `total`, `grand total`, `sub-total` or `summe`.
_TOTAL = f"(grand |sub-? ?)?total(s|e|es|t)?|totaal|{_OTHER_WORDS}"
_CJK_TOTAL = "合计|总计|小计|合計|総計|小計|합계"
# A whole cell such as `Total`, `Total (net)`, `North subtotal`, `All` or `合计`, but not `Totally`.
_TOTAL_LABEL = re.compile(
    rf"(?i)({_TOTAL})([ :(].{{0,60}})?|.{{1,60}} (sub-?)?total|all|overall|.{{0,20}}({_CJK_TOTAL})"
)
# A looser pattern that Arrow compiles quickly, to find the cells worth testing.
_MAY_BE_TOTAL_LABEL = rf"(?i)tota[la]|^ *({_OTHER_WORDS}|(over)?all)([ :(]|$)|{_CJK_TOTAL}"
_MAY_BE_A_NAME = re.compile(rf"(?i)({_TOTAL}) \w.*|all|overall")  # as in the film Total Recall
# A whole cell such as `Average`, `Max price` or `Std. dev.`, but not `Country`.
_STATISTIC_LABEL = re.compile(r"(?i)(average|mean|avg|median|min(imum)?|max(imum)?|count|std|sd)\b.{0,20}")
_MEAN_LABEL = re.compile(r"(?i)average|mean|avg")


def is_summary_label(cell: str) -> bool:
    """Whether a cell is a word such as `Total` or `Mean`."""
    return bool(_TOTAL_LABEL.fullmatch(cell) or _STATISTIC_LABEL.fullmatch(cell))


class _SumEvidence(NamedTuple):
    """How one row's numbers compare with the sums of some other rows."""

    n_columns: int  # how many columns hold the sum. Proportional columns, such as counts and their shares, count once
    chance: float  # the probability that so many digits agree by coincidence
    n_within_range: int  # columns whose value lies among the parts, as an average or a rate does
    n_contradicting: int  # columns whose value is neither of these


def _compare_with_sums(total: Array, parts: Array, min_parts: int = 2) -> _SumEvidence:
    """Measure how well the numbers of one row, `total`, match the column sums of the matrix `parts`.

    A column counts as a match only if at least `min_parts` of its values contribute to the sum.
    """
    matches: list[tuple[Array, float]] = []  # for each column that adds up: its parts' shares, and their precision
    chance = 1.0
    n_within_range = n_contradicting = 0
    for value, column in zip(total.tolist(), parts.T, strict=True):
        present = column[~np.isnan(column)]
        if np.isnan(value) or not len(present):
            continue
        error = abs(present.sum() - value)
        # Beside one huge part, any others would seem to add up, so only parts above the tolerance count.
        n_summands = np.count_nonzero(abs(present) > abs(value) * min(_ROUNDING_TOLERANCE, 0.1 / len(present)))
        if value and error <= _ROUNDING_TOLERANCE * abs(value) and n_summands >= min_parts:
            step = _resolution(present) / abs(value)
            shares = np.nan_to_num(column) / value
            # A column that is proportional to an earlier match is no new evidence.
            if not any(abs(shares - other).max() <= (step + other_step) / 2 for other, other_step in matches):
                matches.append((shares, step))
                # The relative width of the window that the value hit estimates the probability of a coincidence.
                chance *= 2 * error / abs(value) + step
        elif present.min() <= value <= present.max():
            n_within_range += present.min() < present.max()
        else:
            is_row_number = len(present) > 2 and np.median(np.diff(present)) == 1
            n_contradicting += error > _CLEAR_MISS * abs(value) and not is_row_number
    return _SumEvidence(len(matches), chance, n_within_range, n_contradicting)


def _resolution(values: Array) -> float:
    """Return the step that the values are multiples of: 1 for counts, 0.01 for prices, 10 for round numbers."""
    # Scale to integers with six decimals, or with fewer where that would overflow int64.
    scale = 1e6 if abs(values).max() < 1e12 else 1e18 / abs(values).max()
    return float(np.gcd.reduce(np.rint(values * scale).astype(np.int64)) / scale)


class _TotalSearch:
    """The search for totals in one table. Its numbers are parsed on first use, since most long tables never need it."""

    def __init__(self, grid: Grid, shape: Shape) -> None:
        self.grid = grid
        self.shape = shape
        numeric = [p for p, kind in shape.kinds.items() if kind == "number" and p < len(grid.columns)]
        self.summed_columns = numeric[-_MAX_SUMMED_COLUMNS:]  # the positions of the columns to compare
        self.is_short = len(grid) <= _SHORT_TABLE_ROWS
        cells = (cell for p in self.summed_columns for cell in islice(shape.counts[p], 20) if "," in cell)
        # The decimal mark is a point unless the cells with a comma prove otherwise.
        self.decimal = decimal_shown(map(read_quantity, cells)) or "."
        self.labels = self._find_labels()
        self.is_summand = np.ones(len(grid), dtype=bool)  # true for the rows that have no label
        self.is_summand[list(self.labels)] = False

    @cached_property
    def numbers(self) -> Array:
        """The parsed matrix of rows by summed columns, with NaN for a cell that is not a number."""
        columns = [_parse_numbers(self.grid.columns[position], self.decimal) for position in self.summed_columns]
        return np.array(columns).reshape(len(columns), len(self.grid)).T

    def _rough_magnitudes(self, start: int, n_rows: int) -> Array:
        """Return some rows' approximate absolute values, a cheap way to see that none of the rows can be a total."""
        columns = [
            _rough_column_magnitudes(self.grid.columns[p].slice(start, n_rows), self.decimal)
            for p in self.summed_columns
        ]
        return np.array(columns).reshape(len(columns), n_rows).T

    def _find_labels(self) -> dict[int, str]:
        """Map row positions to labels: words such as Total in any row, and such as Mean in the rows at either end."""
        labels: dict[int, str] = {}
        for column in range(min(_LABEL_COLUMNS, len(self.grid.columns))):
            # Columns of text are searched, and in a long table only the first two. In a short table, so is a first
            # column of numbers or dates, where `January Total` may stand.
            is_searched = (column < 2 or self.is_short) and column not in self.shape.kinds
            if is_searched or (column == 0 and self.is_short):
                labels = self._labels_in(column) | labels
        for positions in (range(len(self.grid) - 1, 0, -1), [0]):
            for position in islice(positions, _SAMPLED_ROWS):
                row = self.grid.row(position)
                column = next((at for at, cell in enumerate(row.cells) if kind_of(cell) == "word"), 0)
                # A word that recurs in its column, such as the rating Average, is one of its categories.
                if is_summary_label(row.cell(column)) and not self.shape.recurs(row, column):
                    labels.setdefault(position, row.cell(column))
                if position not in labels:
                    break
        return dict(sorted(labels.items()))

    def _labels_in(self, column: int) -> dict[int, str]:
        """Map row positions to the total labels in one column. There are none if most rows have such a word."""
        is_candidate = self.grid.matches(column, _MAY_BE_TOTAL_LABEL)
        if not is_candidate.any() or is_candidate.sum() > max(10, len(self.grid) / 2):
            return {}
        cells = map(str.strip, self.grid.columns[column].filter(is_candidate).to_pylist())
        candidates = zip(np.flatnonzero(is_candidate).tolist(), cells, strict=True)
        return {position: cell for position, cell in candidates if _TOTAL_LABEL.fullmatch(cell)}

    @cached_property
    def _key_columns(self) -> list[int]:
        """The columns of labels and dates that the data rows fill, judged on rows from the middle of the table."""
        parts = np.flatnonzero(self.is_summand)
        inner = parts[1:-1] if len(parts) > 2 else parts
        start = max(0, len(inner) - _SAMPLED_ROWS) // 2
        rows = [self.grid.row(position) for position in inner[start : start + _SAMPLED_ROWS].tolist()]
        columns = [column for column in self.shape.counts if self.shape.kinds.get(column) != "number"]
        return [column for column in columns if rows and all(kind_of(row.cell(column)) != "missing" for row in rows)]

    def looks_unlike_data(self, position: int) -> bool:
        """Whether a row differs from the data rows in more than its numbers.

        It does if it leaves a key column empty, or if its label has a colon or stands in a number or date column.
        """
        row = self.grid.row(position)
        label = self.labels.get(position)
        lacks_key = any(kind_of(row.cell(column)) == "missing" for column in self._key_columns)
        is_misplaced = any(row.cell(column) == label for column in self.shape.kinds)
        return lacks_key or is_misplaced or ":" in (label or "")

    def labelled_totals(self) -> set[int]:
        """Return the positions of the rows that are labelled as totals and sum some rows."""
        totals: set[int] = set()
        copies_of_one_row: set[int] = set()
        positions = [position for position, label in self.labels.items() if _TOTAL_LABEL.fullmatch(label)]
        # The last rows come first, so that a grand total is judged even if the search gives up.
        for n_tried, position in enumerate(reversed(positions)):
            if n_tried - len(totals) - len(copies_of_one_row) > _MAX_UNPROVEN_LABELS:
                break
            may_be_name = _MAY_BE_A_NAME.fullmatch(self.labels[position])
            needs_unlikely_match = may_be_name and not self.looks_unlike_data(position)
            for parts in self._possible_parts(position):
                sums = _compare_with_sums(self.numbers[position], parts)
                # For all the data rows, one column that adds up is enough. For fewer, matches must outnumber misses.
                is_whole_table = len(parts) == self.n_summands
                is_consistent = is_whole_table or sums.n_contradicting < sums.n_columns
                if sums.n_columns and is_consistent and (sums.chance <= _CHANCE_IF_MARKED or not needs_unlikely_match):
                    totals.add(position)
                    break
                if len(parts) == 1 and _equals_where_present(self.numbers[position], parts[0]):
                    copies_of_one_row.add(position)
        # The subtotal of a single row equals that row. That is believed only where other totals add up.
        return self._consistent_by_label(totals | copies_of_one_row) if totals else totals

    def _consistent_by_label(self, totals: set[int]) -> set[int]:
        """Return `totals`, adjusted so that the rows with one recurring label are all totals or all data.

        Total may recur beside Male and Female, for example. Its rows are totals if nearly all of them add up.
        """
        by_label = defaultdict(set)
        for position, label in self.labels.items():
            by_label[label].add(position)
        for positions in by_label.values():
            if len(positions) > 2:
                adds_up = len(positions & totals) >= 0.9 * len(positions)
                totals = totals | positions if adds_up else totals - positions
        return totals

    @cached_property
    def n_summands(self) -> int:
        return int(self.is_summand.sum())

    @cached_property
    def _section_bounds(self) -> Array:
        """The positions of the labelled rows, which divide the table into sections, and one beyond each end."""
        return np.array([-1, *self.labels, len(self.grid)])

    def _possible_parts(self, position: int) -> Iterator[Array]:
        """Yield the numbers of each set of rows that a total may sum: the section above or below, all, or a group."""
        at = int(np.searchsorted(self._section_bounds, position))
        yield self.numbers[self._section_bounds[at - 1] + 1 : position]
        yield self.numbers[position + 1 : self._section_bounds[at + 1]]
        yield self.numbers[self.is_summand]
        # `Total: Search` and `North,Total` name their group, in the label or in another cell.
        row = self.grid.row(position)
        named_in_label = re.sub(rf"(?i)\b({_TOTAL})\b", "", self.labels[position]).strip(" :-()")
        for column in islice((p for p in self.shape.counts if p not in self.shape.kinds), _MAX_SUMMED_COLUMNS):
            for group in {row.cell(column), named_in_label} - {"", self.labels[position]}:
                # `counts` covers only the first rows, so a long table may have a group that it lacks.
                if column < len(self.grid.columns) and (self.shape.counts[column][group] or not self.is_short):
                    yield self.numbers[self.is_summand & rows_equal(self.grid.columns[column], group)]

    def summary_rows_at_end(self, positions: Sequence[int], totals: set[int]) -> set[int]:
        """Return the summary rows, such as Total and Average, at the top or the bottom of the table.

        `positions` run inwards from that end, and `totals` are the rows already known to be totals. The unbroken run of
        labelled rows and totals at that end is judged together: if the numbers prove one of them to be a summary, its
        neighbours need less evidence.
        """
        end_rows = []
        for position in positions[:_SAMPLED_ROWS]:
            if position not in self.labels and position not in totals:
                break
            end_rows.append(position)
        proven = {position for position in end_rows if position in totals or self._is_summary(position)}
        if not proven:
            return set()
        # Beside a proven total, `Total: Video` and `Average` are summaries too, but the oil company Total is not.
        nearer_the_edge = end_rows[: end_rows.index(max(proven, key=end_rows.index))]
        statistics = {
            position for position in nearer_the_edge if _STATISTIC_LABEL.fullmatch(self.labels.get(position, ""))
        }
        return proven | statistics | set(filter(self.looks_unlike_data, end_rows))

    def _is_summary(self, position: int) -> bool:
        """Whether a labelled row at an end holds the statistic that it is named after."""
        label = self.labels[position]
        if list(self.labels.values()).count(label) > 1:
            return False
        values, parts = self.numbers[position], self.numbers[self.is_summand]
        if _STATISTIC_LABEL.fullmatch(label):
            # Max may be a person, and the oldest one.
            return bool(_MEAN_LABEL.match(label) or self.looks_unlike_data(position)) and _is_statistic(values, parts)
        return self.looks_unlike_data(position) and self.is_at_least_sum_of_others(position)

    def is_at_least_sum_of_others(self, position: int, min_columns: int = 1) -> bool:
        """Whether a row reaches the sum of the data rows in at least `min_columns` columns.

        A total can exceed that sum, since an export of only the top rows may still have the total of all rows.
        """
        is_other = self.is_summand.copy()
        is_other[position] = False
        values, sums = self.numbers[position], np.nansum(self.numbers[is_other], axis=0)
        n_covering = np.count_nonzero((values >= sums) & (sums > 0))
        return bool(is_other.any() and (n_covering >= min_columns or _equals_where_present(values, sums)))

    def unlabelled_total(self, is_summand: Array) -> tuple[int, bool] | None:
        """Find a row that sums all the other rows in the mask, whatever it is called.

        Return its position and whether the evidence is enough to remove it, or None if there is no such row.
        """
        rows = np.flatnonzero(is_summand)
        if len(rows) < 3 or not self.is_worth_parsing:
            return None
        numbers = self.numbers[rows]
        # A column's sum includes its total, so the total is half of that sum. This finds every candidate in one pass.
        is_half = (abs(2 * numbers - np.nansum(numbers, axis=0)) <= _ROUNDING_TOLERANCE * abs(numbers)) & (numbers != 0)
        # Among changes of both signs, an ordinary value can equal the sum of the rest. A total is also the largest.
        is_half &= abs(numbers) == np.nan_to_num(abs(numbers)).max(axis=0)
        if not is_half.any():
            return None
        best = int(is_half.sum(axis=1).argmax())
        position = int(rows[best])
        looks_unlike_data = self.looks_unlike_data(position)
        # The less other evidence there is, the more parts the sum must have.
        min_parts_by_numbers_alone = 3 if len(self.summed_columns) > 1 else 4
        min_parts = 2 if looks_unlike_data else min_parts_by_numbers_alone
        sums = _compare_with_sums(numbers[best], np.delete(numbers, best, axis=0), min_parts)
        max_chance = _CHANCE_IF_MARKED if best in (0, len(rows) - 1) else _CHANCE_INSIDE
        # A count of distinct visitors is below the sum of its parts, so a minority of columns may disagree.
        if sums.n_columns <= sums.n_contradicting or sums.chance > max_chance:
            return None
        # With one sum beside ordinary values, the row may be a record that is simply very large.
        is_in_doubt = sums.n_contradicting > 0 or (sums.n_columns == 1 and sums.n_within_range > 0)
        return position, looks_unlike_data or (sums.chance <= _CHANCE_AT_END and not is_in_doubt)

    @cached_property
    def is_worth_parsing(self) -> bool:
        """Whether some row is labelled, or is large enough to be a total."""
        if self.labels or not self.is_short:
            return bool(self.labels) or self.has_large_end()
        sizes = self._rough_magnitudes(0, len(self.grid))
        # A total is half of its column's sum, or less if some parts are negative.
        return bool((sizes.max(axis=0) > 0.1 * sizes.sum(axis=0)).any())

    def has_large_end(self) -> bool:
        """Whether the first or the last row dwarfs its neighbours, as the total of a long table would."""
        if len(self.grid) < _SAMPLED_ROWS:
            return True
        ends = (
            self._rough_magnitudes(0, _SAMPLED_ROWS),
            self._rough_magnitudes(len(self.grid) - _SAMPLED_ROWS, _SAMPLED_ROWS)[::-1],
        )
        return any((rows[0] > 10 * rows[1:].sum(axis=0) + 1).any() for rows in ends)

    def doubt_about_end(self, position: int) -> str | None:
        """Return a phrase that says why a first or last row may be a total although unproven, or None if it is not."""
        label = self.labels.get(position, "")
        if _TOTAL_LABEL.fullmatch(label) and (self.looks_unlike_data(position) or not _MAY_BE_A_NAME.fullmatch(label)):
            return f"is labelled {quoted(label)}, but its numbers do not sum other rows"
        has_blank = self.grid.row(position).n_filled < self.shape.typical_n_filled and self.n_summands > 3
        majority = len(self.summed_columns) // 2 + 1
        if (
            has_blank
            and self.looks_unlike_data(position)
            and self.is_worth_parsing
            and self.is_at_least_sum_of_others(position, majority)
        ):
            return "lacks a label and is larger than all other rows together, but is not their sum"
        return None

    def statistics_set_apart(self) -> set[int]:
        """Return the few rows under the only separator, such as an empty line, if each is a statistic of the rest."""
        breaks = self.grid.rows_after_separators()
        if (
            len(breaks) != 1
            or len(self.summed_columns) < 2
            or not 0 < len(self.grid) - breaks[0] <= min(5, breaks[0] / 2)
        ):
            return set()
        end_rows = range(int(breaks[0]), len(self.grid))
        # A row that fills a key column is a record. Unlike `_key_columns`, these are judged on the file's first rows.
        has_keys = any(self.grid.row(p).cell(column) for p in end_rows for column in self.shape.key_columns)
        are_statistics = all(
            _is_statistic(self.numbers[p], self.numbers[: end_rows.start], min_share=1) for p in end_rows
        )
        return set(end_rows) if are_statistics and not has_keys else set()


def _equals_where_present(total: Array, part: Array) -> bool:
    is_present = ~np.isnan(total)
    return bool(is_present.any() and (total[is_present] == part[is_present]).all())


def _is_statistic(values: Array, parts: Array, min_share: float = 0.5) -> bool:
    """Whether one statistic of `parts` (mean, median, minimum or maximum) matches `min_share` of a row's numbers."""
    has_numbers = ~np.isnan(values) & ~np.isnan(parts).all(axis=0)
    if len(parts) < 2 or not has_numbers.any():
        return False
    values, parts = values[has_numbers], parts[:, has_numbers]
    statistics = (function(parts, axis=0) for function in (np.nanmean, np.nanmedian, np.nanmin, np.nanmax))
    return any(
        np.isclose(values, statistic, rtol=5 * _ROUNDING_TOLERANCE, atol=0).mean() >= min_share
        for statistic in statistics
    )


def _rough_column_magnitudes(column: pa.ChunkedArray, decimal: DecimalMark) -> Array:
    """Return absolute values, with 0 for a missing one. Units, currencies and decimals are cut off, not converted."""
    values = plain_numbers(column, decimal)
    if values is None:
        whole_part = pc.replace_substring_regex(column, f"[{decimal}].*|[^0-9]", "")
        values = pc.utf8_lpad(pc.utf8_slice_codeunits(whole_part, 0, 100), 1, "0").cast(pa.float64()).to_numpy()
    return np.where(abs(values) < _MAX_SUMMABLE, abs(values), 0)


def _parse_numbers(column: pa.ChunkedArray, decimal: DecimalMark) -> Array:
    """Parse a column of text as numbers, with NaN for the cells that cannot be read."""
    values = plain_numbers(column, decimal)
    if values is None:
        quantities = [quantity for cell in sample_text(column) if (quantity := read_quantity(cell))]
        units = Counter(quantity.unit for quantity in quantities if quantity.unit)
        unit = max(units, key=units.__getitem__, default=None)
        mark = decimal_shown(quantities) or decimal
        # Convert to the commonest unit, but only from the `listed` units, whose spellings are unambiguous.
        schema = ColumnSchema(name="", type="number", decimal=mark, unit=unit, conversions="listed")
        values = parse_column(column, schema).column.values
    return np.where(abs(values) < _MAX_SUMMABLE, values, np.nan)


def skip_totals(grid: Grid, shape: Shape, *, keep_first: bool, keep_last: bool, only_ends: bool) -> list[Notice]:
    """Remove the totals from the grid, and return warnings about the rows that may be totals but were kept.

    `keep_first` and `keep_last` say that the user has named the first or the last row as data. `only_ends` leaves
    subtotals inside the table alone. It is set for the new rows that are sent to a fitted pipeline, because callers
    match the output to those rows by position, and for a long file whose middle `condense_rows` has replaced.
    """
    if len(grid) < 2 or "number" not in shape.kinds.values():
        return []
    search = _TotalSearch(grid, shape)
    downwards = range(len(grid))
    upwards = downwards[::-1]
    totals = search.labelled_totals()
    doubts = {}  # by position, why a row that is kept may be a total
    # Look for a total without a label: first as the sum of the unlabelled rows, then as the sum of all rows that are
    # not known totals, since a labelled row may be data, such as the brand Total.
    is_not_total = np.ones(len(grid), dtype=bool)
    is_not_total[list(totals)] = False
    summand_masks = (search.is_summand, is_not_total) if search.labels else (is_not_total,)
    for is_summand in summand_masks:
        if unlabelled := search.unlabelled_total(is_summand):
            position, is_sure = unlabelled
            if is_sure:
                totals.add(position)
            else:
                doubts[position] = "equals the sum of the other rows in some columns, which may be chance"
            break
    at_top = search.summary_rows_at_end(downwards, totals)
    at_bottom = search.summary_rows_at_end(upwards, totals) | search.statistics_set_apart()
    at_ends = at_top | at_bottom
    totals = at_ends if only_ends else totals | at_ends
    # An end row that the user has named as data is never removed, and neither are the summary rows at that end.
    protected: set[int] = set()
    if keep_first:
        protected |= {0, *at_top}
    if keep_last:
        protected |= {len(grid) - 1, *at_bottom}
    for position in (0, len(grid) - 1):
        if position not in totals and (reason := search.doubt_about_end(position)):
            doubts.setdefault(position, reason)
    notices = [
        _total_kept_notice(grid, position, why)
        for position, why in doubts.items()
        if position not in totals | protected
    ]
    if len(totals) < len(grid):  # never remove every row
        grid.skip(sorted(totals - protected), "totals")
    return notices


def may_have_total_at_end(grid: Grid, shape: Shape) -> bool:
    """Whether the first or the last of these rows is worth comparing with the sums of a whole long file."""
    if len(grid) < 3 or "number" not in shape.kinds.values():
        return False
    search = _TotalSearch(grid, shape)
    return 0 in search.labels or len(grid) - 1 in search.labels or search.has_large_end()


def condense_rows(grid: Grid, shape: Shape) -> list[Row]:
    """Condense the grid to a few rows with the same column sums, leaving out the rows labelled as totals.

    This lets a file that is too long for memory be checked for a total at its end.
    """
    if not len(grid):
        return []
    search = _TotalSearch(grid, shape)
    rows = []
    for group in filter(len, np.array_split(np.flatnonzero(search.is_summand), _SUMMED_GROUPS)):
        row = grid.row(int(group[0]))
        cells = row.cells + [""] * (len(grid.columns) - len(row.cells))
        for column, total in zip(search.summed_columns, np.nansum(search.numbers[group], axis=0), strict=True):
            cells[column] = cell_text(float(total)).replace(".", search.decimal)
        rows.append(row._replace(cells=cells))
    return rows


def _total_kept_notice(grid: Grid, position: int, reason: str) -> Notice:
    line = grid.lines[position]
    if position == 0:
        fix = f"send `first_row={grid.lines[1]}`"
    elif position == len(grid) - 1:
        fix = f"send `last_row={line - 1}`"
    else:
        fix = "delete it from the file"
    return notice("total_kept", f"Line {line} {reason}, so it was kept. If it is not data, {fix}.")
