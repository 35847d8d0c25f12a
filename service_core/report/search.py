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
from service_core.report.numbers import digits_to_tell_apart, exact, number, percent
from service_core.report.plot import Plot
from service_core.report.wording import metric_in_sentence

_NO_DIFFERENCE = 5e-5  # a relative difference that would be shown as 0.00%


class Row(NamedTuple):
    """One candidate in the table."""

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
    if share >= 2:
        return f"{exact(float(f'{1 + share:.2g}'))} times {direction}"
    return f"{f'{share:.2%}' if share < 0.01 else percent(share)} {direction}"


def _is_tied(candidate: CandidateResult, winner: CandidateResult) -> bool:
    """Whether another candidate's difference from the winner may be chance."""
    if candidate is winner or candidate.score is None:
        return False
    interval = candidate.difference_interval
    return candidate.score == winner.score or (interval is not None and interval[0] <= 0 <= interval[1])


def rows(search: SearchResult) -> list[Row]:
    """Return a grid's candidates in its own order, or those of `auto` from the best to the worst."""
    winner = _winner(search)
    extra_digits = digits_to_tell_apart([each.score for each in search.candidates if each.score is not None])
    found = [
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
        found.sort(key=lambda row: (row.candidate.score is None, -_sign(search) * (row.candidate.score or 0)))
    return found


def explanation(search: SearchResult) -> str:
    """Say why the winner won, and which candidates may be as good."""
    return " ".join(_why_auto_chose(search) if search.method == "auto" else _why_grid_chose(search))


def _why_auto_chose(search: SearchResult) -> Iterator[str]:
    winner, default = _winner(search), search.candidates[0]
    metric = metric_in_sentence(search.metric)
    eligible = [each for each in search.candidates if each.score is not None and not each.note]
    best = max(eligible, key=lambda each: _sign(search) * (each.score or 0), default=winner)
    members = sorted((each for each in eligible if each.weight), key=lambda each: -(each.weight or 0))
    if winner is default:
        yield f"The default, {quoted(_name(default))}, was kept, because no candidate was clearly better."
    else:
        chosen = f"A blend of {len(members)} models" if len(members) > 1 else quoted(_name(winner))
        comparison = _comparison(search, winner, default)
        yield f"{chosen} won: its {metric} is {comparison} than that of the default, {quoted(_name(default))}."
    if len(members) > 1:
        strongest = max(members, key=lambda each: _sign(search) * (each.score or 0))
        comparison = _comparison(search, winner, strongest).replace("the same", "no better")
        yield f"It is {comparison} than its best member alone, {quoted(_name(strongest))}."
    elif best is not winner and (comparison := _comparison(search, best, winner)).endswith("better"):
        yield f"{quoted(_name(best))} scored {comparison}, which is too little, or too uncertain, to prefer it."
    if tied := [each for each in eligible if _is_tied(each, winner)]:
        yield f"{counted(len(tied), 'other candidate')} may be just as good."


def _why_grid_chose(search: SearchResult) -> Iterator[str]:
    winner = _winner(search)
    yield f"The winner, {_name(winner)}, has the best {metric_in_sentence(search.metric)}."
    tied = [each for each in search.candidates if _is_tied(each, winner)]
    if tied:
        yield f"The difference may be chance for {listed(map(_name, tied), 4)}."
        # The training score measures flexibility for any kind of setting, where the settings' own values would not.
        comparable = [each for each in [winner, *tied] if each.train_score is not None]
        simplest = min(comparable, key=lambda each: _sign(search) * (each.train_score or 0), default=None)
        if simplest is winner:
            yield "The winner is also the simplest of them: it fits its training rows least closely."
        elif simplest:
            yield f"The simplest of them, which fits its training rows least closely, is {_name(simplest)}."
    elif sum(each.difference_interval is not None for each in search.candidates if each is not winner):
        yield "The other candidates are clearly worse."
    if winner.params not in search.fold_winners:
        yield (
            "No fold chose the winner. Each fold chooses from its own training rows, which are fewer, so among close "
            "candidates it can choose another."
        )


def trade_off(search: SearchResult, loss_name: str) -> dict[str, Plot]:
    """Return plots of bias and variance along the grid, by title, if only one setting varies."""
    scored = [(each.params, each.bias_variance) for each in search.candidates if each.bias_variance]
    varied = [path for path in search.best if any(params[path] != search.best[path] for params, _ in scored)]
    if len(varied) != 1:
        return {}
    (path,) = varied
    if all(params[path] is None or isinstance(params[path], int | float) for params, _ in scored):
        # Null means no limit, so it comes last.
        scored.sort(key=lambda point: (point[0][path] is None, point[0][path] or 0))
    values = [params[path] for params, _ in scored]
    labels = [_text(value.get("method", value) if isinstance(value, dict) else value)[:16] for value in values]
    winner = values.index(search.best[path])
    errors = {"error": [parts.from_folds.bias for _, parts in scored]}
    decompositions = [parts.decomposition for _, parts in scored if parts.decomposition]
    if len(decompositions) < len(scored):
        return {"The error": charts.along_grid(labels, errors, winner, path, loss_name)}
    errors["bias² + noise"] = [each.bias_squared_plus_noise for each in decompositions]
    # Variance is usually far smaller than the error, so it gets a plot of its own.
    variances = {"variance": [each.variance for each in decompositions]}
    return {
        "The trade-off: error and bias": charts.along_grid(labels, errors, winner, path, loss_name),
        "Variance, on its own scale": charts.along_grid(labels, variances, winner, path, loss_name),
    }
