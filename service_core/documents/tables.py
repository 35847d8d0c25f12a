"""A table as it appears in a JSON response, and the values of the options `part`, `stage` and `on_invalid`."""

from typing import Literal

from service_core.documents.base import Document, optional
from service_core.documents.notices import Notice

# Which of a job's rows to return.
Part = Literal["all", "train", "test"]

# How far to process rows: into the features that the model gets, or only cleaned, in their own units and labels.
Stage = Literal["model_ready", "cleaned"]

# What a cell that cannot be read as its column's type does: refuse the request, or become a missing value.
OnInvalid = Literal["error", "missing"]


class TablePage(Document):
    """Rows of a table. `columns`, `index` and `data` are pandas' `orient="split"`."""

    columns: list[str]
    """The columns' names."""
    index: list[int | None]
    """Each row's position in the source, from 0. Null for a synthetic row from SMOTE."""
    data: list[list[bool | float | str | None]]
    """The rows. Missing values are null, and dates are in ISO 8601."""
    total: int
    """The number of rows in the whole table."""
    next: str | None
    """The URL of the next page, or null."""
    warnings: list[Notice]
    """Warnings about these rows."""
    changed: dict[str, dict[str, int]] | None = optional()
    """For a transform: how many cells each step repaired, filled or clipped, by column."""
