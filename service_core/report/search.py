"""The report's section on a search: why its winner won, and how the other candidates compare.

A candidate is one pipeline that was cross-validated: a point of a grid, or a proposal of the automatic search (`auto`).
The latter may choose a blend, which is a weighted average of several candidates.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from service_core.documents.analysis import CandidateResult, SearchResult
from service_core.metrics import METRICS
from service_core.problems import counted, listed, quoted
from service_core.report import charts
from service_core.report.numbers import data_value, digits_to_tell_apart, number, percent
from service_core.report.plot import Plot
from service_core.report.wording import metric_in_sentence

_NO_DIFFERENCE = 5e-5  # a relative difference that would be shown as 0.00%
_MIN_SHARE_AS_FACTOR = 2  # a difference of 200% or more reads better as "3 times worse"
_TIES_SHOWN = 4  # the number of tied candidates that a sentence names
_MAX_TICK_CHARACTERS = 16  # a setting's value is cut to this length, to fit under a plot


class Row(NamedTuple):
    """One row of the report's table of candidates."""

    name: str
    candidate: CandidateResult
    is_winner: bool
    score: str
    against_winner: str  # such as "0.4% worse"
    is_tied: bool  # whether its difference from the winner may be chance
    picks: int  # the number of folds that chose it


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _name(candidate: CandidateResult) -> str:
    return candidate.name or ", ".join(f"{path} = {_text(value)}" for path, value in candidate.params.items())


def _sign(search: SearchResult) -> int:
    """Return 1 if a higher score is better, and otherwise -1."""
    return 1 if METRICS[search.metric].higher_is_better else -1


def _winner(search: SearchResult) -> CandidateResult:
    return next(candidate for candidate in search.candidates if candidate.params == search.best)


def _comparison(search: SearchResult, candidate: CandidateResult, reference: CandidateResult) -> str:
    """Say how much better or worse a candidate scored than another, in percent of the other's score."""
    if candidate.score is None or reference.score is None:
        return "not comparable"
    gain = _sign(search) * (candidate.score - reference.score)
    direction = "better" if gain > 0 else "worse"
    if reference.score <= 0:
        return f"{number(abs(gain))} {direction}" if gain else "the same"
    share = abs(gain) / reference.score
    if share < _NO_DIFFERENCE:
        return "the same"
    if share >= _MIN_SHARE_AS_FACTOR:
        factor = float(f"{1 + share:.2g}")
        return f"{data_value(factor)} times {direction}"
    percentage = f"{share:.2%}" if share < 0.01 else percent(share)
    return f"{percentage} {direction}"


def _is_tied(candidate: CandidateResult, winner: CandidateResult) -> bool:
    """Whether another candidate's difference from the winner may be chance."""
    if candidate is winner or candidate.score is None:
        return False
    interval = candidate.difference_interval
    return candidate.score == winner.score or (interval is not None and interval[0] <= 0 <= interval[1])


def rows(search: SearchResult) -> list[Row]:
    """Return the rows of the table of candidates: in the grid's own order or, for `auto`, from best to worst."""
    winner = _winner(search)
    extra_digits = digits_to_tell_apart([each.score for each in search.candidates if each.score is not None])
    table_rows = [
        Row(
            name=_name(candidate),
            candidate=candidate,
            is_winner=candidate is winner,
            score=number(candidate.score, extra_digits),
            against_winner="–" if candidate is winner else _comparison(search, candidate, winner),
            is_tied=_is_tied(candidate, winner),
            picks=search.fold_winners.count(candidate.params),
        )
        for candidate in search.candidates
    ]
    if search.method == "auto":
        table_rows.sort(key=lambda row: (row.candidate.score is None, -_sign(search) * (row.candidate.score or 0)))
    return table_rows


def explanation(search: SearchResult) -> str:
    """Say why the winner won, and which candidates may be as good."""
    return " ".join(_why_auto_chose(search) if search.method == "auto" else _why_grid_chose(search))


