"""A job's result in plain words: the headline and the key figures, for the report, the API and the command line.

The verdict is the job's judgement of its model, such as `overfit`. It comes from trials, which are alternative
pipelines that the job cross-validated. The baseline is a trivial predictor, such as the training mean. A job without a
target only cleans its table, so its headline says what changed.

`FITTED_STEPS` are those that learn from the training rows. Of them, `SHAPING_STEPS`, such as scaling and encoding,
change the units or labels of whole columns, where the others only clean.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from service_core.documents.analysis import Diagnosis
from service_core.documents.result import JobResult, StepSummary
from service_core.evaluation.diagnostics.verdict import AUTO_ADVICE, is_much_worse
from service_core.formats.values.cells import cell_text
from service_core.metrics import METRICS
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import FITTED_STEPS, SHAPING_STEPS, Spec
from service_core.problems import counted, quoted
from service_core.report.numbers import number, percent, unit_text, with_unit

METRIC_NAMES = {name: metric.label for name, metric in METRICS.items()} | {"zero_one": "Error rate"}
VERDICTS = {
    "good": "No other model that was tried did much better.",
    "underfit": "This pipeline underfits: another one found a pattern that it misses.",
    "overfit": "This pipeline overfits: it learns the noise in its training rows, and a simpler one did much better.",
    "suspect": "Do not trust these scores yet: see the serious warning.",
}
_CHANCE_CAVEAT = "but the rows or groups are too few, or too uneven, to rule out chance"
_SMALL_FOLD_ROWS = 100  # with fewer rows in a fold, its score is noisy, and the pooled score is quoted
_MAX_SHOWN_GAIN = 0.99  # a gain is never rounded up to 100%, which would claim a perfect model


class Figure(NamedTuple):
    """A key number at the top of the report: its label, its formatted value, and a few words under it."""

    label: str
    value: str
    note: str


def metric_in_sentence(metric: str) -> str:
    """Return a metric's label with a small first letter, unless it is a name or an abbreviation."""
    label = METRIC_NAMES[metric]
    return label if label.startswith(("Brier", "ROC", "R²", "F1", "RMSE")) else label[0].lower() + label[1:]


def target_unit(pipeline: FittedPipeline) -> str | None:
    return next((unit_text(column.unit) for column in pipeline.inputs if column.role == "target" and column.unit), None)


def headline(spec: Spec, result: JobResult, unit: str | None, changed: Counter[str]) -> tuple[str | None, str]:
    """Return the verdict, or None if there is none, and the headline as one text.

    The headline says how well the model predicts, and whether another pipeline did better. `changed` has the number of
    changed cells in each column.
    """
    verdict, sentences = headline_sentences(spec, result, unit, changed)
    return verdict, " ".join(sentences)


def headline_sentences(
    spec: Spec, result: JobResult, unit: str | None, changed: Counter[str]
) -> tuple[str | None, list[str]]:
    """Return the verdict or None, and the headline's sentences with the most important first."""
    if not spec.target:
        return _cleaning_headline(spec, result, changed)
    performance = _performance_in_words(spec, result, unit)
    if any(item.severity == "serious" for item in result.warnings):
        return "suspect", [VERDICTS["suspect"], performance]
    diagnosis = result.bias_variance and result.bias_variance.diagnosis
    if not diagnosis:
        return None, [performance]
    return diagnosis.verdict, [performance, *_verdict_in_words(spec, diagnosis, result)]


def _verdict_in_words(spec: Spec, diagnosis: Diagnosis, result: JobResult) -> Iterator[str]:
    """Yield sentences on the verdict, on the best trial if one helped, and on what to do about underfitting."""
    # If training balanced the classes, the verdict uses `unbalanced_error`, the loss with the class priors restored.
    # `reference_error` is the best loss among the other pipelines and the baseline.
    model_error = diagnosis.unbalanced_error or diagnosis.validation_error
    baseline_error = diagnosis.baseline_error
    # A large difference that the significance test could not confirm must not be reported as no difference.
    # `is_much_worse(a, b, baseline)` says that the loss a is well above b, by a gap that matters beside the baseline's.
    if diagnosis.verdict == "no_signal":
        baseline_words = "guessing" if not result.cv or result.cv.baseline == "dummy" else _baseline_in_words(result)
        if is_much_worse(baseline_error, model_error, baseline_error):
            # The sentence before this one quotes the absolute error, which may favour the baseline.
            subject = "By squared error, this model" if _loses_by_absolute_error(spec, result) else "This model"
            yield f"{subject} did much better than {baseline_words}, {_CHANCE_CAVEAT}."
        elif is_much_worse(baseline_error, diagnosis.reference_error, baseline_error):
            yield f"Another pipeline did much better than {baseline_words}, {_CHANCE_CAVEAT}."
        else:
            yield f"No model that was tried did clearly better than {baseline_words}."
    elif diagnosis.verdict == "good" and is_much_worse(model_error, diagnosis.reference_error, baseline_error):
        yield f"Another pipeline did much better, {_CHANCE_CAVEAT}."
    elif diagnosis.verdict != "good" or not diagnosis.trials:
        yield VERDICTS[diagnosis.verdict]

    # `trials` lists only those that helped, the best first. This sentence replaces that of the verdict `good`.
    if diagnosis.trials:
        best = diagnosis.trials[0]
        gain = 1 - (best.unbalanced_loss or best.loss) / model_error
        loss = "Brier score" if diagnosis.loss == "brier" else "squared error"
        yield f"The best change that was tried lowered the {loss} by {min(gain, _MAX_SHOWN_GAIN):.0%}: see the advice."
    if diagnosis.verdict == "underfit" and not (result.search and result.search.method == "auto"):
        yield f"To have a model chosen for you, {AUTO_ADVICE}"


