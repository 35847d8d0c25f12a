"""foldwise in one's own process. The results are those that the service gives for the same data and spec."""

import datetime as dt
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import escape
from pydantic import ValidationError

from service_core.documents.checks import BatchCheck, JobComparison
from service_core.documents.datasets import ReadOptions
from service_core.documents.profile import Profile
from service_core.documents.result import JobResult, Sketches
from service_core.documents.tables import OnInvalid, Part, Stage
from service_core.evaluation.comparison import Scored, compare
from service_core.field_errors import field_errors_from
from service_core.formats.arrow import to_plain_arrow
from service_core.formats.dataset import Dataset, build_dataset
from service_core.formats.frames import Data, by_source_row, file_bytes, index_of, under_both_indexes, under_index
from service_core.formats.raw_table import RawTable
from service_core.formats.readers.records import load_json
from service_core.formats.sheets import WorkbookExtras, write_workbook
from service_core.formats.source import read_source
from service_core.machine import usable_cores
from service_core.pipeline import predicting
from service_core.pipeline.changes import changes_in_cleaned, readable_changes
from service_core.pipeline.importing import import_pipeline
from service_core.pipeline.parts import both_parts_order, stack
from service_core.pipeline.predicting import DEFAULT_LEVEL
from service_core.pipeline.saved import FittedPipeline, Transformed
from service_core.pipeline.spec import Spec, read_spec
from service_core.problems import counted, no_target, refuse_if_any
from service_core.report.page import Origin, render_report
from service_core.report.wording import Figure, key_figures, target_unit
from service_core.study.planning import make_plan
from service_core.study.profile import build_profile
from service_core.study.run import run_study
from service_core.study.schedule import most_fits
from service_core.table import Table

_NO_LIMIT = 1 << 62


@dataclass(repr=False)
class ReadTable(Dataset):
    """A table as it was read, with the index of the DataFrame that it came from."""

    name: str
    index: pd.Index | None

    def data(self) -> pd.DataFrame:
        return under_index(_to_frame(self.table), self.index)

    def __repr__(self) -> str:
        size = f"{counted(self.summary.n_rows, 'row')}, {counted(len(self.summary.columns), 'column')}"
        return f"<foldwise table: {size}, {counted(len(self.summary.warnings), 'warning')}>"


class Report(str):
    """A page of HTML, which a notebook shows."""

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles and the notebook's leave each other alone.
        return f'<iframe sandbox srcdoc="{escape(str(self))}" style="width:100%;height:720px;border:0"></iframe>'


