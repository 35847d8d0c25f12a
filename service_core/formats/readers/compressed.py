"""Unpacking gzip files, and zip archives that hold one table, within the upload limit."""

import gzip
import io
import lzma
import re
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import IO, Literal

from service_core.problems import Problem, listed, unpacks_too_far

_BLOCK_BYTES = 1 << 22
_READ_ERRORS = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
# Files that come along with a table: the operating system's own, and documentation.
_NOT_DATA = re.compile(
    r"(^|/)(__MACOSX/|\.[^/]*$|thumbs\.db$|(read_?me|licen[sc]e|copying|citation)[^/]*$)|\.(pdf|md|html?|docx?|png|jpe?g)$",
    re.IGNORECASE,
)
_DOCUMENTS = {"word": "a Word document", "ppt": "a PowerPoint presentation", "Index": "an Apple Numbers document"}


def gunzip(data: bytes, most_bytes: int) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            return _read_at_most(file, most_bytes)
    except _READ_ERRORS as error:
        raise Problem("unreadable_file", "The gzip file is damaged or cut short. Compress it again.") from error


def zip_content(data: bytes) -> Literal["excel", "ods", "files"]:
    """Tell a workbook, which is a zip archive too, from an archive of ordinary files."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            names = archive.namelist()
    except (*_READ_ERRORS, NotImplementedError) as error:
        detail = "The workbook or zip file is damaged or cut short. Save it again, or send the table as CSV."
        raise Problem("unreadable_file", detail) from error
    folders = {PurePosixPath(name.replace("\\", "/")).parts[0] for name in names if name.strip("./")}
    if "xl" in folders:
        return "excel"
    if "content.xml" in names:
        return "ods"
    for folder, description in _DOCUMENTS.items():
        if folder in folders and ("[Content_Types].xml" in names or "Index/Document.iwa" in names):
            detail = f"This is {description}, which is not read. Export its table as CSV or xlsx."
            raise Problem("unsupported_format", detail, status=415)
    return "files"


def unzip_table(data: bytes, most_bytes: int) -> bytes:
    """Return the content of the archive's only data file."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
            tables = [name for name in names if not _NOT_DATA.search(name)]
            if not tables:
                raise Problem("unsupported_format", f"The zip file holds no table, only {listed(names)}.", status=415)
            if len(tables) > 1:
                detail = f"The zip file holds several files: {listed(tables)}. Unpack it, and send one of them."
                raise Problem("several_tables", detail)
            with archive.open(tables[0]) as file:
                return _read_at_most(file, most_bytes)
    except RuntimeError as error:  # zipfile's error for both cases
        detail = "The zip file has a password, or an unsupported compression method. Unpack it, and send the table."
        raise Problem("unreadable_file", detail) from error
    except _READ_ERRORS as error:
        raise Problem("unreadable_file", "The zip file is damaged or cut short. Compress it again.") from error


def _read_at_most(file: IO[bytes] | gzip.GzipFile, most_bytes: int) -> bytes:
    parts = []
    size = 0
    while part := file.read(_BLOCK_BYTES):
        parts.append(part)
        size += len(part)
        if size > most_bytes:
            raise unpacks_too_far(most_bytes)
    return b"".join(parts)
