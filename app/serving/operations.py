"""What can be done to new rows with a fitted pipeline."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import IO, ClassVar

from fastapi import Request

from service_core.formats.raw_table import RawTable
from service_core.formats.writing import FileFormat, table_page, to_json
from service_core.pipeline.predicting import check, predict
from service_core.pipeline.saved import FittedPipeline, Transformed

from ..http.answers import JSON, file_format, write_download
from ..http.queries import CheckQuery, PredictQuery, ReadQuery, RowsQuery, TransformQuery
from ..runtime.service import Headers
from .pipeline_cache import Loaded

_PREDICTED_COLUMNS = 4


@dataclass(frozen=True)
class Verb:
    product: ClassVar[str] = ""  # in the name of a file
    query: ReadQuery

    def expected(self, pipeline: FittedPipeline) -> Collection[str]:
        """The columns that the rows must have."""
        return pipeline.required

    def file_format(self, request: Request) -> FileFormat | None:
        return None

    def width(self, pipeline: FittedPipeline) -> int:
        """About how many columns the answer has."""
        return 0

    def steps_per_row(self, loaded: Loaded) -> int:
        """About how much arithmetic a row takes."""
        return loaded.n_parameters + loaded.model_steps

    def write(self, pipeline: FittedPipeline, rows: RawTable, kind: FileFormat | None, file: IO[bytes]) -> Headers:
        raise NotImplementedError


@dataclass(frozen=True)
class Check(Verb):
    query: CheckQuery

    def write(self, pipeline: FittedPipeline, rows: RawTable, kind: FileFormat | None, file: IO[bytes]) -> Headers:
        file.write(check(pipeline, rows, self.query, self.query.on_invalid).model_dump_json().encode())
        return JSON


@dataclass(frozen=True)
class _TableVerb(Verb):
    query: RowsQuery

    def file_format(self, request: Request) -> FileFormat | None:
        return file_format(request, self.query)

    def run(self, pipeline: FittedPipeline, rows: RawTable) -> Transformed:
        raise NotImplementedError

    def write(self, pipeline: FittedPipeline, rows: RawTable, kind: FileFormat | None, file: IO[bytes]) -> Headers:
        done = self.run(pipeline, rows)
        if kind:
            return write_download(done.table, kind, self.query, done.notices, file)
        page = table_page(done.table, notices=done.notices)
        file.write(to_json(page if done.changed is None else page | {"changed": done.changed}))
        return JSON


@dataclass(frozen=True)
class Predict(_TableVerb):
    product = "predictions"
    query: PredictQuery

    def width(self, pipeline: FittedPipeline) -> int:
        return _PREDICTED_COLUMNS + len(pipeline.model.classes or () if pipeline.model else ())

    def run(self, pipeline: FittedPipeline, rows: RawTable) -> Transformed:
        return predict(pipeline, rows, self.query, self.query.level, self.query.on_invalid)


@dataclass(frozen=True)
class Transform(_TableVerb):
    product = "transformed"
    query: TransformQuery

    def width(self, pipeline: FittedPipeline) -> int:
        return len(pipeline.inputs if self.query.stage == "cleaned" else pipeline.outputs)

    def steps_per_row(self, loaded: Loaded) -> int:
        return loaded.n_parameters

    def run(self, pipeline: FittedPipeline, rows: RawTable) -> Transformed:
        return pipeline.transform(rows, self.query, self.query.stage, self.query.on_invalid)


class Invert(_TableVerb):
    product = "restored"

    def expected(self, pipeline: FittedPipeline) -> Collection[str]:
        return pipeline.outputs

    def width(self, pipeline: FittedPipeline) -> int:
        return len(pipeline.inputs)

    def steps_per_row(self, loaded: Loaded) -> int:
        return loaded.n_parameters

    def run(self, pipeline: FittedPipeline, rows: RawTable) -> Transformed:
        return pipeline.inverse_transform(rows, self.query)
