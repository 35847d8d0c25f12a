"""`foldwise.Pipeline` and `foldwise.load`: applying a fitted pipeline to new rows in the caller's process.

Each method validates its options, reads the rows, and calls the same code in `service_core` that the service uses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from foldwise._reading import ReadTable, checked_options, new_rows, to_frame
from service_core.documents.checks import BatchCheck, VersionComparison
from service_core.documents.datasets import ReadOptions
from service_core.documents.new_rows import DEFAULT_LEVEL, NewRowsOptions, PredictOptions, TransformOptions
from service_core.documents.tables import OnInvalid, Stage
from service_core.formats.frames import Data, index_of, with_index_labels
from service_core.formats.readers.records import load_json
from service_core.pipeline import batch_check, predicting, transforming
from service_core.pipeline.blocks import Transformed
from service_core.pipeline.importing import import_pipeline
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.training_rows import TrainingRowHashes
from service_core.problems import counted
from service_core.study import promotion


@dataclass(frozen=True, repr=False)
class Pipeline:
    """Fitted preprocessing steps and, if the job had a target, the model. `foldwise.load` returns one.

    The methods take new rows in any form that `foldwise.read` takes, and match columns by name. They return one
    output row for each input row, in order, under the input's index if it is a pandas DataFrame. Warnings are in the
    returned frame's `attrs["warnings"]`.

    Attributes
    ----------
    pipeline : FittedPipeline
        Everything that was learned from the training rows.
    """

    pipeline: FittedPipeline
    # Hashes of the training rows, by which `check` and `compare_on` recognise rows that the model was fitted on. Only a
    # `Run` has them: they are not saved, so a loaded pipeline has None.
    _training_rows: TrainingRowHashes | None = field(default=None, kw_only=True)

    def transform(
        self,
        data: Data | ReadTable,
        *,
        stage: Stage = "model_ready",
        keep: Sequence[str] = (),
        on_invalid: OnInvalid = "error",
        **options: Any,
    ) -> pd.DataFrame:
        """Preprocess new rows with the statistics of the training rows.

        Parameters
        ----------
        data : DataFrame, list of dicts, path, bytes or ReadTable
            The new rows.
        stage : {"model_ready", "cleaned"}
            "model_ready" is encoded and scaled. "cleaned" keeps the original units and labels.
        keep : list of str
            Input columns to copy into the result.
        on_invalid : {"error", "missing"}
            Whether a cell that cannot be read as its column's type raises `Problem`, or counts as missing.
        **options
            Reading options, such as `encoding` or `sheet`.

        Returns
        -------
        pandas.DataFrame
            The transformed rows, with the ids and the target if `data` has them.
        """
        options |= {"stage": stage, "keep": keep, "on_invalid": on_invalid}
        return _to_frame_with_warnings(_transform_rows(self.pipeline, data, options), data)

    def inverse_transform(self, data: Data | ReadTable) -> pd.DataFrame:
        """Convert model-ready rows back to their original units and labels, as far as the steps allow.

        Parameters
        ----------
        data : DataFrame, list of dicts, path, bytes or ReadTable
            Rows with the columns that `transform` returns.

        Returns
        -------
        pandas.DataFrame
            The original columns. Imputed and clipped cells keep their new values.
        """
        raw, options = new_rows(data, ReadOptions(), self.pipeline.outputs)
        return _to_frame_with_warnings(transforming.inverse_transform(self.pipeline, raw, options), data)

    def predict(
        self,
        data: Data | ReadTable,
        *,
        level: float = DEFAULT_LEVEL,
        explain: bool = False,
        keep: Sequence[str] = (),
        on_invalid: OnInvalid = "error",
        **options: Any,
    ) -> pd.DataFrame:
        """Predict the target for new rows.

        Parameters
        ----------
        data : DataFrame, list of dicts, path, bytes or ReadTable
            The new rows, as they were before preprocessing.
        level : float
            For regression, the coverage of the prediction intervals, between 0 and 1.
        explain : bool
            Add `reference` and each feature's `contribution=<feature>`, which are Shapley values.
        keep : list of str
            Input columns to copy into the result.
        on_invalid : {"error", "missing"}
            Whether a cell that cannot be read as its column's type raises `Problem`, or counts as missing.
        **options
            Reading options, such as `encoding` or `sheet`.

        Returns
        -------
        pandas.DataFrame
            The ids and `prediction`. Regression adds `lower` and `upper`, and classification adds one
            `probability=<class>` column for each class.
        """
        options |= {"level": level, "explain": explain, "keep": keep, "on_invalid": on_invalid}
        return _to_frame_with_warnings(_predict_rows(self.pipeline, data, options), data)

    def check(self, data: Data | ReadTable, *, on_invalid: OnInvalid = "error", **options: Any) -> BatchCheck:
        """Test a batch of new rows against the expectations, and measure its drift from the training rows.

        Parameters
        ----------
        data : DataFrame, list of dicts, path, bytes or ReadTable
            The new rows. Those that have the target are also scored.
        on_invalid : {"error", "missing"}
            Whether a cell that cannot be read as its column's type raises `Problem`, or counts as missing.
        **options
            Reading options, such as `encoding` or `sheet`.

        Returns
        -------
        BatchCheck
            Whether it `passed`, each rule's outcome, each feature's population stability index, and the model's scores.
        """
        valid_options = checked_options(NewRowsOptions, options | {"on_invalid": on_invalid})
        raw, valid_options = new_rows(data, valid_options, self.pipeline.required)
        return batch_check.check(self.pipeline, raw, valid_options, self._training_rows)

    def breaking_changes(self, current: "Pipeline") -> list[str]:
        """List what would break for callers if this pipeline replaced another, by the rules of a named pipeline.

        Parameters
        ----------
        current : Pipeline
            The pipeline that is in use.

        Returns
        -------
        list of str
            One sentence for each change, such as a new input column or another target. Empty if there is none.
        """
        return promotion.breaking_changes(current.pipeline, self.pipeline)

    def compare_on(
        self, current: "Pipeline", data: Data | ReadTable, metric: str | None = None, **options: Any
    ) -> VersionComparison:
        """Test whether this model is better than another on labelled rows, leaving out those that either trained on.

        Only a `Run` knows its training rows. For a loaded pipeline, the result warns that they could not be left out.

        Parameters
        ----------
        current : Pipeline
            The pipeline that is in use.
        data : DataFrame, list of dicts, path, bytes or ReadTable
            Rows that have the target.
        metric : str, optional
            Any metric of the task. The default is "mse" for regression, and "brier" for classification.
        **options
            Reading options, such as `encoding` or `sheet`.

        Returns
        -------
        VersionComparison
            Both scores and a paired 95% interval. `better` is true if the whole interval favours this model.
        """
        valid_options = checked_options(NewRowsOptions, options)
        current_version = promotion.Version(current.pipeline, current._training_rows)
        candidate_version = promotion.Version(self.pipeline, self._training_rows)
        raw, valid_options = new_rows(data, valid_options, self.pipeline.required)
        return promotion.compare_versions(current_version, candidate_version, raw, valid_options, metric)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the pipeline to `path` as JSON, which `foldwise.load` reads and the service imports."""
        Path(path).write_text(self.pipeline.model_dump_json(), "utf-8")

    def __repr__(self) -> str:
        inputs = counted(len(self.pipeline.required), "column")
        return f"<foldwise.Pipeline: {inputs} in, {len(self.pipeline.outputs):,} out>"


