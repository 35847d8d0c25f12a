"""What the commands that work on files share: reading options, safe output files, and printing."""

import io
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rich.console import Console

from foldwise._reading import read_options
from service_core.documents.notices import Notice
from service_core.formats.writing import FileFormat, write_file
from service_core.pipeline.saved import Transformed
from service_core.problems import Problem, with_fix

_FORMATS_BY_SUFFIX: dict[str, FileFormat] = {".parquet": "parquet", ".xlsx": "xlsx"}


def parse_read_options(pairs: list[str]) -> dict[str, Any]:
    """Parse and validate the `--read name=value` pairs. Only `missing_values` can be repeated."""
    options: dict[str, Any] = {}
    for name, _, value in (pair.partition("=") for pair in pairs):
        options[name] = [*options.get(name, []), value] if name == "missing_values" else value
    return read_options(options, "--read ").model_dump(exclude_unset=True)


def refuse_to_overwrite(out: Path | None, inputs: Iterable[Path], *, force: bool) -> None:
    """Refuse an output file that is one of the inputs or, without `force`, that exists."""
    if out and out.resolve() in [path.resolve() for path in inputs]:
        raise Problem("would_overwrite", f"Writing {out} would replace an input. Choose another --out.")
    if out and out.exists() and not force:
        raise Problem("would_overwrite", f"{out} exists. Pass --force, or choose another --out.")


def write_rows(rows: Transformed, out: Path | None) -> None:
    """Write in the format that the file's suffix names or, without a file, as CSV to standard output."""
    if out is None:
        write_file(rows.table, sys.stdout.buffer, "csv")
    else:
        with _whole_or_not_at_all(out) as file:
            write_file(rows.table, file, _FORMATS_BY_SUFFIX.get(out.suffix.lower(), "csv"))
    print_warnings(rows.notices, plain_console(stderr=True))


@contextmanager
def _whole_or_not_at_all(out: Path) -> Iterator[IO[bytes]]:
    """Write to a temporary file and rename it, so that a scheduler's next step never finds half of a file."""
    if out.exists() and not out.is_file():
        with out.open("wb") as pipe:  # a device or a pipe must not be replaced
            yield pipe
        return
    final = out.resolve()
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".foldwise-{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            if final.exists():
                shutil.copymode(final, partial)
            yield file
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def plain_console(*, stderr: bool = False) -> Console:
    """Return a console that prints users' text as it is, and never as Rich's markup."""
    # Redirected output may use a legacy encoding, such as cp1252, that lacks some characters of the user's data.
    if not stderr and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


def print_warnings(notices: Iterable[Notice], console: Console) -> None:
    for item in notices:
        if item.severity != "info":
            console.print(f"{item.severity}: {with_fix(item)}", style="red" if item.severity == "serious" else "yellow")
