"""Recognising panel data: a table whose rows form several time series, such as one for each country.

`dependence` measures autocorrelation within each series, and a job's plan also asks for the series under a time split.
"""

import numpy as np

from service_core.labels import is_whole
from service_core.table import Array, Table

_MAX_KEYS = 3  # further keys are nearly always other names for the same series
_MIN_UNIQUE_SHARE = 0.99  # of the pairs of series and time, which allows for a few rows that were entered twice
_MIN_ROWS_PER_SERIES = 2  # on average; a key with a value for nearly every row is an id


def find_series(rows: Table, times: Array) -> list[Array]:
    """Find the keys that divide the rows into series. For each key, return an array of every row's series number.

    A key is one column, such as a country, or all categorical columns together. It qualifies if its series have several
    rows each, but only one at any time. `times` is each row's time, coded from 0. The keys with the fewest series come
    first, and the list is empty if the table is no panel.
    """
    n_times = int(times.max()) + 1
    if n_times == len(rows):
        return []
    keys = [[column.values] for column in rows.columns.values() if column.holds_labels or is_whole(column)]
    if len(categories := rows.names_of("category")) > 1:
        keys.append([rows[name].values for name in categories])
    series_by_key = []
    for key in keys:
        series = _combined_codes(key)
        has_repeats = series.max() < len(rows) / _MIN_ROWS_PER_SERIES
        # `series * n_times + times` has one value for each pair of series and time.
        if has_repeats and len(np.unique(series * n_times + times)) > _MIN_UNIQUE_SHARE * len(rows):
            series_by_key.append(series)
    return sorted(series_by_key, key=np.max)[:_MAX_KEYS]


def _combined_codes(columns: list[Array]) -> Array:
    """Number the distinct combinations of these columns' values from 0."""
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for values in columns:
        distinct, column_codes = np.unique(values, return_inverse=True)
        codes = np.unique(codes * len(distinct) + column_codes, return_inverse=True)[1]
    return codes
