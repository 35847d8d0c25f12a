"""A small typed client: a DataFrame or a path in, DataFrames out."""

import io
import json
import time
import uuid
from collections.abc import Iterator
from typing import Any, Self
from urllib.parse import quote

import httpx
import pandas as pd

from service_core.documents.notices import ProblemDetails
from service_core.documents.profile import Profile
from service_core.documents.resources import Dataset, Job, NamedPipeline
from service_core.documents.tables import OnInvalid, Part, Stage
from service_core.formats.frames import Data, file_bytes, indexed
from service_core.pipeline.saved import FittedPipeline

_RETRIES = 4


class FoldwiseError(Exception):
    """A refusal or a failed job. `problem` has the status, the code and every fault."""

    def __init__(self, problem: ProblemDetails) -> None:
        faults = "".join(f"\n  {m.pointer}: {m.message}" for m in problem.errors)
        super().__init__(f"{problem.title} ({problem.status}): {faults if len(problem.errors) > 1 else problem.detail}")
        self.problem = problem


def _path(kind: str, record: Dataset | Job | str, *rest: str) -> str:
    return "/".join(["/v1", kind, quote(record if isinstance(record, str) else record.id, safe=""), *rest])


class Client:
    """Keyword options, such as `encoding` or `sheet`, are those of the HTTP routes."""

    def __init__(self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, timeout: float = 300) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        """Tries again when the service asks for that, with a full queue or a database outage."""
        for retries_left in reversed(range(_RETRIES + 1)):
            response = self.http.request(method, path, **request)
            if not retries_left or not response.headers.get("retry-after", "").isdigit():
                break
            time.sleep(int(response.headers["retry-after"]))
        if response.headers.get("content-type") == "application/problem+json":
            raise FoldwiseError(ProblemDetails.model_validate_json(response.content))
        return response.raise_for_status()

    def _frame(self, method: str, path: str, params: dict[str, Any], data: Data | None = None) -> pd.DataFrame:
        content = None if data is None else file_bytes(data)
        response = self._send(method, path, params=params | {"format": "parquet", "index": True}, content=content)
        return indexed(pd.read_parquet(io.BytesIO(response.content)))

    def _items(self, path: str | None) -> Iterator[Any]:
        while path:
            page = self._send("GET", path).json()
            yield from page["items"]
            # The query alone: behind a proxy, the address that the service sees may not be the client's.
            path = page["next"] and f"{path.partition('?')[0]}?{page['next'].partition('?')[2]}"

    def upload(self, data: Data, **options: Any) -> Dataset:
        return Dataset(**self._send("POST", "/v1/datasets", params=options, content=file_bytes(data)).json())

    def datasets(self) -> Iterator[Dataset]:
        return (Dataset(**item) for item in self._items("/v1/datasets"))

    def rows(self, dataset: Dataset | str) -> pd.DataFrame:
        return self._frame("GET", _path("datasets", dataset, "data"), {})

    def profile(self, dataset: Dataset | str, target: str | None = None) -> Profile:
        params = {} if target is None else {"target": target}
        return Profile(**self._send("GET", _path("datasets", dataset, "profile"), params=params).json())

    def submit(self, data: Data | Dataset, spec: dict[str, Any], test: Data | Dataset | None = None) -> Job:
        """Queue a job and return at once. A table that is not yet a dataset is uploaded first."""
        body: dict[str, Any] = {"spec": spec}
        for key, table in (("dataset_id", data), ("test_dataset_id", test)):
            if table is not None:
                body[key] = (table if isinstance(table, Dataset) else self.upload(table)).id
        headers = {"Idempotency-Key": str(uuid.uuid4()), "Content-Type": "application/json"}
        return Job(
            **self._send("POST", "/v1/jobs", params={"wait": 0}, content=json.dumps(body), headers=headers).json()
        )

    def job(self, job: Job | str, wait: float = 0) -> Job:
        return Job(**self._send("GET", _path("jobs", job), params={"wait": wait}).json())

    def jobs(self) -> Iterator[Job]:
        return (Job(**item) for item in self._items("/v1/jobs"))

    def wait(self, job: Job | str, timeout: float = float("inf")) -> Job:
        """The job once it has succeeded. Raises FoldwiseError if it fails or is cancelled, and TimeoutError."""
        deadline = time.monotonic() + timeout
        while (job := self.job(job, min(20, max(0, deadline - time.monotonic())))).state in ("queued", "running"):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The job {job.id} is still {job.state} after {timeout:g} seconds.")
        if job.state != "succeeded":
            cancelled = ProblemDetails(status=409, title="Cancelled", code="cancelled", detail="The job was cancelled.")
            raise FoldwiseError(job.error or cancelled)
        return job

    def run(self, data: Data | Dataset, spec: dict[str, Any], test: Data | Dataset | None = None) -> Job:
        return self.wait(self.submit(data, spec, test))

    def cancel(self, job: Job | str) -> Job:
        return Job(**self._send("POST", _path("jobs", job, "cancel")).json())

    def delete(self, record: Dataset | Job | NamedPipeline) -> None:
        self._send("DELETE", record.links["self"])

    def data(self, job: Job | str, part: Part = "all", stage: Stage = "model_ready") -> pd.DataFrame:
        return self._frame("GET", _path("jobs", job, "data"), {"part": part, "stage": stage})

    def changes(self, job: Job | str) -> pd.DataFrame:
        return self._frame("GET", _path("jobs", job, "changes"), {})

    def held_out_predictions(self, job: Job | str) -> pd.DataFrame:
        return self._frame("GET", _path("jobs", job, "held_out_predictions"), {})

    def report(self, job: Job | str) -> str:
        return self._send("GET", _path("jobs", job, "report")).text

    def pipeline(self, job: Job | str) -> FittedPipeline:
        return FittedPipeline(**self._send("GET", _path("jobs", job, "pipeline")).json())

    def name_pipeline(self, name: str, source: Job | FittedPipeline) -> NamedPipeline:
        body = {"job_id": source.id} if isinstance(source, Job) else source.model_dump(mode="json")
        return NamedPipeline(**self._send("PUT", _path("pipelines", name), json=body).json())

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
        path = _path("jobs" if isinstance(using, Job) else "pipelines", using, "transform")
        return self._frame("POST", path, options | {"stage": stage, "on_invalid": on_invalid}, data)

    def inverse_transform(self, using: Job | str, data: Data) -> pd.DataFrame:
        return self._frame(
            "POST", _path("jobs" if isinstance(using, Job) else "pipelines", using, "inverse_transform"), {}, data
        )
