"""The sentences under the report's tables, which interpret their figures and explain apparent contradictions.

Each `on_` function gives the text for one section, from the job's spec (its pipeline description) and its result, or
nothing if there is nothing to say. The verdict is the job's judgement of its model, such as `overfit`. To flag a row is
to predict the positive class for it.
"""

import math
from typing import NamedTuple

from service_core.documents.result import JobResult
from service_core.documents.scores import GroupScores, ThresholdScores
from service_core.formats.values.cells import cell_text
from service_core.metrics import METRICS
from service_core.pipeline.spec import Spec
from service_core.problems import counted, quoted
from service_core.report.numbers import data_value, number, percent
from service_core.report.wording import and_list, main_metrics, metric_in_sentence

_MIN_F1_GAIN = 0.02  # the best of a dozen thresholds is about this much better by chance
# The table shows thresholds that flag a share of the rows in this range. Nobody would flag almost none, or almost all.
_FLAGGED_SHARE_RANGE = (0.001, 0.8)
_MIN_GROUP_ROWS = 30  # a smaller group's rates differ from the others' by ten points or more by chance
_COSTS_ADVICE = (
    "If you know what each error costs, let that decide: "
    '`"costs": {"false_positive": 1, "false_negative": 5}` means that a miss costs five false alarms.'
)


class ThresholdAdvice(NamedTuple):
    """Advice on the decision threshold, and the table's rows, each with a tag: "in use", "best F1" or empty."""

    text: str
    rows: list[tuple[ThresholdScores, str]]


def on_test_scores(spec: Spec, result: JobResult) -> str | None:
    """Explain a test score that lies outside the interval of its cross-validated mean."""
    if not result.cv or not result.test:
        return None
    worse: list[str] = []
    better: list[str] = []
    for metric in dict.fromkeys([*main_metrics(spec), *(["rmse"] if spec.task == "regression" else [])]):
        score, interval = result.test.scores[metric], result.cv.scores[metric].interval
        if score is not None and interval and not interval[0] <= score <= interval[1]:
            is_better = (score > interval[1]) == METRICS[metric].higher_is_better
            (better if is_better else worse).append(metric)
    outside = worse or better
    if not outside:
        return None
    names = and_list([metric_in_sentence(metric) for metric in outside])
    rows = counted(result.test.rows or result.rows.test, "row")
    text = (
        f"The test part's {names} {'are' if len(outside) > 1 else 'is'} {'worse' if worse else 'better'} than the "
        f"interval. That interval is for the mean over all folds, and a single sample of {rows} varies more."
    )
    if spec.split and spec.split.time_column:
        return f"{text} The test rows are also the latest, so they are the better guide to what comes next."
    if "rmse" in worse and "mae" not in worse:
        return f"{text} The mean absolute error is not worse, so a few large errors account for the difference."
    return text


def on_bias_and_noise(result: JobResult) -> str | None:
    """Say what is known about the part of the error that is not variance, in agreement with the verdict."""
    decomposition = result.bias_variance and result.bias_variance.decomposition
    if not result.bias_variance or not decomposition:
        return None
    if decomposition.bias_squared_at_least:
        bias = number(decomposition.bias_squared_at_least)
        return f"Noise is at most {number(decomposition.noise_at_most)}, so bias² is at least {bias}."
    # Here the upper bound on the noise exceeds bias² plus noise, so it says nothing and is not quoted.
    text = "These rows are not enough to separate bias from noise with confidence."
    diagnosis = result.bias_variance.diagnosis
    # `suspect` means that a serious warning puts the scores in doubt, so no comparison of them is quoted.
    if not diagnosis or diagnosis.verdict == "suspect":
        return text
    # After class balancing, the verdict uses `unbalanced_error`, the loss with the real class priors restored.
    # `trials` are the changes to the spec that helped, and `reference_error` is the lowest loss of any other fit.
    model_error = diagnosis.unbalanced_error or diagnosis.validation_error
    if model_error and (diagnosis.trials or diagnosis.verdict in ("underfit", "overfit")):
        gain = percent(max(0, 1 - diagnosis.reference_error / model_error))
        return f"{text} The best other fit had {gain} less error, so not all of the error is noise."
    if diagnosis.verdict == "good":
        return (
            f"{text} No other fit was clearly better, so much of it may be noise, which only new features can reduce."
        )
    return text