def _loses_by_absolute_error(spec: Spec, result: JobResult) -> bool:
    if spec.task != "regression":
        return False
    return (shown_score(spec, result, "mae") or 0) >= (shown_baseline(spec, result, "mae") or math.inf)


def _baseline_in_words(result: JobResult) -> str:
    assert result.cv is not None
    if result.cv.baseline == "feature":
        return f"repeating {quoted(result.cv.baseline_feature)}"
    return "repeating the last known value" if result.cv.baseline == "last_value" else "guessing the average"


def _cleaning_headline(spec: Spec, result: JobResult, changed: Counter[str]) -> tuple[str | None, list[str]]:
    """Say what a job without a target changed, after any serious problem that the table still has."""
    serious = [item for item in result.warnings if item.severity == "serious"]
    if serious:
        return "suspect", [f"The table has {counted(len(serious), 'serious problem')}.", serious[0].message]
    steps = visible_steps(spec, result)
    n_changed = changed.total()
    n_parsed = cells_parsed(result)
    n_added = sum(len(step.columns_added) for step in steps if step.step not in SHAPING_STEPS)
    reshaped = {name for step in steps if step.step in SHAPING_STEPS for name in _reshaped_columns(step)}
    effects = [
        (n_changed, f"changed {counted(n_changed, 'cell')} in {counted(len(changed), 'column')}"),
        (n_parsed, f"reformatted {counted(n_parsed, 'cell')}"),
        (_rows_removed(result), f"removed {counted(_rows_removed(result), 'row')}"),
        (n_added, f"added {counted(n_added, 'column')}"),
        (len(reshaped), f"transformed {counted(len(reshaped), 'column')}"),
    ]
    phrases = [words for count, words in effects if count]
    return None, [f"Cleaning {and_list(phrases)}." if phrases else "No cell was changed, and no row was removed."]


def _reshaped_columns(step: StepSummary) -> list[str]:
    return step.columns_transformed + step.columns_removed


def cells_parsed(result: JobResult) -> int:
    """Count the cells that kept their value and lost only their spelling, as from `74 bhp` to 74."""
    return sum(sum(step.cells_parsed.values()) for step in result.steps)


def _rows_removed(result: JobResult) -> int:
    return result.rows.duplicates + result.rows.missing_target + result.rows.dropped


def and_list(items: Sequence[str]) -> str:
    """Join items as in "a, b and c"."""
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def changed_columns(spec: Spec, result: JobResult) -> Counter[str]:
    """Add up the steps' changes in each column. A cell that two steps changed counts twice."""
    counts: Counter[str] = Counter()
    for step in visible_steps(spec, result):
        counts.update(step.cells_changed)
    return counts


def shown_score(spec: Spec, result: JobResult, metric: str) -> float | None:
    """Return the score to quote: the mean over folds or, where that is unsteady, the pooled score."""
    if not result.cv:
        return result.test.scores[metric] if result.test else None
    scores = result.cv.scores[metric]
    return scores.pooled if is_pooled(spec, result) or scores.mean is None else scores.mean


def is_pooled(spec: Spec, result: JobResult) -> bool:
    """Whether scores are quoted for all out-of-fold rows at once, because each fold's own are unsteady.

    That is so for small folds, and for decisions at a threshold, where a fold's precision may rest on a few rows.
    """
    has_threshold = spec.costs is not None or spec.threshold is not None
    return bool(result.cv and (has_threshold or result.rows.train < _SMALL_FOLD_ROWS * result.cv.n_folds))


def shown_baseline(spec: Spec, result: JobResult, metric: str) -> float | None:
    """Return the baseline's score to quote beside `shown_score`."""
    if not result.cv:
        return None
    scores = result.cv.scores[metric]
    return scores.pooled_baseline if is_pooled(spec, result) and scores.pooled_baseline is not None else scores.baseline


