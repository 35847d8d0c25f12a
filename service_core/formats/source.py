"""From a file's bytes to its raw table, whatever the format."""

import io
import re
from collections.abc import Collection

from service_core import limits
from service_core.documents.datasets import ReadOptions
from service_core.documents.notices import FieldError
from service_core.formats.raw_table import RawTable
from service_core.formats.readers import signatures
from service_core.formats.readers.compressed import unpack, zip_content
from service_core.formats.readers.delimited import read_delimited
from service_core.formats.readers.parquet import read_feather, read_parquet
from service_core.formats.readers.records import read_json
from service_core.formats.readers.statistical import read_statistical
from service_core.formats.readers.workbook import read_workbook
from service_core.formats.text import Utf8Converter, encoding_of
from service_core.problems import Problem, refuse_if_any

_FENCE = re.compile(rb"\s*```[a-zA-Z]*[ \r]*(\n.*\n)```\s*", re.DOTALL)
_JSON_START = re.compile(rb'(?:\s*(?://.*\n|/\*.*\*/))?\s*(\{\s*["}\']|\[\s*([\[{\]]|$))')
FOR_CELLS = {"decimal", "day_first", "missing_values"}
_FOR_LINES = {"header", "first_row", "last_row", "keep_footer"}
FOR_JSON = FOR_CELLS | {"encoding"}
_FOR_SHEETS = FOR_CELLS | _FOR_LINES | {"sheet"}
FOR_TEXT = FOR_CELLS | _FOR_LINES | {"encoding", "delimiter"}


def check_options_apply(options: ReadOptions, taken: Collection[str], what: str) -> None:
    """Refuse options that have no effect on this format, so that the sender does not rely on them."""
    given = [name for name, field in ReadOptions.model_fields.items() if getattr(options, name) != field.default]
    errors = [
        FieldError(pointer=f"/query/{name}", message=f"The option `{name}` cannot apply to {what}. Leave it out.")
        for name in given
        if name not in taken
    ]
    refuse_if_any("invalid_request", errors)


def is_packed(start: bytes) -> bool:
    """Whether a file is in a binary format that may unpack to far more than its size. A child process reads those."""
    binary = (signatures.GZIP, signatures.ZIP, signatures.XLS, signatures.PARQUET, signatures.FEATHER)
    return start.startswith(binary) or signatures.statistical_format(start) is not None


def read_source(
    data: bytes,
    options: ReadOptions,
    content_type: str = "",
    *,
    most_bytes: int = limits.UPLOAD_MB << 20,
    expected: Collection[str] = (),
) -> RawTable:
    """Find the table in a file. The content decides the format, because clients label files carelessly.

    `most_bytes` limits the unpacked size. For new rows, `expected` holds the names of the pipeline's inputs.
    """
    if data.startswith(signatures.GZIP):
        compression, data = "gzip", unpack(data, most_bytes)
    elif data.startswith(signatures.ZIP) and zip_content(io.BytesIO(data)) == "files":
        compression, data = "zip", unpack(data, most_bytes)
    else:
        return _read(data, options, content_type, most_bytes, expected)
    table = _read(data, options, content_type, most_bytes, expected)
    table.report = table.report.model_copy(update={"compression": compression})
    return table


def _read(data: bytes, options: ReadOptions, content_type: str, most_bytes: int, expected: Collection[str]) -> RawTable:
    if data.startswith(signatures.PARQUET):
        check_options_apply(options, FOR_CELLS, "Parquet")
        return read_parquet(data, most_bytes)
    if data.startswith(signatures.FEATHER):
        check_options_apply(options, FOR_CELLS, "Feather")
        return read_feather(data, most_bytes)
    if found := signatures.statistical_format(data):
        check_options_apply(options, FOR_CELLS | {"encoding"}, f"a {found.title} file")
        return read_statistical(data, found, options, most_bytes)
    zipped = zip_content(io.BytesIO(data)) if data.startswith(signatures.ZIP) else None
    if zipped in ("excel", "ods") or data.startswith(signatures.XLS):
        check_options_apply(options, _FOR_SHEETS, "a workbook")
        return read_workbook(data, options, expected, most_bytes, is_ods=zipped == "ods")
    signatures.refuse_other_formats(data)
    encoding = encoding_of(options, content_type)
    data = Utf8Converter(encoding).convert(data)
    if fenced := _FENCE.fullmatch(data):  # pasted from a chat or a README
        data = fenced[1]
    if not data or data.isspace():
        raise Problem("empty_file", "The file is empty. Send a table with a header and at least one row.")
    if is_json(data, content_type):
        check_options_apply(options, FOR_JSON, "JSON")
        return read_json(data, encoding)
    check_options_apply(options, FOR_TEXT, "delimited text")
    return read_delimited(data, options, encoding, expected)


def is_json(start: bytes, content_type: str) -> bool:
    """Whether UTF-8 text that starts with these bytes is JSON or JSON Lines."""
    return _JSON_START.match(start) is not None or "json" in content_type