def on_threshold(spec: Spec, result: JobResult) -> ThresholdAdvice | None:
    """Say what the model's threshold does, which other one may suit better, and how to set it."""
    if not result.cv or not result.cv.thresholds:
        return None
    # Results that version 0.2 stored have their threshold only in the spec.
    spec_threshold = spec.threshold if isinstance(spec.threshold, float | int) else 0.5
    threshold = spec_threshold if result.threshold is None else result.threshold
    recall, precision, f1 = (result.cv.scores[name].pooled or 0 for name in ("recall", "precision", "f1"))
    sentences = [
        f"The model predicts {spec.target} = {cell_text(spec.positive_label)} from a probability of {threshold:.3g}.",
        f"It then finds {percent(recall)} of such rows and misses {percent(1 - recall)}"
        + (f", and {percent(precision)} of the rows that it flags are right." if recall else "."),
    ]
    best: ThresholdScores | None = None
    if spec.costs:
        sentences.append(
            f"Keep it: this threshold has the least expected cost when a miss costs "
            f"{data_value(spec.costs.false_negative)} and a false alarm {data_value(spec.costs.false_positive)}. "
            "Another row may be a little cheaper by chance."
        )
    elif isinstance(spec.threshold, str):  # the name of a metric to tune for
        sentences.append(f"It was tuned for the best {metric_in_sentence(spec.threshold)}. {_COSTS_ADVICE}")
    else:
        best = max(result.cv.thresholds, key=lambda row: row.f1 or 0)
        if (best.f1 or 0) >= f1 + _MIN_F1_GAIN and best.threshold != threshold:
            sentences.append(
                f"To balance misses against false alarms, use {best.threshold:g}: it finds {percent(best.recall)}, and "
                f'{percent(best.precision)} of its flags are right. Set `"threshold": {best.threshold:g}` in the spec, '
                'or `"threshold": "f1"` to have it tuned.'
            )
        else:
            best = None
            sentences.append("No other threshold balances misses and false alarms clearly better, by F1.")
        sentences.append(_COSTS_ADVICE)
    rows = []
    for row in result.cv.thresholds:
        tag = "in use" if math.isclose(row.threshold, threshold) else "best F1" if row is best else ""
        if tag or _FLAGGED_SHARE_RANGE[0] < row.flagged < _FLAGGED_SHARE_RANGE[1]:
            rows.append((row, tag))
    return ThresholdAdvice(" ".join(sentences), rows)


def on_groups(spec: Spec, result: JobResult) -> dict[str, str]:
    """For each column of the spec's `score_by`, say which of its values have the lowest and the highest scores."""
    comments = {}
    for name, groups in ((result.cv and result.cv.by) or {}).items():
        large = [group for group in groups if group.rows >= _MIN_GROUP_ROWS]
        has_rates = any("false_positive_rate" in group.scores for group in groups)
        metrics = ["recall", "false_positive_rate"] if has_rates else main_metrics(spec)[:1]
        sentences = [_range_over_groups(large, metric, as_percent=has_rates) for metric in metrics]
        if len(large) < len(groups):
            sentences.append(f"Groups of under {_MIN_GROUP_ROWS} rows are too small to compare.")
        comments[name] = " ".join(filter(None, sentences))
    return comments


def _range_over_groups(groups: list[GroupScores], metric: str, *, as_percent: bool) -> str | None:
    """Say how far one metric varies between groups. Return None if fewer than two groups have a score."""
    scores = {group.value: score for group in groups if (score := group.scores[metric]) is not None}
    if len(scores) < 2:
        return None
    format_score = percent if as_percent else number
    lowest, highest = min(scores, key=scores.__getitem__), max(scores, key=scores.__getitem__)
    if format_score(scores[lowest]) == format_score(scores[highest]):
        return f"The {metric_in_sentence(metric)} is {format_score(scores[lowest])} in each group."
    low, high = (
        f"{format_score(scores[each])} for {'missing' if each is None else quoted(each)}" for each in (lowest, highest)
    )
    return f"The {metric_in_sentence(metric)} runs from {low} to {high}."
