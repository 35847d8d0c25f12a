"""The operations that apply a fitted pipeline to new rows: predict, check, transform and inverse_transform."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import IO, ClassVar

from fastapi import Request

from service_core import limits
from service_core.formats.raw_table import RawTable
from service_core.formats.writing import FileFormat, table_page, to_json
from service_core.pipeline.batch_check import check
from service_core.pipeline.predicting import predict
from service_core.pipeline.saved import FittedPipeline, Transformed
from service_core.pipeline.shapley import count_subsets
from service_core.pipeline.training_rows import TrainingRows
from service_core.problems import require_at_most

from ..http.queries import CheckQuery, PredictQuery, ReadQuery, RowsQuery, TransformQuery
from ..http.responses import JSON, file_format, write_download
from ..runtime.service import Caller, Headers
from .pipeline_cache import LoadedPipeline
from .sources import StoredPipeline

_PREDICTED_COLUMNS = 4


@dataclass(frozen=True)
class Operation:
    file_suffix: ClassVar[str] = ""  # in the name of a file
    query: ReadQuery

    def expected_columns(self, pipeline: FittedPipeline) -> Collection[str]:
        """Return the columns that the rows must have."""
        return pipeline.required

    def file_format(self, request: Request) -> FileFormat | None:
        return None

    def output_width(self, pipeline: FittedPipeline) -> int:
        """Estimate the number of columns in the response."""
        return 0

    def steps_per_row(self, loaded: LoadedPipeline) -> int:
        """Estimate the steps of arithmetic that one row takes."""
        return loaded.n_parameters + loaded.model_steps

    def write(
        self, pipeline: FittedPipeline, rows: RawTable, output_format: FileFormat | None, file: IO[bytes]
    ) -> Headers:
        raise NotImplementedError


@dataclass(frozen=True)
class Check(Operation):
    query: CheckQuery
    training_rows: TrainingRows | None = None

    async def with_training_rows(self, caller: Caller, stored: StoredPipeline) -> "Check":
        hashes = await caller.in_thread(stored.read_row_hashes)
        return replace(self, training_rows=TrainingRows.from_bytes(hashes) if hashes else None)

    def write(
        self, pipeline: FittedPipeline, rows: RawTable, output_format: FileFormat | None, file: IO[bytes]
    ) -> Headers:
        file.write(check(pipeline, rows, self.query, self.training_rows).model_dump_json().encode())
        return JSON


@dataclass(frozen=True)
class _TableOperation(Operation):
    query: RowsQuery

    def file_format(self, request: Request) -> FileFormat | None:
        return file_format(request, self.query)

    def run(self, pipeline: FittedPipeline, rows: RawTable) -> Transformed:
        raise NotImplementedError

    def write(
        self, pipeline: FittedPipeline, rows: RawTable, output_format: FileFormat | None, file: IO[bytes]
    ) -> Headers:
        result = self.run(pipeline, rows)
        if output_format:
            return write_download(result.table, output_format, self.query, result.notices, file)
        page = table_page(result.table, notices=result.notices)
        file.write(to_json(page if result.changed is None else page | {"changed": result.changed}))
        return JSON


@dataclass(frozen=True)
class Predict(_TableOperation):
    file_suffix = "predictions"
    query: PredictQuery

    def output_width(self, pipeline: FittedPipeline) -> int:
        n_classes = len(pipeline.model.classes or ()) if pipeline.model else 0
        n_contributions = len(pipeline.features) if self.query.explain else 0
        return _PREDICTED_COLUMNS + n_classes + n_contributions + len(self.query.keep)

    def steps_per_row(self, loaded: LoadedPipeline) -> int:
        n_predictions = count_subsets(len(loaded.pipeline.features)) if self.query.explain else 1
        return n_predictions * super().steps_per_row(loaded)

    def run(self, pipeline: FittedPipeline, rows: RawTable) -> Transformed:
        if self.query.explain:
            what = "For `explain`, the number of rows in a request"
            require_at_most(rows.n_rows, limits.EXPLAINED_ROWS, what, "Send fewer at a time.", "/query/explain")
        return predict(pipeline, rows, self.query)


@dataclass(frozen=True)
class Transform(_TableOperation):
    file_suffix = "transformed"
    query: TransformQuery

    def output_width(self, pipeline: FittedPipeline) -> int:
        return len(pipeline.inputs if self.query.stage == "cleaned" else pipeline.outputs)

    def steps_per_row(self, loaded: LoadedPipeline) -> int:
        return loaded.n_parameters

    def run(self, pipeline: FittedPipeline, rows: RawTable) -> Transformed:
        return pipeline.transform(rows, self.query)


class InverseTransform(_TableOperation):
    file_suffix = "restored"

    def expected_columns(self, pipeline: FittedPipeline) -> Collection[str]:
        return pipeline.outputs

    def output_width(self, pipeline: FittedPipeline) -> int:
        return len(pipeline.inputs)

    def steps_per_row(self, loaded: LoadedPipeline) -> int:
        return loaded.n_parameters

    def run(self, pipeline: FittedPipeline, rows: RawTable) -> Transformed:
        return pipeline.inverse_transform(rows, self.query)
