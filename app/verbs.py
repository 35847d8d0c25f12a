"""What can be done to new rows with a fitted pipeline."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import IO

from service_core.formats.raw_table import RawTable
from service_core.formats.writing import FileFormat, table_page, to_json
from service_core.pipeline.saved import FittedPipeline, Transformed

from .answers import JSON, write_download
from .queries import RowsQuery, TransformQuery
from .service import Headers


@dataclass(frozen=True)
class Verb:
    query: RowsQuery

    def expected(self, pipeline: FittedPipeline) -> Collection[str]:
        """The columns that the rows must have."""
        return pipeline.required

    def width(self, pipeline: FittedPipeline) -> int:
        """About how many columns the answer has."""
        return len(pipeline.inputs)

    def steps_per_row(self, pipeline: FittedPipeline) -> int:
        """The arithmetic beyond that of the pipeline's steps."""
        return 0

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
class Transform(Verb):
    query: TransformQuery

    def width(self, pipeline: FittedPipeline) -> int:
        return len(pipeline.inputs if self.query.stage == "cleaned" else pipeline.outputs)

    def run(self, pipeline: FittedPipeline, rows: RawTable) -> Transformed:
        return pipeline.transform(rows, self.query, self.query.stage, self.query.on_invalid)


class Invert(Verb):
    def expected(self, pipeline: FittedPipeline) -> Collection[str]:
        return pipeline.outputs

    def run(self, pipeline: FittedPipeline, rows: RawTable) -> Transformed:
        return pipeline.inverse_transform(rows, self.query)
