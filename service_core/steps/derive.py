"""The `derive` step, which adds columns that the user defines by formulas, such as `{"age": "sold - built"}`.

This module checks formulas, finds the columns that they depend on, and evaluates them. `formulas/` has the parser and
the functions. A value depends only on its own row, so the step cannot leak and runs before the split.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache, partial

import numpy as np

from service_core.documents.notices import FieldError, Notice
from service_core.labels import with_sorted_levels
from service_core.problems import Problem, counted, did_you_mean, notice, pointer_to, quoted
from service_core.row_warnings import AffectedRows, RowWarning
from service_core.steps.formulas.functions import FUNCTIONS, ArgumentError, UnreadableLabelsError
from service_core.steps.formulas.parsing import Call, Constant, FormulaError, Node, Reference, parse, references
from service_core.steps.patterns import PatternError
from service_core.table import Column, Table, label_column

Formulas = Mapping[str, str]  # each new column's formula, in order; a formula may read the columns before it


def formula_errors(formulas: Formulas, column_names: Collection[str], target: str | None) -> Iterator[FieldError]:
    """Yield the errors in the formulas and in their columns' names that can be found without looking at any cell."""
    available_names = dict.fromkeys(column_names)
    for name, formula in formulas.items():
        pointer = pointer_to("spec", "derive", name)
        if name in available_names or not name.strip():
            yield FieldError(
                pointer=pointer, message=f"{quoted(name)} is taken or empty. Give the new column a new name."
            )
        elif name == target:
            message = "The target cannot be derived: its sources would give it away. Use `target_transform`."
            yield FieldError(pointer=pointer, message=message)
        try:
            _check_node(parse(formula), available_names, target)
        except FormulaError as error:
            yield FieldError(pointer=pointer, message=str(error))
        available_names[name] = None


def check_formula(formula: str, column_names: Collection[str]) -> None:
    """Raise `FormulaError` if the formula reads an unknown column or misuses a function."""
    _check_node(parse(formula), column_names, target=None)


def _check_node(node: Node, available_names: Collection[str], target: str | None) -> None:
    """Raise `FormulaError` if this part of a formula reads the target or an unknown column, or misuses a function."""
    if isinstance(node, Reference):
        if node.name == target:
            raise FormulaError(node.place, f"{quoted(target)} is the target, which would leak into the new column.")
        if node.name not in available_names:
            message = f"There is no column {quoted(node.name)} yet. {did_you_mean(node.name, available_names)}"
            raise FormulaError(node.place, message)
    elif isinstance(node, Call):
        _check_call(node)
        for argument in node.arguments:
            _check_node(argument, available_names, target)


def _check_call(call: Call) -> None:
    if call.function not in FUNCTIONS:
        callable_names = [name for name in FUNCTIONS if name.isidentifier() and name not in ("and", "or", "not")]
        raise FormulaError(
            call.place, f"There is no function {quoted(call.function)}. {did_you_mean(call.function, callable_names)}"
        )
    function = FUNCTIONS[call.function]
    if not function.min_arguments <= len(call.arguments) <= function.max_arguments:
        expected = counted(function.min_arguments, "argument")
        if function.max_arguments > function.min_arguments:
            expected += " or more" if math.isinf(function.max_arguments) else f" or {function.max_arguments}"
        raise FormulaError(call.place, f"{quoted(call.function)} takes {expected}.")
    for role, argument in zip(function.quoted_arguments, call.arguments[1:], strict=False):
        if not (isinstance(argument, Constant) and isinstance(argument.value, str)):
            raise FormulaError(argument.place, f"The {role} goes in quotes.")


@lru_cache(maxsize=1024)
def columns_read(formula: str) -> tuple[str, ...]:
    """Return the names of the columns that a formula reads."""
    return tuple(dict.fromkeys(reference.name for reference in references(parse(formula))))


def formulas_needed_for(names: Iterable[str], formulas: Formulas) -> dict[str, str]:
    """Return the formulas that are needed to compute these columns, in order."""
    wanted = set(names)
    for name in reversed(list(formulas)):
        if name in wanted:
            wanted.update(columns_read(formulas[name]))
    return {name: formula for name, formula in formulas.items() if name in wanted}


def sources_of(formulas: Formulas) -> list[str]:
    """Return the input columns that these formulas read, leaving out derived ones."""
    names = [name for formula in formulas.values() for name in columns_read(formula)]
    return [name for name in dict.fromkeys(names) if name not in formulas]


def computable_formulas(formulas: Formulas, column_names: Collection[str]) -> dict[str, str]:
    """Return the formulas whose sources are all among these columns."""
    usable: dict[str, str] = {}
    for name, formula in formulas.items():
        if all(source in column_names or source in usable for source in columns_read(formula)):
            usable[name] = formula
    return usable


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
        # Labels become a category even if they came from free text, and an empty label becomes missing.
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
        except ArgumentError as error:
            if is_training or not isinstance(error, UnreadableLabelsError):
                raise FormulaError(node.place, f"{quoted(node.function)} {error}") from None
            # In new rows, make the unreadable labels missing and call the function again.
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
            warnings.append(RowWarning(("undefined_value", name), rows, partial(_undefined_value_notice, name)))
    return warnings


def _undefined_value_notice(name: str, rows: AffectedRows) -> Notice:
    message = (
        f"The formula of {quoted(name)} has no value in {rows.in_words()}, as for a division by 0, the logarithm of 0 "
        "or a pattern that is not found. Those cells are missing."
    )
    return notice("undefined_value", message, [name])
