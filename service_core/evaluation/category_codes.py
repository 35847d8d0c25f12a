"""Finding whole-number features, such as store numbers, that may be category codes and not quantities.

Nothing is converted on this evidence alone. A job's advice and the automatic search cross-validate the conversion
first.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from service_core.formats.values.cells import as_text
from service_core.labels import is_whole, with_sorted_levels
from service_core.pipeline.prepare import Prepared
from service_core.pipeline.spec import ColumnOptions, Spec
from service_core.profile.dependence import is_measurement
from service_core.profile.residuals import MIN_GROUPS, spline_terms
from service_core.steps.derive import sources_of
from service_core.steps.encode import DEFAULT_ENCODE, EncodeRule
from service_core.table import Array, Column, Table

MAX_SCREENED_ROWS = 5_000
_MIN_ROWS_PER_LEVEL = 4
_MIN_EXPLAINED = 0.02  # of the residual variance; a smaller effect could not become advice
_SIGNIFICANCE = 1e-3
_MAX_ONE_HOT_LEVELS = EncodeRule.parameters["onehot"]["max_levels"]


def convertible_features(prepared: Prepared, spec: Spec) -> list[str]:
    """Return the whole-number features whose type can change, because no rule or formula treats them as numbers."""
    used = {name for pointer, name in spec.named_columns() if not pointer.startswith(("/spec/features", "/spec/score"))}
    used |= {*spec.derive, *sources_of(spec.derive), *prepared.roles.notes}
    numbers = prepared.table.only(prepared.roles.features).names_of("number")
    sample = slice(None, None, 1 + len(prepared.table) // MAX_SCREENED_ROWS)
    return [name for name in numbers if name not in used and is_whole(prepared.table[name].take(sample))]


def likely_codes(columns: Table, residuals: Array) -> list[str]:
    """Return the columns whose values explain the residuals beyond what a smooth curve in those values does.

    `residuals` has one row for each row of `columns`, and one column for each output of the model.
    """
    # Without this, a few outliers with rare values would pass for an effect of those values.
    winsorised = residuals.clip(*np.quantile(residuals, [0.01, 0.99], axis=0))
    names = [name for name, column in columns.columns.items() if _has_irregular_effect(column, winsorised)]
    return [name for name in names if not _is_quantity(columns[name], columns.y)]


def _is_quantity(column: Column, y: Array) -> bool:
    """Whether the values are distributed like measurements. A column with few values cannot show that."""
    is_known = ~column.missing()
    return len(np.unique(column.present())) >= MIN_GROUPS and is_measurement(column.take(is_known), y[is_known])


def _has_irregular_effect(column: Column, residuals: Array) -> bool:
    """Run the lack-of-fit F-test of a curve against one mean for each value."""
    is_known = ~column.missing()
    values, levels, sizes = np.unique(column.values[is_known], return_inverse=True, return_counts=True)
    if not 3 <= len(values) <= len(levels) / _MIN_ROWS_PER_LEVEL:
        return False
    residuals = residuals[is_known]
    means = np.column_stack([np.bincount(levels, each) for each in residuals.T]) / sizes[:, None]
    # A spline would pass through every mean of a column with few values, so there the curve is a straight line.
    terms = spline_terms(column.with_values(values)) if len(values) >= MIN_GROUPS else values - values[0]
    weights = np.sqrt(sizes)[:, None]
    curve = weights * np.column_stack([np.ones(len(values)), terms])
    misfit = weights * means - curve @ np.linalg.lstsq(curve, weights * means)[0]

    between, within = (misfit**2).sum(), ((residuals - means[levels]) ** 2).sum()
    df_between, df_within = len(values) - curve.shape[1], len(levels) - len(values)
    noise = max(within / df_within, 1e-300)
    is_large = between - df_between * noise > _MIN_EXPLAINED * (between + within)
    return bool(is_large and scipy.special.fdtrc(df_between, df_within, between / df_between / noise) < _SIGNIFICANCE)


def keys_for_categories(spec: Spec, rows: Table, names: Sequence[str]) -> dict[str, Any]:
    """Return the entries to set in the spec so that these columns are treated as categories."""
    keys: dict[str, Any] = {"columns": spec.columns | {name: ColumnOptions(type="category") for name in names}}
    many = [name for name in names if len(np.unique(rows[name].present())) > _MAX_ONE_HOT_LEVELS]
    if many and spec.rules("encode") == DEFAULT_ENCODE:
        # One-hot encoding would pool most of their levels.
        keys["encode"] = EncodeRule(method="target", columns=many)
    return keys


def as_category(column: Column) -> Column:
    """Convert numbers to the labels that `"type": "category"` gives them."""
    distinct, positions = np.unique(column.values, return_inverse=True)
    labels = as_text(column.with_values(distinct))._replace(kind="category")
    return with_sorted_levels(labels).take(positions)
