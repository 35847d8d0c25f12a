"""foldwise without a server. The results are those that the service gives for the same data and spec."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from service_core.documents.datasets import ReadOptions
from service_core.documents.profile import Profile
from service_core.documents.result import JobResult, Sketches
from service_core.documents.tables import OnInvalid, Part, Stage
from service_core.formats.dataset import Dataset, build_dataset
from service_core.formats.finding.records import load_json
from service_core.formats.frames import Data, file_bytes, to_frame
from service_core.formats.source import read_source
from service_core.jobs.config import usable_cores
from service_core.pipeline.changes import readable_changes
from service_core.pipeline.importing import import_pipeline
from service_core.pipeline.parts import both_parts_order, stack
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import Spec, read_spec
from service_core.profile.profile import build_profile
from service_core.study.planning import make_plan
from service_core.study.run import run_study
from service_core.study.schedule import most_fits
from service_core.table import Table

_NO_LIMIT = 1 << 62


@dataclass(frozen=True)
class Run:
    spec: Spec  # with every default filled in
    result: JobResult
    pipeline: FittedPipeline
    sketches: Sketches
    tables: dict[str, Table]
    has_test_dataset: bool

    def table(self, part: Part = "all", stage: Stage = "model_ready") -> Table:
        train = self.tables[f"train_{stage}"]
        test = self.tables.get(f"test_{stage}")
        if test is None:
            return train.take(slice(0)) if part == "test" else train
        if part != "all":
            return train if part == "train" else test
        return stack(train, test).take(both_parts_order(train.index, test.index, is_separate=self.has_test_dataset))

    def data(self, part: Part = "all", stage: Stage = "model_ready") -> pd.DataFrame:
        """The cleaned rows, indexed by their position in the source."""
        return to_frame(self.table(part, stage))

    def changes(self) -> pd.DataFrame:
        return to_frame(readable_changes(self.tables["changes"], with_source=self.has_test_dataset))

    def held_out_predictions(self) -> pd.DataFrame:
        return to_frame(self.tables["predictions"])


def read(data: Data, **options: Any) -> Dataset:
    """Read a DataFrame, a path or a file's bytes. `options` are the service's: `encoding`, `sheet` and so on."""
    chosen = ReadOptions(**options)
    return build_dataset(read_source(file_bytes(data), chosen, most_bytes=_NO_LIMIT), chosen)


def _dataset(data: Data | Dataset) -> Dataset:
    return data if isinstance(data, Dataset) else read(data)


def profile(data: Data | Dataset, target: str | None = None) -> Profile:
    return build_profile(_dataset(data), target)


def run(
    data: Data | Dataset,
    spec: dict[str, Any],
    *,
    test: Data | Dataset | None = None,
    processes: int | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Run a spec. `on_progress` gets the fits done and their total. Raises `Problem` for what the service refuses."""
    dataset = _dataset(data)
    tables = dict[str, Table]()
    done = 0
    plan = make_plan(dataset, read_spec(spec, dataset.table.columns), None if test is None else _dataset(test))
    total = most_fits(plan)

    def progress(stage: str, fits: int) -> None:
        nonlocal done
        done = total if stage == "summarising" else done + fits
        if on_progress:
            on_progress(done, total)

    finished = run_study(
        plan, dataset.summary.sha256, tables.__setitem__, processes=processes or usable_cores(), progress=progress
    )
    return Run(plan.spec, finished.result, finished.pipeline, finished.sketches, tables, test is not None)


def load_pipeline(source: str | PathLike[str] | dict[str, Any]) -> FittedPipeline:
    """An exported pipeline, from its file or its parsed JSON."""
    return import_pipeline(source if isinstance(source, dict) else load_json(Path(source).read_bytes(), "The file"))


def transform(
    pipeline: FittedPipeline,
    data: Data,
    *,
    stage: Stage = "model_ready",
    on_invalid: OnInvalid = "error",
    **options: Any,
) -> pd.DataFrame:
    """New rows under training statistics. Warnings are in the frame's `attrs["warnings"]`."""
    chosen = ReadOptions(**options)
    raw = read_source(file_bytes(data), chosen, most_bytes=_NO_LIMIT, expected=pipeline.required)
    done = pipeline.transform(raw, chosen, stage, on_invalid)
    return to_frame(done.table, done.notices)


def inverse_transform(pipeline: FittedPipeline, data: Data) -> pd.DataFrame:
    raw = read_source(file_bytes(data), ReadOptions(), most_bytes=_NO_LIMIT, expected=pipeline.outputs)
    done = pipeline.inverse_transform(raw, ReadOptions())
    return to_frame(done.table, done.notices)
