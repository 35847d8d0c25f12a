"""A small typed client: a DataFrame or a path in, DataFrames out."""

import io
import json
import time
import uuid
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import pandas as pd

from service_core.documents.base import Document
from service_core.documents.checks import BatchCheck, JobComparison
from service_core.documents.notices import ProblemDetails
from service_core.documents.profile import Profile
from service_core.documents.resources import Dataset, Job, NamedPipeline, Repointed
from service_core.documents.tables import OnInvalid, Part, Stage
from service_core.formats.frames import Data, by_source_row, file_bytes, index_of, under_both_indexes, under_index
from service_core.problems import Problem

_RETRIES = 4
Answer = TypeVar("Answer", bound=Document)


class FoldwiseError(Problem):
    """A refusal or a failed job. `problem` has the status, the code and every fault."""

    def __init__(self, problem: ProblemDetails) -> None:
        faults = "".join(f"\n  {mistake.pointer}: {mistake.message}" for mistake in problem.errors)
        text = faults if len(problem.errors) > 1 else problem.detail
        Exception.__init__(self, f"{problem.title} ({problem.status}): {text}")
        self.problem = self.details = problem

    def __reduce__(self) -> tuple[Any, ...]:
        return FoldwiseError, (self.problem,)


def _parse(kind: type[Answer], answer: Any) -> Answer:
    # A newer service may add fields, which are kept as attributes.
    return kind.model_validate(answer, extra="allow")


def _path(kind: str, record: Dataset | Job | str, *rest: str) -> str:
    return "/".join(["/v1", kind, quote(record if isinstance(record, str) else record.id, safe=""), *rest])


def _pipeline_path(using: Job | str, *rest: str) -> str:
    return _path("jobs" if isinstance(using, Job) else "pipelines", using, *rest)


