"""Splitting dates into calendar parts and joining them again, for the date encodings and the functions of formulas.

A date is a float: the number of microseconds since 1970, or NaN if it is missing.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from service_core.table import Array

Part = Literal["year", "month", "day", "weekday", "hour"]
_MICROSECONDS_PER_HOUR = 3_600e6


def split(timestamps: Array) -> dict[Part, Array]:
    """Return the year, month, day, weekday and hour of each date. Missing values propagate."""
    is_missing = np.isnan(timestamps)
    days, time_of_day = np.divmod(np.where(is_missing, 0, timestamps), 24 * _MICROSECONDS_PER_HOUR)
    dates = days.astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    years, month = np.divmod(months.astype(np.int64), 12)
    parts: dict[Part, Array] = {
        "year": years + 1970,
        "month": month + 1,
        "day": (dates - months).astype(np.int64) + 1,
        "weekday": (days + 3) % 7,  # Monday is 0, and 1970 began on a Thursday
        "hour": time_of_day / _MICROSECONDS_PER_HOUR,
    }
    return {part: np.where(is_missing, np.nan, values) for part, values in parts.items()}


def join(parts: Mapping[Part, Array]) -> Array:
    """Return the dates that have these parts, with NaN where the parts form no valid date."""
    year = np.rint(parts["year"])
    month = np.rint(parts["month"])
    day = np.rint(parts["day"])
    hour = parts.get("hour", np.zeros(len(year))).round(10)
    is_date = (year >= 2) & (year <= 9998)
    is_date &= (month >= 1) & (month <= 12)
    is_date &= (day >= 1) & (day <= 31)
    is_date &= (hour >= 0) & (hour <= 24)
    months = np.where(is_date, (year - 1970) * 12 + month - 1, 0).astype("datetime64[M]")
    days = months.astype("datetime64[D]").astype(np.int64) + day - 1
    is_date &= days.astype("datetime64[D]").astype("datetime64[M]") == months  # there is no 31 February
    return np.where(is_date, days * 24 * _MICROSECONDS_PER_HOUR + np.rint(hour * _MICROSECONDS_PER_HOUR), np.nan)
