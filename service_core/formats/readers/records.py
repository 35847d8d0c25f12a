"""Reading JSON and JSON Lines into a `RawTable`.

JSON may be a list of records (one object for each row), such a list inside an API's envelope, a list of rows with
separate column names, or an object of columns or of rows, as pandas writes.
"""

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
    """Parse JSON, keeping long integers exact. NaN and Infinity are accepted, for the caller to check.

    `what` names the text in an error message.
    """
    try:
        return pydantic_core.from_json(data)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise Problem("malformed_json", f"{what} is nested more than 200 levels deep.") from error
        raise Problem("malformed_json", f"{what} is not valid JSON: {error}.") from error


def read_json(data: bytes, encoding: str) -> RawTable:
    """Read UTF-8 text as one JSON value, or as JSON Lines if more text follows the first value.

    `encoding` is the file's original encoding, and is only reported.
    """
    try:
        value = load_json(data)
    except Problem as problem:
        if "trailing characters" not in str(problem):
            raise
        return table_from_json(
            _parse_lines(data.splitlines(), first_line=1), ReadReport(format="jsonl", encoding=encoding)
        )
    return table_from_json(value, ReadReport(format="json", encoding=encoding))


def _parse_lines(lines: list[bytes], first_line: int) -> list[dict[str, Any]]:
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
    """Reads a long JSON Lines file in chunks of whole lines, so that it never has to fit in memory.

    Each call of `chunks` starts a new pass over the file.
    """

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
        """Yield each chunk's records, and whether it is the last chunk."""
        first_line = 1
        for chunk in self._chunks():
            lines = chunk.data.splitlines()
            yield _parse_lines(lines, first_line), chunk.is_last
            first_line += len(lines)

    def blocks(self) -> Iterator[RawTable]:
        """Yield one raw table for each chunk, all with the same columns."""
        first_row = 0
        for records, is_last in self._records():
            if records:
                # Give the first record every key of the file, since it sets the order of the columns.
                records[0] = dict.fromkeys(self._keys) | records[0]
                yield replace(table_from_json(records, self._report), first_row=first_row, is_last=is_last)
                first_row += len(records)


def table_from_json(value: Any, report: ReadReport) -> RawTable:
    """Build a raw table from parsed JSON in any of the supported layouts."""
    keys, columns, n_rows = _extract_columns(value)
    if not n_rows or not keys:
        raise Problem("no_rows", f"The table is empty. {_SHAPES}")
    cells = map(cells_from_values, columns)
    names, notices = column_names(keys)
    declared = {name: boolean_schema(name) for name, values in zip(names, columns, strict=True) if are_booleans(values)}
    return RawTable(dict(zip(names, cells, strict=True)), n_rows, report, notices, declared)


def _extract_columns(value: Any) -> tuple[list[str], list[Any], int]:
    """Recognise the layout of parsed JSON, and return the column names, each column's values and the row count."""
    if isinstance(value, list):
        return _from_records(value)
    if not isinstance(value, dict):
        raise Problem("not_a_table", f"The JSON is a single value. {_SHAPES}")
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return _from_rows(value["columns"], value["data"])
    if value.get("majorDimension") == "ROWS" and _is_list_of_lists(value.get("values")):
        # Google Sheets' answer, which leaves out the empty cells at a row's end.
        names, *rows = value["values"]
        check_density(len(rows), len(names), sum(map(len, rows)))
        return _from_rows(names, [row + [None] * (len(names) - len(row)) for row in rows])
    members = list(value.values())
    record_lists = [member for member in members if _is_records(member)]
    if len(record_lists) == 1 and (len(members) == 1 or _is_envelope(value)):
        return _from_records(record_lists[0])
    if len(envelopes := [member for member in members if isinstance(member, dict) and _is_envelope(member)]) == 1:
        return _extract_columns(envelopes[0])
    # pandas writes {column: {row label: cell}} by default, and {row label: {column: cell}} with orient="index". To tell
    # them apart: row labels are usually numbers, and a row mixes types where a column does not.
    if members and all(isinstance(member, dict) and member.keys() == members[0].keys() for member in members):
        is_mixed = len({isinstance(cell, str) for cell in members[0].values() if cell is not None}) > 1
        members_are_rows = not all(map(str.isdigit, members[0])) and (is_mixed or all(map(str.isdigit, value)))
        if members_are_rows:
            return _from_records([{"index": label} | record for label, record in value.items()])
        return list(value), [[member[key] for key in members[0]] for member in members], len(members[0])
    if members and all(isinstance(member, list) for member in members):
        if len({len(member) for member in members}) > 1:
            raise Problem("not_a_table", f"The JSON's lists differ in length, so they are not columns. {_SHAPES}")
        return list(value), members, len(members[0])
    return _from_records([value])


def _is_list_of_lists(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, list) for row in value)


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_envelope(envelope: dict[str, Any]) -> bool:
    """Whether an object has a list of records under one of the keys that APIs commonly use."""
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
