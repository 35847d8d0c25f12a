"""Reading Stata, SPSS and SAS files with pyreadstat. The values that a file declares as missing become missing.

Stata and SPSS store a category as numeric codes with "value labels", such as 1 for Male. Such a column is read as its
labels if every code has one. Both forms are kept, so that new rows can be read in the form that training used.
"""

import io
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service_core.documents.datasets import ReadOptions, ReadReport
from service_core.formats.raw_table import LabelledCodes, RawTable
from service_core.formats.readers.arrow_columns import table_from_arrow
from service_core.formats.readers.names import check_width
from service_core.formats.values.cells import cell_text, cells_from_values
from service_core.problems import Problem, decompressed_too_large
from service_core.table import label_column

_BYTES_PER_CELL = 8  # every number is read as a float64
# pyreadstat converts days and times itself, but leaves these periods as counts.
_STATA_PERIOD = re.compile(r"%-?t([wmqh])")
_MAX_YEARS_FROM_1960 = 1000  # counts that reach further are not taken for dates
_PERIODS_IN_YEAR = {"w": 52, "m": 12, "q": 4, "h": 2}


class StatisticalFormat(NamedTuple):
    name: Literal["stata", "spss", "sas"]
    title: str  # the format's name in messages
    reader_name: str  # the pyreadstat function that reads it


STATA = StatisticalFormat("stata", "Stata", "read_dta")
SPSS = StatisticalFormat("spss", "SPSS", "read_sav")
SAS = StatisticalFormat("sas", "SAS", "read_sas7bdat")
SAS_TRANSPORT = StatisticalFormat("sas", "SAS transport", "read_xport")


def read_statistical(data: bytes, file_format: StatisticalFormat, options: ReadOptions, max_bytes: int) -> RawTable:
    frame, metadata = _load(data, file_format, options.encoding, max_bytes)
    arrays = []
    labelled = {}
    for position, name in enumerate(frame.columns):
        array = pa.array(frame[name], from_pandas=True)
        if metadata.readstat_variable_types[name] == "float" and pa.types.is_floating(array.type):
            array = array.cast(pa.float32())  # so that 0.1 is not read as 0.10000000149
        if period := _STATA_PERIOD.match(metadata.original_variable_types.get(name) or ""):
            array = _period_starts(array, _PERIODS_IN_YEAR[period[1]])
        if value_labels := metadata.variable_value_labels.get(name):
            labelled[position] = _codes_and_labels(array, value_labels)
            array = _as_category(array, value_labels)
        arrays.append(array)
    table = table_from_arrow(pa.table(arrays, list(frame.columns)), ReadReport(format=file_format.name))
    names = list(table.columns)
    table.labelled = {names[position]: forms for position, forms in labelled.items()}
    return table


def _load(data: bytes, file_format: StatisticalFormat, encoding: str | None, max_bytes: int) -> tuple[Any, Any]:
    """Return pyreadstat's DataFrame and metadata, refusing a table that would exceed `max_bytes` in memory."""
    import pyreadstat  # slow to import

    read = getattr(pyreadstat, file_format.reader_name)
    try:
        _, metadata = read(io.BytesIO(data), metadataonly=True, encoding=encoding)
        check_width(metadata.number_columns)
        # An uncompressed file within the upload limit is always read, although its one-byte codes grow to eight.
        max_rows = max(max_bytes // _BYTES_PER_CELL, len(data)) // max(1, metadata.number_columns)
        if (metadata.number_rows or 0) > max_rows:
            raise decompressed_too_large(max_bytes)
        # If a file does not state its number of rows, one row more than the limit is read, to detect an excess.
        # pyreadstat takes the limit as a C int, with 0 for no limit.
        row_limit = 0 if metadata.number_rows else min(max_rows + 1, 2**31 - 1)
        frame, metadata = read(io.BytesIO(data), encoding=encoding, row_limit=row_limit)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        detail = (
            f"The {file_format.title} file cannot be read ({error}). If its text is in an older encoding, name that "
            "with `encoding`, such as cp1252. Otherwise save the file again, or export it as CSV."
        )
        raise Problem("unreadable_file", detail) from error
    if len(frame) > max_rows:
        raise decompressed_too_large(max_bytes)
    return frame, metadata


def _period_starts(counts: pa.Array, periods_in_year: int) -> pa.Array:
    """Convert Stata's weeks, months, quarters and half-years since 1960 to the first day of each period."""
    is_missing = counts.is_null().to_numpy(zero_copy_only=False)
    numbers = counts.cast(pa.float64()).fill_null(0).to_numpy()
    if abs(numbers).max(initial=0) > _MAX_YEARS_FROM_1960 * periods_in_year:
        return counts
    years, periods = np.divmod(numbers.astype(np.int64), periods_in_year)
    # Stata's year always has 52 weeks, of which the first starts on January 1.
    months, days = (0, 7 * periods) if periods_in_year == 52 else (periods * 12 // periods_in_year, 0)
    starts = (np.datetime64("1960-01") + 12 * years + months).astype("datetime64[D]") + days
    return pa.array(starts, mask=is_missing)


def _as_category(codes: pa.Array, value_labels: Mapping[Any, str]) -> pa.Array:
    """Replace codes by their labels, in the order of the codes, if every code that occurs has a label of its own."""
    present_codes = sorted(code for code in codes.unique().to_pylist() if code not in (None, ""))
    labels = [value_labels.get(code) for code in present_codes]
    if not present_codes or not all(labels) or len(set(labels)) < len(labels):
        return codes
    positions = pc.index_in(codes, pa.array(present_codes, codes.type))
    return pa.DictionaryArray.from_arrays(positions, pa.array(labels, pa.string()), ordered=True)


def _codes_and_labels(codes: pa.Array, value_labels: Mapping[Any, str]) -> LabelledCodes:
    values = codes.to_pylist()
    labels = label_column((value_labels.get(code) or cell_text(code) for code in values), "text")
    return LabelledCodes(codes=cells_from_values(values), labels=labels)
