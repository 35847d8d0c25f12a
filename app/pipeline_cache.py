"""Fitted pipelines by job or by name. Each use asks the database, so a delete or a repoint counts on every replica."""

from functools import lru_cache

from service_core.jobs.backend import Backend
from service_core.pipeline.saved import FittedPipeline
from service_core.storage import jobs, pipelines
from service_core.storage.outputs import outputs_folder

_CACHED_PIPELINES = 64


class PipelineCache:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # Keyed by what never changes: an attempt's folder, or a version.
        self._from_folder = lru_cache(_CACHED_PIPELINES)(self._load_folder)
        self._from_version = lru_cache(_CACHED_PIPELINES)(self._load_version)

    def _load_folder(self, folder: str) -> FittedPipeline:
        return FittedPipeline.model_validate_json(self._backend.files.get(f"{folder}/pipeline.json"))

    def _load_version(self, owner: str, name: str, version: str) -> FittedPipeline:
        # If the name was repointed since `version` was read, this is the newer pipeline, which is just as right.
        return FittedPipeline.model_validate_json(pipelines.document(self._backend.engine, owner, name))

    def of_job(self, owner: str, job_id: str) -> FittedPipeline:
        return self._from_folder(outputs_folder(jobs.find_outputs(self._backend.engine, owner, job_id)))

    def named(self, owner: str, name: str) -> FittedPipeline:
        return self._from_version(owner, name, pipelines.current_version(self._backend.engine, owner, name))
