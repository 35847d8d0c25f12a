"""The work of a job, as its child process does it. Each attempt writes to a folder of its own."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from service_core import __version__
from service_core.documents.notices import Notice, ProblemDetails
from service_core.evaluation.plan import Plan
from service_core.evaluation.tasks import Outcome, Outcomes
from service_core.pipeline.spec import read_spec
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files
from service_core.storage.jobs import job_folder
from service_core.storage.tables import save_table
from service_core.study.planning import make_plan
from service_core.study.run import Progress, run_share, run_study
from service_core.table import Table


@dataclass(frozen=True)
class JobInputs:
    job_id: str
    spec: Any
    dataset: StoredDataset
    test_dataset: StoredDataset | None
    files: Files
    processes: int

    def plan(self) -> Plan:
        return load_plan(self.files, self.spec, self.dataset, self.test_dataset)


def load_plan(files: Files, spec: Any, dataset: StoredDataset, test_dataset: StoredDataset | None) -> Plan:
    checked = read_spec(spec, dict.fromkeys(column.name for column in dataset.summary.columns))
    return make_plan(dataset.load(files), checked, test_dataset and test_dataset.load(files))


def parts_folder(job_id: str) -> str:
    # Workers of two versions may run side by side during an upgrade, and must not mix their results.
    return f"{job_folder(job_id)}/parts-{__version__}"


def run_whole(job: JobInputs, folder: str, n_parts: int, progress: Progress) -> str:
    """Write a job's outputs, and return its resolved spec. What its parts have not computed is computed here."""
    known = Outcomes()
    for key, _ in job.files.list(parts_folder(job.job_id)) if n_parts else ():
        # A part that is running a second time may be writing its file just now.
        with suppress(pa.ArrowException, OSError):
            known |= _unpack(job.files.get(key))

    def save(name: str, table: Table) -> None:
        save_table(job.files, f"{folder}/{name}.parquet", table)

    progress("preparing", len(known))
    data_hash = job.dataset.summary.sha256
    finished = run_study(job.plan(), data_hash, save, processes=job.processes, progress=progress, known=known)
    for name, document in {
        "result": finished.result,
        "pipeline": finished.pipeline,
        "sketches": finished.sketches,
    }.items():
        job.files.put(f"{folder}/{name}.json", document.model_dump_json().encode())
    return finished.spec.model_dump_json()


def run_part(job: JobInputs, part: int, n_parts: int, progress: Progress) -> None:
    outcomes = run_share(job.plan(), Outcomes(), part, n_parts, processes=job.processes, progress=progress)
    job.files.put(f"{parts_folder(job.job_id)}/{part}.arrow", _pack(outcomes))


def _pack(outcomes: Outcomes) -> memoryview:
    facts = []
    numbers = []
    for key, outcome in outcomes.items():
        shape = None if outcome.predictions is None else outcome.predictions.shape
        notices = [item.model_dump() for item in outcome.notices]
        problem = outcome.problem and outcome.problem.model_dump()
        facts.append(json.dumps([key, shape, outcome.scores, outcome.train_scores, notices, problem, outcome.variance]))
        numbers.append(b"" if outcome.predictions is None else outcome.predictions.astype("<f8").tobytes())
    table = pa.table({"facts": pa.array(facts, pa.string()), "predictions": pa.array(numbers, pa.large_binary())})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue()).cast("B")


def _unpack(data: bytes) -> Outcomes:
    outcomes = Outcomes()
    for row in pa.ipc.open_stream(data).read_all().to_pylist():
        key, shape, scores, train_scores, notices, problem, variance = json.loads(row["facts"])
        predictions = None if shape is None else np.frombuffer(row["predictions"], "<f8").reshape(shape)
        outcomes[key] = Outcome(
            predictions,
            scores,
            train_scores,
            [Notice(**item) for item in notices],
            problem and ProblemDetails(**problem),
            variance,
        )
    return outcomes
