"""The data behind the report's plots: each feature before and after the steps, and a sample of predictions.

The steps are the fitted preprocessing. `before` is their input, `cleaned` the table after steps such as imputation, and
`ready` the model's input. `PlotData` is the stored form of all this data.

`Parts` is the job's training and test rows. Its `prepared` is the table before that split, with each column's schema
(how it was read) and role (a feature, or left out and why). A column of the kind `note` keeps the text of another
column's cells that were not plain values, such as `<0.5`.
"""

import numpy as np

from service_core.documents.result import ColumnFacts, Distribution, LevelCounts, PlotData
from service_core.evaluation.out_of_fold import OutOfFold
from service_core.evaluation.plan import Parts
from service_core.pipeline.loop import FittedSteps
from service_core.profile.findings import find_sentinels
from service_core.profile.summaries import histogram
from service_core.steps.outliers import Fenced
from service_core.steps.power import PowerCurves
from service_core.table import Column, Table

# These limits keep the stored data small, and quick to compute.
_MAX_COLUMNS = 1_000  # for histograms, and as many again for counts of labels
_MAX_ROWS = 20_000  # sampled for a histogram
_MAX_LEVELS = 8  # the most frequent labels of a column that are counted
_MAX_LEVEL_CHARACTERS = 200
_MAX_PREDICTIONS = 600  # the points in the plot of predicted against actual values
_BINS = 32  # so that each hour, and each day of the month, gets a bin of its own


def distributions(before: Table, ready: Table, steps: FittedSteps) -> list[Distribution]:
    """Return histograms of each numeric feature before and after the steps, with the bounds of any outlier rule."""
    # `Fenced` is a fitted `zscore`, `iqr` or `mad` rule, and a fence is its pair of bounds for one column.
    fences = {
        name: fence for step in steps.cleaning if isinstance(step, Fenced) for name, fence in step.columns.items()
    }
    every_nth_row = slice(None, None, 1 + len(before) // _MAX_ROWS)
    histograms = []
    for name in before.names_of("number", "datetime")[:_MAX_COLUMNS]:
        original = histogram(before[name].take(every_nth_row).present(), _BINS)
        # Using as many bins as before keeps a scaled column of a few integers from getting empty bins.
        transformed = (
            histogram(ready[name].take(every_nth_row).present(), len(original.counts))
            if name in ready.columns
            else None
        )
        bounds = [fences[name].lower, fences[name].upper] if name in fences else []
        histograms.append(Distribution(name=name, before=original, after=transformed, fences=bounds))
    return histograms


def level_counts(before: Table, cleaned: Table) -> list[LevelCounts]:
    """Count the most frequent values of each column of labels or text, before and after cleaning."""
    names = [name for name in before.names_of("category", "text", "note") if name in cleaned.columns]
    return [_level_counts(name, before[name], cleaned[name]) for name in names[:_MAX_COLUMNS]]


def _level_counts(name: str, before: Column, cleaned: Column) -> LevelCounts:
    counts = cleaned.level_counts()
    # A text that occurs once, such as a name, says nothing about its column and may be private.
    min_count = 1 if before.kind == "category" else 2
    frequent_codes = [code for code in np.argsort(-counts, kind="stable")[:_MAX_LEVELS] if counts[code] >= min_count]
    counts_after = {cleaned.levels[code]: int(counts[code]) for code in frequent_codes}
    counts_before = counts_after if before is cleaned else before.seen_levels()
    return LevelCounts(
        name=name,
        n_levels=int(np.count_nonzero(counts)),
        before={level[:_MAX_LEVEL_CHARACTERS]: counts_before.get(level, 0) for level in counts_after},
        after={level[:_MAX_LEVEL_CHARACTERS]: count for level, count in counts_after.items()},
    )


def _column_facts(parts: Parts) -> list[ColumnFacts]:
    """Give each column's type, unit and missing share, and any sentinel (a code for missing, such as -999) in it."""
    prepared = parts.prepared
    sentinels = {name: (finding, value) for finding, value in find_sentinels(prepared) for name in finding.columns}
    facts = []
    for name, column in prepared.table.columns.items():
        schema = prepared.schemas.get(name)
        column_facts = ColumnFacts(
            name=name, type=column.kind, unit=schema.unit if schema else None, missing=column.missing().mean()
        )
        if name in sentinels:
            finding, value = sentinels[name]
            # The finding's fix is a piece of a spec that declares the sentinel missing.
            (code,) = finding.fix["columns"][name]["missing_values"]
            share = float((column.values == value).mean())
            column_facts = column_facts.model_copy(update={"sentinel": str(code), "sentinel_share": share})
        facts.append(column_facts)
    return facts


def cleaning_plots(
    before: Table, cleaned: Table, ready: Table, steps: FittedSteps
) -> tuple[list[Distribution], list[LevelCounts]]:
    """Return the histograms and the counts of labels for a job that only cleans, because it has no target.

    Each column is compared with its cleaned form or, if it has one, with its power transform.
    """
    transformed = [name for step in steps.shaping if isinstance(step, PowerCurves) for name in step.columns]
    after = cleaned.updated({name: ready[name] for name in transformed if name in ready.columns})
    return distributions(before, after, steps), level_counts(before, cleaned)


def collect_plot_data(
    parts: Parts, out_of_fold: OutOfFold | None, histograms: list[Distribution], categories: list[LevelCounts]
) -> PlotData:
    """Collect everything that the report draws and that the job's result does not hold."""
    features = parts.train.only(parts.prepared.roles.features)
    actual = predicted = []
    if out_of_fold and out_of_fold.predictions.task == "regression":
        sample = out_of_fold.predictions.take(slice(None, None, 1 + len(out_of_fold.rows) // _MAX_PREDICTIONS))
        actual, predicted = sample.y.tolist(), sample.predicted.tolist()
    return PlotData(
        missing={name: column.missing().mean() for name, column in features.columns.items()},
        distributions=histograms,
        categories=categories,
        left_out=parts.prepared.roles.left_out,
        columns=[] if parts.prepared.target else _column_facts(parts),
        n_numbers=len(features.names_of("number")),
        actual=actual,
        predicted=predicted,
        # A workbook export shows these columns in their unit, or in their notation, such as `h:mm`.
        measured=[schema for schema in parts.prepared.schemas.values() if schema.unit or schema.notation],
    )
