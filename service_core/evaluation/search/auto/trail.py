"""What an automatic search tried, and what each choice was worth."""

from typing import Any

from service_core.documents.analysis import CandidateResult, SearchResult
from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.diagnostics.trials import spec_change
from service_core.evaluation.plan import Candidate
from service_core.evaluation.resampling.resamples import MOST_AUTO_ROWS
from service_core.evaluation.search.auto.rounds import Choice
from service_core.evaluation.search.contest import difference_interval, score_of, search_metric, spec_without_search
from service_core.metrics import METRICS


def auto_result(choice: Choice) -> SearchResult:
    plan = choice.plan
    metric = search_metric(plan)
    sign = 1 if METRICS[metric].higher_is_better else -1
    scores = {entry.option.name: score_of(plan, entry.held) for entry in choice.entries}
    weights = {choice.contenders[position].option.name: weight for position, weight in choice.weights.items()}

    def change(candidate: Candidate) -> dict[str, Any]:
        return spec_change(plan.spec, candidate.spec)

    def result(name: str, candidate: Candidate, held: OutOfFold, based_on: str | None) -> CandidateResult:
        score, before = score_of(plan, held), scores.get(based_on or "")
        return CandidateResult(
            name=name,
            params=change(candidate),
            score=score,
            based_on=based_on,
            gain=None if score is None or before is None else sign * (score - before),
            weight=weights.get(name),
            difference_interval=difference_interval(held, choice.own_held),
        )

    results = []
    for entry in choice.entries:
        option = entry.option
        results.append(
            result(option.name, option.candidate, entry.held, option.based_on.name if option.based_on else None)
        )
    winner = choice.candidate(choice.weights)
    if len(weights) > 1:
        best_member = max(weights, key=lambda name: sign * (scores[name] or 0))
        results.append(result("the blend", winner, choice.own_held, best_member))
    for option, problem in choice.failures:
        results.append(CandidateResult(name=option.name, params=change(option.candidate), error=problem.details))
    is_sampled = plan.outer_folds.mean_training_rows > MOST_AUTO_ROWS
    return SearchResult(
        method="auto",
        metric=metric,
        best=change(winner),
        best_spec=spec_without_search(winner),
        fold_winners=[change(choice.candidate(each)) for each in choice.fold_weights],
        candidates=results,
        note=f"Each fold trained on a sample of about {MOST_AUTO_ROWS:,} rows, and the saved model on all."
        if is_sampled
        else None,
    )
