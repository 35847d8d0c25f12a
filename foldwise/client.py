"""`foldwise.Client`, the Python client of the HTTP API.

It takes tables in the same forms as `foldwise.run`, and sends those in memory as Parquet. It returns tables as
DataFrames, and other responses as pydantic models.
"""

import io
import json
import time
import uuid
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import pandas as pd

from service_core.documents.base import Document
from service_core.documents.checks import BatchCheck, JobComparison
from service_core.documents.new_rows import DEFAULT_LEVEL
from service_core.documents.notices import ProblemDetails
from service_core.documents.profile import Profile
from service_core.documents.resources import Dataset, Job, NamedPipeline, RefusedPromotion, Repointed
from service_core.documents.tables import OnInvalid, Part, Stage
from service_core.formats.frames import (
    Data,
    by_source_row,
    file_bytes,
    index_of,
    with_index_labels,
    with_train_and_test_labels,
)
from service_core.problems import Problem

_RETRIES = 4
_MAX_NAME_LENGTH = 200  # the service refuses a longer name
_LONG_POLL_SECONDS = 20  # the longest that one request asks the service to wait for a job
ResponseModel = TypeVar("ResponseModel", bound=Document)


class FoldwiseError(Problem):
    """A `Problem` that the service reported: a refused request, or a job that failed or was cancelled.

    Attributes
    ----------
    problem : ProblemDetails
        The HTTP status, the stable `code`, and each error with a pointer to its place in the request. For
        `not_better`, it also has the `comparison`.
    """

    def __init__(self, problem: ProblemDetails) -> None:
        errors = "".join(f"\n  {error.pointer}: {error.message}" for error in problem.errors)
        text = errors if len(problem.errors) > 1 else problem.detail
        Exception.__init__(self, f"{problem.title} ({problem.status}): {text}")
        self.problem = self.details = problem

    def __reduce__(self) -> tuple[Any, ...]:
        return FoldwiseError, (self.problem,)


def _parse(model: type[ResponseModel], body: Any) -> ResponseModel:
    # A newer service may add fields, which are kept as attributes.
    return model.model_validate(body, extra="allow")


def _path(collection: str, record: Dataset | Job | str, *rest: str) -> str:
    return "/".join(["/v1", collection, quote(record if isinstance(record, str) else record.id, safe=""), *rest])


def _pipeline_path(using: Job | str, *rest: str) -> str:
    """Return the path of an operation on a job's pipeline or, if `using` is a string, on the pipeline of that name."""
    return _path("jobs" if isinstance(using, Job) else "pipelines", using, *rest)


def _with_filters(path: str, **filters: str) -> str:
    return str(httpx.URL(path, params={name: value for name, value in filters.items() if value}))


def _new_rows_arguments(data: Data | Dataset, params: dict[str, Any]) -> dict[str, Any]:
    """Return the request's arguments for new rows: a stored dataset's id, or any other table as the body."""
    if isinstance(data, Dataset):
        return {"params": params | {"dataset_id": data.id}}
    return {"params": params, "content": file_bytes(data)}


