"""From a file's bytes to its raw table, whatever the format."""

import gzip
import io
import re
import zlib
from collections.abc import Collection
from email.message import Message

from service_core import limits
from service_core.documents.datasets import ReadOptions
from service_core.documents.notices import FieldError
from service_core.formats.raw_table import RawTable
from service_core.formats.readers.delimited import read_delimited
from service_core.formats.readers.parquet import read_parquet
from service_core.formats.readers.records import read_json
from service_core.formats.readers.workbook import read_workbook
from service_core.problems import Problem, quoted, refuse_if_any, unpacks_too_far

_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_PARQUET = b"PAR1\x15"
_NOT_TABLES = re.compile(
    rb"%PDF-|\x89PNG|\xff\xd8\xff|GIF8[79]a|7z\xbc|Rar!|\xfd7zXZ|BZh[1-9]1AY|\x28\xb5\x2f\xfd|SQLite format|\{\\rtf"
    rb"|\s*(?i:<\?xml|<!doctype|<html)"
)
_FENCE = re.compile(rb"\s*```[a-zA-Z]*[ \r]*(\n.*\n)```\s*", re.DOTALL)
_JSON_START = re.compile(rb'(?:\s*(?://.*\n|/\*.*\*/))?\s*(\{\s*["}\']|\[\s*([\[{\]]|$))')
_ENCODING_MEND = "Name its encoding with the `encoding` option, such as gb18030, cp1252 or utf-16, or save it as UTF-8."
_FOR_CELLS = {"decimal", "day_first", "missing_values"}
_FOR_LINES = {"header", "first_row", "last_row", "keep_footer"}
FOR_JSON = _FOR_CELLS | {"encoding"}
_FOR_SHEETS = _FOR_CELLS | _FOR_LINES | {"sheet"}
_FOR_TEXT = _FOR_CELLS | _FOR_LINES | {"encoding", "delimiter"}


def check_options_apply(options: ReadOptions, taken: Collection[str], what: str) -> None:
    """An option that is passed over in silence leaves its sender believing in it."""
    given = [name for name, field in ReadOptions.model_fields.items() if getattr(options, name) != field.default]
    errors = [
        FieldError(pointer=f"/query/{name}", message=f"The option `{name}` cannot apply to {what}. Leave it out.")
        for name in given
        if name not in taken
    ]
    refuse_if_any("invalid_request", errors)


def is_packed(start: bytes) -> bool:
    """Whether a file may be far larger than its bytes."""
    return start.startswith((_GZIP, _ZIP, _OLD_EXCEL, _PARQUET))


def read_source(
    data: bytes,
    options: ReadOptions,
    content_type: str = "",
    *,
    most_bytes: int = limits.UPLOAD_MB << 20,
    expected: Collection[str] = (),
) -> RawTable:
    """The content decides the format: clients label files carelessly."""
    if not data.startswith(_GZIP):
        return _read(data, options, content_type, most_bytes, expected)
    table = _read(_gunzip(data, most_bytes), options, content_type, most_bytes, expected)
    table.report = table.report.model_copy(update={"compression": "gzip"})
    return table


def _read(data: bytes, options: ReadOptions, content_type: str, most_bytes: int, expected: Collection[str]) -> RawTable:
    if data.startswith(_PARQUET):
        check_options_apply(options, _FOR_CELLS, "Parquet")
        return read_parquet(data, most_bytes)
    if data.startswith((_ZIP, _OLD_EXCEL)):
        check_options_apply(options, _FOR_SHEETS, "a workbook")
        return read_workbook(data, options, expected, most_bytes)
    if _NOT_TABLES.match(data):
        detail = "This file is not a table. Send delimited text, xlsx, Parquet, JSON or JSON Lines; gzip is fine."
        raise Problem("unsupported_format", detail, status=415)
    encoding = options.encoding or _charset(content_type) or "utf-8"
    data = _as_utf8(data, encoding)
    if fenced := _FENCE.fullmatch(data):  # pasted from a chat or a README
        data = fenced[1]
    if not data or data.isspace():
        raise Problem("empty_file", "The file is empty. Send a table with a header and at least one row.")
    if _JSON_START.match(data) or "json" in content_type:
        check_options_apply(options, FOR_JSON, "JSON")
        return read_json(data, encoding)
    check_options_apply(options, _FOR_TEXT, "delimited text")
    return read_delimited(data, options, encoding, expected)


def _gunzip(data: bytes, most_bytes: int) -> bytes:
    parts = []
    size = 0
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while part := file.read(1 << 22):
                parts.append(part)
                if (size := size + len(part)) > most_bytes:
                    raise unpacks_too_far(most_bytes)
    except (OSError, EOFError, zlib.error) as error:
        raise Problem("unreadable_file", "The gzip file is damaged or cut short. Compress it again.") from error
    return b"".join(parts)


def _charset(content_type: str) -> str | None:
    if "charset" not in content_type.lower():
        return None
    header = Message()
    header["content-type"] = content_type
    return header.get_content_charset()


def _as_utf8(data: bytes, encoding: str) -> bytes:
    try:
        is_ready = encoding == "utf-8" and data.isascii()  # saves two copies of a large file
        text = data if is_ready else data.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        detail = f"Line {line} of the file is not {encoding} text. {_ENCODING_MEND}"
        raise Problem("wrong_encoding", detail, pointer="/query/encoding") from error
    except (LookupError, ValueError) as error:
        detail = f"{quoted(encoding)} is not a text encoding. {_ENCODING_MEND}"
        raise Problem("wrong_encoding", detail, pointer="/query/encoding") from error
    if (position := text.find(b"\0")) >= 0:
        line = text.count(b"\n", 0, position) + 1
        detail = f"Line {line} holds a NUL byte, so the file is damaged or is not {encoding} text. {_ENCODING_MEND}"
        raise Problem("wrong_encoding", detail, pointer="/query/encoding")
    return text
