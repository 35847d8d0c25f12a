"""Unpacking gzip files, and zip archives that hold one table, before the table's own format is detected.

Content is read in parts, and refused as soon as it exceeds `max_bytes`, so a small archive cannot fill the memory.
"""

import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Literal

from service_core.formats.readers import signatures
from service_core.problems import Problem, decompressed_too_large, listed

_PART_BYTES = 1 << 22
_READ_ERRORS = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
# Files that come along with a table: the operating system's own, and documentation.
_NOT_DATA = re.compile(
    r"(^|/)(__MACOSX/|\.[^/]*$|thumbs\.db$|(read_?me|licen[sc]e|copying|citation)[^/]*$)|\.(pdf|md|html?|docx?|png|jpe?g)$",
    re.IGNORECASE,
)
# Other documents that are zip archives, by the top-level folder that identifies each.
_DOCUMENT_BY_FOLDER = {
    "word": "a Word document",
    "ppt": "a PowerPoint presentation",
    "Index": "an Apple Numbers document",
}


def unpack(data: bytes, max_bytes: int) -> bytes:
    """Return the content of a gzip file, or of the only data file in a zip archive."""
    return b"".join(unpacked_parts(partial(io.BytesIO, data), _PART_BYTES, max_bytes))


def unpacked_parts(
    open_file: Callable[[], AbstractContextManager[IO[bytes]]], part_bytes: int, max_bytes: int
) -> Generator[bytes, None, None]:
    """Yield a file's content in parts of `part_bytes`, unpacked if it is a gzip file or a zip archive of one table."""
    with open_file() as file:
        signature = file.read(len(signatures.ZIP))
        is_archive = signature == signatures.ZIP and zip_content(file) == "files"
        file.seek(0)
        if is_archive:
            yield from _zipped_parts(file, part_bytes, max_bytes)
        elif signature.startswith(signatures.GZIP):
            yield from _gzipped_parts(file, part_bytes, max_bytes)
        else:
            yield from iter(partial(file.read, part_bytes), b"")


def _gzipped_parts(file: IO[bytes], part_bytes: int, max_bytes: int) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as content:
            yield from _parts_up_to(content, part_bytes, max_bytes)
    except _READ_ERRORS as error:
        raise Problem("unreadable_file", "The gzip file is damaged or cut short. Compress it again.") from error


def zip_content(file: IO[bytes]) -> Literal["excel", "ods", "files"]:
    """Say whether a zip archive is an Excel or ods workbook, or holds ordinary files. Refuse other documents."""
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except (*_READ_ERRORS, NotImplementedError) as error:
        detail = "The workbook or zip file is damaged or cut short. Save it again, or send the table as CSV."
        raise Problem("unreadable_file", detail) from error
    folders = {PurePosixPath(name.replace("\\", "/")).parts[0] for name in names if name.strip("./")}
    if "xl" in folders:
        return "excel"
    if "content.xml" in names:
        return "ods"
    for folder, description in _DOCUMENT_BY_FOLDER.items():
        if folder in folders and ("[Content_Types].xml" in names or "Index/Document.iwa" in names):
            detail = f"This is {description}, which is not read. Export its table as CSV or xlsx."
            raise Problem("unsupported_format", detail, status=415)
    return "files"


def _zipped_parts(file: IO[bytes], part_bytes: int, max_bytes: int) -> Iterator[bytes]:
    """Yield the content of the archive's only data file."""
    try:
        with zipfile.ZipFile(file) as archive:
            names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
            data_files = [name for name in names if not _NOT_DATA.search(name)]
            if not data_files:
                raise Problem("unsupported_format", f"The zip file holds no table, only {listed(names)}.", status=415)
            if len(data_files) > 1:
                detail = f"The zip file holds several files: {listed(data_files)}. Unpack it, and send one of them."
                raise Problem("several_tables", detail)
            with archive.open(data_files[0]) as content:
                yield from _parts_up_to(content, part_bytes, max_bytes)
    except RuntimeError as error:  # zipfile raises this for a password and for an unknown method
        detail = "The zip file has a password, or an unsupported compression method. Unpack it, and send the table."
        raise Problem("unreadable_file", detail) from error
    except _READ_ERRORS as error:
        raise Problem("unreadable_file", "The zip file is damaged or cut short. Compress it again.") from error


def _parts_up_to(content: IO[bytes] | gzip.GzipFile, part_bytes: int, max_bytes: int) -> Iterator[bytes]:
    size = 0
    while part := content.read(part_bytes):
        size += len(part)
        if size > max_bytes:
            raise decompressed_too_large(max_bytes)
        yield part
