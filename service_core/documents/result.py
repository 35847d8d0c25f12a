"""What a finished job stores: `JobResult`, which the API returns, and `PlotData`, the data for its report's plots.

A job runs a spec (a pipeline description) on a dataset. The training part and the test part are the two sides of its
train-test split, and cross-validation runs within the training part.
"""

from pydantic import Field

from service_core.documents.analysis import BiasVariance, CurvePoint, Effect, Importance, SearchResult, TrainingCurve
from service_core.documents.base import Document, optional
from service_core.documents.checks import ExpectationResult
from service_core.documents.datasets import ColumnSchema
from service_core.documents.duplicates import NearDuplicates
from service_core.documents.notices import Notice
from service_core.documents.profile import Histogram
from service_core.documents.scores import CrossValidation, HoldOutScores
from service_core.documents.tables import TablePage


class RowCounts(Document):
    """Where the rows went: read + added = duplicates + missing_target + dropped + train + test."""

    read: int
    """Rows in the dataset, and in the test dataset if there is one."""
    duplicates: int
    """Copies that were dropped or merged."""
    missing_target: int
    """Rows left out for having no target."""
    dropped: int
    """Rows that a rule removed."""
    added: int
    """Rows that balancing repeated or synthesised."""
    train: int
    """Training rows that the final model was fitted on."""
    test: int
    """Rows in the test part."""


class StepSummary(Document):
    """What one rule changed, in the training and test parts together."""

    step: str
    """The step's key in the spec, such as `impute`."""
    method: str
    """The rule's method, such as `median`."""
    cells_changed: dict[str, int] = Field(default={})
    """The number of repaired, filled or clipped cells, by column."""
    cells_parsed: dict[str, int] = Field(default={})
    """The number of cells that were rewritten as a plain value, such as `74 bhp` as 74, by column."""
    columns_transformed: list[str] = Field(default=[])
    """Columns that changed as a whole. The fitted pipeline has their parameters."""
    columns_added: list[str] = Field(default=[])
    """New columns."""
    columns_removed: list[str] = Field(default=[])
    """Columns that were dropped or replaced."""
    rows_removed: int = 0
    """Rows that were removed."""
    rows_added: int = 0
    """Rows that were repeated or synthesised."""


class CleanedData(Document):
    """The first `limit` rows of the training and test parts, as the model gets them."""

    train: TablePage
    """The training part."""
    test: TablePage | None
    """The test part, if there is one."""


class JobResult(Document):
    """A job's scores, diagnostics and warnings. Sections that were not asked for, or need a target, may be null."""

    task: str | None
    """`regression` or `classification`. Null for a job without a target."""
    headline: str | None = None
    """The result in a sentence or two."""
    rows: RowCounts
    """Where the rows went."""
    cleaned_data: CleanedData = optional()
    """The start of the cleaned data."""
    steps: list[StepSummary]
    """What each step changed, counted by column."""
    expectations: list[ExpectationResult] | None = optional()
    """The outcome of each `expect` rule on the job's rows. Absent if the spec has none."""
    near_duplicates: NearDuplicates | None = optional()
    """The threshold, the groups and the borderline pairs of `duplicates.similarity`. Absent without it."""
    cv: CrossValidation | None = None
    """Cross-validation on the training part."""
    test: HoldOutScores | None = None
    """Scores on the test part."""
    bias_variance: BiasVariance | None = None
    """Where the error comes from, and the verdict."""
    importance: list[Importance] | None = optional()
    """Permutation importance, the largest first. Absent without folds, if `bias_variance.rounds` is 0, or with over
    1,000 features."""
    effects: list[Effect] | None = optional()
    """How the predictions depend on each of the ten most important features. Absent whenever `importance` is."""
    threshold: float | None = optional()
    """The stored model predicts the positive class when its predicted probability reaches this threshold. Absent if it
    simply predicts the likelier class."""
    search: SearchResult | None = None
    """The candidates of a grid or automatic search, and the winner."""
    learning_curve: list[CurvePoint] | None = None
    """The loss against the number of training rows."""
    training_curve: TrainingCurve | None = None
    """Gradient descent's loss for each epoch."""
    warnings: list[Notice]
    """What to know before trusting the scores, the most serious first."""
    versions: dict[str, str]
    """The versions of foldwise and the libraries that computed this."""
    data_sha256: str
    """The dataset's hash."""


class Distribution(Document):
    """A numeric feature's histogram before and after the steps."""

    name: str
    before: Histogram
    after: Histogram | None = None  # absent if no column of this name reaches the model
    fences: list[float]  # the limits beyond which a value is an outlier


class LevelCounts(Document):
    """The number of training rows in a category's most frequent levels."""

    name: str
    n_levels: int
    before: dict[str, int]
    after: dict[str, int]  # after the cleaning steps


class ColumnFacts(Document):
    """What the report says about any column of the file, whether or not it is a feature."""

    name: str
    type: str
    unit: str | None = None
    missing: float  # the share of missing values, before imputation
    sentinel: str | None = None  # a value that looks like a code for missing
    sentinel_share: float = 0


class PlotData(Document):
    """The histograms, counts and samples that the report plots. They are stored, as a job may outlive its dataset."""

    missing: dict[str, float]  # each feature's share of missing values in the training part
    distributions: list[Distribution]
    categories: list[LevelCounts] = []
    left_out: dict[str, str] = {}  # the columns that are not features, each with the reason
    columns: list[ColumnFacts] = []  # every column, for a job without a target; absent before version 0.3
    n_numbers: int  # the number of numeric features
    actual: list[float]  # for regression, the targets of a sample of rows
    predicted: list[float]  # the out-of-fold predictions for the same rows
    measured: list[ColumnSchema] = []  # the columns that have a unit or a notation, which a workbook shows