@dataclass(frozen=True, repr=False)
class Pipeline:
    """A fitted pipeline. Keyword options, such as `encoding` or `sheet`, are the reader's."""

    pipeline: FittedPipeline

    def transform(
        self, data: Data, *, stage: Stage = "model_ready", on_invalid: OnInvalid = "error", **options: Any
    ) -> pd.DataFrame:
        """New rows under training statistics. Warnings are in the frame's `attrs["warnings"]`."""
        return transform(self.pipeline, data, stage=stage, on_invalid=on_invalid, **options)

    def inverse_transform(self, data: Data) -> pd.DataFrame:
        return inverse_transform(self.pipeline, data)

    def predict(
        self, data: Data, *, level: float = DEFAULT_LEVEL, on_invalid: OnInvalid = "error", **options: Any
    ) -> pd.DataFrame:
        """The ids and `prediction`, with `lower` and `upper` at this level, or with each class's probability."""
        return _answer(self.prediction_table(data, level, on_invalid, options), data)

    def prediction_table(self, data: Data, level: float, on_invalid: OnInvalid, options: dict[str, Any]) -> Transformed:
        chosen = read_options(options)
        raw = _raw_table(data, chosen, self.pipeline.required)
        return predicting.predict(self.pipeline, raw, chosen, level, on_invalid)

    def check(self, data: Data, *, on_invalid: OnInvalid = "error", **options: Any) -> BatchCheck:
        """Each feature's drift in a batch of new rows, and the model's scores if they have the target."""
        chosen = read_options(options)
        return predicting.check(self.pipeline, _raw_table(data, chosen, self.pipeline.required), chosen, on_invalid)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the pipeline as JSON, which `load` reads and the service imports."""
        Path(path).write_text(self.pipeline.model_dump_json(), "utf-8")

    def __repr__(self) -> str:
        inputs = counted(len(self.pipeline.required), "column")
        return f"<foldwise pipeline: {inputs} in, {len(self.pipeline.outputs):,} out>"


@dataclass(frozen=True, repr=False)
class Run(Pipeline):
    """A finished job."""

    spec: Spec  # with every default filled in
    result: JobResult
    sketches: Sketches
    tables: dict[str, Table]
    has_test_dataset: bool
    source: str
    made: dt.datetime
    index: pd.Index | None
    test_index: pd.Index | None

    def table(self, part: Part = "all", stage: Stage = "model_ready") -> Table:
        train = self.tables[f"train_{stage}"]
        test = self.tables.get(f"test_{stage}")
        if test is None:
            return train.take(slice(0)) if part == "test" else train
        if part != "all":
            return train if part == "train" else test
        return stack(train, test).take(both_parts_order(train.index, test.index, is_separate=self.has_test_dataset))

    def data(self, part: Part = "all", stage: Stage = "model_ready") -> pd.DataFrame:
        """The cleaned rows."""
        frame = _to_frame(self.table(part, stage))
        n_train = 0 if part == "test" else len(self.tables[f"train_{stage}"])
        return self._labelled(frame, np.arange(len(frame)) >= n_train)

    def changes(self) -> pd.DataFrame:
        frame = _to_frame(readable_changes(self.tables["changes"], with_source=self.has_test_dataset))
        return self._labelled(frame, frame.get("source") == "test_dataset")

    def held_out_predictions(self) -> pd.DataFrame:
        if "predictions" not in self.tables:
            raise no_target()
        frame = _to_frame(self.tables["predictions"])
        return self._labelled(frame, frame.get("part") == "test")

    def compare(self, other: "Run") -> JobComparison:
        """This run's scores minus the other's, fold by fold."""
        return compare(
            *(Scored(run.spec.model_dump(), run.result, run.tables.get("predictions")) for run in (self, other))
        )

    def _labelled(self, frame: pd.DataFrame, is_test: Any) -> pd.DataFrame:
        if self.has_test_dataset:
            return under_both_indexes(frame, is_test, self.index, self.test_index)
        return under_index(frame, self.index)

    def write_workbook(self, path: str | PathLike[str]) -> None:
        """The cleaned rows as xlsx, with their units shown and a sheet of the changes."""
        changes = readable_changes(changes_in_cleaned(self.tables["changes"]), with_source=self.has_test_dataset)
        with Path(path).open("wb") as file:
            write_workbook(self.table(stage="cleaned"), file, False, WorkbookExtras(self.sketches.measured, changes))

    def report(self) -> Report:
        """One self-contained HTML page."""
        return Report(
            render_report(self.spec, self.result, self.pipeline, self.sketches, Origin(self.source, self.made))
        )

    def key_figures(self) -> list[Figure]:
        return key_figures(self.spec, self.result, target_unit(self.pipeline))

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def __repr__(self) -> str:
        lines = [f"<foldwise run> {self.result.headline}"]
        lines += [f"  {figure.label}: {figure.value} ({figure.note})" for figure in self.key_figures()]
        if codes := dict.fromkeys(item.code for item in self.result.warnings if item.severity != "info"):
            lines.append(f"  Warnings: {', '.join(codes)}")
        return "\n".join(lines)


def read(data: Data, **options: Any) -> ReadTable:
    """Read a DataFrame, a path or a file's bytes. `options` are the service's: `encoding`, `sheet` and so on."""
    chosen = read_options(options)
    dataset = build_dataset(_raw_table(data, chosen), chosen)
    name = Path(data).name if isinstance(data, str | PathLike) else "A table in memory"
    return ReadTable(**vars(dataset), name=name, index=index_of(data))


def profile(data: Data | ReadTable, target: str | None = None) -> Profile:
    return build_profile(_as_read(data), target)


def run(
    data: Data | ReadTable,
    spec: dict[str, Any] | None = None,
    *,
    test: Data | ReadTable | None = None,
    processes: int | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Run a spec. `on_progress` gets the fits done and their total. Raises `Problem` for what the service refuses."""
    dataset = replace(_as_read(data), as_sent=None)  # which frees the file's text
    test_dataset = None if test is None else _as_read(test)
    plan = make_plan(dataset, read_spec({} if spec is None else spec, dataset.table.columns), test_dataset)
    total = most_fits(plan)
    done = 0

    def progress(stage: str, fits: int) -> None:
        nonlocal done
        done = total if stage == "summarising" else done + fits
        if on_progress:
            on_progress(done, total)

    tables: dict[str, Table] = {}
    processes = processes or usable_cores()
    finished = run_study(plan, dataset.summary.sha256, tables.__setitem__, processes=processes, progress=progress)
    return Run(
        pipeline=finished.pipeline,
        spec=finished.spec,
        result=finished.result,
        sketches=finished.sketches,
        tables=tables,
        has_test_dataset=test_dataset is not None,
        source=dataset.name,
        made=dt.datetime.now(dt.UTC),
        index=dataset.index,
        test_index=test_dataset.index if test_dataset else None,
    )


def load(source: str | PathLike[str] | dict[str, Any]) -> Pipeline:
    """A saved or exported pipeline, from its file or its parsed JSON."""
    return Pipeline(load_pipeline(source))


def load_pipeline(source: str | PathLike[str] | dict[str, Any]) -> FittedPipeline:
    """Like `load`, but gives the fitted parameters themselves."""
    return import_pipeline(source if isinstance(source, dict) else load_json(Path(source).read_bytes(), "The file"))


def transform(
    pipeline: FittedPipeline,
    data: Data,
    *,
    stage: Stage = "model_ready",
    on_invalid: OnInvalid = "error",
    **options: Any,
) -> pd.DataFrame:
    chosen = read_options(options)
    raw = _raw_table(data, chosen, pipeline.required)
    return _answer(pipeline.transform(raw, chosen, stage, on_invalid), data)


def inverse_transform(pipeline: FittedPipeline, data: Data) -> pd.DataFrame:
    raw = _raw_table(data, ReadOptions(), pipeline.outputs)
    return _answer(pipeline.inverse_transform(raw, ReadOptions()), data)


def read_options(options: dict[str, Any], pointer: str = "") -> ReadOptions:
    try:
        return ReadOptions(**options)
    except ValidationError as error:
        refuse_if_any("invalid_request", field_errors_from(error.errors(), options, ReadOptions, pointer))
        raise


def _raw_table(data: Data, options: ReadOptions, expected: Collection[str] = ()) -> RawTable:
    return read_source(file_bytes(data), options, most_bytes=_NO_LIMIT, expected=expected)


def _as_read(data: Data | ReadTable) -> ReadTable:
    return data if isinstance(data, ReadTable) else read(data)


def _to_frame(table: Table) -> pd.DataFrame:
    frame = by_source_row(to_plain_arrow(table, index=True).to_pandas())
    frame.attrs["warnings"] = []
    return frame


def _answer(done: Transformed, data: Data) -> pd.DataFrame:
    frame = under_index(_to_frame(done.table), index_of(data))
    frame.attrs["warnings"] = [item.model_dump() for item in done.notices]
    return frame
