"""Finding whole-number features, such as store numbers, that may be category codes and not quantities.

The sign of a code is that a model's residuals jump from one value to the next, in a way that no smooth curve explains.
`convertible_features` lists the columns to test, `likely_codes` tests them, and `keys_for_categories` gives the change
to the spec (the user's description of the pipeline). Nothing is converted on this evidence alone: a job's advice and
the automatic search cross-validate the conversion first.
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

MAX_SCREENED_ROWS = 5_000  # a larger table is tested on a sample
_MIN_ROWS_PER_LEVEL = 4  # on average; with fewer, the mean residual of a value is mostly noise
_MIN_EXPLAINED = 0.02  # of the residual variance; a smaller effect could not become advice
_SIGNIFICANCE = 1e-3  # the p-value of the F-test must be below this
_MAX_ONE_HOT_LEVELS = EncodeRule.parameters["onehot"]["max_levels"]


def convertible_features(prepared: Prepared, spec: Spec) -> list[str]:
    """Return the whole-number features whose type can change, because no rule or formula treats them as numbers."""
    # Naming a column in `features` or `score_by` does not depend on its type, but naming it anywhere else may.
    any_type_pointers = ("/spec/features", "/spec/score")
    fixed_type = {name for pointer, name in spec.named_columns() if not pointer.startswith(any_type_pointers)}
    # `roles.notes` has the features with a note column, which keeps the text of cells such as `<0.5`.
    fixed_type |= {*spec.derive, *sources_of(spec.derive), *prepared.roles.notes}
    numbers = prepared.table.only(prepared.roles.features).names_of("number")
    every_nth_row = slice(None, None, 1 + len(prepared.table) // MAX_SCREENED_ROWS)
    return [name for name in numbers if name not in fixed_type and is_whole(prepared.table[name].take(every_nth_row))]


def likely_codes(columns: Table, residuals: Array) -> list[str]:
    """Return the columns whose values explain the residuals beyond what a smooth curve in those values does.

    `residuals` has one row for each row of `columns`, and one column for each output of the model.
    """
    # Without this, a few outliers with rare values would pass for an effect of those values.
    winsorised = residuals.clip(*np.quantile(residuals, [0.01, 0.99], axis=0))
    names = [name for name, column in columns.columns.items() if _has_irregular_effect(column, winsorised)]
    return [name for name in names if not _is_quantity(columns[name], columns.y)]


def _is_quantity(column: Column, y: Array) -> bool:
    """Whether the values are distributed like measurements. False if there are too few distinct values to tell.

    Measurements pile up in part of their range, and either their counts vary smoothly or they trend with the target.
    """
    is_present = ~column.missing()
    return len(np.unique(column.present())) >= MIN_GROUPS and is_measurement(column.take(is_present), y[is_present])


def _has_irregular_effect(column: Column, residuals: Array) -> bool:
    """Whether the mean residual of each value departs from a smooth curve by a large and significant amount.

    This is the lack-of-fit F-test. It compares the scatter of those means around the curve with the scatter of the rows
    around their own value's mean (the pure error).
    """
    is_present = ~column.missing()
    values, level_of_row, sizes = np.unique(column.values[is_present], return_inverse=True, return_counts=True)
    if not 3 <= len(values) <= len(level_of_row) / _MIN_ROWS_PER_LEVEL:
        return False
    residuals = residuals[is_present]
    means = np.column_stack([np.bincount(level_of_row, output) for output in residuals.T]) / sizes[:, None]
    # A spline would pass through every mean of a column with few values, so there the curve is a straight line.
    terms = spline_terms(column.with_values(values)) if len(values) >= MIN_GROUPS else values - values[0]
    weights = np.sqrt(sizes)[:, None]
    design = weights * np.column_stack([np.ones(len(values)), terms])
    misfit = weights * means - design @ np.linalg.lstsq(design, weights * means)[0]

    lack_of_fit, pure_error = (misfit**2).sum(), ((residuals - means[level_of_row]) ** 2).sum()
    df_lack_of_fit, df_pure_error = len(values) - design.shape[1], len(level_of_row) - len(values)
    noise_variance = max(pure_error / df_pure_error, 1e-300)  # never 0, since it is a divisor
    is_large = lack_of_fit - df_lack_of_fit * noise_variance > _MIN_EXPLAINED * (lack_of_fit + pure_error)
    if not is_large:
        return False
    f_statistic = lack_of_fit / df_lack_of_fit / noise_variance
    p_value = scipy.special.fdtrc(df_lack_of_fit, df_pure_error, f_statistic)
    return bool(p_value < _SIGNIFICANCE)


def keys_for_categories(spec: Spec, rows: Table, names: Sequence[str]) -> dict[str, Any]:
    """Return the entries to set in the spec so that these columns are treated as categories."""
    keys: dict[str, Any] = {"columns": spec.columns | {name: ColumnOptions(type="category") for name in names}}
    high_cardinality = [name for name in names if len(np.unique(rows[name].present())) > _MAX_ONE_HOT_LEVELS]
    if high_cardinality and spec.rules("encode") == DEFAULT_ENCODE:
        # One-hot encoding would pool most of their levels.
        keys["encode"] = EncodeRule(method="target", columns=high_cardinality)
    return keys


def as_category(column: Column) -> Column:
    """Convert numbers to the labels that `"type": "category"` gives them."""
    distinct, positions = np.unique(column.values, return_inverse=True)
    labels = as_text(column.with_values(distinct))._replace(kind="category")
    return with_sorted_levels(labels).take(positions)