class Client:
    """A client for a running foldwise service. Use it in a `with` block, which closes its connections.

    A table can be a pandas or polars DataFrame, any other table with the Arrow stream interface, a list of dicts, a
    path or a file's bytes. Returned DataFrames have their warnings in `attrs["warnings"]`. A refused request raises
    `FoldwiseError`. A request is tried up to five times if the service is busy or the connection fails.

    Parameters
    ----------
    url : str
        The service's base address.
    api_key : str, optional
        The key to send as a bearer token, if the service requires one.
    timeout : float
        The seconds to wait for each response.

    Examples
    --------
    >>> with foldwise.Client("http://127.0.0.1:8000") as client:  # doctest: +SKIP
    ...     job = client.run("examples/rentals.csv", {"target": "rent"})
    ...     predictions = client.predict(job, "examples/new_rentals.csv")
    """

    def __init__(self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, timeout: float = 300) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=timeout)
        # The service numbers rows by position, so the indexes of uploaded DataFrames are kept here, by dataset.
        self._indexes: dict[str | None, pd.Index] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        """Send a request, retrying after a network error or a `Retry-After`. Raise `FoldwiseError` for a refusal."""
        for attempt in range(_RETRIES + 1):
            is_last = attempt == _RETRIES
            try:
                response = self.http.request(method, path, **request)
            except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
                # Only an upload is unsafe to repeat. A job's Idempotency-Key keeps it from being queued twice.
                may_have_arrived = not isinstance(error, httpx.ConnectError)
                if is_last or (may_have_arrived and (method, path) == ("POST", "/v1/datasets")):
                    raise
                time.sleep(2**attempt / 2)  # exponential backoff, from half a second
                continue
            if is_last or not response.headers.get("retry-after", "").isdigit():
                break
            time.sleep(int(response.headers["retry-after"]))
        if response.headers.get("content-type") == "application/problem+json":
            problem = response.json()
            raise FoldwiseError(_parse(RefusedPromotion if "comparison" in problem else ProblemDetails, problem))
        return response.raise_for_status()

    def _request_model(self, model: type[ResponseModel], method: str, path: str, **request: Any) -> ResponseModel:
        return _parse(model, self._send(method, path, **request).json())

    def _request_frame(
        self, path: str, params: dict[str, Any] | None = None, data: Data | Dataset | None = None
    ) -> pd.DataFrame:
        """Fetch a table as Parquet, and return it as a DataFrame. With `data`, POST those rows and keep their index."""
        params = (params or {}) | {"format": "parquet", "index": True}
        if data is None:
            response = self._send("GET", path, params=params)
        else:
            response = self._send("POST", path, **_new_rows_arguments(data, params))
        index = self._indexes.get(data.id) if isinstance(data, Dataset) else index_of(data)
        frame = with_index_labels(by_source_row(pd.read_parquet(io.BytesIO(response.content))), index)
        if version := response.headers.get("x-foldwise-version"):
            frame.attrs["version"] = int(version)
        return frame

    def _paginate(self, model: type[ResponseModel], path: str | None) -> Iterator[ResponseModel]:
        """Yield the items of a list route, fetching each page when it is needed."""
        while path:
            page = self._send("GET", path).json()
            yield from (_parse(model, item) for item in page["items"])
            # Only the link's query is used: behind a proxy, the service may see another address than the client's.
            path = page["next"] and f"{path.partition('?')[0]}?{page['next'].partition('?')[2]}"

    def upload(self, data: Data, **options: Any) -> Dataset:
        """Store a table in the service, so that several jobs can use it.

        Parameters
        ----------
        data : DataFrame, list of dicts, path or bytes
            The table.
        **options
            A `name` for the dataset, and reading options such as `encoding` or `sheet`.

        Returns
        -------
        Dataset
            Its id, the type of each column, and the reader's warnings.
        """
        if isinstance(data, str | PathLike):
            options.setdefault("name", Path(data).name[:_MAX_NAME_LENGTH])
        dataset = self._request_model(Dataset, "POST", "/v1/datasets", params=options, content=file_bytes(data))
        if (index := index_of(data)) is not None:
            self._indexes[dataset.id] = index
        return dataset

    def _as_dataset(self, data: Data | Dataset) -> Dataset:
        """Upload `data`, unless it is a stored dataset already."""
        return data if isinstance(data, Dataset) else self.upload(data)

    def datasets(self, search: str = "") -> Iterator[Dataset]:
        """Iterate over your stored datasets, the newest first, or over those whose name contains `search`."""
        return self._paginate(Dataset, _with_filters("/v1/datasets", search=search))

    def rows(self, dataset: Dataset | str) -> pd.DataFrame:
        """Return the typed rows of `dataset`, a `Dataset` or its id, as a DataFrame."""
        index = self._indexes.get(dataset if isinstance(dataset, str) else dataset.id)
        return with_index_labels(self._request_frame(_path("datasets", dataset, "data")), index)

    def profile(self, dataset: Dataset | Data, target: str | None = None) -> Profile:
        """Summarise a dataset's columns, find its data problems, and suggest a spec.

        Parameters
        ----------
        dataset : Dataset, str or table
            A string is a dataset's id, never a path. Any other table is uploaded first.
        target : str, optional
            The column to predict. With it, the profile also looks for leaks, groups and time order.

        Returns
        -------
        Profile
            `findings` lists the problems, and `suggested_spec` can be passed to `run` as it is.
        """
        path = _path("datasets", dataset if isinstance(dataset, str) else self._as_dataset(dataset), "profile")
        return self._request_model(Profile, "GET", path, params={} if target is None else {"target": target})

    def submit(self, data: Data | Dataset, spec: dict[str, Any], test: Data | Dataset | None = None) -> Job:
        """Queue a job, and return without waiting for it.

        Parameters
        ----------
        data : Dataset, DataFrame, list of dicts, path or bytes
            The table. It is uploaded first, unless it is a `Dataset`.
        spec : dict
            The target, steps, split and model, as docs/spec.md describes them.
        test : same types as `data`, optional
            A separate test table, in place of a test split of `data`.

        Returns
        -------
        Job
            The queued job, to pass to `wait`, `job` or `cancel`.
        """
        body = {"spec": spec, "dataset_id": self._as_dataset(data).id}
        if test is not None:
            body["test_dataset_id"] = self._as_dataset(test).id
        headers = {"Idempotency-Key": str(uuid.uuid4()), "Content-Type": "application/json"}
        return self._request_model(
            Job, "POST", "/v1/jobs", params={"wait": 0}, content=json.dumps(body), headers=headers
        )

    def job(self, job: Job | str, wait: float = 0) -> Job:
        """Fetch a job's current state.

        Parameters
        ----------
        job : Job or str
            A job, or its id.
        wait : float
            The most seconds that the service waits for the job to end before it answers.

        Returns
        -------
        Job
            Its `result` is None until it has succeeded.
        """
        return self._request_model(Job, "GET", _path("jobs", job), params={"wait": wait})

    def jobs(self, dataset: Dataset | str = "", search: str = "") -> Iterator[Job]:
        """Iterate over your jobs, the newest first and without their results, fetching pages as needed.

        Parameters
        ----------
        dataset : Dataset or str, optional
            List only the jobs on this dataset.
        search : str, optional
            List only the jobs whose name contains this text.
        """
        dataset_id = dataset if isinstance(dataset, str) else dataset.id
        return self._paginate(Job, _with_filters("/v1/jobs", dataset_id=dataset_id, search=search))

    def wait(self, job: Job | str, timeout: float = float("inf")) -> Job:
        """Wait until a job has succeeded.

        Parameters
        ----------
        job : Job or str
            A job, or its id.
        timeout : float
            The most seconds to wait. The job goes on running after that.

        Returns
        -------
        Job
            The job with its `result`.

        Raises
        ------
        FoldwiseError
            If the job fails or is cancelled.
        TimeoutError
            If it has not ended within `timeout`.
        """
        deadline = time.monotonic() + timeout
        while True:
            seconds_left = max(0, deadline - time.monotonic())
            job = self.job(job, wait=min(_LONG_POLL_SECONDS, seconds_left))
            if job.state == "succeeded":
                return job
            if job.state not in ("queued", "running"):
                raise FoldwiseError(job.error or Problem("cancelled", "The job was cancelled.", status=409).details)
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The job {job.id} is still {job.state} after {timeout:g} seconds.")

    def run(self, data: Data | Dataset, spec: dict[str, Any], test: Data | Dataset | None = None) -> Job:
        """Submit a job and wait for it to succeed.

        Parameters
        ----------
        data : Dataset, DataFrame, list of dicts, path or bytes
            The table. It is uploaded first, unless it is a `Dataset`.
        spec : dict
            The target, steps, split and model, as docs/spec.md describes them.
        test : same types as `data`, optional
            A separate test table, in place of a test split of `data`.

        Returns
        -------
        Job
            The finished job with its `result`.

        Raises
        ------
        FoldwiseError
            If the request is refused, or the job fails.
        """
        return self.wait(self.submit(data, spec, test))

    def cancel(self, job: Job | str) -> Job:
        """Stop `job`, a queued or running `Job` or its id, and return its new state."""
        return self._request_model(Job, "POST", _path("jobs", job, "cancel"))

    def rename(self, record: Dataset | Job, name: str) -> None:
        """Give `record`, a dataset or a job, a new `name` in the service."""
        self._send("PATCH", _path("jobs" if isinstance(record, Job) else "datasets", record), json={"name": name})

    def delete(self, record: Dataset | Job | NamedPipeline) -> None:
        """Delete `record` from the service: a dataset, a job, or a named pipeline with all of its versions."""
        if isinstance(record, NamedPipeline):
            self._send("DELETE", _path("pipelines", record.name))
        else:
            self._send("DELETE", _path("jobs" if isinstance(record, Job) else "datasets", record))

    def data(self, job: Job | str, part: Part = "all", stage: Stage = "model_ready") -> pd.DataFrame:
        """Fetch a finished job's own rows after preprocessing.

        Parameters
        ----------
        job : Job or str
            A job, or its id.
        part : {"all", "train", "test"}
            Which side of the split to return.
        stage : {"model_ready", "cleaned"}
            "model_ready" is encoded and scaled. "cleaned" keeps the original units and labels.

        Returns
        -------
        pandas.DataFrame
            The rows that the job kept, under their original index if this client uploaded them.
        """
        frame = self._request_frame(_path("jobs", job, "data"), {"part": part, "stage": stage})
        # With a separate test table, its rows follow the training rows. An empty page gives the number of those.
        n_train = 0
        if part != "test":
            params = {"part": "train", "stage": stage, "limit": 0}
            n_train = self._send("GET", _path("jobs", job, "data"), params=params).json()["total"]
        return self._with_original_index(job, frame, is_test=pd.RangeIndex(len(frame)) >= n_train)

    def changes(self, job: Job | str) -> pd.DataFrame:
        """Return the change log of `job` as a DataFrame: each changed cell or removed row, and the step that did it."""
        frame = self._request_frame(_path("jobs", job, "changes"))
        return self._with_original_index(job, frame, is_test=frame.get("source") == "test_dataset")

    def held_out_predictions(self, job: Job | str) -> pd.DataFrame:
        """Return the out-of-fold and test predictions of `job` beside the actual values, as a DataFrame."""
        frame = self._request_frame(_path("jobs", job, "held_out_predictions"))
        return self._with_original_index(job, frame, is_test=frame.get("part") == "test")

    def _with_original_index(self, job: Job | str, frame: pd.DataFrame, is_test: Any) -> pd.DataFrame:
        """Replace row positions with the uploaded frame's index. Rows marked `is_test` use a separate test table's."""
        job = self.job(job) if isinstance(job, str) else job
        index = self._indexes.get(job.dataset_id)
        if job.test_dataset_id:
            return with_train_and_test_labels(frame, is_test, index, self._indexes.get(job.test_dataset_id))
        return with_index_labels(frame, index)

    def report(self, job: Job | str) -> str:
        """Return the report of `job` as the text of one self-contained HTML page."""
        return self._send("GET", _path("jobs", job, "report")).text

    def pipeline(self, job: Job | str) -> dict[str, Any]:
        """Return the fitted pipeline of `job` as parsed JSON, which `foldwise.load` and `name_pipeline` take."""
        return dict(self._send("GET", _path("jobs", job, "pipeline")).json())

    def save(self, job: Job | str, path: str | PathLike[str]) -> None:
        """Write the fitted pipeline of `job` to the file `path`, which `foldwise.load` reads."""
        Path(path).write_bytes(self._send("GET", _path("jobs", job, "pipeline")).content)

    def name_pipeline(
        self,
        name: str,
        source: Job | Document | dict[str, Any],
        *,
        force: bool = False,
        if_better: Data | Dataset | None = None,
        metric: str | None = None,
        on_invalid: OnInvalid = "error",
    ) -> Repointed:
        """Serve a pipeline under a name, as that name's new current version.

        Parameters
        ----------
        name : str
            The name, which is created if it does not exist.
        source : Job, FittedPipeline or dict
            A finished job, the `pipeline` of a `Run`, or an exported pipeline's JSON.
        force : bool
            Accept a version that would break the name's callers, such as one that needs a new input column.
        if_better : Dataset, DataFrame, list of dicts, path or bytes, optional
            Labelled rows on which a job's model must beat the current version. Rows that either was trained on are
            left out. The table is uploaded first, unless it is a `Dataset`.
        metric : str, optional
            The metric for `if_better`. The default is "mse" for regression, and "brier" for classification.
        on_invalid : {"error", "missing"}
            Whether a cell of `if_better` that cannot be read as its column's type is refused, or imputed.

        Returns
        -------
        Repointed
            The new version, and how it differs from the previous one.

        Raises
        ------
        FoldwiseError
            With the code `breaking_change`, `not_better` or `name_moved`, if the name stays where it is.
        """
        if isinstance(source, Job):
            source = {"job_id": source.id}
        elif isinstance(source, Document):
            source = source.model_dump(mode="json")
        if if_better is not None:
            condition = {"dataset_id": self._as_dataset(if_better).id, "metric": metric, "on_invalid": on_invalid}
            source = source | {"if_better": condition}
        return self._request_model(
            Repointed, "PUT", _path("pipelines", name), params={"force": True} if force else {}, json=source
        )

    def versions(self, name: str) -> Iterator[NamedPipeline]:
        """Iterate over the stored versions of the pipeline called `name`."""
        return self._paginate(NamedPipeline, _path("pipelines", name, "versions"))

    def go_back(self, name: str, version: int) -> Repointed:
        """Point `name` at its earlier `version`, and return that version."""
        return self.name_pipeline(name, {"version": version})

    def transform(
        self,
        using: Job | str,
        data: Data | Dataset,
        *,
        stage: Stage = "model_ready",
        keep: Sequence[str] = (),
        on_invalid: OnInvalid = "error",
        **options: Any,
    ) -> pd.DataFrame:
        """Preprocess new rows with the statistics of a pipeline's training rows.

        Parameters
        ----------
        using : Job or str
            A finished job, or the name of a pipeline.
        data : Dataset, DataFrame, list of dicts, path or bytes
            The new rows. Columns are matched by name.
        stage : {"model_ready", "cleaned"}
            "model_ready" is encoded and scaled. "cleaned" keeps the original units and labels.
        keep : list of str
            Input columns to copy into the result.
        on_invalid : {"error", "missing"}
            Whether a cell that cannot be read as its column's type is refused, or counts as missing.
        **options
            Reading options, such as `encoding` or `sheet`. With a name, `version` pins one of its versions.

        Returns
        -------
        pandas.DataFrame
            One output row for each input row, in order.
        """
        params = options | {"stage": stage, "keep": keep, "on_invalid": on_invalid}
        return self._request_frame(_pipeline_path(using, "transform"), params, data)

    def inverse_transform(self, using: Job | str, data: Data) -> pd.DataFrame:
        """Convert model-ready rows back to their original units and labels, as far as the steps allow.

        Parameters
        ----------
        using : Job or str
            A finished job, or the name of a pipeline.
        data : DataFrame, list of dicts, path or bytes
            Rows with the columns that `transform` returns.

        Returns
        -------
        pandas.DataFrame
            The original columns. Imputed and clipped cells keep their new values.
        """
        return self._request_frame(_pipeline_path(using, "inverse_transform"), data=data)

    def predict(
        self,
        using: Job | str,
        data: Data | Dataset,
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
        using : Job or str
            A finished job, or the name of a pipeline.
        data : Dataset, DataFrame, list of dicts, path or bytes
            The new rows. Columns are matched by name.
        level : float
            For regression, the coverage of the prediction intervals, between 0 and 1.
        explain : bool
            Add `reference` and each feature's `contribution=<feature>`, which are Shapley values.
        keep : list of str
            Input columns to copy into the result.
        on_invalid : {"error", "missing"}
            Whether a cell that cannot be read as its column's type is refused, or counts as missing.
        **options
            Reading options, such as `encoding` or `sheet`. With a name, `version` pins one of its versions.

        Returns
        -------
        pandas.DataFrame
            The ids and `prediction`, with `lower` and `upper` or with each class's probability. For a name,
            `attrs["version"]` is the version that answered.
        """
        return self._request_frame(
            _pipeline_path(using, "predict"),
            options | {"level": level, "explain": explain, "keep": keep, "on_invalid": on_invalid},
            data,
        )

    def check(self, using: Job | str, data: Data | Dataset, **options: Any) -> BatchCheck:
        """Measure how far a batch of new rows has drifted from a pipeline's training rows.

        Parameters
        ----------
        using : Job or str
            A finished job, or the name of a pipeline.
        data : Dataset, DataFrame, list of dicts, path or bytes
            The new rows. Those that have the target are also scored.
        **options
            Reading options, such as `encoding` or `sheet`. With a name, `version` pins one of its versions.

        Returns
        -------
        BatchCheck
            Each feature's population stability index, and the model's scores.
        """
        return self._request_model(
            BatchCheck, "POST", _pipeline_path(using, "check"), **_new_rows_arguments(data, options)
        )

    def compare(self, job: Job | str, other: Job | str) -> JobComparison:
        """Compare two jobs' scores, paired by fold or, if only their test dataset is shared, by row.

        Parameters
        ----------
        job, other : Job or str
            Two finished jobs with the same folds or the same test dataset, or their ids.

        Returns
        -------
        JobComparison
            For each metric, the score of `job` minus that of `other`, with a 95% interval.
        """
        other_id = other if isinstance(other, str) else other.id
        return self._request_model(JobComparison, "GET", _path("jobs", job, "comparison"), params={"with": other_id})
