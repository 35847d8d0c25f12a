"""Recognising a file's format by its signature, the fixed bytes that it starts with.

This covers the binary formats that are read, and many that are not, so that a refusal can name the format and say how
to convert it.
"""

import re

from service_core.formats.readers import statistical
from service_core.problems import Problem

GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"
XLS = b"\xd0\xcf\x11\xe0"
PARQUET = b"PAR1\x15"
FEATHER = b"ARROW1\0\0"
_SIGNATURE_BYTES = 1 << 16  # an ARFF file may open with pages of comments

_STATISTICAL_SIGNATURES = {
    # Before version 13, a Stata file starts with its release number, its byte order and its file type.
    re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0"): statistical.STATA,
    re.compile(rb"\$FL[23]@\(#\)"): statistical.SPSS,
    re.compile(rb"\0{12}\xc2\xea\x81\x60"): statistical.SAS,
    re.compile(rb"HEADER RECORD\*{7}LIB"): statistical.SAS_TRANSPORT,
}

_EXPORT = "Export the table as CSV or Parquet."
_UNPACK = "Unpack it and send the table, or compress that with gzip or zip."
_RESAVE = "Open it in a spreadsheet and save it as xlsx."
_SEND_TABLE = "Send delimited text, a workbook, Parquet, JSON, or a Stata, SPSS or SAS file."
# Each entry has a signature, the format's name in the error message, and the advice.
_UNSUPPORTED_FORMATS = [
    (rb"(?:\xef\xbb\xbf)?(?:\s|%[^\n]*+\n)*+(?i:@relation)\s", "an ARFF file", "Export it as CSV; Weka can."),
    (rb"RD[XAB][23]\n|[XB]\n\0\0\0[\x02\x03]", "an R data file (RDS or RData)", "Export it with write.csv()."),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", _EXPORT),
    (rb"MATLAB [57]", "a MATLAB file", "Export it with writetable()."),
    (rb"\x89HDF\r\n", "an HDF5 or NetCDF file", _EXPORT),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", _EXPORT),
    (rb"Obj\x01", "an Avro file", _EXPORT),
    (rb"ORC.{0,64}\0", "an ORC file", _EXPORT),
    (rb"FEA1\0", "a Feather file of version 1", "Write it again as version 2, which is the default."),
    (rb"\xff{4}..\0\0", "an Arrow stream", "Write it as a Feather file."),
    (rb"SQLite format", "an SQLite database", _EXPORT),
    (rb".{8}DUCK.\0", "a DuckDB database", _EXPORT),
    (rb"\0\x01\0\0Standard (?:Jet|ACE) DB", "an Access database", _EXPORT),
    (rb"[\x03\x83\x8b\xf5].[\x01-\x0c][\x01-\x1f].{8}\0\0", "a dBase file", _EXPORT),
    (rb"\0{12}\xc2\xea\x81\x63", "a SAS catalog", "Send the .sas7bdat file."),
    (rb"\*\*COMPRESSED\*\*", "a SAS CPORT file", "Send a .sas7bdat or XPORT file."),
    (rb".{40}ASCII SPSS PORT FILE", "an SPSS portable file", "Save it as .sav."),
    (rb"7z\xbc", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz file", _UNPACK),
    (rb"BZh[1-9]1AY", "a bzip2 file", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard file", _UNPACK),
    (rb".{257}ustar[\0 ][0 ]", "a tar archive", _UNPACK),
    (rb"\x1f\x8b|PK\x03\x04", "an archive inside an archive", _UNPACK),
    (rb"%PDF-", "a PDF document, not a table", _SEND_TABLE),
    (rb"\{\\rtf", "an RTF document, not a table", _SEND_TABLE),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image, not a table", _SEND_TABLE),
    (
        rb"(?:\xef\xbb\xbf)?\s*+(?i:<!doctype|<html|<table)",
        "an HTML page",
        _RESAVE,
    ),
    (rb"(?:\xef\xbb\xbf)?\s*+<\?xml", "an XML document", _RESAVE),
]
# One group for each entry, so that the number of the group that matched identifies the format.
_ANY_UNSUPPORTED = re.compile(b"|".join(b"(%b)" % pattern for pattern, _, _ in _UNSUPPORTED_FORMATS), re.DOTALL)


def statistical_format(data: bytes) -> statistical.StatisticalFormat | None:
    """Return the Stata, SPSS or SAS format that the file has, or None if it has none of them."""
    return next(
        (file_format for signature, file_format in _STATISTICAL_SIGNATURES.items() if signature.match(data)), None
    )


def refuse_other_formats(data: bytes) -> None:
    """Refuse a known but unsupported format by name. Read as text, it would give a confusing encoding error."""
    match = _ANY_UNSUPPORTED.match(data, endpos=_SIGNATURE_BYTES)
    if match and match.lastindex:
        _, description, fix = _UNSUPPORTED_FORMATS[match.lastindex - 1]
        raise Problem("unsupported_format", f"This is {description}. That format is not read. {fix}", status=415)
