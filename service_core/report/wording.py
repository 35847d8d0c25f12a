"""The result in plain words, for the top of the report and for the command line."""

from collections.abc import Iterator
from typing import NamedTuple

from service_core.documents.analysis import Diagnosis
from service_core.documents.result import JobResult, StepSummary
from service_core.evaluation.diagnostics.verdict import AUTO_ADVICE, is_much_worse
from service_core.metrics import METRICS
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import FITTED_STEPS, Spec
from service_core.problems import counted, quoted

METRIC_NAMES = {name: metric.label for name, metric in METRICS.items()} | {"zero_one": "Error rate"}
VERDICTS = {
    "good": "No other model that was tried did much better.",
    "underfit": "Something else did much better, so this model misses part of the pattern.",
    "overfit": "A simpler fit did much better, so this model learns the quirks of its training rows.",
    "suspect": "Do not trust these scores yet: see the serious warning.",
}
_UNSURE = "but the rows or groups are too few, or too uneven, to rule out chance"
_SMALL_FOLD_ROWS = 100


class Figure(NamedTuple):
    label: str
    value: str
    note: str


def number(value: float | None) -> str:
    """Three or four digits, which is all that an estimate deserves."""
    if value is None:
        return "–"
    if value and not 1e-3 <= abs(value) < 1e12:
        return f"{value:.2e}".replace("-", "−")
    for size, word in ((1e9, "bn"), (1e6, "M")):
        if abs(value) >= max(size, 1e7):
            return f"{value / size:.4g} {word}".replace("-", "−")
    digits = 0 if abs(value) >= 1000 or value == 0 else 1 if abs(value) >= 100 else 2 if abs(value) >= 1 else 3
    return f"{value:,.{digits + (0 < abs(value) < 0.1)}f}".replace("-", "−")


def with_unit(value: float | None, unit: str | None) -> str:
    return f"{number(value)} {unit}" if unit and value is not None else number(value)


def unit_text(unit: str) -> str:
    return unit.replace("^2", "²").replace("^3", "³")


def target_unit(pipeline: FittedPipeline) -> str | None:
    return next((unit_text(column.unit) for column in pipeline.inputs if column.role == "target" and column.unit), None)


def headline(spec: Spec, result: JobResult, unit: str | None) -> tuple[str | None, str]:
    """The verdict, if there is one. Then in words: how well the model predicts, and whether another did better."""
    if not spec.target:
        return _cleaning_headline(result)
    diagnosis = result.bias_variance and result.bias_variance.diagnosis
    verdict = diagnosis.verdict if diagnosis else None
    if any(item.severity == "serious" for item in result.warnings):
        return "suspect", f"{VERDICTS['suspect']} {_how_well(spec, result, unit)}"
    how_well = _how_well(spec, result, unit)
    if not diagnosis:
        return None, how_well
    return verdict, " ".join([how_well, *_verdict_in_words(diagnosis, result)])


def _verdict_in_words(diagnosis: Diagnosis, result: JobResult) -> Iterator[str]:
    """Yield sentences on the verdict, on the best trial if one helped, and on what to do about underfitting."""
    own = diagnosis.unbalanced_error or diagnosis.validation_error
    baseline = diagnosis.baseline_error
    # A large difference that the test could not confirm must not be reported as no difference.
    if diagnosis.verdict == "no_signal":
        how = "guessing" if not result.cv or result.cv.baseline == "dummy" else _baseline_in_words(result)
        if is_much_worse(baseline, min(own, diagnosis.reference_error), baseline):
            yield f"A model did much better than {how}, {_UNSURE}."
        else:
            yield f"No model that was tried did clearly better than {how}."
    elif diagnosis.verdict == "good" and is_much_worse(own, diagnosis.reference_error, baseline):
        yield f"Something else did much better, {_UNSURE}."
    elif diagnosis.verdict != "good" or not diagnosis.trials:
        yield VERDICTS[diagnosis.verdict]

    if diagnosis.trials:
        gain = 1 - diagnosis.trials[0].loss / diagnosis.validation_error
        loss = "Brier score" if diagnosis.loss == "brier" else "squared error"
        yield f"The best change that was tried lowered the {loss} by {min(gain, 0.99):.0%}: see the advice."
    if diagnosis.verdict == "underfit" and not (result.search and result.search.method == "auto"):
        yield f"To have a model chosen for you, {AUTO_ADVICE}"


