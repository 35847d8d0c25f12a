"""Effects: the partial dependence of the stored model on its most important features (Friedman, 2001).

For each of a few values, a feature is set to that value in a sample of training rows, and the predictions are averaged.
This describes the model, and says nothing about causes. The features are those that permutation importance ranked
highest. A feature's grid is the values that it is set to, and its curve is the mean prediction at each.
"""

from typing import Any

import numpy as np

from service_core.documents.analysis import Direction, Effect
from service_core.documents.result import JobResult
from service_core.evaluation.diagnostics.base import Diagnostic
from service_core.pipeline.predicting import run_model
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import Problem
from service_core.table import Array, Column, Table, as_booleans

_MAX_FEATURES = 10
_MAX_VALUES = 12  # so that every month is shown
_QUANTILES = np.linspace(0.05, 0.95, 10)  # the tails are left out, since few rows support the model there
# Bounds on the sample of training rows that the predictions are averaged over.
_MAX_ROWS = 200
_MIN_ROWS = 20
_MAX_CELLS = 200_000  # of model input for one feature, which shrinks the sample of a wide table
_MAX_REVERSAL = 0.15  # a curve has a direction if it moves the other way by less than this share of its main movement


class Effects(Diagnostic):
    """Computes the `effects` field of the job's result, from the final model and without further fits."""

    def result(self, so_far: JobResult, pipeline: FittedPipeline) -> dict[str, Any]:
        if not so_far.importance:
            return {}
        # The training rows of the pipeline that the job keeps, before its fitted steps, and so in their own units.
        inputs = self.plan.inputs_of(self.winner)
        # Correlated features share one entry of `importance`, which lists the others in `permuted_with`.
        ranks = {
            name: rank
            for rank, entry in enumerate(so_far.importance)
            for name in (entry.column, *(entry.permuted_with or ()))
        }
        # Free text has no meaningful set of values.
        names = [name for name in ranks if inputs[name].kind != "text" and len(inputs[name].present())]
        grids = {name: _grid(inputs[name]) for name in names[:_MAX_FEATURES]}
        sample = _sample(inputs, width=max(len(inputs.columns), len(pipeline.outputs)))
        try:
            curves = _partial_dependence(pipeline, sample, grids) if grids else []
        except Problem:
            return {}  # some combination of values made the model overflow
        effects = [
            self._effect(pipeline, name, grid, curve) for (name, grid), curve in zip(grids.items(), curves, strict=True)
        ]
        # Of the features that share an entry, one may carry nearly all of its effect, and that one comes first.
        return {"effects": sorted(effects, key=lambda effect: (ranks[effect.column], -np.ptp(effect.predictions)))}

    def _effect(self, pipeline: FittedPipeline, name: str, grid: Column, curve: Array) -> Effect:
        """Describe one feature's curve. With three classes or more, use the class whose probability moves most."""
        target = self.plan.parts.prepared.target
        assert target is not None
        label = None
        if target.n_classes:
            code = target.positive if target.n_classes == 2 else int(np.ptp(curve, axis=0).argmax())
            label, curve = target.labels[code], curve[:, code]
        return Effect(
            column=name,
            # Inside a pipeline, a boolean is a category of "true" and "false", so it is converted back.
            values=(as_booleans(grid) if name in pipeline.assembler.booleans else grid).to_list(),
            predictions=curve.tolist(),
            direction=None if grid.has_levels else _direction(curve),
            label=label,
        )


def _sample(inputs: Table, width: int) -> Table:
    """Return rows at evenly spaced ranks of the target, whose mean prediction is steadier than a random sample's."""
    size = min(len(inputs), int(np.clip(_MAX_CELLS // (_MAX_VALUES * width), _MIN_ROWS, _MAX_ROWS)))
    shuffled = np.random.default_rng(0).permutation(len(inputs))
    by_target = shuffled[np.argsort(inputs.y[shuffled], kind="stable")]
    ranks = ((np.arange(size) + 0.5) * len(inputs) / size).astype(int)
    return inputs.take(by_target[ranks])


def _grid(column: Column) -> Column:
    """Return the values at which to evaluate a feature. Each of them occurs in the training rows."""
    if column.has_levels:
        counts = column.level_counts()
        frequent = np.argsort(-counts, kind="stable")[:_MAX_VALUES]
        return column.with_values(np.sort(frequent[counts[frequent] > 0]).astype(column.values.dtype))
    present = column.present()
    distinct = np.unique(present)
    if len(distinct) <= _MAX_VALUES:
        return column.with_values(distinct)
    values = np.unique(np.quantile(present, _QUANTILES, method="nearest"))
    if len(values) < len(_QUANTILES) / 2:
        # One value fills most of the column, as 0 often does, so the other values would hardly be shown.
        values = np.union1d(values, np.quantile(distinct, _QUANTILES, method="nearest"))
    return column.with_values(values)


def _partial_dependence(pipeline: FittedPipeline, sample: Table, grids: dict[str, Column]) -> list[Array]:
    """Return each feature's mean prediction at each of its values. All copies of the sample are predicted at once."""
    n_rows = len(sample)
    # The stack has one copy of the sample for each value of each feature. `ends` is where each feature's copies end.
    ends = np.cumsum([len(grid.values) for grid in grids.values()])
    n_copies = ends[-1]
    stack = sample.take(np.tile(np.arange(n_rows), n_copies))
    for (name, grid), end in zip(grids.items(), ends, strict=True):
        stack[name].values[(end - len(grid.values)) * n_rows : end * n_rows] = grid.values.repeat(n_rows)
    predicted = run_model(pipeline, stack).values  # this runs the fitted steps too
    mean_by_copy = predicted.reshape(n_copies, n_rows, *predicted.shape[1:]).mean(axis=1)
    return np.split(mean_by_copy, ends[:-1])


def _direction(curve: Array) -> Direction | None:
    """Return whether a curve rises, falls or does both, or None if it is flat."""
    steps = np.diff(curve)
    rise, fall = steps[steps > 0].sum(), -steps[steps < 0].sum()
    if rise + fall <= 1e-12 * abs(curve).max():  # no more than rounding error
        return None
    if min(rise, fall) > _MAX_REVERSAL * max(rise, fall):
        return "mixed"
    return "increasing" if rise > fall else "decreasing"
