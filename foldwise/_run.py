"""`foldwise.run` and its result, `Run`: cleaning a table and evaluating a model in the caller's process.

It plans and runs the job with the same code as the service's workers, and so gives the same results for the same data
and spec. There is no queue or database, and the outputs stay in memory.
"""

import datetime as dt
import multiprocessing
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import escape

from foldwise._pipeline import Pipeline
from foldwise._reading import ReadTable, as_read_table, to_frame
from service_core.documents.checks import JobComparison
from service_core.documents.result import JobResult, PlotData
from service_core.documents.tables import Part, Stage
from service_core.evaluation.comparison import ScoredJob, compare
from service_core.formats.frames import Data, with_index_labels, with_train_and_test_labels
from service_core.formats.sheets import WorkbookExtras, write_workbook
from service_core.machine import usable_cores
from service_core.pipeline.changes import count_changed_cells, readable_changes, without_parsed_cells
from service_core.pipeline.parts import output_order, stack
from service_core.pipeline.spec import Spec, read_spec
from service_core.problems import no_target
from service_core.report.page import Origin, render_report
from service_core.report.wording import error_figures, key_figures, target_unit
from service_core.study.planning import make_plan
from service_core.study.run import run_study
from service_core.study.schedule import max_fits
from service_core.table import Table


class Report(str):
    """A self-contained HTML page. It is a string that a notebook displays as the page."""

    def _repr_html_(self) -> str:
        # An iframe keeps the page's styles and the notebook's from affecting each other.
        return f'<iframe sandbox srcdoc="{escape(str(self))}" style="width:100%;height:720px;border:0"></iframe>'


@dataclass(frozen=True, repr=False)
class Run(Pipeline):
    """A finished job, as `foldwise.run` returns it: its scores, its cleaned data and its fitted `Pipeline`.

    Printing it gives a summary, and a notebook displays its whole report.

    Attributes
    ----------
    result : JobResult
        The scores, the bias/variance estimates, the feature importances and the warnings.
    spec : Spec
        The spec that ran, with every default filled in.
    pipeline : FittedPipeline
        Everything that was learned from the training rows.
    """

    spec: Spec
    result: JobResult
    sketches: PlotData  # the data for the report's plots
    tables: dict[str, Table]  # "changes", "predictions", and "<part>_<stage>" such as "train_cleaned"
    has_test_dataset: bool  # whether the test rows came from a separate table, and not from a split
    source: str  # the table's name, for the report
    made: dt.datetime  # when the run finished
    index: pd.Index | None  # of the input, if it was a pandas DataFrame
    test_index: pd.Index | None  # of the separate test table, if it was a pandas DataFrame
    _test_dataset_hash: str | None

    def data(self, part: Part = "all", stage: Stage = "model_ready") -> pd.DataFrame:
        """Return the job's own rows after preprocessing.

        Parameters
        ----------
        part : {"all", "train", "test"}
            Which side of the split to return.
        stage : {"model_ready", "cleaned"}
            "model_ready" is encoded and scaled. "cleaned" keeps the original units and labels.

        Returns
        -------
        pandas.DataFrame
            The rows that the job kept, under their original index. Synthetic rows, such as those of oversampling,
            have a missing value as their index label.
        """
        frame = to_frame(rows_of(self, part, stage))
        n_train = 0 if part == "test" else len(self.tables[f"train_{stage}"])
        return self._with_original_index(frame, is_test=np.arange(len(frame)) >= n_train)

    def changes(self) -> pd.DataFrame:
        """Return the change log as a DataFrame: each changed cell or removed row, and the step that did it."""
        frame = to_frame(readable_changes(self.tables["changes"], with_source=self.has_test_dataset))
        return self._with_original_index(frame, is_test=frame.get("source") == "test_dataset")

    def held_out_predictions(self) -> pd.DataFrame:
        """Return the out-of-fold and test predictions beside the actual values, as a DataFrame under the rows' index.

        Raises
        ------
        Problem
            If the job had no target.
        """
        if "predictions" not in self.tables:
            raise no_target()
        frame = to_frame(self.tables["predictions"])
        return self._with_original_index(frame, is_test=frame.get("part") == "test")

    def compare(self, other: "Run") -> JobComparison:
        """Compare this run's scores with another's, paired by fold or, if only their test table is shared, by row.

        Parameters
        ----------
        other : Run
            A run on the same rows and folds, or with the same `test` table.

        Returns
        -------
        JobComparison
            For each metric, this run's score minus the other's, with a 95% interval.
        """
        return compare(self._as_scored(), other._as_scored())

    def _as_scored(self) -> ScoredJob:
        test_rows_in_training = self._training_rows.test_rows_seen if self._training_rows else []
        return ScoredJob(
            self.spec.model_dump(),
            self.result,
            self.tables.get("predictions"),
            self._test_dataset_hash,
            test_rows_in_training,
        )

    def write_workbook(self, path: str | PathLike[str]) -> None:
        """Write the cleaned rows to `path` as xlsx, with their units shown and a second sheet of the changes."""
        changes = readable_changes(without_parsed_cells(self.tables["changes"]), with_source=self.has_test_dataset)
        with Path(path).open("wb") as file:
            write_workbook(
                rows_of(self, "all", "cleaned"),
                file,
                index=False,
                extras=WorkbookExtras(self.sketches.measured, changes),
            )

    def report(self) -> Report:
        """Return the report as one self-contained HTML page, which can be written to a file or displayed."""
        origin = Origin(self.source, self.made)
        return Report(render_report(self.spec, self.result, self.pipeline, self.sketches, origin, _changed_cells(self)))

    def _with_original_index(self, frame: pd.DataFrame, is_test: Any) -> pd.DataFrame:
        """Replace row positions with the input's index labels. Rows marked `is_test` use a separate test table's."""
        if self.has_test_dataset:
            return with_train_and_test_labels(frame, is_test, self.index, self.test_index)
        return with_index_labels(frame, self.index)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def __repr__(self) -> str:
        lines = [f"<foldwise.Run> {self.result.headline}", *summary_lines(self)]
        if codes := dict.fromkeys(item.code for item in self.result.warnings if item.severity != "info"):
            lines.append(f"  Warnings: {', '.join(codes)}")
        return "\n".join(lines)


