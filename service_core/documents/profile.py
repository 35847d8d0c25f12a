"""The profile of a dataset: its column summaries, missingness tests and data problems, and a suggested spec.

A spec is the description of a pipeline that a job runs. The package `service_core.profile` computes these figures.
"""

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
    """The number of values in each bin."""


class OutlierCounts(Document):
    """How many values each rule would treat as outliers. Both skip binary columns and those with mostly one value."""

    zscore: int
    """Values more than 3 standard deviations from the mean."""
    iqr: int
    """Values more than 1.5 interquartile ranges outside the quartiles."""


class ColumnProfile(Document):
    """A column's summary. Figures that do not apply to its type are null."""

    name: str
    """The column's name."""
    type: ColumnType
    """The column's type."""
    missing: int
    """The number of missing values."""
    distinct: int
    """The number of distinct values."""
    mean: float | None = None
    """The mean."""
    std: float | None = None
    """The sample standard deviation, with divisor n - 1."""
    min: float | str | None = None
    """The smallest number or date."""
    q1: float | str | None = None
    """The first quartile."""
    median: float | str | None = None
    """The median."""
    q3: float | str | None = None
    """The third quartile."""
    max: float | str | None = None
    """The largest number or date."""
    skewness: float | None = None
    """The sample skewness, as pandas computes it."""
    shape: Shape | None = None
    """The distribution in a word."""
    outliers: OutlierCounts | None = None
    """The number of outliers under each rule."""
    histogram: Histogram | None = None
    """The counts of a numeric column's values, in up to 20 bins."""
    levels: dict[str, int] | None = None
    """The 20 commonest labels, with their counts."""


class LittleTest(Document):
    """Little's test. A small p-value means that values are not missing completely at random (MCAR)."""

    statistic: float
    """The classical chi-square statistic, computed on the values as they are."""
    df: int
    """The statistic's degrees of freedom."""
    p_value: float
    """The p-value of the same test on the columns' normal scores, which stays valid for skewed columns."""
    patterns: int
    """The number of distinct patterns of missing values."""
    columns: list[str]
    """The number columns that were tested. Identifiers are left out."""


class ColumnGaps(Document):
    """What predicts whether one column's value is missing."""

    name: str
    """The column."""
    share: float
    """The share of its cells that are missing."""
    mechanism: Literal["mar", "consistent_with_mcar"]
    """`mar` (missing at random) if other columns predict which values are missing, at the 1% level. Otherwise
    `consistent_with_mcar`: they may be missing completely at random."""
    p_value: float
    """The p-value of a logistic regression's likelihood-ratio test, Bonferroni-corrected for all such tests."""
    predictors: list[str]
    """The columns that predict which values are missing, the strongest first."""
    piles_up_at: float | None
    """The column's minimum or maximum, if unusually many values equal it, and otherwise null. It suggests that values
    beyond a limit were not recorded."""


class Missingness(Document):
    """The pattern of missing values."""

    little: LittleTest | None
    """Little's test on the numeric columns. Null if they have no missing values, or there are too few to compare."""
    columns: list[ColumnGaps]
    """Each column that has missing values."""
    note: str
    """What these tests cannot show."""


class Finding(Notice):
    """A problem in the data, and its fix."""

    fix: dict[str, Any]
    """The spec keys that fix the problem."""

    def as_notice(self) -> Notice:
        return Notice(**dict(self))


class Profile(Document):
    """What a table holds, what is wrong with it, and a spec to start from."""

    n_rows: int
    """The number of rows."""
    sampled_rows: int | None
    """For a large table, the size of the random sample that was tested for missingness, codes for missing (such as
    -999) and target leaks. Summaries and counts always cover every row."""
    duplicates: int
    """The number of rows that repeat an earlier one in every column."""
    class_balance: dict[str, int] | None
    """The number of rows in each class, for classification."""
    columns: list[ColumnProfile]
    """Each column's summary."""
    missingness: Missingness
    """Why values are missing."""
    findings: list[Finding]
    """Data problems, each with its evidence and a piece of spec that deals with it."""
    suggested_spec: dict[str, Any]
    """A spec that runs as it is."""
    reasons: list[str]
    """One line for each choice in `suggested_spec`."""
    suggested_expectations: list[dict[str, Any]] = []
    """Rules for the spec's `expect` that this table passes, with slack for the next file. They are not part of
    `suggested_spec`, since they make a pipeline refuse rows. Review them before you use them."""
