"""The functions and operators that a user's formula can call, such as `log(price)` or `sold - built`.

`steps/derive.py` evaluates a parsed formula by looking up each call in `FUNCTIONS`. Every function works on whole
columns, and a constant is a column of one row, which numpy broadcasts. A condition is a number column of 1 and 0, a
date is in microseconds since 1970, and a label is a value of a category or text column.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from service_core.formats.values.dates import MAX_MICROSECONDS, MIN_MICROSECONDS, read_date
from service_core.formats.values.numbers import DecimalMark, read_quantity
from service_core.labels import spelling_key
from service_core.steps import calendar
from service_core.steps.formulas import text
from service_core.table import Array, Column, join_columns

_MICROSECONDS_PER_DAY = 86_400e6
_BOOLEANS = {"true": 1.0, "false": 0.0}
_KIND_NAMES = {"number": "a number", "datetime": "a date"}


class ArgumentError(Exception):
    """A function cannot take these arguments. The message is a sentence without its subject, the function's name."""


class UnreadableLabelsError(ArgumentError):
    """An argument has labels that are not the booleans or dates which the function needs."""

    def __init__(self, message: str, column: Column, readable: Column) -> None:
        super().__init__(message)
        self.column = column
        self.readable = readable  # the same argument, with those labels missing, which is used for new rows


class Function(NamedTuple):
    run: Callable[..., Column]
    min_arguments: int
    max_arguments: float
    quoted_arguments: tuple[str, ...] = ()  # the names of the arguments after the first, which must be text in quotes


def _describe_kinds(*columns: Column) -> str:
    return " and ".join(_KIND_NAMES.get(column.kind, "a label") for column in columns)


def _number_column(values: Array, *arguments: Column) -> Column:
    """Wrap a result as a number column. Missing arguments and results that are not finite give missing values."""
    is_missing = reduce(np.logical_or, [argument.missing() for argument in arguments], ~np.isfinite(values))
    return Column("number", np.where(is_missing, np.nan, values))


def _date_column(values: Array) -> Column:
    """Wrap a result as a date column. Values outside the supported range of dates become missing."""
    return Column(
        "datetime", np.where((values >= MIN_MICROSECONDS) & (values <= MAX_MICROSECONDS), np.rint(values), np.nan)
    )


def _booleans_as_numbers(column: Column, error_message: str) -> Column:
    """Read a column of true and false as 1 and 0. Any other label raises an error with this message."""
    if not column.has_levels:
        return column
    return Column("number", _read_labels(column, lambda label: _BOOLEANS.get(label.lower(), math.nan), error_message))


def _read_labels(labels: Column, read: Callable[[str], float], error_message: str) -> Array:
    """Convert each label with `read`. Raise `UnreadableLabelsError` if `read` returns NaN for any of them."""
    values = [read(level) for level in labels.levels]
    if any(map(math.isnan, values)):
        readable = [None if math.isnan(value) else level for level, value in zip(labels.levels, values, strict=True)]
        raise UnreadableLabelsError(error_message, column=labels, readable=labels.relabelled(readable))
    return labels.per_row(values, math.nan)


def _apply_numeric(operation: Any, *columns: Column) -> Column:
    """Apply a numpy operation to number columns. Columns of true and false count as 1 and 0."""
    arguments = list(columns)
    if {column.kind for column in columns} != {"number"}:
        message = f"needs numbers, not {_describe_kinds(*columns)}. Use number(), or give the column a `type`."
        arguments = [_booleans_as_numbers(column, message) for column in columns]
        if any(argument.kind != "number" for argument in arguments):
            raise ArgumentError(message)
    return _number_column(operation(*(argument.values for argument in arguments)), *arguments)


def _parse_date_labels(*arguments: Column) -> list[Column]:
    """If any argument is a date, read the labels among the others, such as '2024-01-31', as dates too."""
    if not any(argument.kind == "datetime" for argument in arguments):
        return list(arguments)
    return [_as_date(argument) if argument.has_levels else argument for argument in arguments]


def _as_date(labels: Column) -> Column:
    return Column("datetime", _read_labels(labels, read_date, "needs two dates here. Write one as '2024-01-31'."))


def _add(left: Column, right: Column) -> Column:
    """Add two numbers, or add a number of days to a date."""
    if {left.kind, right.kind} == {"datetime", "number"}:
        date, days = (left, right) if left.kind == "datetime" else (right, left)
        return _date_column(date.values + days.values * _MICROSECONDS_PER_DAY)
    return _apply_numeric(np.add, left, right)


def _subtract(left: Column, right: Column) -> Column:
    """Subtract two numbers, two dates (which gives days), or a number of days from a date."""
    left, right = _parse_date_labels(left, right)
    if (left.kind, right.kind) == ("datetime", "datetime"):
        return _number_column((left.values - right.values) / _MICROSECONDS_PER_DAY)
    if (left.kind, right.kind) == ("datetime", "number"):
        return _date_column(left.values - right.values * _MICROSECONDS_PER_DAY)
    return _apply_numeric(np.subtract, left, right)


def _to_common_kind(*arguments: Column) -> list[Column]:
    """Convert the arguments to one type, or raise `ArgumentError`."""
    if len({argument.kind for argument in arguments}) == 1:
        return list(arguments)
    columns = _parse_date_labels(*arguments)
    message = f"needs values of one kind, not {_describe_kinds(*columns)}. Labels go in quotes, and numbers do not."
    if any(column.kind == "number" for column in columns):
        columns = [_booleans_as_numbers(column, message) for column in columns]
    if len({_describe_kinds(column) for column in columns}) > 1:
        raise ArgumentError(message)
    return columns


