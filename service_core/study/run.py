"""Running one job, from its plan to its result.

The plan holds the job's rows, folds and candidate pipelines. A search chooses the winner among the candidates, the
winner is fitted on the whole training part, and diagnostics then examine it. Fits run in waves, which are lists of
tasks that can run in parallel, and `outcomes` collects their predictions and scores.
"""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import service_core
from service_core.documents.notices import Notice
from service_core.documents.result import JobResult, PlotData
from service_core.evaluation.candidate import Candidate
from service_core.evaluation.cross_validation import cv_notices, summarise
from service_core.evaluation.diagnostics.base import Evaluation
from service_core.evaluation.diagnostics.registry import diagnostics_for
from service_core.evaluation.diagnostics.split_sensitivity import DependenceCheck
from service_core.evaluation.engine.pool import FitPool, single_threaded
from service_core.evaluation.engine.tasks import Outcomes, Wave
from service_core.evaluation.plan import Plan
from service_core.evaluation.search.selection import Search
from service_core.pipeline.fixes import with_complete_fixes
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec
from service_core.pipeline.training_rows import TrainingRowHashes
from service_core.profile.findings import find_data_problems
from service_core.report.wording import headline, target_unit
from service_core.study.final_fit import FinalFit, SaveTable, calibrated, fit_final, within_size_limit
from service_core.study.held_out_table import held_out_table
from service_core.study.holdout import score_test_part
from service_core.study.plot_data import collect_plot_data
from service_core.study.schedule import diagnostic_waves, search_for, search_waves

# Called with the job's stage, and the number of fits that have finished since the last call.
Progress = Callable[[str, int], None]
_SEVERITIES = ("serious", "warning", "info")  # in the order in which warnings are listed


@dataclass(frozen=True)
class Finished:
    """A job's outputs, other than its tables."""

    spec: Spec  # with its defaults resolved; after a search, the winner's
    result: JobResult
    pipeline: FittedPipeline
    plot_data: PlotData
    training_rows: TrainingRowHashes | None  # to recognise the training rows in later data; None without a target


def run_study(
    plan: Plan, data_hash: str, save: SaveTable, *, processes: int, progress: Progress, known: Outcomes | None = None
) -> Finished:
    """Run a job, and pass its tables to `save`. `known` holds outcomes that other workers have already computed."""
    outcomes = Outcomes(known or {})
    search = search_for(plan, outcomes) if plan.has_folds else None
    with single_threaded(), FitPool(plan, processes, outcomes, lambda fits: progress("evaluating", fits)) as pool:
        # `search` is None for a job without folds. With folds but no `search` in the spec, it just
        # cross-validates, and its `selection` (the winner and its out-of-fold predictions) is made after the final fit.
        selection = None
        if search and plan.spec.search:
            for wave in search_waves(search):
                pool.run(wave)
            selection = search.select()
        elif search:
            # The winner is known, so this process makes the final fit while the others work on the folds.
            pool.start(next(search_waves(search)))
        winner = selection.winner if selection else plan.candidates[0]
        final_fit = fit_final(plan, winner, save)
        progress("evaluating", 1)
        notices = _data_notices(plan, winner) + final_fit.notices
        parts = plan.parts_of(winner)
        separate_test = parts.test if parts.is_test_separate else None
        training_rows = (
            TrainingRowHashes.of(final_fit.pipeline, parts.train, separate_test) if plan.spec.target else None
        )
        pool.finish()

        evaluation = Evaluation(plan, outcomes, selection or search.select()) if search else None
        if evaluation:
            for wave in diagnostic_waves(evaluation):
                pool.run(wave)

        progress("summarising", 0)
        out_of_fold = evaluation.selection.out_of_fold if evaluation else None
        # The out-of-fold predictions give a classifier its decision threshold, and a regression its intervals.
        pipeline = calibrated(final_fit.pipeline, evaluation.selection) if evaluation else final_fit.pipeline
        result = _result_without_cv(plan, winner, data_hash, final_fit, pipeline, notices)
        if search and evaluation:
            result = _with_evaluation(result, search, evaluation, pipeline)
        else:
            # Without folds no diagnostic runs, but groups and time order can still be found and warned about.
            result = _with_warnings(plan, result, DependenceCheck(plan, winner).notices(outcomes))
        pipeline, size_notices = within_size_limit(pipeline)  # drops a model that is too large to store
        result = _with_warnings(plan, result, size_notices)
        _, headline_text = headline(winner.spec, result, target_unit(pipeline), final_fit.changed_cells)
        result = result.model_copy(update={"headline": headline_text})

        if plan.spec.target:
            save("predictions", held_out_table(plan, parts, out_of_fold, final_fit.test_predictions, result.threshold))
        plots = collect_plot_data(parts, out_of_fold, final_fit.distributions, final_fit.categories)
        return Finished(winner.spec, result, pipeline, plots, training_rows)


