"""Unique column names, and the limits on a table's width and sparsity."""

import unicodedata
from collections.abc import Sequence

from service_core import limits
from service_core.documents.notices import Notice
from service_core.problems import Problem, listed, notice
from service_core.table import claim_name


def check_width(width: int) -> None:
    if width > limits.COLUMNS:
        raise Problem("too_many_columns", f"The table has {width:,} columns; the limit is {limits.COLUMNS:,}.")


def check_density(n_rows: int, width: int, n_given: int) -> None:
    """Refuse short rows under a very wide header. A small file could otherwise fill the memory with missing values."""
    check_width(width)
    if n_rows * width > 1_000_000 + 50 * n_given:
        detail = f"The rows give under 2% of the cells of a table {width:,} columns wide. Write out the empty cells."
        raise Problem("too_sparse", detail)


def column_names(header: Sequence[str]) -> tuple[list[str], list[Notice]]:
    """Give each column a unique name. A repeated name gets a suffix, and a blank one becomes `unnamed_<position>`."""
    check_width(len(header))
    written = [unicodedata.normalize("NFC", " ".join(name.split())) for name in header]
    taken = set(written)
    names: dict[str, None] = {}
    renamed = []
    for position, name in enumerate(written, 1):
        if name in names:
            name = claim_name(name, taken)
            renamed.append(name)
        names[name or claim_name(f"unnamed_{position}", taken)] = None
    if not renamed:
        return list(names), []
    message = f"The header has a name more than once, so the later columns are called {listed(renamed)}."
    return list(names), [notice("column_renamed", message, renamed)]
