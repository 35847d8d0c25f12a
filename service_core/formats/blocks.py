"""Reading a file of new rows in blocks, so that memory does not grow with its size.

New rows are those sent to a fitted pipeline, and a block is a run of consecutive rows. Delimited text and JSON Lines,
compressed or not, and Parquet are read in blocks. A small file, and any other format, is a single block.
"""

import io
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, closing
from functools import cache, partial
from pathlib import Path
from typing import IO

from service_core.documents.datasets import ReadOptions
from service_core.formats import source
from service_core.formats.raw_table import Blocks, RawTable
from service_core.formats.readers import signatures
from service_core.formats.readers.compressed import unpacked_parts
from service_core.formats.readers.long_text import LongText
from service_core.formats.readers.parquet import parquet_blocks
from service_core.formats.readers.records import JsonLines, starts_as_json_lines
from service_core.formats.text import Chunk, encoding_of, line_chunks

# Large enough that the work for each block is small beside the work for its rows.
BLOCK_BYTES = 4 << 20
_BLOCK_CELLS = 1 << 20  # for Parquet, whose bytes say little about its size in memory
# The first block must reach this far past a line that an option names, so that the header has rows under it.
_HEAD_LINES = 1000

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


def read_blocks(
    content: bytes | Path, options: ReadOptions, content_type: str = "", *, max_bytes: int, expected: Collection[str]
) -> Blocks:
    """Return a function that yields the file's rows in blocks, each time that it is called.

    `max_bytes` limits the size of a compressed file once it is unpacked. `expected` has the pipeline's input names,
    which help to find the header.
    """

    def open_file() -> IO[bytes]:
        return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)

    @cache
    def whole_file() -> RawTable:
        data = content.read_bytes() if isinstance(content, Path) else content
        return source.read_source(data, options, content_type, max_bytes=max_bytes, expected=expected)

    # A packed file is binary, such as gzip or Parquet, and may unpack to many blocks however small it is.
    if isinstance(content, Path) or len(content) >= 2 * BLOCK_BYTES or source.is_packed(content):
        blocks = _in_blocks(open_file, options, content_type, max_bytes, expected)
        if blocks:
            return blocks
    return lambda: iter([whole_file()])


def may_have_blocks(start: bytes, content_type: str) -> bool:
    """Guess from a large file's first bytes whether it will be read in blocks, in order to estimate its memory."""
    if source.is_packed(start):
        return start.startswith((signatures.PARQUET, signatures.GZIP))
    return not source.is_json(start, content_type) or starts_as_json_lines(start)


def _in_blocks(
    open_file: Opener, options: ReadOptions, content_type: str, max_bytes: int, expected: Collection[str]
) -> Blocks | None:
    """Return the block reader for the file's format, or None if the format has none or the file is too small."""
    with open_file() as file:
        if file.read(len(signatures.PARQUET)) == signatures.PARQUET:
            source.check_options_apply(options, source.CELL_OPTIONS, "Parquet")
            return partial(parquet_blocks, open_file, _BLOCK_CELLS, max_bytes)

    # Give up on a file of under two blocks, and on one that is still binary after unpacking, such as a workbook.
    with closing(unpacked_parts(open_file, BLOCK_BYTES, max_bytes)) as parts:
        start = next(parts, b"")
        if len(next(parts, b"")) < BLOCK_BYTES or source.is_packed(start):
            return None
    signatures.refuse_other_formats(start)
    encoding = encoding_of(options, content_type)
    header_line = int(options.header) if options.header and options.header != "none" else 0
    named_line = max(header_line, options.first_row or 0)
    min_first_lines = named_line + _HEAD_LINES if named_line else 0

    def chunks() -> Iterator[Chunk]:
        parts = unpacked_parts(open_file, BLOCK_BYTES, max_bytes)
        return line_chunks(parts, encoding, BLOCK_BYTES, min_first_lines)

    first = next(chunks())
    has_markdown_fence = first.data.lstrip().startswith(b"```")  # only the whole-file reader strips a fence
    if first.is_last or has_markdown_fence:
        return None
    if not source.is_json(first.data, content_type):
        source.check_options_apply(options, source.TEXT_OPTIONS, "delimited text")
        return LongText(chunks, first, options, encoding, expected).blocks
    if not starts_as_json_lines(first.data):
        return None
    source.check_options_apply(options, source.JSON_OPTIONS, "JSON")
    return JsonLines(chunks, encoding).blocks
