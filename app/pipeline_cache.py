"""Fitted pipelines that are ready to use. They are kept by what never changes: an attempt's folder, or a version."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from service_core.pipeline.saved import FittedPipeline

_MEMORY_PER_JSON_BYTE = 6
_JSON_BYTES_PER_PARAMETER = 16


class Loaded(NamedTuple):
    pipeline: FittedPipeline
    megabytes: float
    n_parameters: int  # of the steps, none of which touches one more than once for a row

    @classmethod
    def of(cls, document: bytes) -> "Loaded":
        pipeline = FittedPipeline.model_validate_json(document)
        n_parameters = len(pipeline.model_dump_json(include={"steps"})) // _JSON_BYTES_PER_PARAMETER
        return cls(pipeline, megabytes_for(document), n_parameters)


def megabytes_for(document: bytes) -> float:
    return _MEMORY_PER_JSON_BYTE * len(document) / 2**20


class PipelineCache:
    """Drops the least recently used."""

    def __init__(self, megabytes: float) -> None:
        self._room = self._megabytes = megabytes
        self._kept: OrderedDict[str, Loaded] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> Loaded | None:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def keep(self, key: str, loaded: Loaded) -> None:
        with self._lock:
            if key in self._kept or loaded.megabytes > self._megabytes:
                return
            self._kept[key] = loaded
            self._room -= loaded.megabytes
            while self._room < 0 and self._kept:
                self._room += self._kept.popitem(last=False)[1].megabytes
