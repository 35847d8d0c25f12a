"""The `derive` step: new columns by formula. A value depends only on its own row, so this runs before the split."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache, partial

import numpy as np

from service_core.documents.notices import FieldError, Notice
from service_core.labels import with_sorted_levels
from service_core.problems import Problem, counted, did_you_mean, notice, pointer_to, quoted
from service_core.row_warnings import AffectedRows, RowWarning
from service_core.steps.formulas.functions import FUNCTIONS, UnreadableLabels, Unsuited
from service_core.steps.formulas.parsing import Call, Constant, FormulaError, Node, Reference, parse, references
from service_core.steps.patterns import PatternError
from service_core.table import Column, Table, label_column

Formulas = Mapping[str, str]


def formula_errors(formulas: Formulas, column_names: Collection[str], target: str | None) -> Iterator[FieldError]:
    """Yield the errors that can be found without looking at any cell."""
    known = dict.fromkeys(column_names)
    for name, formula in formulas.items():
        pointer = pointer_to("spec", "derive", name)
        if name in known or not name.strip():
            yield FieldError(
                pointer=pointer, message=f"{quoted(name)} is taken or empty. Give the new column a new name."
            )
        elif name == target:
            message = "The target cannot be derived: its sources would give it away. Use `target_transform`."
            yield FieldError(pointer=pointer, message=message)
        try:
            _check(parse(formula), known, target)
        except FormulaError as error:
            yield FieldError(pointer=pointer, message=str(error))
        known[name] = None


def check_formula(formula: str, column_names: Collection[str]) -> None:
    """Raise `FormulaError` if the formula reads an unknown column or misuses a function."""
    _check(parse(formula), column_names, None)


def _check(node: Node, known: Collection[str], target: str | None) -> None:
    if isinstance(node, Reference):
        if node.name == target:
            raise FormulaError(node.place, f"{quoted(target)} is the target, which would leak into the new column.")
        if node.name not in known:
            message = f"There is no column {quoted(node.name)} yet. {did_you_mean(node.name, known)}"
            raise FormulaError(node.place, message)
    elif isinstance(node, Call):
        _check_call(node)
        for argument in node.arguments:
            _check(argument, known, target)


def _check_call(call: Call) -> None:
    if call.function not in FUNCTIONS:
        named = [name for name in FUNCTIONS if name.isidentifier() and name not in ("and", "or", "not")]
        raise FormulaError(
            call.place, f"There is no function {quoted(call.function)}. {did_you_mean(call.function, named)}"
        )
    _, fewest, most, takes_pattern = FUNCTIONS[call.function]
    if not fewest <= len(call.arguments) <= most:
        wanted = counted(fewest, "argument") + (" or more" if most > fewest else "")
        raise FormulaError(call.place, f"{quoted(call.function)} takes {wanted}.")
    for what, argument in zip(("pattern", "replacement"), call.arguments[1:] if takes_pattern else (), strict=False):
        if not (isinstance(argument, Constant) and isinstance(argument.value, str)):
            raise FormulaError(argument.place, f"The {what} goes in quotes.")


@lru_cache(maxsize=1024)
def columns_read(formula: str) -> tuple[str, ...]:
    """Return the names of the columns that a formula reads."""
    return tuple(dict.fromkeys(reference.name for reference in references(parse(formula))))


def needed_for(names: Iterable[str], formulas: Formulas) -> dict[str, str]:
    """Return the formulas that are needed to compute these columns, in order."""
    wanted = set(names)
    for name in reversed(list(formulas)):
        if name in wanted:
            wanted.update(columns_read(formulas[name]))
    return {name: formula for name, formula in formulas.items() if name in wanted}


def sources_of(formulas: Formulas) -> list[str]:
    """Return the input columns that these formulas read, leaving out derived ones."""
    read = [name for formula in formulas.values() for name in columns_read(formula)]
    return [name for name in dict.fromkeys(read) if name not in formulas]


def computable(formulas: Formulas, column_names: Collection[str]) -> dict[str, str]:
    """Return the formulas whose sources are all among these columns."""
    found: dict[str, str] = {}
    for name, formula in formulas.items():
        if all(source in column_names or source in found for source in columns_read(formula)):
            found[name] = formula
    return found


def derive(table: Table, formulas: Formulas, *, is_training: bool = True) -> Table:
    """Add the derived columns to the table.

    In training, a label that a formula must read as a boolean or a date, and cannot, is an error in the spec. In new
    rows it is one bad cell, which gives a missing value and does not affect the other rows.
    """
    for name, formula in formulas.items():
        try:
            column = evaluate(formula, table, is_training=is_training)
        except FormulaError as error:
            raise Problem(
                "invalid_spec", f"{quoted(name)}: {error}", pointer=pointer_to("spec", "derive", name)
            ) from None
        column = Column("category" if column.has_levels else column.kind, column.values, column.levels)
        if "" in column.levels:
            column = column.relabelled([level or None for level in column.levels])
        table = table.updated({name: with_sorted_levels(column) if column.has_levels else column})
    return table


def evaluate(formula: str, table: Table, *, is_training: bool) -> Column:
    """Compute a formula for every row. Raise `FormulaError` if it does not suit the types of its columns."""
    with np.errstate(all="ignore"):
        column = _evaluate(parse(formula), table, is_training)
    # A formula of constants gives a single value.
    return column if len(column.values) == len(table) else column.with_values(column.values.repeat(len(table)))


def _evaluate(node: Node, table: Table, is_training: bool) -> Column:
    if isinstance(node, Reference):
        return table[node.name]
    if isinstance(node, Constant):
        return label_column([node.value]) if isinstance(node.value, str) else Column("number", np.array([node.value]))
    arguments = [_evaluate(argument, table, is_training) for argument in node.arguments]
    while True:
        try:
            return FUNCTIONS[node.function].run(*arguments)
        except PatternError as error:
            raise FormulaError(node.place, f"{quoted(node.function)} cannot use this pattern. {error}") from None
        except Unsuited as error:
            if is_training or not isinstance(error, UnreadableLabels):
                raise FormulaError(node.place, f"{quoted(node.function)} {error}") from None
            arguments = [error.readable if column is error.column else column for column in arguments]


def undefined_warnings(table: Table, formulas: Formulas) -> list[RowWarning]:
    """Warn about rows in which a formula has no value although its inputs do, as after a division by 0."""
    warnings = []
    for name, formula in formulas.items():
        is_undefined = table[name].missing()
        for source in columns_read(formula):
            is_undefined = is_undefined & ~table[source].missing()
        if is_undefined.any():
            rows = AffectedRows.at(table.index[is_undefined])
            warnings.append(RowWarning(("undefined_value", name), rows, partial(_undefined_value, name)))
    return warnings


def _undefined_value(name: str, rows: AffectedRows) -> Notice:
    message = (
        f"The formula of {quoted(name)} has no value in {rows.in_words()}, as for a division by 0, the logarithm of 0 "
        "or a pattern that is not found. Those cells are missing."
    )
    return notice("undefined_value", message, [name])