def _why_auto_chose(search: SearchResult) -> Iterator[str]:
    winner, default = _winner(search), search.candidates[0]
    metric = metric_in_sentence(search.metric)
    # A candidate has a note if it was ruled out, and a weight if it is a member of the winner.
    eligible = [candidate for candidate in search.candidates if candidate.score is not None and not candidate.note]
    best = max(eligible, key=lambda candidate: _sign(search) * (candidate.score or 0), default=winner)
    members = sorted(
        (candidate for candidate in eligible if candidate.weight), key=lambda candidate: -(candidate.weight or 0)
    )
    if winner is default:
        yield f"The default, {quoted(_name(default))}, was kept, because no candidate was clearly better."
    else:
        chosen = f"A blend of {len(members)} models" if len(members) > 1 else quoted(_name(winner))
        comparison = _comparison(search, winner, default)
        yield f"{chosen} won: its {metric} is {comparison} than that of the default, {quoted(_name(default))}."
    if len(members) > 1:
        strongest = max(members, key=lambda candidate: _sign(search) * (candidate.score or 0))
        comparison = _comparison(search, winner, strongest).replace("the same", "no better")
        yield f"It is {comparison} than its best member alone, {quoted(_name(strongest))}."
    elif best is not winner and (comparison := _comparison(search, best, winner)).endswith("better"):
        yield f"{quoted(_name(best))} scored {comparison}, which is too little, or too uncertain, to prefer it."
    if tied := [candidate for candidate in eligible if _is_tied(candidate, winner)]:
        yield f"{counted(len(tied), 'other candidate')} may be just as good."


def _why_grid_chose(search: SearchResult) -> Iterator[str]:
    winner = _winner(search)
    yield f"The winner, {_name(winner)}, has the best {metric_in_sentence(search.metric)}."
    tied = [candidate for candidate in search.candidates if _is_tied(candidate, winner)]
    if tied:
        yield f"The difference may be chance for {listed(map(_name, tied), _TIES_SHOWN)}."
        # The training score measures flexibility for any kind of setting, where the settings' own values would not.
        comparable = [candidate for candidate in [winner, *tied] if candidate.train_score is not None]
        simplest = min(comparable, key=lambda candidate: _sign(search) * (candidate.train_score or 0), default=None)
        if simplest is winner:
            yield "The winner is also the simplest of them: it fits its training rows least closely."
        elif simplest:
            yield f"The simplest of them, which fits its training rows least closely, is {_name(simplest)}."
    elif sum(candidate.difference_interval is not None for candidate in search.candidates if candidate is not winner):
        yield "The other candidates are clearly worse."
    if winner.params not in search.fold_winners:
        yield (
            "No fold chose the winner. Each fold chooses from its own training rows, which are fewer, so among close "
            "candidates it can choose another."
        )


def trade_off(search: SearchResult, loss_name: str) -> dict[str, Plot]:
    """Return plots of bias and variance along the grid, by title. Return none unless exactly one setting varies."""
    scored = [(each.params, each.bias_variance) for each in search.candidates if each.bias_variance]
    varied = [path for path in search.best if any(params[path] != search.best[path] for params, _ in scored)]
    if len(varied) != 1:
        return {}
    (path,) = varied
    if all(params[path] is None or isinstance(params[path], int | float) for params, _ in scored):
        # Null means no limit, so it comes last.
        scored.sort(key=lambda point: (point[0][path] is None, point[0][path] or 0))
    values = [params[path] for params, _ in scored]
    labels = [
        _text(value.get("method", value) if isinstance(value, dict) else value)[:_MAX_TICK_CHARACTERS]
        for value in values
    ]
    winner = values.index(search.best[path])
    # `from_folds.bias` is the mean of the fold errors, which is the whole error.
    errors = {"error": [bias_variance.from_folds.bias for _, bias_variance in scored]}
    decompositions = [bias_variance.decomposition for _, bias_variance in scored if bias_variance.decomposition]
    if len(decompositions) < len(scored):
        return {"The error": charts.along_grid(labels, errors, winner, path, loss_name)}
    errors["bias² + noise"] = [each.bias_squared_plus_noise for each in decompositions]
    # Variance is usually far smaller than the error, so it gets a plot of its own.
    variances = {"variance": [each.variance for each in decompositions]}
    return {
        "The trade-off: error and bias": charts.along_grid(labels, errors, winner, path, loss_name),
        "Variance, on its own scale": charts.along_grid(labels, variances, winner, path, loss_name),
    }
