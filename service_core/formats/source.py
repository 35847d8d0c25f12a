"""The entry point for reading a file: detect its format, unpack it, and call the reader for that format.

Every reader returns a `RawTable`, whose columns are named but not yet typed. `dataset.build_dataset` types them.
"""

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

# A whole text between two lines of three backticks, of which the first may name a language, such as csv.
_MARKDOWN_CODE_FENCE = re.compile(rb"\s*```[a-zA-Z]*[ \r]*(\n.*\n)```\s*", re.DOTALL)
# A start such as `{"a"`, `[{`, `[[` or `[]`, perhaps after a comment, but not a header such as `[id],[name]`.
_JSON_START = re.compile(rb'(?:\s*(?://.*\n|/\*.*\*/))?\s*(\{\s*["}\']|\[\s*([\[{\]]|$))')
# The read options that apply to each kind of format. Those about single cells apply to all formats.
CELL_OPTIONS = {"decimal", "day_first", "missing_values"}
_LINE_OPTIONS = {"header", "first_row", "last_row", "keep_footer"}
JSON_OPTIONS = CELL_OPTIONS | {"encoding"}
_SHEET_OPTIONS = CELL_OPTIONS | _LINE_OPTIONS | {"sheet"}
TEXT_OPTIONS = CELL_OPTIONS | _LINE_OPTIONS | {"encoding", "delimiter"}


def check_options_apply(options: ReadOptions, taken: Collection[str], what: str) -> None:
    """Refuse options that have no effect on this format, so that the sender does not rely on them.

    `taken` names the options that the format accepts, and `what` names the format in the error message.
    """
    if not options.model_fields_set:
        return
    options_set = [name for name, field in ReadOptions.model_fields.items() if getattr(options, name) != field.default]
    errors = [
        FieldError(pointer=f"/query/{name}", message=f"The option `{name}` cannot apply to {what}. Leave it out.")
        for name in options_set
        if name not in taken
    ]
    refuse_if_any("invalid_request", errors)


def is_packed(start: bytes) -> bool:
    """Whether a file's first bytes show a binary format that may unpack to far more than the file's size.

    The server reads such a file in a child process, since its size says little about the memory that it needs.
    """
    binary = (signatures.GZIP, signatures.ZIP, signatures.XLS, signatures.PARQUET, signatures.FEATHER)
    return start.startswith(binary) or signatures.statistical_format(start) is not None


def read_source(
    data: bytes,
    options: ReadOptions,
    content_type: str = "",
    *,
    max_bytes: int = limits.UPLOAD_MB << 20,
    expected: Collection[str] = (),
) -> RawTable:
    """Find the table in a file. The content decides the format, because clients label files carelessly.

    `max_bytes` limits the unpacked size. When the file holds new rows for a fitted pipeline, `expected` has the names
    of that pipeline's input columns, which help to find the header. It is empty for a training dataset.
    """
    if data.startswith(signatures.GZIP):
        compression, data = "gzip", unpack(data, max_bytes)
    elif data.startswith(signatures.ZIP) and zip_content(io.BytesIO(data)) == "files":
        compression, data = "zip", unpack(data, max_bytes)
    else:
        return _read_unpacked(data, options, content_type, max_bytes, expected)
    table = _read_unpacked(data, options, content_type, max_bytes, expected)
    table.report = table.report.model_copy(update={"compression": compression})
    return table


def _read_unpacked(
    data: bytes, options: ReadOptions, content_type: str, max_bytes: int, expected: Collection[str]
) -> RawTable:
    """Choose the reader: a binary format by its leading bytes, and otherwise JSON or delimited text."""
    if data.startswith(signatures.PARQUET):
        check_options_apply(options, CELL_OPTIONS, "Parquet")
        return read_parquet(data, max_bytes)
    if data.startswith(signatures.FEATHER):
        check_options_apply(options, CELL_OPTIONS, "Feather")
        return read_feather(data, max_bytes)
    if file_format := signatures.statistical_format(data):
        check_options_apply(options, CELL_OPTIONS | {"encoding"}, f"a {file_format.title} file")
        return read_statistical(data, file_format, options, max_bytes)
    zip_kind = zip_content(io.BytesIO(data)) if data.startswith(signatures.ZIP) else None
    if zip_kind in ("excel", "ods") or data.startswith(signatures.XLS):
        check_options_apply(options, _SHEET_OPTIONS, "a workbook")
        return read_workbook(data, options, expected, max_bytes, is_ods=zip_kind == "ods")
    signatures.refuse_other_formats(data)
    encoding = encoding_of(options, content_type)
    data = Utf8Converter(encoding).convert(data)
    if fenced := _MARKDOWN_CODE_FENCE.fullmatch(data):  # pasted from a chat or a README
        data = fenced[1]
    if not data or data.isspace():
        raise Problem("empty_file", "The file is empty. Send a table with a header and at least one row.")
    if is_json(data, content_type):
        check_options_apply(options, JSON_OPTIONS, "JSON")
        return read_json(data, encoding)
    check_options_apply(options, TEXT_OPTIONS, "delimited text")
    return read_delimited(data, options, encoding, expected)


def is_json(start: bytes, content_type: str) -> bool:
    """Whether UTF-8 text that starts with these bytes is JSON or JSON Lines."""
    return _JSON_START.match(start) is not None or "json" in content_type
