"""A search's candidates, as the report shows them."""

import json
from typing import Any, NamedTuple

from service_core.documents.analysis import CandidateResult, SearchResult
from service_core.metrics import METRICS
from service_core.report import charts
from service_core.report.plot import Plot


class Row(NamedTuple):
    name: str
    candidate: CandidateResult
    is_winner: bool
    picks: int  # by the folds


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def rows(search: SearchResult) -> list[Row]:
    """A grid in its order, and `auto`'s options from the best."""
    found = []
    for candidate in search.candidates:
        name = candidate.name or ", ".join(f"{path} = {_text(value)}" for path, value in candidate.params.items())
        found.append(Row(name, candidate, candidate.params == search.best, search.fold_winners.count(candidate.params)))
    if search.candidates[0].name:
        sign = -1 if METRICS[search.metric].higher_is_better else 1
        found.sort(key=lambda row: (row.candidate.score is None, sign * (row.candidate.score or 0)))
    return found


def trade_off(search: SearchResult, loss_name: str) -> dict[str, Plot]:
    """Plots by their titles, if one setting is all that varies. Variance is far smaller, so it has its own."""
    scored = [(each.params, each.bias_variance) for each in search.candidates if each.bias_variance]
    varied = [path for path in search.best if any(params[path] != search.best[path] for params, _ in scored)]
    if len(varied) != 1:
        return {}
    (path,) = varied
    if all(params[path] is None or isinstance(params[path], int | float) for params, _ in scored):
        # Null means no limit.
        scored.sort(key=lambda point: (point[0][path] is None, point[0][path] or 0))
    values = [params[path] for params, _ in scored]
    labels = [_text(value.get("method", value) if isinstance(value, dict) else value)[:16] for value in values]
    winner = values.index(search.best[path])
    errors = {"error": [parts.from_folds.bias for _, parts in scored]}
    split = [parts.decomposition for _, parts in scored if parts.decomposition]
    if len(split) < len(scored):
        return {"The error": charts.along_grid(labels, errors, winner, path, loss_name)}
    errors["bias² + noise"] = [each.bias_squared_plus_noise for each in split]
    variances = {"variance": [each.variance for each in split]}
    return {
        "The trade-off: error and bias": charts.along_grid(labels, errors, winner, path, loss_name),
        "Variance, on its own scale": charts.along_grid(labels, variances, winner, path, loss_name),
    }
