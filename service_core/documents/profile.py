"""The profile of a dataset."""

from typing import Any, Literal

from service_core.documents.base import Document
from service_core.documents.datasets import ColumnType
from service_core.documents.notices import Notice

Shape = Literal["near_normal", "near_uniform", "skewed_left", "skewed_right", "heavy_tailed", "few_values", "other"]


class Histogram(Document):
    """Counts in bins of equal width."""

    edges: list[float]
    """The bins' edges, one more than there are counts."""
    counts: list[int]
    """The values in each bin."""


class OutlierCounts(Document):
    """How many values each rule would treat as outliers. Both skip flags and columns that are mostly one value."""

    zscore: int
    """Beyond 3 standard deviations."""
    iqr: int
    """Beyond 1.5 interquartile ranges from the quartiles."""


class ColumnProfile(Document):
    """A column's summary. Figures that do not apply to its type are null."""

    name: str
    """The column's name."""
    type: ColumnType
    """Its type."""
    missing: int
    """Its missing cells."""
    distinct: int
    """Its distinct values."""
    mean: float | None = None
    """The mean."""
    std: float | None = None
    """The sample standard deviation, with divisor n - 1."""
    min: float | str | None = None
    """The least number or date."""
    q1: float | str | None = None
    """The first quartile."""
    median: float | str | None = None
    """The median."""
    q3: float | str | None = None
    """The third quartile."""
    max: float | str | None = None
    """The greatest number or date."""
    skewness: float | None = None
    """The sample skewness, as pandas computes it."""
    shape: Shape | None = None
    """The distribution in a word."""
    outliers: OutlierCounts | None = None
    """Outliers by each rule."""
    histogram: Histogram | None = None
    """The distribution."""
    levels: dict[str, int] | None = None
    """The 20 commonest labels, with their counts."""


class LittleTest(Document):
    """Little's test. A small p-value means that the gaps are not completely at random."""

    statistic: float
    """The chi-square statistic."""
    df: int
    """Its degrees of freedom."""
    p_value: float
    """The chance of so large a statistic under MCAR."""
    patterns: int
    """The distinct patterns of gaps."""
    columns: list[str]
    """The number columns that were tested. Identifiers are left out."""


class ColumnGaps(Document):
    """What one column's gaps depend on."""

    name: str
    """The column."""
    share: float
    """The share of its cells that are missing."""
    mechanism: Literal["mar", "consistent_with_mcar"]
    """`mar` if other columns predict the gaps, at the 1% level."""
    p_value: float
    """The likelihood-ratio test's, times the number of columns tested."""
    predictors: list[str]
    """The columns that predict the gaps, the strongest first."""
    piles_up_at: float | None
    """An end of the range where values heap up."""


class Missingness(Document):
    """The pattern of missing values."""

    little: LittleTest | None
    """Null if the number columns have no gaps, or there are too few to compare."""
    columns: list[ColumnGaps]
    """Each column that has gaps."""
    note: str
    """What these tests cannot show."""


class Finding(Notice):
    """A fault in the data, and its fix."""

    fix: dict[str, Any]
    """A piece of spec that deals with it."""

    def as_notice(self) -> Notice:
        return Notice(**dict(self))


class Profile(Document):
    """What a table holds, what is wrong with it, and a spec to start from."""

    n_rows: int
    """The number of rows."""
    sampled_rows: int | None
    """For a large table, the size of the random sample behind the missingness tests, sentinels and leaks.
    Summaries and counts always cover every row."""
    duplicates: int
    """Rows that repeat an earlier one in every column."""
    class_balance: dict[str, int] | None
    """The rows of each class, if the target holds classes."""
    columns: list[ColumnProfile]
    """Each column's summary."""
    missingness: Missingness
    """Why values are missing."""
    findings: list[Finding]
    """Faults, each with its evidence and a piece of spec that deals with it."""
    suggested_spec: dict[str, Any]
    """A spec that runs as it is."""
    reasons: list[str]
    """One line for each choice in it."""
