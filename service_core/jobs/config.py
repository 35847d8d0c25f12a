"""Settings that the API and the workers share, read from FOLDWISE_* environment variables.

docs/operations.md describes them for users. A child is a process that runs one job or one heavy request, and an owner
is a tenant of the service.
"""

import re
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from service_core import limits
from service_core.machine import has_cgroup_memory_limit, usable_cores, usable_megabytes

_OWN_MB = 500  # the service's own process, and the one that children are forked from
_CHILDREN_MEMORY_SHARE = 0.8  # of the remaining memory, which leaves headroom
_MIN_DEFAULT_MEMORY_MB = 200  # so that small work can still run on a very small machine
# Matches the user name and the password in a URL. The password runs to the last @.
_PASSWORD = re.compile(r"(?<=://)([^:/@]*):(.*)(?=@[^@]*$)", re.DOTALL)


def _default_memory() -> float:
    return max(_CHILDREN_MEMORY_SHARE * (usable_megabytes() - _OWN_MB), _MIN_DEFAULT_MEMORY_MB)


class Config(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FOLDWISE_", env_ignore_empty=True, hide_input_in_errors=True)

    data_dir: Path = Path("foldwise-data")
    database_url: SecretStr | None = None
    storage_url: str | None = None
    max_upload_mb: float = Field(default=limits.UPLOAD_MB, gt=0)
    max_queued_jobs: int = Field(default=1000, ge=0)  # for each owner
    max_storage_mb: float | None = Field(default=None, gt=0)  # for each owner
    job_timeout_seconds: float = Field(default=3600, gt=0)
    memory_mb: float = Field(default_factory=_default_memory, gt=0)  # for all children together
    job_memory_mb: float | None = Field(default=None, gt=0)  # for one child
    concurrent_jobs: int = Field(default=2, ge=1)  # large jobs at once on each worker
    job_processes: int = Field(default_factory=lambda: min(usable_cores(), 8), ge=1)  # for one job's fits
    spread_seconds: float = Field(default=20, ge=0)  # a job with more estimated work is spread over workers
    lease_seconds: float = Field(default=20, ge=1)  # a worker that is silent for longer loses its jobs
    retention_days: float | None = Field(default=None, gt=0)
    sweep_seconds: float = Field(default=3600, ge=1)  # how often expired and unreferenced data is deleted

    @field_validator("database_url")
    @classmethod
    def _check_database(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.match(r"(postgres|postgresql(\+\w+)?|sqlite)://", url.get_secret_value()):
            raise ValueError("write postgresql://user:password@host/database")
        return url

    @property
    def database(self) -> str:
        """The database's URL. The default is an SQLite file in `data_dir`."""
        if self.database_url is None:
            return f"sqlite:///{quote(str(self.data_dir.absolute() / 'foldwise.sqlite'))}"
        url = self.database_url.get_secret_value().replace("postgres://", "postgresql://", 1)
        # Percent-encode the password, since people paste one such as p@ss as it is.
        return _PASSWORD.sub(lambda found: f"{found[1]}:{quote(unquote(found[2]), safe='')}", url, count=1)

    @property
    def storage(self) -> str:
        """The file store's URL or folder."""
        return self.storage_url or str(self.data_dir.absolute() / "files")

    @property
    def scratch_dir(self) -> Path:
        """The folder for large request bodies and downloads in transit."""
        return self.data_dir.absolute() / "scratch"

    @property
    def max_upload_bytes(self) -> int:
        return int(self.max_upload_mb * 2**20)

    @property
    def shares_memory(self) -> bool:
        """Whether `memory_mb` stands for the whole machine's memory, which other foldwise processes may use too."""
        return "memory_mb" not in self.model_fields_set and not has_cgroup_memory_limit()

    @property
    def max_job_mb(self) -> float:
        """The memory limit of a single child."""
        return min(self.job_memory_mb or self.memory_mb, self.memory_mb)

    @property
    def memory_setting(self) -> str:
        """The name of the setting that limits a single child's memory, for error messages."""
        return "FOLDWISE_JOB_MEMORY_MB" if self.max_job_mb < self.memory_mb else "FOLDWISE_MEMORY_MB"
