"""Reading JSON and JSON Lines, as records or in the layouts that pandas and common APIs write."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pydantic_core

from service_core.documents.datasets import ReadReport
from service_core.formats.raw_table import RawTable, boolean_schema
from service_core.formats.readers.names import check_density, check_width, column_names
from service_core.formats.text import Chunk
from service_core.formats.values.cells import are_booleans, cell_text, cells_from_values
from service_core.problems import Problem, quoted

_SHAPES = 'Send a list of records such as [{"x": 1}], or {"columns": ["x"], "data": [[1]]}.'


def load_json(data: bytes | str, what: str = "The body") -> Any:
    """Parse JSON, keeping long integers exact. NaN and Infinity are accepted, for the caller to check."""
    try:
        return pydantic_core.from_json(data)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise Problem("malformed_json", f"{what} is nested more than 200 levels deep.") from error
        raise Problem("malformed_json", f"{what} is not valid JSON: {error}.") from error


def read_json(data: bytes, encoding: str) -> RawTable:
    try:
        value = load_json(data)
    except Problem as problem:
        if "trailing characters" not in str(problem):
            raise
        return table_from_json(_records_on(data.splitlines(), 1), ReadReport(format="jsonl", encoding=encoding))
    return table_from_json(value, ReadReport(format="json", encoding=encoding))


def _records_on(lines: list[bytes], first_line: int) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(lines, first_line):
        if line.strip():
            record = load_json(line, f"Line {number}")
            if not isinstance(record, dict):
                raise Problem("not_a_table", f"Line {number} is {quoted(record)}, not an object. {_SHAPES}")
            records.append(record)
    return records


def starts_as_json_lines(start: bytes) -> bool:
    """Whether the first line is a whole JSON object. In a longer text, that makes it JSON Lines."""
    try:
        return isinstance(load_json(start.lstrip().partition(b"\n")[0]), dict)
    except Problem:
        return False


class JsonLines:
    """A JSON Lines file of several chunks. `chunks` starts a new pass over it."""

    def __init__(self, chunks: Callable[[], Iterator[Chunk]], encoding: str) -> None:
        self._chunks = chunks
        self._report = ReadReport(format="jsonl", encoding=encoding)
        # A record may leave out any key, so the columns are known only after a pass over the whole file.
        self._keys: dict[str, Any] = {}
        for records, _ in self._records():
            for record in records:
                self._keys.update(record)
            check_width(len(self._keys))

    def _records(self) -> Iterator[tuple[list[dict[str, Any]], bool]]:
        first_line = 1
        for chunk in self._chunks():
            lines = chunk.data.splitlines()
            yield _records_on(lines, first_line), chunk.is_last
            first_line += len(lines)

    def blocks(self) -> Iterator[RawTable]:
        first_row = 0
        for records, is_last in self._records():
            if records:
                # The first record sets the order of the columns.
                records[0] = dict.fromkeys(self._keys) | records[0]
                yield replace(table_from_json(records, self._report), first_row=first_row, is_last=is_last)
                first_row += len(records)


def table_from_json(value: Any, report: ReadReport) -> RawTable:
    keys, columns, n_rows = _columns(value)
    if not n_rows or not keys:
        raise Problem("no_rows", f"The table is empty. {_SHAPES}")
    cells = map(cells_from_values, columns)
    names, notices = column_names(keys)
    declared = {name: boolean_schema(name) for name, values in zip(names, columns, strict=True) if are_booleans(values)}
    return RawTable(dict(zip(names, cells, strict=True)), n_rows, report, notices, declared)


def _columns(value: Any) -> tuple[list[str], list[Any], int]:
    """Recognise the layout of parsed JSON, and return the column names, each column's values and the row count."""
    if isinstance(value, list):
        return _from_records(value)
    if not isinstance(value, dict):
        raise Problem("not_a_table", f"The JSON is a single value. {_SHAPES}")
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return _from_rows(value["columns"], value["data"])
    if value.get("majorDimension") == "ROWS" and _is_grid(value.get("values")):
        # Google Sheets' answer, which leaves out the empty cells at a row's end.
        names, *rows = value["values"]
        check_density(len(rows), len(names), sum(map(len, rows)))
        return _from_rows(names, [row + [None] * (len(names) - len(row)) for row in rows])
    parts = list(value.values())
    wrapped = [part for part in parts if _is_records(part)]
    if len(wrapped) == 1 and (len(parts) == 1 or _holds_records(value)):
        return _from_records(wrapped[0])
    if len(inner := [part for part in parts if isinstance(part, dict) and _holds_records(part)]) == 1:
        return _columns(inner[0])
    # The shapes that pandas writes. Row labels are usually numbers, and a row mixes types where a column does not.
    if parts and all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        is_mixed = len({isinstance(cell, str) for cell in parts[0].values() if cell is not None}) > 1
        if not all(map(str.isdigit, parts[0])) and (is_mixed or all(map(str.isdigit, value))):
            return _from_records([{"index": label} | record for label, record in value.items()])
        return list(value), [[part[key] for key in parts[0]] for part in parts], len(parts[0])
    if parts and all(isinstance(part, list) for part in parts):
        if len({len(part) for part in parts}) > 1:
            raise Problem("not_a_table", f"The JSON's lists differ in length, so they are not columns. {_SHAPES}")
        return list(value), parts, len(parts[0])
    return _from_records([value])


def _is_grid(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, list) for row in value)


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _holds_records(envelope: dict[str, Any]) -> bool:
    return any(_is_records(envelope.get(key)) for key in ("data", "records", "rows", "items", "results"))


def _from_records(records: list[Any]) -> tuple[list[str], list[Any], int]:
    keys: dict[str, Any] = {}
    for position, record in enumerate(records):
        if not isinstance(record, dict):
            raise Problem("not_a_table", f"Record {position} is {quoted(record)}, not an object. {_SHAPES}")
        keys.update(record)
    check_density(len(records), len(keys), sum(map(len, records)))
    return list(keys), [[record.get(key) for record in records] for key in keys], len(records)


def _from_rows(names: list[Any], rows: list[Any]) -> tuple[list[str], list[Any], int]:
    for position, row in enumerate(rows):
        if not isinstance(row, list) or len(row) != len(names):
            detail = f"Row {position} of `data` is not a list of {len(names)} values, one for each of `columns`."
            raise Problem("ragged_row", detail)
    return [cell_text(name) for name in names], list(zip(*rows, strict=True)), len(rows)
