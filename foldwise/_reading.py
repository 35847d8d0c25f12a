"""`foldwise.read` and `foldwise.profile`, and the conversions that the rest of the in-process API shares.

Input of any kind is first turned into a file's bytes, so it is read exactly as the service reads an upload. That gives
a `RawTable` of untyped cells, and then a `Dataset` of typed columns. `to_frame` converts results to pandas.
"""

from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import ValidationError

from service_core.documents.datasets import ReadOptions
from service_core.documents.profile import Profile
from service_core.field_errors import field_errors_from
from service_core.formats.arrow import to_plain_arrow
from service_core.formats.dataset import Dataset, build_dataset
from service_core.formats.frames import Data, arrow_table, by_source_row, file_bytes, index_of, with_index_labels
from service_core.formats.raw_table import RawTable
from service_core.formats.readers.arrow_columns import empty_table
from service_core.formats.source import read_source
from service_core.pipeline.dataset_rows import as_new_rows
from service_core.problems import counted, refuse_if_any
from service_core.study.profile import build_profile
from service_core.table import Table, as_booleans

Options = TypeVar("Options", bound=ReadOptions)
_NO_SIZE_LIMIT = 1 << 62  # the upload limit protects a shared service, and does not apply in one's own process


@dataclass(repr=False)
class ReadTable(Dataset):
    """A table with typed columns, as `foldwise.read` returns it. Pass it to `run`, `profile` or a `Pipeline`.

    Attributes
    ----------
    summary : DatasetSummary
        Each column's type and unit, how the file was read, and the reader's warnings.
    name : str
        The file's name, which the report shows.
    index : pandas.Index or None
        The index of the DataFrame that the table came from.
    """

    name: str
    index: pd.Index | None

    def data(self) -> pd.DataFrame:
        """Return the typed rows, before any cleaning, as a pandas DataFrame."""
        booleans = {
            column.name: as_booleans(self.table[column.name]) for column in self.summary.columns if column.boolean
        }
        return with_index_labels(to_frame(self.table.updated(booleans)), self.index)

    def __repr__(self) -> str:
        size = f"{counted(self.summary.n_rows, 'row')}, {counted(len(self.summary.columns), 'column')}"
        return f"<foldwise.ReadTable: {size}, {counted(len(self.summary.warnings), 'warning')}>"


def read(data: Data, **options: Any) -> ReadTable:
    """Read a table and infer the type of each column.

    `run` and `profile` do this themselves. Call it first to pass reading options, or to see how a file was read.

    Parameters
    ----------
    data : DataFrame, list of dicts, path or bytes
        A pandas or polars DataFrame, any other table with the Arrow stream interface, records, or a file.
    **options
        The reading options in docs/reading.md, such as `encoding`, `sheet`, `decimal` and `missing_values`.

    Returns
    -------
    ReadTable
        `data()` gives the rows, and `summary` says how they were read.

    Raises
    ------
    Problem
        If the file cannot be read as a table. The message names the cause and the fix.

    Examples
    --------
    >>> table = foldwise.read("examples/rentals.csv", missing_values=["unknown"])
    >>> types = {column.name: column.type for column in table.summary.columns}
    """
    valid_options = read_options(options)
    dataset = build_dataset(raw_table(data, valid_options), valid_options)
    name = Path(data).name if isinstance(data, str | PathLike) else "A table in memory"
    return ReadTable(**vars(dataset), name=name, index=index_of(data))


def profile(data: Data | ReadTable, target: str | None = None) -> Profile:
    """Summarise a table's columns, find its data problems, and suggest a spec.

    Parameters
    ----------
    data : DataFrame, list of dicts, path, bytes or ReadTable
        The table.
    target : str, optional
        The column to predict. With it, the profile also looks for leaks, groups and time order, and cross-validates
        each step before suggesting it.

    Returns
    -------
    Profile
        `findings` lists the problems, and `suggested_spec` can be passed to `run` as it is.

    Examples
    --------
    >>> spec = foldwise.profile("examples/rentals.csv", "rent").suggested_spec
    """
    return build_profile(as_read_table(data), target)


def read_options(options: dict[str, Any], pointer: str = "") -> ReadOptions:
    """Validate the keyword options that say how a file is read."""
    return checked_options(ReadOptions, options, pointer)


def checked_options(options_type: type[Options], options: dict[str, Any], pointer: str = "") -> Options:
    """Validate keyword options, and report errors as a `Problem` whose pointers start with `pointer`."""
    try:
        return options_type(**options)
    except ValidationError as error:
        refuse_if_any("invalid_request", field_errors_from(error.errors(), options, options_type, pointer))
        raise


def raw_table(data: Data, options: ReadOptions, expected: Collection[str] = ()) -> RawTable:
    """Read `data` into untyped cells. The `expected` column names help to locate a file's header."""
    if expected and isinstance(data, pd.DataFrame) and not len(data):
        # Engines such as Dask pass empty partitions, and learn the output's columns from one.
        return empty_table(arrow_table(data))
    return read_source(file_bytes(data), options, max_bytes=_NO_SIZE_LIMIT, expected=expected)


def new_rows(data: Data | ReadTable, options: Options, expected: Collection[str]) -> tuple[RawTable, Options]:
    """Return the untyped cells of rows for a fitted pipeline, and the options with which to parse them."""
    if isinstance(data, ReadTable):
        return as_new_rows(data, options)
    return raw_table(data, options, expected), options


def as_read_table(data: Data | ReadTable) -> ReadTable:
    return data if isinstance(data, ReadTable) else read(data)


def to_frame(table: Table) -> pd.DataFrame:
    """Convert to a DataFrame that is indexed by each row's position in its source."""
    frame = by_source_row(to_plain_arrow(table, index=True).to_pandas())
    frame.attrs["warnings"] = []
    return frame
