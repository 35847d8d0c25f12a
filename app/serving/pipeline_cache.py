"""Fitted pipelines that are ready to use. They are kept by what never changes: an attempt's folder, or a version."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from service_core.pipeline.saved import FittedPipeline

_MEMORY_PER_JSON_BYTE = 6
_JSON_BYTES_PER_PARAMETER = 16
_STEPS_PER_FORMULA_CHARACTER = 20


class LoadedPipeline(NamedTuple):
    pipeline: FittedPipeline
    megabytes: float
    n_parameters: int  # of the steps, none of which touches one more than once for a row
    model_steps: int  # of arithmetic, for one prediction

    @classmethod
    def of(cls, document: bytes) -> "LoadedPipeline":
        pipeline = FittedPipeline.model_validate_json(document)
        members = pipeline.model.members if pipeline.model else []
        steps_bytes = len(pipeline.model_dump_json(include={"steps", "derive"}))
        members_bytes = sum(len(member.model_dump_json(include={"steps"})) for member in members)
        # A model's arrays are smaller in memory than in JSON, unlike the steps' objects.
        memory = len(document) + _MEMORY_PER_JSON_BYTE * (steps_bytes + members_bytes)
        n_parameters = steps_bytes // _JSON_BYTES_PER_PARAMETER
        n_parameters += _STEPS_PER_FORMULA_CHARACTER * sum(map(len, (pipeline.derive or {}).values()))
        model_steps = members_bytes // _JSON_BYTES_PER_PARAMETER + sum(each.fitted.steps_per_row for each in members)
        return cls(pipeline, memory / 2**20, n_parameters, model_steps)


def megabytes_for(document: bytes) -> float:
    """At the peak, while it is parsed."""
    return _MEMORY_PER_JSON_BYTE * len(document) / 2**20


class PipelineCache:
    """Drops the least recently used."""

    def __init__(self, megabytes: float) -> None:
        self._room = self._megabytes = megabytes
        self._kept: OrderedDict[str, LoadedPipeline] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> LoadedPipeline | None:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def keep(self, key: str, loaded: LoadedPipeline) -> None:
        with self._lock:
            if key in self._kept or loaded.megabytes > self._megabytes:
                return
            self._kept[key] = loaded
            self._room -= loaded.megabytes
            while self._room < 0 and self._kept:
                self._room += self._kept.popitem(last=False)[1].megabytes
