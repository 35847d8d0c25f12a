"""The Prometheus metrics of one API process. The middleware records each request, and /metrics renders them.

Labels hold route templates such as `/v1/jobs/{id}`, never ids or owners, so the number of series stays bounded.
"""

import shutil
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from .health import QueueStats

_KNOWN_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"})
_LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30)


class Metrics:
    def __init__(self, data_dir: Path) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "foldwise_requests", "Requests answered", ["method", "route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "foldwise_request_seconds", "Time to answer", ["route"], buckets=_LATENCY_BUCKETS_SECONDS, registry=registry
        )
        self._jobs = Gauge("foldwise_jobs", "Stored jobs, on all replicas", ["state"], registry=registry)
        self._workers = Gauge("foldwise_workers", "Workers with a recent heartbeat", registry=registry)
        self._free_bytes = Gauge("foldwise_disk_free_bytes", "Free space in the data folder", registry=registry)
        self._free_bytes.set_function(lambda: shutil.disk_usage(data_dir).free)
        self._database_up = Gauge("foldwise_database_up", "Whether the database answered", registry=registry)

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method if method in _KNOWN_METHODS else "other", route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def render(self, queue_stats: QueueStats | None) -> bytes:
        """Return all metrics in Prometheus's text format. `queue_stats` is None if the database did not answer."""
        self._database_up.set(queue_stats is not None)
        if queue_stats:
            for state in ("queued", "running", "succeeded", "failed", "cancelled"):
                self._jobs.labels(state).set(queue_stats.jobs.get(state, 0))
            self._workers.set(queue_stats.workers)
        return generate_latest(self._registry)