def _data_notices(plan: Plan, winner: Candidate) -> list[Notice]:
    """Return the warnings about the data itself, which need no fit."""
    parts = plan.parts_of(winner)
    findings = find_data_problems(parts.prepared, winner.spec, parts.leaks)
    return parts.prepared.notices + [finding.as_notice() for finding in findings]


def _result_without_cv(
    plan: Plan, winner: Candidate, data_hash: str, final_fit: FinalFit, pipeline: FittedPipeline, notices: list[Notice]
) -> JobResult:
    """Return the parts of the result that need no cross-validation."""
    test, test_notices = score_test_part(plan, plan.parts_of(winner), pipeline, final_fit.test_predictions)
    result = JobResult(
        task=plan.spec.task,
        rows=final_fit.rows,
        steps=final_fit.steps,
        expectations=plan.parts.prepared.expectations or None,
        near_duplicates=plan.parts.prepared.near_duplicates,
        test=test,
        threshold=pipeline.model.threshold if pipeline.model else None,
        training_curve=final_fit.training_curve,
        warnings=[],
        versions=library_versions(),
        data_sha256=data_hash,
    )
    return _with_warnings(plan, result, notices + test_notices)


def _with_evaluation(result: JobResult, search: Search, evaluation: Evaluation, pipeline: FittedPipeline) -> JobResult:
    """Add the cross-validation scores, the search and every diagnostic to the result."""
    selection = evaluation.selection
    diagnostics = [evaluation.diagnostic(kind) for kind in diagnostics_for(evaluation.plan)]
    notices = [warning for diagnostic in diagnostics for warning in diagnostic.notices()]
    notices += cv_notices(selection.out_of_fold, result.warnings) + selection.notices
    result = _with_warnings(evaluation.plan, result, notices)
    cv = summarise(selection.out_of_fold, selection.threshold, is_nested=selection.validation == "nested")
    result = result.model_copy(update={"cv": cv, "search": search.result()})
    for diagnostic in diagnostics:
        result = result.model_copy(update=diagnostic.result(result, pipeline))
    return result


def _with_warnings(plan: Plan, result: JobResult, notices: list[Notice]) -> JobResult:
    """Add warnings to the result, most severe first. Each `fix` is completed with the user's own settings."""
    warnings = result.warnings + with_complete_fixes(notices, plan.parts.prepared.spec)
    return result.model_copy(
        update={"warnings": sorted(warnings, key=lambda warning: _SEVERITIES.index(warning.severity))}
    )


def run_tasks(plan: Plan, tasks: Wave, *, processes: int, progress: Progress) -> Outcomes:
    """Run some of a job's tasks and return their outcomes, for a worker that shares the job with others."""
    outcomes = Outcomes()
    with single_threaded(), FitPool(plan, processes, outcomes, lambda fits: progress("evaluating", fits)) as pool:
        pool.run(tasks)
    return outcomes


@cache
def library_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "scikit-learn", "lightgbm", "pyarrow")}
    return {"foldwise": service_core.__version__} | libraries | {"python": platform.python_version()}
