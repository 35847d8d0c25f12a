"""Structured logging, with one JSON object on each line. Logs never hold API keys, query strings or cell values."""

import datetime as dt
import logging

import orjson

from service_core.jobs.child import describe_bug

# The keys of a logging call's `extra` that are written. Any other key is left out.
_EXTRA_FIELDS = (
    "request_id",
    "method",
    "path",
    "status",
    "ms",
    "owner",
    "job_id",
    "shard",
    "state",
    "worker_id",
    "stack",
)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": dt.datetime.fromtimestamp(record.created, dt.UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {name: vars(record)[name] for name in _EXTRA_FIELDS if name in vars(record)}
        if record.exc_info and record.exc_info[1]:
            entry["stack"] = describe_bug(record.exc_info[1])
        return orjson.dumps(entry, default=str).decode()


def _drop_upgrade_warnings(record: logging.LogRecord) -> bool:
    """Filter out uvicorn's two warnings for each request that offers HTTP/2. Declining that offer is normal."""
    return not str(record.msg).startswith(("Unsupported upgrade request", "No supported WebSocket library"))


def configure_logs(level: str) -> None:
    """Send all logs to standard error as JSON. `level` applies to foldwise and uvicorn; others log from WARNING up."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # No entry shows these, and finding them would add to the time of every request.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    for name in ("foldwise", "uvicorn.error"):
        logging.getLogger(name).setLevel(level.upper())
    logging.getLogger("uvicorn.error").addFilter(_drop_upgrade_warnings)
    # DBOS, the library behind the job queue, installs a plain-text handler unless its logger already has a handler.
    dbos = logging.getLogger("dbos")
    dbos.handlers = [handler]
    dbos.propagate = False
    dbos.setLevel(logging.WARNING)
