"""Converting a text file to UTF-8, whole or in chunks, before a reader parses it.

A long file arrives in parts of a fixed number of bytes, which can end in the middle of a line or a character.
`line_chunks` regroups them into chunks of complete lines.
"""

import codecs
import io
from collections.abc import Iterator
from email.message import Message
from typing import NamedTuple

import numpy as np

from service_core.documents.datasets import ReadOptions
from service_core.problems import Problem, quoted

_ENCODING_FIX = "Name its encoding with the `encoding` option, such as gb18030, cp1252 or utf-16, or save it as UTF-8."


class Chunk(NamedTuple):
    """Complete lines of a file, in UTF-8."""

    data: bytes
    is_last: bool


def encoding_of(options: ReadOptions, content_type: str) -> str:
    """Return the encoding that the option or the Content-Type header names. The default is UTF-8."""
    if options.encoding or "charset" not in content_type.lower():
        return options.encoding or "utf-8"
    header = Message()
    header["content-type"] = content_type
    return header.get_content_charset() or "utf-8"


class Utf8Converter:
    """Converts the consecutive parts of one file, and names the line of any byte that does not fit its encoding."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._lines_before = 0
        self._is_at_start = True
        try:
            b" ".decode(encoding, "ignore")  # refuses codecs that are not for text, such as zlib
            self._decoder = codecs.getincrementaldecoder(encoding)()
        except (LookupError, ValueError) as error:
            raise _wrong_encoding(f"{quoted(encoding)} is not a text encoding.") from error

    def convert(self, data: bytes, *, is_last: bool = True) -> bytes:
        """Return the next part as UTF-8, without a byte order mark. Refuse invalid bytes and NUL bytes."""
        # Plain ASCII needs no conversion, which saves two copies of a large file.
        is_plain_ascii = self._encoding == "utf-8" and data.isascii() and not self._decoder.getstate()[0]
        text = data if is_plain_ascii else self._decoded(data, is_last).encode()
        if self._is_at_start:
            text = text.removeprefix(codecs.BOM_UTF8)
            self._is_at_start = False
        if (position := text.find(b"\0")) >= 0:
            line = self._line_at(text, position)
            raise _wrong_encoding(
                f"Line {line} holds a NUL byte, so the file is damaged or is not {self._encoding} text."
            )
        if not is_last:
            self._lines_before += count_line_feeds(text)
        return text

    def _decoded(self, data: bytes, is_last: bool) -> str:
        try:
            text = self._decoder.decode(data, is_last)
            text.encode()  # a few encodings can give lone surrogates, which are not text
        except UnicodeError as error:
            line = self._line_at(data, getattr(error, "start", 0))
            raise _wrong_encoding(f"Line {line} of the file is not {self._encoding} text.") from error
        return text

    def _line_at(self, data: bytes, position: int) -> int:
        return self._lines_before + data.count(b"\n", 0, position) + 1


def _wrong_encoding(cause: str) -> Problem:
    return Problem("wrong_encoding", f"{cause} {_ENCODING_FIX}", pointer="/query/encoding")


def line_chunks(parts: Iterator[bytes], encoding: str, part_bytes: int, min_first_lines: int) -> Iterator[Chunk]:
    """Regroup a file's parts into chunks that end with a line. Every part but the last has `part_bytes` bytes.

    The short last part joins the one before it, so that the last chunk has enough rows to tell trailing notes and
    totals from data. The first chunk grows to at least `min_first_lines` lines, so that it reaches past a header or
    first row that the user has named.
    """
    converter = Utf8Converter(encoding)
    carried = b""  # converted text that has not been yielded yet
    part = next(parts, b"")
    while len(following := next(parts, b"")) == part_bytes:
        data = converter.convert(part, is_last=False)
        end = _end_of_last_line(data)
        if end and (not min_first_lines or _count_lines(carried + data[:end]) >= min_first_lines):
            yield Chunk(carried + memoryview(data)[:end], is_last=False)
            carried, min_first_lines = data[end:], 0
        else:
            carried += data
        part = following
    yield Chunk(carried + converter.convert(part + following), is_last=True)


def count_line_feeds(data: bytes) -> int:
    """Count the line feeds with numpy, which is faster than `bytes.count` and lets other threads run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(data, dtype=np.uint8) == ord("\n")))


def _count_lines(data: bytes) -> int:
    return max(data.count(b"\n"), data.count(b"\r"))


def _end_of_last_line(data: bytes) -> int:
    """Return the offset after the last line that is not empty, or 0.

    Empty lines are left for the next chunk. The reader drops them from a chunk's end, but in a file of one column they
    are missing values.
    """
    # A carriage return in the last byte may be the first half of a line break.
    end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
    while end and data[end - 1] in b"\r\n":
        end -= 1
    if not end:
        return 0
    return end + (2 if data[end : end + 2] == b"\r\n" else 1)


def offset_of_line(data: bytes, line: int) -> int:
    """Return the offset at which a line starts, or the length of the data if it has fewer lines."""
    lines = io.BytesIO(data)
    for _ in range(line - 1):
        if not lines.readline():
            break
    return lines.tell()
