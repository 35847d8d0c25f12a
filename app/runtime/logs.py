"""Logs as one JSON object for each line. They hold no keys, query strings or cell values."""

import datetime as dt
import logging

import orjson

from service_core.jobs.child import describe_bug

_FIELDS = ("request_id", "method", "path", "status", "ms", "owner", "job_id", "shard", "state", "worker_id", "stack")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": dt.datetime.fromtimestamp(record.created, dt.UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {name: vars(record)[name] for name in _FIELDS if name in vars(record)}
        if record.exc_info and record.exc_info[1]:
            entry["stack"] = describe_bug(record.exc_info[1])
        return orjson.dumps(entry, default=str).decode()


def _is_not_about_an_upgrade(record: logging.LogRecord) -> bool:
    """Drop uvicorn's two warnings for each request that offers HTTP/2. Declining that offer is normal."""
    return not str(record.msg).startswith(("Unsupported upgrade request", "No supported WebSocket library"))


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("foldwise", "uvicorn.error"):
        logging.getLogger(name).setLevel(level.upper())
    logging.getLogger("uvicorn.error").addFilter(_is_not_about_an_upgrade)
    # DBOS installs a plain-text handler of its own unless it finds one.
    dbos = logging.getLogger("dbos")
    dbos.handlers = [handler]
    dbos.propagate = False
    dbos.setLevel(logging.WARNING)
