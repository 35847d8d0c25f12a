"""The service's settings, which are read from FOLDWISE_* environment variables. docs/operations.md lists them all.

`Config` has the settings for storage and jobs. `Settings` adds those for authentication, HTTP and logging.
"""

import ipaddress
from functools import cached_property

from pydantic import Field, HttpUrl, SecretStr, field_validator

from service_core.jobs.config import Config

LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})
_MIN_KEY_LENGTH = 16


class Settings(Config):
    api_keys: SecretStr | None = None  # `owner:key,owner:key`; an owner is a tenant, who sees only its own records
    no_auth: bool = False  # allow listening on a non-loopback address without keys
    allowed_hosts: str | None = None  # comma-separated names for the Host header
    public_url: HttpUrl | None = None  # the address that callers use, if a proxy is in front
    pipeline_cache_mb: float = Field(default=256, ge=0)  # the memory for recently used fitted pipelines
    stall_seconds: float = Field(default=60, gt=0)  # the silence after which an upload or a download is ended
    probe_port: int | None = Field(default=None, ge=1, le=65535)  # where a worker answers health probes
    log_level: str = "INFO"

    @field_validator("api_keys")
    @classmethod
    def _check_keys(cls, keys: SecretStr | None) -> SecretStr | None:
        pairs = _split_keys(keys)
        if not all(owner and len(key) >= _MIN_KEY_LENGTH for owner, key in pairs):
            raise ValueError(f"write `owner:key,owner:key`, with keys of {_MIN_KEY_LENGTH} characters or more")
        if len({key for _, key in pairs}) < len(pairs):
            raise ValueError("a key is listed twice")
        return keys

    @cached_property
    def keys(self) -> list[tuple[str, bytes]]:
        """The (owner, key) pairs. An owner may have several keys, so that one can be rotated without downtime."""
        return [(owner, key.encode()) for owner, key in _split_keys(self.api_keys)]

    def hosts(self, address: str) -> frozenset[str] | None:
        """Return the names that the Host header may hold when listening on `address`, or None to allow any.

        Without `allowed_hosts`, names are restricted only if there are no keys and `no_auth` is off. That protects a
        local service from DNS rebinding.
        """
        own_names = LOOPBACK_NAMES | ({self.public_url.host or ""} if self.public_url else set())
        if self.allowed_hosts:
            return own_names | {name.strip().lower() for name in self.allowed_hosts.split(",")}
        return None if self.keys or self.no_auth else own_names | {address}


def _split_keys(keys: SecretStr | None) -> list[tuple[str, str]]:
    """Parse `owner:key,owner:key` into (owner, key) pairs."""
    entries = [entry.partition(":") for entry in keys.get_secret_value().strip(", ").split(",")] if keys else []
    return [(owner.strip(), key.strip()) for owner, _, key in entries]


def is_loopback(address: str) -> bool:
    try:
        return address == "localhost" or ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
