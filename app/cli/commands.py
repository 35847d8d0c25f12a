"""The `foldwise` command. Each command imports what it needs, so that `--help` answers at once."""

import gc
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from service_core.jobs.forkserver import start_forkserver

if TYPE_CHECKING:
    from ..runtime.settings import Settings

main = typer.Typer(
    help="Leak-free preprocessing, cross-validation and bias/variance estimates.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _fail(message: str) -> NoReturn:
    typer.echo(f"foldwise: {message}", err=True)
    raise typer.Exit(2)


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Imports make many objects and free none, so collecting meanwhile only takes time."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


@contextmanager
def _exit_on_error() -> Iterator[None]:
    from service_core.problems import Problem

    try:
        yield
    except Problem as problem:
        many = len(problem.details.errors) > 1
        _fail("".join(f"\n  {m.pointer}: {m.message}" for m in problem.details.errors) if many else str(problem))
    except OSError as error:
        _fail(str(error))


def _settings() -> "Settings":
    from pydantic import ValidationError

    from ..runtime.settings import Settings

    try:
        return Settings()
    except ValidationError as error:
        _fail("; ".join(f"FOLDWISE_{str(item['loc'][0]).upper()}: {item['msg']}" for item in error.errors()))


@main.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The port to listen on.", min=0, max=65535)] = 8000,
    worker: Annotated[bool, typer.Option(help="Also run jobs in this process.")] = True,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Allow another address without API keys.")] = False,
) -> None:
    """Serve the API. Settings are FOLDWISE_* variables."""
    from ..runtime.settings import is_loopback

    settings = _settings()
    settings.no_auth |= no_auth
    if not (settings.keys or settings.no_auth or is_loopback(host)):
        _fail(f"anyone who can reach {host} could read and delete data. Set FOLDWISE_API_KEYS, or pass --no-auth.")
    start_forkserver([__name__, "foldwise_server.runtime.factory"])
    with _gc_paused():
        from ..runtime import processes

    processes.serve(settings, host, port, with_worker=worker)


@main.command()
def worker() -> None:
    """Run jobs for the replicas that share this database and store."""
    settings = _settings()
    start_forkserver([__name__])
    with _gc_paused():
        from ..runtime import processes

    processes.work(settings)


@main.command()
def run(
    data: Annotated[Path, typer.Argument(help="The table, as it was saved.", exists=True, dir_okay=False)],
    spec: Annotated[Path | None, typer.Option(help="A spec in JSON.", exists=True, dir_okay=False)] = None,
    target: Annotated[str | None, typer.Option(help="The column to predict. Overrides the spec's.")] = None,
    auto: Annotated[bool, typer.Option("--auto", help="Choose whatever the spec leaves open.")] = False,
    out: Annotated[Path, typer.Option(help="The folder to write to.", file_okay=False)] = Path("foldwise-out"),
    test: Annotated[
        Path | None, typer.Option(help="A separate test table, which is predicted too.", exists=True, dir_okay=False)
    ] = None,
    read: Annotated[list[str] | None, typer.Option(help="A reading option, such as encoding=cp1252.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the outputs of an earlier run.")] = False,
    xlsx: Annotated[
        bool | None, typer.Option(help="Write cleaned.xlsx too. Default: unless the table is large.")
    ] = None,
) -> None:
    """Clean and evaluate a table with no server, and write the data, the result, the pipeline and the report."""
    # Fits use one thread for each process, so BLAS need not start any of its own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with _gc_paused():
        from service_core.evaluation.engine.pool import thread_pools

        from .one_shot import run_to_folder

        thread_pools()

    with _exit_on_error():
        run_to_folder(data, spec, target, out, test, read or [], force=force, workbook=xlsx, auto=auto)


@main.command()
def predict(
    pipeline: Annotated[Path, typer.Argument(help="A run's pipeline.json.", exists=True, dir_okay=False)],
    data: Annotated[Path, typer.Argument(help="The new rows.", exists=True, dir_okay=False)],
    out: Annotated[
        Path | None, typer.Option(help="A .csv, .parquet or .xlsx file. Default: print CSV.", dir_okay=False)
    ] = None,
    level: Annotated[float, typer.Option(help="The level of the intervals.")] = 0.9,
    fill_invalid: Annotated[bool, typer.Option("--fill-invalid", help="Fill cells that cannot be read.")] = False,
    read: Annotated[list[str] | None, typer.Option(help="A reading option, such as encoding=cp1252.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file.")] = False,
) -> None:
    """Predict new rows with a saved pipeline, with no server."""
    with _gc_paused():
        from .one_shot import predict_to_file

    with _exit_on_error():
        predict_to_file(pipeline, data, out, level, "missing" if fill_invalid else "error", read or [], force=force)


@main.command()
def openapi() -> None:
    """Print the OpenAPI document."""
    from ..runtime.factory import create_api

    typer.echo(json.dumps(create_api().openapi(), indent=1, ensure_ascii=False))
