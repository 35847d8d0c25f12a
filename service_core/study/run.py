"""One job from its plan to its result."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import service_core
from service_core.documents.notices import Notice
from service_core.documents.result import JobResult, Sketches
from service_core.documents.scores import HoldOutScores
from service_core.evaluation.diagnostics.split_sensitivity import dependence_notices
from service_core.evaluation.engine.pool import FitPool, single_threaded
from service_core.evaluation.engine.tasks import Outcomes, Task
from service_core.evaluation.plan import Parts, Plan
from service_core.pipeline.fixes import with_complete_fixes
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.problems import notice
from service_core.profile.findings import find_data_problems
from service_core.report.wording import headline, target_unit
from service_core.study.analysis import Analysis
from service_core.study.deciding import decide
from service_core.study.final_fit import FinalFit, SaveTable, fit_final
from service_core.study.final_model import scores_on_test_part, with_intervals, within_size_limit
from service_core.study.outputs import held_out_table, sketches
from service_core.study.schedule import deciding_waves, explaining_waves

# Called with the stage, and the number of fits finished since the last call.
Progress = Callable[[str, int], None]


@dataclass(frozen=True)
class Finished:
    spec: Spec  # resolved; after a search, the winner's
    result: JobResult
    pipeline: FittedPipeline
    sketches: Sketches


def run_study(
    plan: Plan, data_hash: str, save: SaveTable, *, processes: int, progress: Progress, known: Outcomes | None = None
) -> Finished:
    """`known` holds outcomes that other machines have computed."""
    outcomes = Outcomes(known or {})
    with single_threaded(), FitPool(plan, processes, outcomes, lambda fits: progress("evaluating", fits)) as pool:
        for wave in deciding_waves(plan, outcomes):
            pool.start(wave)
            if plan.spec.search:
                pool.finish()
        decision = decide(plan, outcomes) if plan.spec.search else None
        winner = decision.contest.winner.candidate if decision else plan.candidates[0]
        # Without a search, the other processes are busy with the folds meanwhile.
        final = fit_final(plan, winner, save)
        progress("evaluating", 1)
        parts = plan.parts_of(winner)
        findings = [found.as_notice() for found in find_data_problems(parts.prepared, winner.spec, parts.leaks)]
        pool.finish()
        analysis = None
        if plan.folds:
            decision = decision or decide(plan, outcomes)
            for wave in explaining_waves(plan, outcomes, decision):
                pool.start(wave)
                pool.finish()
            analysis = Analysis(plan, outcomes, decision)

        progress("summarising", 0)
        findings += dependence_notices(plan, outcomes, winner)
        held = analysis.held if analysis else None
        notices = parts.prepared.notices + findings + final.notices
        pipeline = with_intervals(final.pipeline, held)
        test = _test_scores(plan, parts, pipeline, final, notices)
        pipeline = within_size_limit(pipeline, notices)
        result = _result(plan, data_hash, final, analysis, test, notices)
        result = result.model_copy(update={"headline": headline(winner.spec, result, target_unit(pipeline))[1]})
        if plan.spec.target:
            save("predictions", held_out_table(plan, parts, held, final))
        return Finished(winner.spec, result, pipeline, sketches(parts, held, final))


def _test_scores(
    plan: Plan, parts: Parts, pipeline: FittedPipeline, final: FinalFit, notices: list[Notice]
) -> HoldOutScores | None:
    test = None
    if final.test_predictions is not None:
        test = scores_on_test_part(plan, parts, pipeline, final.test_predictions, notices)
    if plan.spec.target and not plan.folds and not test:
        message = "The model was fitted, but nothing was scored: there are no folds, and no test rows with a target."
        notices.append(notice("nothing_scored", message, split={"folds": 5}))
    return test


def _result(
    plan: Plan,
    data_hash: str,
    final: FinalFit,
    analysis: Analysis | None,
    test: HoldOutScores | None,
    notices: list[Notice],
) -> JobResult:
    if analysis:
        notices = notices + analysis.notices(notices)
    notices = with_complete_fixes(notices, plan.parts.prepared.spec)
    return JobResult(
        task=plan.spec.task,
        rows=final.rows,
        steps=final.steps,
        expectations=plan.parts.prepared.expectations or None,
        cv=analysis.cv() if analysis else None,
        test=test,
        importance=analysis.importance() if analysis else None,
        bias_variance=analysis.bias_variance(notices) if analysis else None,
        search=analysis.search() if analysis else None,
        learning_curve=analysis.learning_curve() if analysis else None,
        training_curve=final.training_curve,
        warnings=sorted(notices, key=lambda item: ("serious", "warning", "info").index(item.severity)),
        versions=library_versions(),
        data_sha256=data_hash,
    )


def run_tasks(plan: Plan, tasks: Sequence[Task], *, processes: int, progress: Progress) -> Outcomes:
    """One machine's share of a wave."""
    outcomes = Outcomes()
    with single_threaded(), FitPool(plan, processes, outcomes, lambda fits: progress("evaluating", fits)) as pool:
        pool.start(tasks)
        pool.finish()
    return outcomes


@cache
def library_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "scikit-learn", "lightgbm", "pyarrow")}
    return {"foldwise": service_core.__version__} | libraries | {"python": platform.python_version()}
