"""What every reader does before it builds a table: make the column names unique, and check width and sparsity."""

import unicodedata
from collections.abc import Sequence

from service_core import limits
from service_core.documents.notices import Notice
from service_core.problems import Problem, listed, notice
from service_core.table import claim_name

_CELLS_ALWAYS_ALLOWED = 1_000_000
_MAX_CELLS_PER_GIVEN_CELL = 50  # the 2% of the error message


def check_width(width: int) -> None:
    if width > limits.COLUMNS:
        raise Problem("too_many_columns", f"The table has {width:,} columns; the limit is {limits.COLUMNS:,}.")


def check_density(n_rows: int, width: int, n_given: int) -> None:
    """Refuse short rows under a very wide header. A small file could otherwise fill the memory with missing values.

    `n_given` is the number of cells that the file spells out, including empty ones.
    """
    check_width(width)
    if n_rows * width > _CELLS_ALWAYS_ALLOWED + _MAX_CELLS_PER_GIVEN_CELL * n_given:
        detail = f"The rows give under 2% of the cells of a table {width:,} columns wide. Write out the empty cells."
        raise Problem("too_sparse", detail)


def field_name(number: int) -> str:
    """Name a column of a file without a header by its number, counted from 1."""
    return f"column_{number}"


def column_names(header: Sequence[str]) -> tuple[list[str], list[Notice]]:
    """Return a unique name for each column, and a warning if any name was repeated.

    A repeated name gets a suffix, and a blank one becomes `unnamed_<position>`, counted from 1.
    """
    check_width(len(header))
    cleaned_names = [unicodedata.normalize("NFC", " ".join(name.split())) for name in header]
    taken = set(cleaned_names)
    names: dict[str, None] = {}  # used as an ordered set
    renamed = []
    for position, name in enumerate(cleaned_names, 1):
        if name in names:
            name = claim_name(name, taken)
            renamed.append(name)
        names[name or claim_name(f"unnamed_{position}", taken)] = None
    if not renamed:
        return list(names), []
    message = f"The header has a name more than once, so the later columns are called {listed(renamed)}."
    return list(names), [notice("column_renamed", message, renamed)]
