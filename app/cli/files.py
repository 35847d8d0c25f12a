"""Helpers for the commands that work on local files: parsing `--read`, streaming rows, writing safely and printing."""

import io
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from rich.console import Console

from foldwise._reading import read_options
from service_core.documents.datasets import ReadOptions
from service_core.documents.notices import Notice
from service_core.formats.blocks import read_blocks
from service_core.formats.raw_table import Blocks
from service_core.formats.writing import FileFormat, writer_for
from service_core.pipeline.blocks import Remarks, RowOperation, write_in_blocks
from service_core.pipeline.saved import FittedPipeline
from service_core.problems import Problem, with_fix

_FORMATS_BY_SUFFIX: dict[str, FileFormat] = {".parquet": "parquet", ".xlsx": "xlsx"}
# CSV under one of these names would only make the next program fail.
_UNWRITTEN_SUFFIXES = (".gz", ".zip", ".bz2", ".xz", ".zst", ".json", ".jsonl", ".tsv", ".xls", ".ods", ".feather")


def parse_read_options(pairs: list[str]) -> dict[str, Any]:
    """Parse and validate the `--read name=value` pairs. Only `missing_values` can be repeated."""
    options: dict[str, Any] = {}
    for name, _, value in (pair.partition("=") for pair in pairs):
        options[name] = [*options.get(name, []), value] if name == "missing_values" else value
    return read_options(options, pointer="--read ").model_dump(exclude_unset=True)


def refuse_to_overwrite(out: Path | None, inputs: Iterable[Path], *, force: bool) -> None:
    """Refuse an output file that is one of the inputs or, without `force`, that exists."""
    if out and out.resolve() in [path.resolve() for path in inputs]:
        raise Problem("would_overwrite", f"Writing {out} would replace an input. Choose another --out.")
    if out and out.exists() and not force:
        raise Problem("would_overwrite", f"{out} exists. Pass --force, or choose another --out.")


@contextmanager
def open_blocks(data: Path, options: ReadOptions, pipeline: FittedPipeline) -> Iterator[Blocks]:
    """Open a file of new rows for reading in blocks (batches of rows), so that it need not fit in memory.

    A pipe is first copied to disk, since an operation may need more than one pass over the rows.
    """
    with ExitStack() as stack:
        if not data.is_file():
            copy = Path(stack.enter_context(TemporaryDirectory()), "rows")
            with data.open("rb") as pipe, copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
            data = copy
        yield read_blocks(data, options, max_bytes=sys.maxsize, expected=pipeline.required)


def write_rows(make_operation: Callable[[], RowOperation[Remarks]], data: Path, out: Path | None) -> None:
    """Predict or transform the file `data`, write the output rows, and print the warnings.

    The suffix of `out` chooses the format. If `out` is None, CSV goes to standard output. `make_operation` builds a
    fresh operation for each pass over the file.
    """
    operation = make_operation()
    suffix = out.suffix.lower() if out else ""
    if suffix in _UNWRITTEN_SUFFIXES:
        raise Problem("invalid_request", f"A {suffix} file cannot be written. Name a .csv, .parquet or .xlsx file.")
    file_format = _FORMATS_BY_SUFFIX.get(suffix, "csv")
    with open_blocks(data, operation.options, operation.pipeline) as blocks, _atomic_output(out) as file:
        notices = write_in_blocks(make_operation, blocks, writer_for(file, file_format))
    print_warnings(notices, plain_console(stderr=True))


@contextmanager
def _atomic_output(out: Path | None) -> Iterator[IO[bytes]]:
    """Yield a temporary file whose content goes to `out`, or to standard output, only if the block succeeds.

    A scheduler's next step thus never gets half of the output.
    """
    if out is None or (out.exists() and not out.is_file()):
        with TemporaryFile() as file:
            yield file
            file.seek(0)
            # A device or a pipe cannot be replaced by renaming.
            with out.open("wb") if out else nullcontext(sys.stdout.buffer) as pipe:
                shutil.copyfileobj(file, pipe)
        return
    destination = out.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary = destination.with_name(f".foldwise-{os.getpid()}.partial")
    try:
        with temporary.open("wb") as file:
            if destination.exists():
                shutil.copymode(destination, temporary)
            yield file
        temporary.replace(destination)
    finally:
        temporary.unlink(missing_ok=True)


def plain_console(*, stderr: bool = False) -> Console:
    """Return a console that prints users' text as it is, and never as Rich's markup."""
    # Redirected output may use a legacy encoding, such as cp1252, that lacks some characters of the user's data.
    if not stderr and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


def print_warnings(notices: Iterable[Notice], console: Console) -> None:
    """Print each warning with its suggested fix. Notices of severity `info` are left out."""
    for item in notices:
        if item.severity != "info":
            console.print(f"{item.severity}: {with_fix(item)}", style="red" if item.severity == "serious" else "yellow")
