"""What the report draws of each feature, before and after the steps."""

from service_core.documents.result import Distribution, LevelCounts
from service_core.pipeline.saved import FittedPipeline
from service_core.profile.summaries import histogram
from service_core.steps.outliers import Fenced
from service_core.table import Table

_MOST_COLUMNS = 1_000  # of each kind
_MOST_ROWS = 20_000
_MOST_LEVELS = 8
_BINS = 32  # so that hours and days of the month each get their own


def distributions(before: Table, ready: Table, pipeline: FittedPipeline) -> list[Distribution]:
    fences = {name: f for step in pipeline.steps if isinstance(step, Fenced) for name, f in step.columns.items()}
    rows = slice(None, None, 1 + len(before) // _MOST_ROWS)
    found = []
    for name in before.names_of("number", "datetime")[:_MOST_COLUMNS]:
        first = histogram(before[name].take(rows).present(), _BINS)
        # As many bins as before, or a column of a few whole numbers would turn into a comb once scaled.
        second = histogram(ready[name].take(rows).present(), len(first.counts)) if name in ready.columns else None
        bounds = [fences[name].lower, fences[name].upper] if name in fences else []
        found.append(Distribution(name=name, before=first, after=second, fences=bounds))
    return found


def level_counts(before: Table, cleaned: Table) -> list[LevelCounts]:
    found = []
    for name in [name for name in before.names_of("category") if name in cleaned.columns][:_MOST_COLUMNS]:
        first = before[name].seen_levels()
        second = cleaned[name].seen_levels()
        shown = sorted(second, key=lambda level: -second[level])[:_MOST_LEVELS]
        counts = {
            "before": {level: first.get(level, 0) for level in shown},
            "after": {level: second[level] for level in shown},
        }
        found.append(LevelCounts(name=name, n_levels=len(second), **counts))
    return found
