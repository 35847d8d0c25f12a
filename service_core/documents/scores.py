"""The `cv` and `test` sections of a job's result: scores from cross-validation, and on the held-out test rows."""

from typing import Literal

from pydantic import Field

from service_core.documents.base import Document, optional

BaselineName = Literal["dummy", "last_value", "feature"]


class Costs(Document):
    """What each kind of wrong decision costs, in any unit. A right decision costs nothing."""

    false_positive: float = Field(ge=1e-9, le=1e12)
    """The cost of predicting the positive class for a negative row."""
    false_negative: float = Field(ge=1e-9, le=1e12)
    """The cost of predicting the negative class for a positive row."""

    @property
    def threshold(self) -> float:
        """The probability above which predicting the positive class has the lower expected cost."""
        return self.false_positive / (self.false_positive + self.false_negative)


class MetricScores(Document):
    """One metric across the folds. Null means undefined, and a warning says why."""

    folds: list[float | None]
    """The score on each fold's validation rows."""
    mean: float | None
    """The mean of the folds' scores."""
    std: float | None
    """The standard deviation of the folds' scores, with the number of folds as divisor (ddof=0)."""
    pooled: float | None
    """The score of all out-of-fold predictions at once."""
    train_mean: float | None
    """The mean score on the folds' own training rows. Under leave-one-out, only ten folds are scored."""
    baseline: float | None
    """The mean score of a baseline that predicts the training mean, or the training class shares. Under a time split,
    the baseline repeats the last known value or one feature, if that does better. With `costs`, it makes the cheaper of
    the two constant decisions."""
    pooled_baseline: float | None = None
    """The baseline's score on all out-of-fold rows at once, to compare with `pooled`."""
    interval: list[float] | None
    """A 95% interval for the mean, with the Nadeau-Bengio correction for overlapping training sets. For
    classification it is widened to contain the interval of the pooled rows. Null if the scores do not vary."""


class ClassScores(Document):
    """The scores of one class against the rest."""

    label: str
    """The class."""
    support: int
    """How many predictions were for rows of this class."""
    precision: float | None
    """The share of predictions of this class that are right."""
    recall: float | None
    """The share of this class's rows that are predicted as it."""
    f1: float | None
    """The harmonic mean of precision and recall."""


class ConfusionMatrix(Document):
    """Counts of actual against predicted classes."""

    labels: list[str]
    """The classes, in the order of the rows and the columns."""
    counts: list[list[int]]
    """One row for each actual class, one column for each predicted class."""


class ClassDetails(Document):
    """Results for classification. Null for regression."""

    confusion_matrix: ConfusionMatrix | None = None
    """Actual against predicted classes."""
    per_class: list[ClassScores] | None = None
    """Precision, recall and F1 of each class."""


class CalibrationBin(Document):
    """Rows with similar probabilities of the positive class. If calibrated, `predicted` and `actual` agree."""

    predicted: float
    """The mean predicted probability."""
    actual: float
    """The share of the rows that are positive."""
    rows: int
    """The number of rows."""


class ThresholdScores(Document):
    """What the held-out predictions would score under one `threshold`."""

    threshold: float
    """The positive class is predicted when its probability reaches this value."""
    flagged: float
    """The share of rows that are predicted positive."""
    precision: float | None
    """The share of the rows predicted positive that are positive."""
    recall: float | None
    """The share of the positive rows that are predicted positive."""
    false_positive_rate: float | None
    """The share of the negative rows that are predicted positive."""
    f1: float | None
    """The harmonic mean of precision and recall."""
    cost: float | None = optional()
    """With `costs`, the mean cost per row."""


class GroupScores(Document):
    """The scores of the held-out rows that share one value of a `score_by` column."""

    value: str | None
    """The value, a range such as `10 to 19`, or `(others)` for the rarest labels. Null for missing values."""
    rows: int
    """The number of rows with this value."""
    scores: dict[str, float | None]
    """Each metric, pooled over these rows."""


class CrossValidation(ClassDetails):
    """Scores on rows that neither the steps nor the model saw while fitting."""

    n_folds: int
    """The number of folds, over all repeats."""
    nested: bool
    """Whether each fold repeated the search on its own training rows. It is true for a grid, and false for `auto`."""
    baseline: BaselineName = "dummy"
    """What the baseline predicts. `dummy`: the training mean or class shares. `last_value`: the last known target.
    `feature`: the value of `baseline_feature`."""
    baseline_feature: str | None = optional()
    """The feature that the baseline repeats, such as last week's value."""
    scores: dict[str, MetricScores]
    """Each metric's scores."""
    calibration: list[CalibrationBin] | None = None
    """For two classes, the calibration curve: one bin for each decile of the predicted probability."""
    thresholds: list[ThresholdScores] | None = None
    """For two classes: the scores under other thresholds."""
    by: dict[str, list[GroupScores]] | None = None
    """For each column of `score_by`, the scores by its values."""


class HoldOutScores(ClassDetails):
    """Scores on the test part, of the pipeline and the model that were fitted on the whole training part."""

    scores: dict[str, float | None]
    """Each metric's score."""
    rows: int | None = None
    """How many test rows were scored: those with a target, and past a time split's `gap`."""
    coverage: dict[str, float] | None = None
    """For regression, the share of the test rows whose target lies within its prediction interval, keyed by the
    interval's level."""
