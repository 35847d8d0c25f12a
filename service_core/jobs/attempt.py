"""The work of a job, as its child process does it. Each attempt (one try at the job) writes to its own folder.

A long job is spread over workers. Its fits come in waves, which are batches of fits that do not depend on each other.
Each wave is divided into shards that run separately and store their outcomes, and `run_job` then reuses those.
"""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from service_core import __version__
from service_core.documents.notices import Notice, ProblemDetails
from service_core.evaluation.engine.tasks import Outcome, Outcomes, estimate_task_seconds
from service_core.evaluation.plan import Plan
from service_core.jobs.accepted_spec import changed_defaults
from service_core.pipeline.spec import read_spec
from service_core.storage.datasets import StoredDataset
from service_core.storage.files import Files
from service_core.storage.jobs import job_folder
from service_core.storage.outputs import row_hashes_key
from service_core.storage.tables import save_table
from service_core.study.planning import make_plan
from service_core.study.run import Progress, run_study, run_tasks
from service_core.study.schedule import next_wave
from service_core.table import Table

_BYTES_PER_CELL = 32  # a job's estimated peak memory for each cell of its encoded table
# How a shard stores the fields of an `Outcome`, the result of one fit: arrays of one shape as bytes, the rest as JSON.
_ARRAY_FIELDS = ("predictions", "unclipped")  # `unclipped` is set only if clipping changed the predictions
_JSON_FIELDS = [field.name for field in fields(Outcome) if field.name not in (*_ARRAY_FIELDS, "notices", "problem")]


class Shard(NamedTuple):
    """One worker's share of a wave, which is a batch of fits that do not depend on each other."""

    wave_number: int
    number: int  # this shard's position among the wave's `n_shards`, from 0
    n_shards: int


class AttemptResult(NamedTuple):
    """What a successful attempt reports: the spec with its defaults filled in, as JSON, and the outputs' size."""

    resolved_spec: str
    n_bytes: int


@dataclass(frozen=True)
class JobInputs:
    """Everything that a child process needs to run a job, without the database."""

    job_id: str
    spec: dict[str, Any]  # as it was sent
    accepted_spec: dict[str, Any]  # with the defaults of the release that accepted it
    dataset: StoredDataset
    test_dataset: StoredDataset | None
    files: Files
    cells: int  # the estimated size of the table after encoding

    @property
    def megabytes(self) -> float:
        return _BYTES_PER_CELL * self.cells / 2**20

    def plan(self) -> Plan:
        """Load the data and plan the job, keeping the defaults that applied when it was accepted."""
        plan = load_plan(self.files, self.spec, self.dataset, self.test_dataset)
        if pinned := changed_defaults(self.accepted_spec, plan.spec):
            return load_plan(self.files, self.spec | pinned, self.dataset, self.test_dataset)
        return plan


def load_plan(files: Files, spec: Any, dataset: StoredDataset, test_dataset: StoredDataset | None) -> Plan:
    """Load the datasets, validate the spec against them, and return the job's plan: its rows, candidates and folds."""
    parsed_spec = read_spec(spec, dict.fromkeys(column.name for column in dataset.summary.columns))
    # Numbers and dates are needed as the file spelt them if an `expect` rule matches them against a pattern. A test
    # dataset always needs that text, since it is read again under the training columns' types.
    training = dataset.load_with_original_text(files) if parsed_spec.reads_spelling else dataset.load(files)
    return make_plan(training, parsed_spec, test_dataset and test_dataset.load_with_original_text(files))


def shards_folder(job_id: str) -> str:
    # Workers of two versions may run side by side during an upgrade, and must not mix their results.
    return f"{job_folder(job_id)}/parts-{__version__}"


