"""Leave-one-out from a single fit, e / (1 - h), used only where it equals refitting."""

import numpy as np

from service_core.evaluation.linear import RANK_CUTOFF, unit_scales
from service_core.pipeline.evaluation_spec import Model
from service_core.pipeline.spec import Spec
from service_core.table import Array, Table


def is_exact(spec: Spec, train: Table) -> bool:
    """Whether leaving a row out leaves the space of fitted functions, and the penalty on it, as they are."""
    model = spec.model
    if model is None or model.method not in ("linear", "ridge") or not model.fit_intercept:
        return False
    if any(spec.active_rules(step) for step in ("outliers", "power", "select", "balance")):
        return False
    if any(column.kind == "datetime" or column.missing().any() for column in train.columns.values()):
        return False
    encoders = spec.active_rules("encode")
    if any(rule.method not in ("onehot", "calendar") or rule.min_frequency for rule in encoders):
        return False
    most_levels = min([50, *(rule.max_levels for rule in encoders if rule.method == "onehot")])
    for name in train.names_of("category"):
        counts = train[name].seen_levels().values()
        if min(counts) < 2 or len(counts) > most_levels:
            return False
    # Least squares does not mind where columns are centred or how they are scaled. A penalty does.
    is_unscaled = all(rule.method == "none" and not rule.columns for rule in spec.rules("scaler"))
    return _is_least_squares(model) or (is_unscaled and not spec.active_rules("polynomial"))


def _is_least_squares(model: Model) -> bool:
    return model.method == "linear" or model.alpha == 0


def left_out_predictions(model: Model, train: Table) -> Array:
    """Each row's prediction without itself. NaN for a row of leverage near 1, which has to be refitted."""
    x = train.matrix()
    y = train.y - train.y.mean()
    means = x.mean(axis=0)
    x -= means
    if _is_least_squares(model):
        x *= unit_scales(x, means, len(x))
    basis, singular, _ = np.linalg.svd(x, full_matrices=False)
    if _is_least_squares(model):
        kept = 1.0 * (singular > RANK_CUTOFF * singular[0])
    else:
        kept = singular**2 / (singular**2 + model.alpha)
    freedom = 1 - 1 / len(x) - basis**2 @ kept
    errors = y - basis @ (kept * (y @ basis))
    return np.where(freedom < 1e-8, np.nan, train.y - errors / np.maximum(freedom, 1e-8))
