"""The subcommands of `foldwise`, with their options and exit statuses.

`serve` and `worker` start the service. `run`, `profile`, `transform`, `predict` and `check` work on local files, with
no server. Each imports what it needs when it is called, so that `--help` answers at once.
"""

import gc
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

from service_core.jobs.forkserver import start_forkserver

if TYPE_CHECKING:
    from ..runtime.settings import Settings

main = typer.Typer(
    help="Leak-free preprocessing, cross-validation and bias/variance estimates.",
    epilog="Exit status: 0 done, 2 input refused, 3 an expectation failed, 4 drift with --fail-on-drift.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

# Exit statuses. Python itself exits with 1 on a crash, and Typer with 2 on a wrong option.
_EXIT_REFUSED = 2
_EXIT_EXPECTATION_FAILED = 3
_EXIT_DRIFT = 4

TableFile = Annotated[Path, typer.Argument(help="The table, as it was saved.", exists=True, dir_okay=False)]
PipelineFile = Annotated[Path, typer.Argument(help="A run's pipeline.json.", exists=True, dir_okay=False)]
NewRowsFile = Annotated[Path, typer.Argument(help="The new rows.", exists=True, dir_okay=False)]
OutputFile = Annotated[
    Path | None, typer.Option(help="A .csv, .parquet or .xlsx file. Default: print CSV.", dir_okay=False)
]
ReadPairs = Annotated[list[str] | None, typer.Option(help="A reading option, such as encoding=cp1252.")]
KeptColumns = Annotated[list[str] | None, typer.Option(help="An input column to copy. Repeat it for several.")]
FillInvalid = Annotated[bool, typer.Option("--fill-invalid", help="Treat cells that cannot be read as missing.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output file.")]


def _fail(message: str, status: int = _EXIT_REFUSED) -> NoReturn:
    typer.echo(f"foldwise: {message}", err=True)
    raise typer.Exit(status)


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause garbage collection during imports, which create many objects and free none. Then exempt those objects."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


@contextmanager
def _exit_on_error() -> Iterator[None]:
    """Turn a `Problem` (an error written for the user) or an `OSError` into a message and an exit status."""
    from service_core.problems import Problem

    try:
        yield
    except Problem as problem:
        errors = problem.details.errors
        message = "".join(f"\n  {item.pointer}: {item.message}" for item in errors) if len(errors) > 1 else str(problem)
        # Messages are worded for the HTTP API, so name the equivalent flag instead.
        message = message.replace("send `on_invalid=missing`", "add --fill-invalid")
        _fail(message, _EXIT_EXPECTATION_FAILED if problem.details.code == "expectation_failed" else _EXIT_REFUSED)
    except OSError as error:
        _fail(str(error))


def _settings_or_exit() -> "Settings":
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

    settings = _settings_or_exit()
    settings.no_auth |= no_auth
    if not (settings.keys or settings.no_auth or is_loopback(host)):
        _fail(f"anyone who can reach {host} could read and delete data. Set FOLDWISE_API_KEYS, or pass --no-auth.")
    # Child processes are forked from a server process, which imports these modules once for all of them.
    start_forkserver([__name__, "foldwise_server.runtime.factory"])
    with _gc_paused():
        from ..runtime import processes

    processes.serve(settings, host, port, with_worker=worker)


@main.command()
def worker() -> None:
    """Run jobs for the replicas that share this database and store."""
    settings = _settings_or_exit()
    start_forkserver([__name__])
    with _gc_paused():
        from ..runtime import processes

    processes.work(settings)


@main.command()
def run(
    data: TableFile,
    spec: Annotated[Path | None, typer.Option(help="A spec in JSON.", exists=True, dir_okay=False)] = None,
    target: Annotated[str | None, typer.Option(help="The column to predict. Overrides the spec's.")] = None,
    auto: Annotated[bool, typer.Option("--auto", help="Choose whatever the spec leaves open.")] = False,
    out: Annotated[Path, typer.Option(help="The folder to write to.", file_okay=False)] = Path("foldwise-out"),
    test: Annotated[
        Path | None, typer.Option(help="A separate test table, which is predicted too.", exists=True, dir_okay=False)
    ] = None,
    read: ReadPairs = None,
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

        thread_pools()  # imports scipy and scikit-learn now, while garbage collection is paused

    with _exit_on_error():
        run_to_folder(
            data,
            spec_file=spec,
            target=target,
            out=out,
            test=test,
            read_pairs=read or [],
            force=force,
            workbook=xlsx,
            auto=auto,
        )


@main.command()
def profile(
    data: TableFile,
    target: Annotated[str | None, typer.Option(help="The column to predict.")] = None,
    read: ReadPairs = None,
) -> None:
    """Print a table's summary, its data problems, a suggested spec and suggested expectations, as JSON."""
    with _gc_paused():
        from .one_shot import print_profile

    with _exit_on_error():
        print_profile(data, target, read or [])


@main.command()
def transform(
    pipeline: PipelineFile,
    data: NewRowsFile,
    out: OutputFile = None,
    stage: Annotated[
        Literal["model_ready", "cleaned"],
        typer.Option(help="model_ready is encoded and scaled. cleaned has every column, in its own units and labels."),
    ] = "model_ready",
    keep: KeptColumns = None,
    fill_invalid: FillInvalid = False,
    read: ReadPairs = None,
    force: Force = False,
) -> None:
    """Preprocess new rows with a saved pipeline. If they fail an expectation, exit with 3 and write nothing."""
    with _gc_paused():
        from .new_rows import transform_file

    options = {"stage": stage, "keep": keep or []}
    with _exit_on_error():
        transform_file(pipeline, data, out, read or [], force=force, fill_invalid=fill_invalid, **options)


@main.command()
def predict(
    pipeline: PipelineFile,
    data: NewRowsFile,
    out: OutputFile = None,
    level: Annotated[float, typer.Option(help="The level of the intervals.")] = 0.9,
    explain: Annotated[bool, typer.Option("--explain", help="Add each feature's contribution.")] = False,
    keep: KeptColumns = None,
    fill_invalid: FillInvalid = False,
    read: ReadPairs = None,
    force: Force = False,
) -> None:
    """Predict new rows with a saved pipeline. If they fail an expectation, exit with 3 and write nothing."""
    with _gc_paused():
        from .new_rows import predict_file

    options = {"level": level, "explain": explain, "keep": keep or []}
    with _exit_on_error():
        predict_file(pipeline, data, out, read or [], force=force, fill_invalid=fill_invalid, **options)


@main.command()
def check(
    pipeline: PipelineFile,
    data: NewRowsFile,
    fail_on_drift: Annotated[bool, typer.Option("--fail-on-drift", help="Exit with 4 if a column drifted.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")] = False,
    fill_invalid: FillInvalid = False,
    read: ReadPairs = None,
) -> None:
    """Test new rows against a saved pipeline's expectations, and measure their drift. If a rule fails, exit with 3."""
    with _gc_paused():
        from .new_rows import check_file

    with _exit_on_error():
        batch_check = check_file(pipeline, data, read or [], as_json=as_json, fill_invalid=fill_invalid)
    if not batch_check.passed:
        raise typer.Exit(_EXIT_EXPECTATION_FAILED)
    if fail_on_drift and any(column.drifted for column in batch_check.columns):
        raise typer.Exit(_EXIT_DRIFT)


@main.command()
def openapi() -> None:
    """Print the OpenAPI document."""
    from ..runtime.factory import create_api

    typer.echo(json.dumps(create_api().openapi(), indent=1, ensure_ascii=False))