class Client:
    """Keyword options, such as `encoding` or `sheet`, are those of the HTTP routes."""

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
        """Tries again when the service asks for that, and when a replica goes away."""
        for attempt in range(_RETRIES + 1):
            is_last = attempt == _RETRIES
            try:
                response = self.http.request(method, path, **request)
            except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
                # Only an upload could happen twice: a job has its Idempotency-Key.
                may_have_arrived = not isinstance(error, httpx.ConnectError)
                if is_last or (may_have_arrived and (method, path) == ("POST", "/v1/datasets")):
                    raise
                time.sleep(2**attempt / 2)
                continue
            if is_last or not response.headers.get("retry-after", "").isdigit():
                break
            time.sleep(int(response.headers["retry-after"]))
        if response.headers.get("content-type") == "application/problem+json":
            raise FoldwiseError(_parse(ProblemDetails, response.json()))
        return response.raise_for_status()

    def _ask(self, kind: type[Answer], method: str, path: str, **request: Any) -> Answer:
        return _parse(kind, self._send(method, path, **request).json())

    def _frame(self, path: str, params: dict[str, Any] | None = None, data: Data | None = None) -> pd.DataFrame:
        params = (params or {}) | {"format": "parquet", "index": True}
        if data is None:
            response = self._send("GET", path, params=params)
        else:
            response = self._send("POST", path, params=params, content=file_bytes(data))
        frame = under_index(by_source_row(pd.read_parquet(io.BytesIO(response.content))), index_of(data))
        if version := response.headers.get("x-foldwise-version"):
            frame.attrs["version"] = int(version)
        return frame

    def _items(self, kind: type[Answer], path: str | None) -> Iterator[Answer]:
        while path:
            page = self._send("GET", path).json()
            yield from (_parse(kind, item) for item in page["items"])
            # The query alone: behind a proxy, the address that the service sees may not be the client's.
            path = page["next"] and f"{path.partition('?')[0]}?{page['next'].partition('?')[2]}"

    def upload(self, data: Data, **options: Any) -> Dataset:
        if isinstance(data, str | PathLike):
            options.setdefault("name", Path(data).name[:200])
        dataset = self._ask(Dataset, "POST", "/v1/datasets", params=options, content=file_bytes(data))
        if (index := index_of(data)) is not None:
            self._indexes[dataset.id] = index
        return dataset

    read = upload

    def _uploaded(self, data: Data | Dataset) -> Dataset:
        return data if isinstance(data, Dataset) else self.upload(data)

    def datasets(self) -> Iterator[Dataset]:
        return self._items(Dataset, "/v1/datasets")

    def rows(self, dataset: Dataset | str) -> pd.DataFrame:
        index = self._indexes.get(dataset if isinstance(dataset, str) else dataset.id)
        return under_index(self._frame(_path("datasets", dataset, "data")), index)

    def profile(self, dataset: Dataset | str | pd.DataFrame, target: str | None = None) -> Profile:
        """`dataset` is a Dataset or its id. A DataFrame is uploaded first."""
        path = _path("datasets", dataset if isinstance(dataset, str) else self._uploaded(dataset), "profile")
        return self._ask(Profile, "GET", path, params={} if target is None else {"target": target})

    def submit(self, data: Data | Dataset, spec: dict[str, Any], test: Data | Dataset | None = None) -> Job:
        """Queue a job and return at once. A table that is not yet a dataset is uploaded first."""
        body = {"spec": spec, "dataset_id": self._uploaded(data).id}
        if test is not None:
            body["test_dataset_id"] = self._uploaded(test).id
        headers = {"Idempotency-Key": str(uuid.uuid4()), "Content-Type": "application/json"}
        return self._ask(Job, "POST", "/v1/jobs", params={"wait": 0}, content=json.dumps(body), headers=headers)

    def job(self, job: Job | str, wait: float = 0) -> Job:
        return self._ask(Job, "GET", _path("jobs", job), params={"wait": wait})

    def jobs(self) -> Iterator[Job]:
        return self._items(Job, "/v1/jobs")

    def wait(self, job: Job | str, timeout: float = float("inf")) -> Job:
        """The job once it has succeeded. Raises FoldwiseError if it fails or is cancelled, and TimeoutError."""
        deadline = time.monotonic() + timeout
        while True:
            job = self.job(job, wait=min(20, max(0, deadline - time.monotonic())))
            if job.state == "succeeded":
                return job
            if job.state not in ("queued", "running"):
                raise FoldwiseError(job.error or Problem("cancelled", "The job was cancelled.", status=409).details)
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The job {job.id} is still {job.state} after {timeout:g} seconds.")

    def run(self, data: Data | Dataset, spec: dict[str, Any], test: Data | Dataset | None = None) -> Job:
        return self.wait(self.submit(data, spec, test))

    def cancel(self, job: Job | str) -> Job:
        return self._ask(Job, "POST", _path("jobs", job, "cancel"))

    def delete(self, record: Dataset | Job | NamedPipeline) -> None:
        if isinstance(record, NamedPipeline):
            self._send("DELETE", _path("pipelines", record.name))
        else:
            self._send("DELETE", _path("jobs" if isinstance(record, Job) else "datasets", record))

    def data(self, job: Job | str, part: Part = "all", stage: Stage = "model_ready") -> pd.DataFrame:
        frame = self._frame(_path("jobs", job, "data"), {"part": part, "stage": stage})
        n_train = 0
        if part != "test":
            params = {"part": "train", "stage": stage, "limit": 0}
            n_train = self._send("GET", _path("jobs", job, "data"), params=params).json()["total"]
        return self._labelled(job, frame, pd.RangeIndex(len(frame)) >= n_train)

    def changes(self, job: Job | str) -> pd.DataFrame:
        frame = self._frame(_path("jobs", job, "changes"))
        return self._labelled(job, frame, frame.get("source") == "test_dataset")

    def held_out_predictions(self, job: Job | str) -> pd.DataFrame:
        frame = self._frame(_path("jobs", job, "held_out_predictions"))
        return self._labelled(job, frame, frame.get("part") == "test")

    def _labelled(self, job: Job | str, frame: pd.DataFrame, is_test: Any) -> pd.DataFrame:
        job = self.job(job) if isinstance(job, str) else job
        index = self._indexes.get(job.dataset_id)
        if job.test_dataset_id:
            return under_both_indexes(frame, is_test, index, self._indexes.get(job.test_dataset_id))
        return under_index(frame, index)

    def report(self, job: Job | str) -> str:
        return self._send("GET", _path("jobs", job, "report")).text

    def pipeline(self, job: Job | str) -> dict[str, Any]:
        """The fitted pipeline's JSON, which `foldwise.load` and `name_pipeline` take."""
        return dict(self._send("GET", _path("jobs", job, "pipeline")).json())

    def save(self, job: Job | str, path: str | PathLike[str]) -> None:
        """Write the fitted pipeline to a file, which `foldwise.load` reads."""
        Path(path).write_bytes(self._send("GET", _path("jobs", job, "pipeline")).content)

    def name_pipeline(self, name: str, source: Job | Document | dict[str, Any]) -> Repointed:
        """`source` is a Job, an exported pipeline, or the `pipeline` of a run in this process."""
        if isinstance(source, Job):
            source = {"job_id": source.id}
        elif isinstance(source, Document):
            source = source.model_dump(mode="json")
        return self._ask(Repointed, "PUT", _path("pipelines", name), json=source)

    def versions(self, name: str) -> Iterator[NamedPipeline]:
        return self._items(NamedPipeline, _path("pipelines", name, "versions"))

    def go_back(self, name: str, version: int) -> Repointed:
        return self.name_pipeline(name, {"version": version})

    def transform(
        self,
        using: Job | str,
        data: Data,
        *,
        stage: Stage = "model_ready",
        on_invalid: OnInvalid = "error",
        **options: Any,
    ) -> pd.DataFrame:
        """`using` is a Job, or a pipeline's name. Warnings are in the frame's `attrs["warnings"]`."""
        params = options | {"stage": stage, "on_invalid": on_invalid}
        return self._frame(_pipeline_path(using, "transform"), params, data)

    def inverse_transform(self, using: Job | str, data: Data) -> pd.DataFrame:
        return self._frame(_pipeline_path(using, "inverse_transform"), data=data)

    def predict(
        self, using: Job | str, data: Data, *, level: float = 0.9, on_invalid: OnInvalid = "error", **options: Any
    ) -> pd.DataFrame:
        """For a name, `version` pins one, and the frame's `attrs["version"]` says which answered."""
        return self._frame(_pipeline_path(using, "predict"), options | {"level": level, "on_invalid": on_invalid}, data)

    def check(self, using: Job | str, data: Data, **options: Any) -> BatchCheck:
        return self._ask(BatchCheck, "POST", _pipeline_path(using, "check"), params=options, content=file_bytes(data))

    def compare(self, job: Job | str, other: Job | str) -> JobComparison:
        """The first job's scores minus the other's, fold by fold."""
        other_id = other if isinstance(other, str) else other.id
        return self._ask(JobComparison, "GET", _path("jobs", job, "comparison"), params={"with": other_id})
