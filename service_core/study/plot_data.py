"""The data behind the report's plots: each feature before and after the steps, and a sample of predictions."""

from service_core.documents.result import Distribution, LevelCounts, Sketches
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Parts
from service_core.pipeline.saved import FittedPipeline
from service_core.profile.summaries import histogram
from service_core.steps.outliers import Fenced
from service_core.table import Table

_MAX_COLUMNS = 1_000  # of each kind
_MAX_ROWS = 20_000
_MAX_LEVELS = 8
_MAX_PREDICTIONS = 600
_BINS = 32  # so that each hour, and each day of the month, gets a bin of its own


def distributions(before: Table, ready: Table, pipeline: FittedPipeline) -> list[Distribution]:
    """Return histograms of each numeric feature before and after the steps, with its outlier fences."""
    fences = {name: f for step in pipeline.steps if isinstance(step, Fenced) for name, f in step.columns.items()}
    rows = slice(None, None, 1 + len(before) // _MAX_ROWS)
    found = []
    for name in before.names_of("number", "datetime")[:_MAX_COLUMNS]:
        first = histogram(before[name].take(rows).present(), _BINS)
        # Using as many bins as before keeps a scaled column of a few integers from getting empty bins.
        second = histogram(ready[name].take(rows).present(), len(first.counts)) if name in ready.columns else None
        bounds = [fences[name].lower, fences[name].upper] if name in fences else []
        found.append(Distribution(name=name, before=first, after=second, fences=bounds))
    return found


def level_counts(before: Table, cleaned: Table) -> list[LevelCounts]:
    """Count the most frequent levels of each category before and after cleaning."""
    found = []
    for name in [name for name in before.names_of("category") if name in cleaned.columns][:_MAX_COLUMNS]:
        first = before[name].seen_levels()
        second = cleaned[name].seen_levels()
        shown = sorted(second, key=lambda level: -second[level])[:_MAX_LEVELS]
        counts = {
            "before": {level: first.get(level, 0) for level in shown},
            "after": {level: second[level] for level in shown},
        }
        found.append(LevelCounts(name=name, n_levels=len(second), **counts))
    return found


def sketches(
    parts: Parts, out_of_fold: OutOfFold | None, histograms: list[Distribution], categories: list[LevelCounts]
) -> Sketches:
    """Collect everything that the report draws and that the result does not hold."""
    features = parts.train.only(parts.prepared.roles.features)
    actual = predicted = []
    if out_of_fold and out_of_fold.predictions.task == "regression":
        sample = out_of_fold.predictions.take(slice(None, None, 1 + len(out_of_fold.rows) // _MAX_PREDICTIONS))
        actual, predicted = sample.y.tolist(), sample.predicted.tolist()
    return Sketches(
        missing={name: column.missing().mean() for name, column in features.columns.items()},
        distributions=histograms,
        categories=categories,
        left_out=parts.prepared.roles.left_out,
        n_numbers=len(features.names_of("number")),
        actual=actual,
        predicted=predicted,
        measured=[schema for schema in parts.prepared.schemas.values() if schema.unit or schema.notation],
    )