def run_job(job: JobInputs, folder: str, n_shards: int, progress: Progress, processes: int) -> AttemptResult:
    """Run a job and write all of its outputs. Fits that its shards have already made are reused."""
    shard_outcomes = _outcomes_of_shards(job) if n_shards else Outcomes()

    def save(name: str, table: Table) -> None:
        save_table(job.files, f"{folder}/{name}.parquet", table)

    progress("preparing", len(shard_outcomes))
    data_hash = job.dataset.summary.sha256
    finished = run_study(job.plan(), data_hash, save, processes=processes, progress=progress, known=shard_outcomes)
    documents = {"result": finished.result, "pipeline": finished.pipeline, "sketches": finished.plot_data}
    for name, document in documents.items():
        job.files.put(f"{folder}/{name}.json", document.model_dump_json().encode())
    if finished.training_rows:
        job.files.put(row_hashes_key(folder), finished.training_rows.to_bytes())
    return AttemptResult(finished.spec.model_dump_json(), job.files.size_of(folder))


def run_shard(job: JobInputs, shard: Shard, min_wave_seconds: float, progress: Progress, processes: int) -> bool:
    """Run one shard's fits and store their outcomes. Return False, with nothing done, if spreading should stop.

    That is when no wave is left, or when a wave after the first has under `min_wave_seconds` of estimated work.
    """
    plan = job.plan()
    wave = next_wave(plan, _outcomes_of_shards(job, before_wave=shard.wave_number))
    seconds = estimate_task_seconds(plan, wave)
    if not wave or (shard.wave_number and sum(seconds) < min_wave_seconds):
        return False
    # Assign the fits round-robin from the slowest, so that the shards take about equally long.
    slowest_first = np.argsort(seconds, kind="stable")[::-1]
    tasks = [wave[position] for position in slowest_first[shard.number :: shard.n_shards]]
    outcomes = run_tasks(plan, tasks, processes=processes, progress=progress)
    job.files.put(f"{shards_folder(job.job_id)}/{shard.wave_number}-{shard.number}.arrow", _pack(outcomes))
    return True


def _outcomes_of_shards(job: JobInputs, before_wave: float = math.inf) -> Outcomes:
    """Load the outcomes that shards have stored, in files named `<wave>-<shard>.arrow`."""
    outcomes = Outcomes()
    for file in job.files.list(shards_folder(job.job_id)):
        wave_number = int(file.key.rpartition("/")[2].partition("-")[0])
        # A shard that is running a second time may be writing its file just now.
        with suppress(pa.ArrowException, OSError):
            if wave_number < before_wave:
                outcomes |= _unpack(job.files.get(file.key))
    return outcomes


def _pack(outcomes: Outcomes) -> memoryview:
    """Serialise the outcomes of fits as an Arrow stream with one row for each fit: JSON, and the arrays' bytes."""
    json_rows = []
    array_rows = []
    for key, outcome in outcomes.items():
        shape = None if outcome.predictions is None else outcome.predictions.shape
        notices = [item.model_dump() for item in outcome.notices]
        problem = outcome.problem and outcome.problem.model_dump()
        json_fields = {name: getattr(outcome, name) for name in _JSON_FIELDS}
        json_rows.append(json.dumps([key, shape, notices, problem, json_fields]))
        arrays = [getattr(outcome, name) for name in _ARRAY_FIELDS]
        array_rows.append(b"".join(array.astype("<f8").tobytes() for array in arrays if array is not None))
    table = pa.table(
        {"facts": pa.array(json_rows, pa.string()), "predictions": pa.array(array_rows, pa.large_binary())}
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue()).cast("B")


def _unpack(data: bytes) -> Outcomes:
    """Read the outcomes that `_pack` serialised."""
    outcomes = Outcomes()
    for row in pa.ipc.open_stream(data).read_all().to_pylist():
        key, shape, notices, problem, json_fields = json.loads(row["facts"])
        arrays = [] if shape is None else list(np.frombuffer(row["predictions"], "<f8").reshape(-1, *shape))
        outcomes[key] = Outcome(
            **dict(zip(_ARRAY_FIELDS, arrays, strict=False)),
            notices=[Notice(**item) for item in notices],
            problem=problem and ProblemDetails(**problem),
            **json_fields,
        )
    return outcomes
