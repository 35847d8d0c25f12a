"""Panels: tables whose rows form several series in time, such as one for each country."""

import numpy as np

from service_core.labels import is_whole
from service_core.table import Array, Table

_MOST_WAYS = 3


def find_series(rows: Table, times: Array) -> list[Array]:
    """Codes under which each series has one row at a time: by one column, such as a country, or by all labels.

    `times` are codes from 0. The ways with the fewest series come first.
    """
    n_times = int(times.max()) + 1
    if n_times == len(rows):
        return []
    keys = [[column.values] for column in rows.columns.values() if column.holds_labels or is_whole(column)]
    if len(labels := rows.names_of("category")) > 1:
        keys.append([rows[name].values for name in labels])
    found = []
    for key in keys:
        series = _codes(key)
        goes_on = series.max() < len(rows) / 2
        if goes_on and len(np.unique(series * n_times + times)) > 0.99 * len(rows):
            found.append(series)
    return sorted(found, key=np.max)[:_MOST_WAYS]


def _codes(columns: list[Array]) -> Array:
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for values in columns:
        distinct, own = np.unique(values, return_inverse=True)
        codes = np.unique(codes * len(distinct) + own, return_inverse=True)[1]
    return codes