def _baseline_in_words(result: JobResult) -> str:
    assert result.cv is not None
    if result.cv.baseline == "feature":
        return f"repeating {quoted(result.cv.baseline_feature)}"
    return "repeating the last known value" if result.cv.baseline == "last_value" else "guessing the average"


def _cleaning_headline(result: JobResult) -> tuple[str | None, str]:
    serious = [item for item in result.warnings if item.severity == "serious"]
    if serious:
        return "suspect", f"The cleaned table still has {counted(len(serious), 'serious fault')}. {serious[0].message}"
    return None, "The table was cleaned."


def shown_score(result: JobResult, metric: str) -> float | None:
    """The mean of small folds is unsteady, so then all of their rows are scored at once."""
    if not result.cv:
        return result.test.scores[metric] if result.test else None
    scores = result.cv.scores[metric]
    return scores.pooled if is_pooled(result) or scores.mean is None else scores.mean


def is_pooled(result: JobResult) -> bool:
    return bool(result.cv and result.rows.train < _SMALL_FOLD_ROWS * result.cv.n_folds)


def shown_baseline(result: JobResult, metric: str) -> float | None:
    if not result.cv:
        return None
    scores = result.cv.scores[metric]
    return scores.pooled_baseline if is_pooled(result) and scores.pooled_baseline is not None else scores.baseline


def _how_well(spec: Spec, result: JobResult, unit: str | None) -> str:
    if not result.cv and not result.test:
        return "The model was fitted, but nothing was scored."
    first, second = main_metrics(spec)
    ours, guess = shown_score(result, first), shown_baseline(result, first)
    if spec.task == "regression":
        words = f"On unseen rows, predictions of {quoted(spec.target)} are off by {with_unit(ours, unit)} on average"
        if guess is None or ours is None:
            return f"{words}."
        comparison = "against" if ours < guess else "no better than"
        return f"{words}, {comparison} {with_unit(guess, unit)} for {_baseline_in_words(result)}."
    words = f"On unseen rows, {quoted(spec.target)} is predicted right {ours or 0:.1%} of the time"
    if guess is not None:
        words += f", against {guess:.1%} for guessing the commonest class"
    ranking = shown_score(result, second)
    return f"{words}." if ranking is None else f"{words}; ROC AUC is {ranking:.2f}, where chance gives 0.5."


def main_metrics(spec: Spec) -> tuple[str, str]:
    return ("mae", "r2") if spec.task == "regression" else ("accuracy", "roc_auc")


def key_figures(spec: Spec, result: JobResult, unit: str | None) -> list[Figure]:
    first, second = main_metrics(spec)
    units = {first: unit if spec.task == "regression" else None, second: None}
    figures = []
    for metric in (first, second) if result.cv else ():
        note = f"cross-validated; guessing gives {number(shown_baseline(result, metric))}"
        figures.append(Figure(METRIC_NAMES[metric], with_unit(shown_score(result, metric), units[metric]), note))
    if result.test:
        value = with_unit(result.test.scores[first], units[first])
        figures.append(
            Figure(METRIC_NAMES[first], value, f"on {counted(result.test.rows or result.rows.test, 'test row')}")
        )
    changed = sum(sum(step.cells_changed.values()) for step in steps_of_users_file(spec, result))
    removed = result.rows.duplicates + result.rows.missing_target + result.rows.dropped
    note = f"{removed:,} removed; {counted(changed, 'cell')} changed"
    return [*figures, Figure("Rows read", f"{result.rows.read:,}", note)]


def steps_of_users_file(spec: Spec, result: JobResult) -> list[StepSummary]:
    """Without a target, the file that users get back has only what the spec asked for."""
    return [step for step in result.steps if spec.target or is_asked(spec, step.step, step.method)]


def is_asked(spec: Spec, step: str, method: str) -> bool:
    if step not in FITTED_STEPS:
        return True
    return any(rule.method == method and spec.asks_for(step, rule) for rule in spec.rules(step))
