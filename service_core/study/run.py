"""One job from its study to its result. It needs no server, queue or store."""

import platform
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow
import scipy
import sklearn

import service_core
from service_core.documents.notices import Notice
from service_core.documents.result import JobResult, Sketches
from service_core.evaluation.cross_validation import OutOfFold, cv_notices, summarise
from service_core.evaluation.evaluate import Evaluation, compare, start_follow_ups
from service_core.evaluation.runner import Runner, steady_arithmetic
from service_core.evaluation.study import Candidate, Study
from service_core.evaluation.tasks import Outcomes, planned_tasks
from service_core.pipeline.fitted import FittedPipeline
from service_core.profile.findings import find_faults
from service_core.study.final_fit import FinalFit, SaveTable, fit_final
from service_core.table import Array, Column, Table, label_column

# Called with the stage, and the number of fits finished since the last call.
Progress = Callable[[str, int], None]
_SKETCHED_PREDICTIONS = 600


@dataclass(frozen=True)
class Finished:
    result: JobResult
    pipeline: FittedPipeline
    sketches: Sketches


def run_study(
    study: Study, data_hash: str, save: SaveTable, *, workers: int, progress: Progress, known: Outcomes | None = None
) -> Finished:
    """`known` holds outcomes that other machines have computed."""
    with steady_arithmetic(), Runner(study, workers, lambda fits: progress("evaluating", fits), known) as runner:
        runner.start(planned_tasks(study))
        winner = study.candidates[0]
        if study.spec.search:
            winner = study.candidates[compare(study, runner.finish()).winner]
        # The workers are busy with the folds meanwhile.
        final = fit_final(study, winner, save)
        progress("evaluating", 1)
        findings = [found.as_notice() for found in find_faults(winner.rows.prepared, winner.spec)]
        notices = winner.rows.prepared.notices + findings + final.notices
        evaluation = None
        parts = dict[str, Any]()
        if study.folds:
            comparison = compare(study, runner.finish())
            start_follow_ups(study, comparison, runner)
            evaluation = Evaluation(study, runner.finish(), comparison)
            progress("summarising", 0)
            notices += _fold_notices(evaluation.held, notices) + cv_notices(evaluation.held) + evaluation.notices()
            parts = {
                "cv": summarise(evaluation.held),
                "bias_variance": evaluation.bias_variance(notices),
                "search": evaluation.search(),
                "learning_curve": evaluation.learning_curve(),
            }
        held = evaluation.held if evaluation else None
        if study.spec.target:
            save("predictions", _prediction_table(winner, held, final))
    result = JobResult(
        task=study.spec.task,
        rows=final.rows,
        steps=final.steps,
        test=final.test,
        training_curve=final.training_curve,
        warnings=sorted(notices, key=lambda item: ("serious", "warning", "info").index(item.severity)),
        versions=_versions(),
        data_sha256=data_hash,
        **parts,
    )
    return Finished(result, final.pipeline, _sketches(winner, held, final))


def _versions() -> dict[str, str]:
    modules = {"foldwise": service_core, "numpy": np, "scipy": scipy, "scikit-learn": sklearn, "pyarrow": pyarrow}
    return {name: module.__version__ for name, module in modules.items()} | {"python": platform.python_version()}


def _fold_notices(held: OutOfFold, known: Iterable[Notice]) -> list[Notice]:
    """What happened in a fold but not on the whole training part, once for each code and column."""
    seen = {(item.code, name) for item in known for name in item.columns or [""]}
    found = []
    for item in (item for outcome in held.outcomes for item in outcome.notices):
        if fresh := {(item.code, name) for name in item.columns or [""]} - seen:
            seen |= fresh
            found.append(item.model_copy(update={"message": f"In at least one fold: {item.message}"}))
    return found


def _prediction_table(winner: Candidate, held: OutOfFold | None, final: FinalFit) -> Table:
    """Out-of-fold rows in file order for each repeat, then the test rows."""
    rows = winner.rows
    target = winner.rows.prepared.target
    assert target is not None
    parts: list[tuple[Array, Array, Array, Array]] = []  # source rows, folds, targets and predictions
    if held:
        folds = np.repeat(np.arange(len(held.folds)), held.sizes)
        order = np.argsort(folds * held.folds.repeats // len(held.folds) * len(rows.train) + held.rows)
        parts.append((rows.train.index[held.rows[order]], folds[order], held.y[order], held.predictions[order]))
    if rows.test is not None and final.test_predictions is not None:
        unknown = np.full(len(rows.test), -1 if target.classes else np.nan)
        actual = unknown if rows.test.target is None else rows.test.y
        parts.append((rows.test.index, np.full(len(rows.test), np.nan), actual, final.test_predictions))
    if not parts:
        return Table({}, np.array([], dtype=np.int64))
    index, fold, actual, predicted = map(np.concatenate, zip(*parts, strict=True))
    is_test = np.isnan(fold)
    columns = {"part": label_column(["cv", "test"]).take(is_test.astype(int)), "fold": Column("number", fold)}
    if target.classes is None:
        return Table(columns | {"actual": Column("number", actual), "predicted": Column("number", predicted)}, index)
    columns["actual"] = target.classes.take(actual).blanked(actual < 0)
    columns["predicted"] = target.classes.take(predicted.argmax(axis=1))
    for label, chances in zip(target.labels, predicted.T, strict=True):
        columns[f"probability={label}"] = Column("number", chances)
    return Table(columns, index)


def _sketches(winner: Candidate, held: OutOfFold | None, final: FinalFit) -> Sketches:
    features = winner.rows.train.only(winner.rows.prepared.roles.features)
    actual = predicted = np.empty(0)
    if held and held.predictions.ndim == 1:
        step = 1 + len(held.y) // _SKETCHED_PREDICTIONS
        actual = held.y[::step]
        predicted = held.predictions[::step]
    return Sketches(
        missing={name: np.count_nonzero(c.missing()) / len(features) for name, c in features.columns.items()},
        distributions=final.distributions,
        n_numbers=len(features.names_of("number")),
        actual=actual.tolist(),
        predicted=predicted.tolist(),
    )