def load(source: str | PathLike[str] | dict[str, Any]) -> Pipeline:
    """Open a pipeline that was saved in Python or exported by the service. It is plain JSON, so no code is run.

    Parameters
    ----------
    source : path or dict
        The pipeline's file, or its parsed JSON.

    Returns
    -------
    Pipeline
        It can `predict`, `transform` and `check` new rows.

    Raises
    ------
    Problem
        If the JSON is not a valid pipeline.
    """
    document = source if isinstance(source, dict) else load_json(Path(source).read_bytes(), "The file")
    return Pipeline(import_pipeline(document))


def _transform_rows(pipeline: FittedPipeline, data: Data | ReadTable, options: dict[str, Any]) -> Transformed:
    valid_options = checked_options(TransformOptions, options)
    return transforming.transform(pipeline, *new_rows(data, valid_options, pipeline.required))


def _predict_rows(pipeline: FittedPipeline, data: Data | ReadTable, options: dict[str, Any]) -> Transformed:
    valid_options = checked_options(PredictOptions, options)
    return predicting.predict(pipeline, *new_rows(data, valid_options, pipeline.required))


def _to_frame_with_warnings(output: Transformed, data: Data | ReadTable) -> pd.DataFrame:
    """Convert to a DataFrame under the index of `data`, with the warnings in its `attrs`."""
    index = data.index if isinstance(data, ReadTable) else index_of(data)
    frame = with_index_labels(to_frame(output.table), index)
    frame.attrs["warnings"] = [item.model_dump() for item in output.notices]
    return frame
