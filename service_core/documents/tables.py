"""A table as it appears in a JSON response, and the values of the options `part`, `stage` and `on_invalid`."""

from typing import Literal

from service_core.documents.base import Document, optional
from service_core.documents.notices import Notice

Part = Literal["all", "train", "test"]


Stage = Literal["model_ready", "cleaned"]


OnInvalid = Literal["error", "missing"]


class TablePage(Document):
    """Rows of a table. `columns`, `index` and `data` are pandas' `orient="split"`."""

    columns: list[str]
    """The columns' names."""
    index: list[int | None]
    """Each row's position in the source, from 0. Null for a row that SMOTE made up."""
    data: list[list[bool | float | str | None]]
    """The rows. Missing is null, and dates are ISO 8601."""
    total: int
    """The number of rows in the whole table."""
    next: str | None
    """The URL of the next page, or null."""
    warnings: list[Notice]
    """Warnings about these rows."""
    changed: dict[str, dict[str, int]] | None = optional()
    """For a transform: how many cells each step repaired, filled or clipped, by column."""
