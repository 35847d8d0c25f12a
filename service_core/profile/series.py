"""Panels: tables whose rows form several time series, such as one for each country."""

import numpy as np

from service_core.labels import is_whole
from service_core.table import Array, Table

_MAX_KEYS = 3  # further keys are nearly always other names for the same series
_MIN_UNIQUE_SHARE = 0.99  # of the pairs of series and time, which allows for a few rows that were entered twice


def find_series(rows: Table, times: Array) -> list[Array]:
    """Return each row's series code, for each key under which a series has one row at a time.

    A key is one column, such as a country, or all categories together. `times` are codes from 0. The keys with the
    fewest series come first.
    """
    n_times = int(times.max()) + 1
    if n_times == len(rows):
        return []
    keys = [[column.values] for column in rows.columns.values() if column.holds_labels or is_whole(column)]
    if len(labels := rows.names_of("category")) > 1:
        keys.append([rows[name].values for name in labels])
    found = []
    for key in keys:
        series = _combined_codes(key)
        has_repeats = series.max() < len(rows) / 2
        if has_repeats and len(np.unique(series * n_times + times)) > _MIN_UNIQUE_SHARE * len(rows):
            found.append(series)
    return sorted(found, key=np.max)[:_MAX_KEYS]


def _combined_codes(columns: list[Array]) -> Array:
    """Number the distinct combinations of these columns' values from 0."""
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for values in columns:
        distinct, column_codes = np.unique(values, return_inverse=True)
        codes = np.unique(codes * len(distinct) + column_codes, return_inverse=True)[1]
    return codes