def _performance_in_words(spec: Spec, result: JobResult, unit: str | None) -> str:
    """Say how well the model predicts unseen rows, against the baseline if there is one."""
    if not result.cv and not result.test:
        return "The model was fitted, but nothing was scored."
    main_metric, second_metric = main_metrics(spec)
    model_score, baseline_score = shown_score(spec, result, main_metric), shown_baseline(spec, result, main_metric)
    if spec.task == "regression":
        words = (
            f"On unseen rows, predictions of {quoted(spec.target)} are off by {with_unit(model_score, unit)} on average"
        )
        if baseline_score is None or model_score is None:
            return f"{words}."
        comparison = "against" if model_score < baseline_score else "no better than"
        return f"{words}, {comparison} {with_unit(baseline_score, unit)} for {_baseline_in_words(result)}."
    if spec.costs or spec.threshold is not None:
        return _decisions_in_words(spec, result)
    words = f"On unseen rows, {quoted(spec.target)} is predicted right {model_score or 0:.1%} of the time"
    if baseline_score is not None:
        words += f", against {baseline_score:.1%} for guessing the commonest class"
    roc_auc = shown_score(spec, result, second_metric)
    words += "." if roc_auc is None else f"; ROC AUC is {roc_auc:.2f}, where chance gives 0.5."
    if any(item.code == "class_never_predicted" for item in result.warnings):
        words += " A class is hardly ever predicted, which accuracy does not show: see the warning."
    return words


def _decisions_in_words(spec: Spec, result: JobResult) -> str:
    """Describe decisions at a threshold, for which accuracy is the wrong measure."""
    label = quoted(cell_text("" if spec.positive_label is None else spec.positive_label))
    precision, recall = shown_score(spec, result, "precision"), shown_score(spec, result, "recall")
    # Results that version 0.2 stored have their threshold only in the spec.
    threshold = spec.threshold if result.threshold is None else result.threshold
    words = f"On unseen rows, predicting {label} from a probability of {threshold:.3g}"
    if precision is None:
        words += " flags no row."
    else:
        words += f" has a precision of {precision:.0%}" + ("." if recall is None else f" and a recall of {recall:.0%}.")
    cost, baseline_cost = (
        (shown_score(spec, result, "cost"), shown_baseline(spec, result, "cost")) if spec.costs else (None, None)
    )
    if cost is not None:
        words += f" The mean cost is {number(cost)} a row"
        if baseline_cost is not None:
            comparison = "against" if cost < baseline_cost else "no better than"
            words += f", {comparison} {number(baseline_cost)} for the cheaper of flagging every row or none"
        words += "."
    return words


def main_metrics(spec: Spec) -> tuple[str, str]:
    """Return the two metrics that the headline and the report lead with."""
    if spec.task == "regression":
        return "mae", "r2"
    if spec.costs:
        return "cost", "roc_auc"
    return ("accuracy", "roc_auc") if spec.threshold is None else ("recall", "precision")


def key_figures(spec: Spec, result: JobResult, unit: str | None, changed: Counter[str]) -> list[Figure]:
    """Return the few numbers that stand at the top of the report. `changed` is as for `render_report`."""
    first, second = main_metrics(spec)
    units = {first: unit if spec.task == "regression" else None, second: None}
    figures = []
    for metric in (first, second) if result.cv else ():
        note = f"cross-validated; the baseline gives {number(shown_baseline(spec, result, metric))}"
        figures.append(Figure(METRIC_NAMES[metric], with_unit(shown_score(spec, result, metric), units[metric]), note))
    if result.test:
        value = with_unit(result.test.scores[first], units[first])
        rows = counted(result.test.rows or result.rows.test, "row")
        figures.append(Figure(f"Test {metric_in_sentence(first)}", value, f"on {rows} kept aside"))
    note = f"{_rows_removed(result):,} removed; {counted(changed.total(), 'cell')} changed"
    return [*figures, Figure("Rows read", f"{result.rows.read:,}", note)]


def error_figures(result: JobResult) -> list[Figure]:
    """Return the verdict, the bias and the variance, for the command line."""
    if not result.bias_variance:
        return []
    figures = []
    if diagnosis := result.bias_variance.diagnosis:
        figures.append(
            Figure("Verdict", diagnosis.verdict, diagnosis.advice[0].rstrip(".") if diagnosis.trials else "")
        )
    loss = metric_in_sentence(result.bias_variance.loss)
    if decomposition := result.bias_variance.decomposition:
        for label, value in (
            ("Bias² + noise", decomposition.bias_squared_plus_noise),
            ("Variance", decomposition.variance),
        ):
            share = f"{percent(value / decomposition.error)} of the {loss}" if decomposition.error else loss
            figures.append(Figure(label, number(value), share))
    return figures


def visible_steps(spec: Spec, result: JobResult) -> list[StepSummary]:
    """Return the steps whose effect the user gets. Without a target, default imputation and scaling are not applied."""
    return [step for step in result.steps if spec.target or is_asked(spec, step.step, step.method)]


def is_asked(spec: Spec, step: str, method: str) -> bool:
    """Whether the user asked for this rule, as opposed to it being a fitted step's default."""
    if step not in FITTED_STEPS:
        return True
    return any(rule.method == method and spec.asks_for(step, rule) for rule in spec.rules(step))
