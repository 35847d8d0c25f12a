"""The `near_duplicates` section of a job's result: the groups of rows that were matched by similar text.

A spec asks for this with `duplicates.similarity`, which compares rows on its `key` columns, such as a name.
"""

from pydantic import Field

from service_core.documents.base import Document


class SimilarPair(Document):
    """Two rows and the similarity of their keys."""

    rows: list[int] = Field(min_length=2, max_length=2)
    """The two rows' positions in the dataset, from 0."""
    similarity: float
    """The cosine similarity, up to 1."""
    values: list[list[str | None]]
    """For each of the two rows, its cells in the `key` columns."""


class NearDuplicates(Document):
    """The groups that `duplicates.similarity` formed, and the borderline pairs by which to judge its threshold."""

    key: list[str]
    """The columns that were compared."""
    threshold: float
    """The similarity at or above which two rows match. If `auto` finds no sign of near-duplicates, it is 1, and rows
    match only if they are equal apart from case, accents and punctuation."""
    automatic: bool
    """Whether the threshold was chosen from the data."""
    groups: int
    """The number of groups with two or more rows."""
    grouped_rows: int
    """The number of rows in those groups."""
    largest_group: int
    """The number of rows in the largest group."""
    weakest_accepted: list[SimilarPair]
    """The ten least similar pairs that hold a group together, weakest first. If they are not true duplicates, raise the
    threshold."""
    strongest_rejected: list[SimilarPair]
    """The ten most similar pairs that are in different groups, strongest first. If they are true duplicates, lower the
    threshold. A pair above the threshold was rejected because it would have chained different groups together."""
