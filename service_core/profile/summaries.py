"""The summary of one column in a dataset's profile: counts, quartiles, moments, histogram, outliers and shape.

The shape is a word for the distribution, such as `skewed_right`. `proposals` suggests preprocessing from it.
"""

import math
from typing import Any

import numpy as np

from service_core.documents.profile import ColumnProfile, Histogram, OutlierCounts, Shape
from service_core.steps.outliers import fences, has_spread
from service_core.steps.statistics import is_negligible, mean_and_sd, quantile, sorted_present
from service_core.table import Array, Column

_MAX_LEVELS = 20  # only the commonest labels are listed, to keep the profile readable
_MAX_FEW_VALUES = 5  # a column with so few distinct values is a flag or a rating, whose moments describe no shape
_MIN_VALUES_FOR_SKEWNESS = 3  # the adjusted skewness divides by n - 2
_MIN_SKEWNESS = 0.5  # the usual rule of thumb for "moderately skewed"
_NORMAL_KURTOSIS = (-0.8, 1.5)  # excess kurtosis: a uniform has -1.2, a logistic 1.2 and a Laplace 3
_MAX_UNIFORM_DEVIATION = 0.07  # mean distance of the quantiles from a uniform's, over the range; two humps give more
_OUTLIER_Z_SCORE = 3  # the three-sigma rule
_OUTLIER_IQR_MULTIPLE = 1.5  # Tukey's fences
# A histogram has one bin if its range is too narrow for floating point to hold distinct edges.
_RANGE_RESOLUTION = 1000  # even this fraction (1/1000) of the range must be more than rounding error
_MIN_RANGE = 1e-300  # close to the smallest normal float


def histogram(values: Array, bins: int = 20) -> Histogram:
    """Count values, none of them missing, in bins of equal width. Whole numbers in a short range get one bin each."""
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    if is_negligible((high - low) / _RANGE_RESOLUTION, max(-low, high)) or not _MIN_RANGE < high - low < math.inf:
        return Histogram(edges=[low, high], counts=[len(values)])
    if high - low < bins and (values == np.rint(values)).all():
        low, high, bins = low - 0.5, high + 0.5, int(high - low) + 1
    counts, edges = np.histogram(values, bins, (low, high))
    return Histogram(edges=edges.tolist(), counts=counts.tolist())


def summarise_column(name: str, column: Column) -> ColumnProfile:
    """Return a column's profile: label counts for a category or text, and otherwise statistics of its values."""
    fields: dict[str, Any] = {"name": name, "type": column.kind, "missing": int(column.missing().sum())}
    if column.has_levels:
        counts = column.level_counts()
        commonest = [code for code in np.argsort(-counts, kind="stable")[:_MAX_LEVELS] if counts[code]]
        levels = {column.levels[code]: int(counts[code]) for code in commonest}
        return ColumnProfile(**fields, distinct=int(np.count_nonzero(counts)), levels=levels)
    ordered = sorted_present(column.values)
    if not len(ordered):
        return ColumnProfile(**fields, distinct=0)
    fields["distinct"] = int(np.count_nonzero(np.diff(ordered))) + 1
    quartiles = column.with_values(np.array([quantile(ordered, share) for share in (0, 0.25, 0.5, 0.75, 1)]))
    fields |= zip(("min", "q1", "median", "q3", "max"), quartiles.to_list(), strict=True)
    if column.kind == "number":
        fields |= _moments(ordered, fields["distinct"]) | {
            "histogram": histogram(ordered),
            "outliers": _outliers(ordered),
        }
    # A statistic that has overflowed is left out, since JSON has no infinity.
    finite_fields = {
        key: value for key, value in fields.items() if not isinstance(value, float) or math.isfinite(value)
    }
    return ColumnProfile(**finite_fields)


def _moments(ordered: Array, distinct: int) -> dict[str, Any]:
    """Return the mean, the sample standard deviation, the adjusted skewness and the shape of sorted values."""
    n = len(ordered)
    (mean, sd) = mean_and_sd(ordered)
    if n < _MIN_VALUES_FOR_SKEWNESS or is_negligible(sd, mean) or not math.isfinite(sd):
        return {"mean": mean, "std": sd * math.sqrt(n / (n - 1)) if n > 1 else None, "shape": "few_values"}
    z_scores = (ordered - mean) / sd
    squares = z_scores**2
    skewness = float(squares @ z_scores) / n * math.sqrt(n * (n - 1)) / (n - 2)
    excess_kurtosis = float(squares @ squares) / n - 3
    shape = _shape(ordered, skewness, excess_kurtosis) if distinct > _MAX_FEW_VALUES else "few_values"
    return {"mean": mean, "std": sd * math.sqrt(n / (n - 1)), "skewness": skewness, "shape": shape}


def _shape(ordered: Array, skewness: float, kurtosis: float) -> Shape:
    """Classify the distribution of sorted values by their skewness and excess kurtosis."""
    if abs(skewness) >= _MIN_SKEWNESS:
        return "skewed_right" if skewness > 0 else "skewed_left"
    if kurtosis > _NORMAL_KURTOSIS[0]:
        return "near_normal" if kurtosis < _NORMAL_KURTOSIS[1] else "heavy_tailed"
    # Two humps have light tails too. A uniform column's sorted values lie along a straight line.
    line = np.linspace(ordered[0], ordered[-1], len(ordered))
    deviation = abs(ordered - line).mean() / (ordered[-1] - ordered[0])
    return "near_uniform" if deviation < _MAX_UNIFORM_DEVIATION else "other"


def _outliers(ordered: Array) -> OutlierCounts:
    """Count the values beyond three standard deviations, and those beyond Tukey's fences."""

    def count(method: str, width: float) -> int:
        lower, upper = fences(ordered, method, width)
        return int(np.count_nonzero((ordered < lower) | (ordered > upper))) if has_spread(ordered) else 0

    return OutlierCounts(zscore=count("zscore", _OUTLIER_Z_SCORE), iqr=count("iqr", _OUTLIER_IQR_MULTIPLE))