def _compare(operation: Any, *arguments: Column) -> Column:
    """Compare two columns row by row. Labels can only be tested for equality, which ignores case and spacing."""
    left, right = _to_common_kind(*arguments)
    if not left.has_levels:
        return _number_column(operation(left.values, right.values), left, right)
    if operation not in (np.equal, np.not_equal):
        raise ArgumentError("cannot order labels. Use == or !=.")
    both = join_columns([left, right])
    codes = both.relabelled([spelling_key(level, keeps_case=False) for level in both.levels]).values
    return _number_column(operation(codes[: len(left.values)], codes[len(left.values) :]), left, right)


def _min_or_max(operation: Any, *arguments: Column) -> Column:
    columns = _to_common_kind(*arguments)
    if columns[0].has_levels:
        raise ArgumentError("needs numbers or dates, not labels.")
    return Column(columns[0].kind, reduce(operation, [column.values for column in columns]))


def _where(condition: Column, *choices: Column) -> Column:
    """Take the first choice where the condition is true, and the second where it is false."""
    message = "needs a condition first, such as size > 10."
    condition = _booleans_as_numbers(condition, message)
    if condition.kind != "number":
        raise ArgumentError(message)
    first, second = _to_common_kind(*choices)
    both = join_columns([first, second])  # so that labels of both choices share one set of codes
    values = np.where(condition.values, both.values[: len(first.values)], both.values[len(first.values) :])
    return both.with_values(values).blanked(condition.missing())


def _calendar_part(part: calendar.Part, dates: Column) -> Column:
    if dates.kind != "datetime":
        raise ArgumentError(f"needs a date, not {_describe_kinds(dates)}.")
    return _number_column(calendar.split(dates.values)[part])


def _as_number(column: Column, decimal_mark: Column | None = None) -> Column:
    """Implement `number()`: read each label as a number, or as missing if it is not one.

    `decimal_mark` decides only labels such as 1.250, which either mark can read. The default is the point.
    """
    if decimal_mark is not None and decimal_mark.levels not in ((".",), (",",)):
        raise ArgumentError("takes the decimal mark, '.' or ',', as its second argument.")
    decimal: DecimalMark = "," if decimal_mark is not None and decimal_mark.levels == (",",) else "."
    if column.kind == "datetime":
        raise ArgumentError("cannot take a date. Subtract another date, which gives days.")
    if not column.has_levels:
        return column
    quantities = map(read_quantity, column.levels)
    return _number_column(
        column.per_row([quantity.value(decimal) if quantity else math.nan for quantity in quantities], math.nan)
    )


def _coalesce(*arguments: Column) -> Column:
    """Take each row's first value that is not missing."""
    columns = _to_common_kind(*arguments)
    joined = join_columns(columns)
    ends = np.cumsum([len(column.values) for column in columns])
    values, *fallbacks = np.split(joined.values, ends[:-1])
    for fallback in fallbacks:
        values = np.where(joined.with_values(values).missing(), fallback, values)
    return joined.with_values(values)


def _all(*conditions: Array) -> Array:
    return np.asarray(reduce(np.logical_and, conditions))


def _any(*conditions: Array) -> Array:
    return np.asarray(reduce(np.logical_or, conditions))


_UNARY_OPERATIONS = {
    "log": np.log, "log1p": np.log1p, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs, "floor": np.floor,
    "not": np.logical_not, "-x": np.negative, "+x": np.positive,
}  # fmt: skip
_BINARY_OPERATIONS = {"*": np.multiply, "/": np.divide, "//": np.floor_divide, "%": np.mod, "**": np.power}
_COMPARISONS = {
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal
}  # fmt: skip
_PARTS: tuple[calendar.Part, ...] = ("year", "month", "day", "weekday", "hour")
# Each entry is Function(run, min_arguments, max_arguments). `-x` and `+x` are the parser's names for the unary signs.
FUNCTIONS: dict[str, Function] = {
    **{name: Function(partial(_apply_numeric, operation), 1, 1) for name, operation in _UNARY_OPERATIONS.items()},
    **{name: Function(partial(_apply_numeric, operation), 2, 2) for name, operation in _BINARY_OPERATIONS.items()},
    **{name: Function(partial(_compare, operation), 2, 2) for name, operation in _COMPARISONS.items()},
    **{part: Function(partial(_calendar_part, part), 1, 1) for part in _PARTS},
    "+": Function(_add, 2, 2),
    "-": Function(_subtract, 2, 2),
    "and": Function(partial(_apply_numeric, _all), 2, math.inf),
    "or": Function(partial(_apply_numeric, _any), 2, math.inf),
    "min": Function(partial(_min_or_max, np.minimum), 2, math.inf),
    "max": Function(partial(_min_or_max, np.maximum), 2, math.inf),
    "where": Function(_where, 3, 3),
    "missing": Function(lambda column: _number_column(column.missing()), 1, 1),
    "number": Function(_as_number, 1, 2, quoted_arguments=("decimal mark",)),
    "coalesce": Function(_coalesce, 2, math.inf),
    "length": Function(text.length, 1, 1),
    "lower": Function(text.lower, 1, 1),
    "upper": Function(text.upper, 1, 1),
    "trim": Function(text.trim, 1, 1),
    "concat": Function(text.concat, 2, math.inf),
    "extract": Function(text.extract, 2, 2, quoted_arguments=("pattern",)),
    "contains": Function(text.contains, 2, 2, quoted_arguments=("pattern",)),
    "replace": Function(text.replace, 3, 3, quoted_arguments=("pattern", "replacement")),
}
