"""Parsed pipelines with their cost estimates, and the LRU cache that saves parsing one again for each request.

A cache key names a stored pipeline that never changes, so no entry goes stale.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache

from service_core.pipeline.saved import FittedPipeline

from .text_cost import pattern_ops

# Rough factors that estimate a pipeline's memory (in bytes) and its cost (in ops) from the size of its JSON.
_MEMORY_PER_JSON_BYTE = 6
_JSON_BYTES_PER_PARAMETER = 16
_OPS_PER_FORMULA_CHARACTER = 20
_OPS_TO_READ_A_CHARACTER = 5
_OPS_TO_TOKENISE_A_CHARACTER = 200


class LoadedPipeline(NamedTuple):
    """A parsed pipeline with estimates of its memory and of its cost to run.

    Cost is a rough count of arithmetic operations (ops). A cheap request runs in a thread of the API process. A costly
    one runs in a child process, which can be stopped at its time or memory limit.
    """

    pipeline: FittedPipeline
    megabytes: float
    transform_ops: int  # for each row, to preprocess it
    model_ops: int  # for each row, on top of the transform
    character_ops: int  # for each character that is sent, to parse, tokenise and match it

    @classmethod
    def of(cls, document: bytes) -> "LoadedPipeline":
        """Parse a pipeline's stored JSON, and estimate its memory and costs."""
        pipeline = FittedPipeline.model_validate_json(document)
        # A model is a blend of one or more members, each with its own fitted preprocessing steps.
        members = pipeline.model.members if pipeline.model else []
        steps_bytes = len(pipeline.model_dump_json(include={"steps", "derive"}))
        members_bytes = sum(len(member.model_dump_json(include={"steps"})) for member in members)
        # A model's arrays are smaller in memory than in JSON, unlike the steps' objects.
        memory_bytes = len(document) + _MEMORY_PER_JSON_BYTE * (steps_bytes + members_bytes)
        # Preprocessing uses each fitted parameter at most once for a row, so their number bounds its operations.
        transform_ops = steps_bytes // _JSON_BYTES_PER_PARAMETER
        formulas = (pipeline.derive or {}).values()
        transform_ops += _OPS_PER_FORMULA_CHARACTER * sum(map(len, formulas))
        model_ops = members_bytes // _JSON_BYTES_PER_PARAMETER + sum(member.fitted.ops_per_row for member in members)
        has_text = any(column.type == "text" for column in pipeline.features)
        character_ops = _OPS_TO_TOKENISE_A_CHARACTER if has_text else _OPS_TO_READ_A_CHARACTER
        character_ops += pattern_ops(pipeline.model_dump(exclude={"inputs", "outputs", "model"}))
        return cls(
            pipeline,
            megabytes=memory_bytes / 2**20,
            transform_ops=transform_ops,
            model_ops=model_ops,
            character_ops=character_ops,
        )


def parsing_megabytes(document: bytes) -> float:
    """Estimate the peak memory of parsing a stored pipeline."""
    return _MEMORY_PER_JSON_BYTE * len(document) / 2**20


@dataclass
class _SharedLoad:
    """The state that concurrent requests for one pipeline share. It lives as long as one of them waits for it."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    result: LoadedPipeline | None = None


class PipelineCache:
    """Keeps the most recently used pipelines, up to a total size."""

    def __init__(self, megabytes: float) -> None:
        self._entries: LRUCache[str, LoadedPipeline] = LRUCache(megabytes, getsizeof=lambda loaded: loaded.megabytes)
        self._lock = threading.Lock()
        self._loads_in_flight: WeakValueDictionary[str, _SharedLoad] = WeakValueDictionary()

    def get(self, key: str) -> LoadedPipeline | None:
        with self._lock:
            return self._entries.get(key)

    async def get_or_load(self, key: str, load: Callable[[], Awaitable[LoadedPipeline]]) -> LoadedPipeline:
        """Load a pipeline once for all concurrent requests. If the loading request fails, the next one takes over."""
        if loaded := self.get(key):
            return loaded
        shared = self._loads_in_flight.setdefault(key, _SharedLoad())
        async with shared.lock:
            if shared.result is None:
                shared.result = await load()
                # cachetools raises ValueError for an item that is larger than the whole cache.
                with self._lock, suppress(ValueError):
                    self._entries[key] = shared.result
            return shared.result
