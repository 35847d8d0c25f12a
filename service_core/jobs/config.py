"""Settings that the API and the workers share. docs/operations.md describes them for users."""

from pathlib import Path

import psutil
from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from service_core import limits
from service_core.machine import usable_cores


class Config(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FOLDWISE_", env_ignore_empty=True, hide_input_in_errors=True)

    data_dir: Path = Path("foldwise-data")
    database_url: SecretStr | None = None
    storage_url: str | None = None
    max_upload_mb: float = Field(default=limits.UPLOAD_MB, gt=0)
    max_queued_jobs: int = Field(default=1000, ge=0)
    job_timeout_seconds: float = Field(default=3600, gt=0)
    job_memory_mb: float = Field(default_factory=lambda: psutil.virtual_memory().total / 2**21, gt=0)
    concurrent_jobs: int = Field(default=2, ge=1)
    job_processes: int = Field(default_factory=lambda: min(usable_cores(), 8), ge=1)
    spread_seconds: float = Field(default=20, ge=0)
    lease_seconds: float = Field(default=20, ge=1)
    retention_days: float | None = Field(default=None, gt=0)
    sweep_seconds: float = Field(default=3600, ge=1)

    @property
    def database(self) -> str:
        if self.database_url is None:
            return f"sqlite:///{self.data_dir.absolute() / 'foldwise.sqlite'}"
        return self.database_url.get_secret_value().replace("postgres://", "postgresql://", 1)

    @property
    def storage(self) -> str:
        return self.storage_url or str(self.data_dir.absolute() / "files")

    @property
    def scratch_dir(self) -> Path:
        """Large bodies and downloads pass through here."""
        return self.data_dir.absolute() / "scratch"

    @property
    def max_upload_bytes(self) -> int:
        return int(self.max_upload_mb * 2**20)