def run(
    data: Data | ReadTable,
    spec: dict[str, Any] | None = None,
    *,
    test: Data | ReadTable | None = None,
    processes: int | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Clean a table and, if the spec has a target, cross-validate and fit a model on it.

    Every step is fitted on training rows only, in each fold as in the final fit.

    Parameters
    ----------
    data : DataFrame, list of dicts, path, bytes or ReadTable
        A pandas or polars DataFrame, any other table with the Arrow stream interface, records, or a file.
    spec : dict, optional
        The target, steps, split and model, as docs/spec.md describes them. Whatever it leaves out has a default.
    test : same types as `data`, optional
        A separate test table, in place of a test split of `data`.
    processes : int, optional
        How many processes fit folds on Linux. The default is one for each core, and 1 keeps all work in this process.
    on_progress : callable, optional
        Called with the number of fits done and the most that the job can need.

    Returns
    -------
    Run
        The scores, the cleaned data, the report and the fitted pipeline.

    Raises
    ------
    Problem
        If the data or the spec is refused. The message names the cause and the fix.

    Examples
    --------
    >>> run = foldwise.run("examples/rentals.csv", {"target": "rent", "scaler": {"method": "robust"}})
    >>> rmse = run.result.cv.scores["rmse"].mean
    >>> cleaned = run.data(stage="cleaned")
    """
    dataset = as_read_table(data)
    valid_spec = read_spec({} if spec is None else spec, dataset.table.columns)
    if not valid_spec.reads_spelling:
        dataset = replace(dataset, original_upload=None)  # no rule needs the cells' original text, so free its memory
    test_dataset = None if test is None else as_read_table(test)
    plan = make_plan(dataset, valid_spec, test_dataset)
    total_fits = max_fits(plan)
    fits_done = 0

    def progress(stage: str, new_fits: int) -> None:
        nonlocal fits_done
        # `total_fits` is an upper bound, so jump to it once the fitting is over.
        fits_done = total_fits if stage == "summarising" else fits_done + new_fits
        if on_progress:
            on_progress(fits_done, total_fits)

    tables: dict[str, Table] = {}
    # A daemonic process, such as a worker of `multiprocessing.Pool`, is not allowed to have children.
    processes = 1 if multiprocessing.current_process().daemon else processes or usable_cores()
    finished = run_study(plan, dataset.summary.sha256, tables.__setitem__, processes=processes, progress=progress)
    return Run(
        pipeline=finished.pipeline,
        spec=finished.spec,
        result=finished.result,
        sketches=finished.plot_data,
        tables=tables,
        has_test_dataset=test_dataset is not None,
        source=dataset.name,
        made=dt.datetime.now(dt.UTC),
        index=dataset.index,
        test_index=test_dataset.index if test_dataset else None,
        _test_dataset_hash=test_dataset.summary.sha256 if test_dataset else None,
        _training_rows=finished.training_rows,
    )


def rows_of(run: Run, part: Part, stage: Stage) -> Table:
    """Return a run's training rows, its test rows or both, as a `Table`. "all" is in the order of the source."""
    train = run.tables[f"train_{stage}"]
    test = run.tables.get(f"test_{stage}")
    if test is None:
        # With no test split, the test part is an empty table with the same columns.
        return train.take(slice(0)) if part == "test" else train
    if part != "all":
        return train if part == "train" else test
    return stack(train, test).take(output_order(train.index, test.index, is_separate=run.has_test_dataset))


def _changed_cells(run: Run) -> Counter[str]:
    return count_changed_cells(without_parsed_cells(run.tables["changes"]))


def summary_lines(run: Run) -> list[str]:
    """Return the key figures as indented lines, for a run's repr and for the command line."""
    figures = key_figures(run.spec, run.result, target_unit(run.pipeline), _changed_cells(run))
    figures += error_figures(run.result)
    return [f"  {label}: {value}" + (f" ({note})" if note else "") for label, value, note in figures]
