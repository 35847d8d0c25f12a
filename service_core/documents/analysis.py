"""The sections of a job's result that explain its scores.

They are the bias-variance decomposition, the verdict (such as `overfit`) with its advice, a search's candidates,
feature importance and effects, and the learning curves. CV stands for cross-validation.
"""

from typing import Any, Literal

from pydantic import model_validator

from service_core.documents.base import Document, optional
from service_core.documents.notices import ProblemDetails

Loss = Literal["mse", "brier", "zero_one"]
VarianceMethod = Literal["leverage", "bootstrap", "bootstrap_and_halves"]


class FromFolds(Document):
    """The mean and the spread of the K fold errors, which courses teach as bias and variance. They are not the terms
    of error = bias² + variance + noise: the mean is the whole error, and the spread mostly reflects fold size."""

    bias: float
    """The mean of the fold errors."""
    std: float
    """The standard deviation of the fold errors, with divisor K."""
    variance: float
    """The variance of the fold errors."""


class Decomposition(Document):
    """The error, split into variance, bias² and noise."""

    error: float
    """The cross-validated loss."""
    variance: float
    """How much predictions change with the training sample. Under the `zero_one` loss it is the net effect on the
    error, and may be negative."""
    bias_squared_plus_noise: float
    """The error minus the variance."""
    noise_at_most: float
    """An upper confidence bound on the noise, from the lowest loss that was seen. It may exceed bias² plus noise."""
    bias_squared_at_least: float
    """`bias_squared_plus_noise` minus `noise_at_most`, or 0 if that is negative."""
    variance_method: VarianceMethod
    """How the variance was estimated. `leverage`: by a formula for linear models. `bootstrap`: from out-of-bag
    predictions. `bootstrap_and_halves`: the bootstrap, corrected by fits on disjoint halves of the rows, for models
    that memorise their training rows."""
    training_rows: int | None = optional()
    """The mean number of training rows in a fold. `error` and `variance` are both for this size."""


Verdict = Literal["good", "underfit", "overfit", "no_signal", "suspect"]


class TrialResult(Document):
    """A change to the spec that the job tried, and that lowered the loss."""

    change: dict[str, Any]
    """The keys to set in the spec."""
    loss: float
    """The CV loss with that change, on the job's own folds."""
    unbalanced_loss: float | None = optional()
    """After `balance`, that loss with the class priors restored, to compare with `unbalanced_error`."""


class Diagnosis(Document):
    """A verdict and advice, from how other pipelines did on the same folds."""

    verdict: Verdict
    """`good`: the model beats the baseline, and no other pipeline did much better. `underfit`: another pipeline found a
    pattern that this one misses. `overfit`: the model learns the noise in its training rows. `no_signal`: no pipeline
    clearly beat the baseline. `suspect`: the job has a serious warning."""
    advice: list[str]
    """What to do next, in words."""
    trials: list[TrialResult] = []
    """The changes that helped, the best first."""
    trials_note: str | None = None
    """How the other pipelines were fitted differently from the job's own, on a large table or with many folds."""
    loss: str
    """The loss in which the `_error` fields are measured: `mse` or `brier`."""
    train_error: float
    """The loss on the folds' training rows."""
    validation_error: float
    """The cross-validated loss."""
    unbalanced_error: float | None = None
    """If the spec has `balance`, the CV loss with the class priors restored. The verdict then uses this loss."""
    baseline_error: float
    """The baseline's CV loss."""
    reference_error: float
    """The best CV loss among the other pipelines and the baseline."""
    reference_model: str
    """What achieved `reference_error`. It is another model (`linear`, `boosting` or `kernel`), a baseline's name, the
    job's own model made `simpler` or `richer`, or the spec key that was changed."""


class BiasVariance(Document):
    """Where the error comes from."""

    loss: Loss
    """The loss that is decomposed."""
    decomposition: Decomposition | None
    """The decomposition of the error. Null if the spec's `bias_variance.rounds` is 0."""
    from_folds: FromFolds
    """The fold errors' mean and spread."""
    diagnosis: Diagnosis | None = None
    """The verdict and advice. Null if the spec's `bias_variance.rounds` is 0, and for a search's candidates."""


class CandidateResult(Document):
    """One combination of the grid, or one candidate that `auto` tried."""

    name: str | None = optional()
    """For `auto`, the candidate's name."""
    params: dict[str, Any]
    """The candidate's value for each path of the grid; for `auto`, the keys in which it differs from the spec."""
    based_on: str | None = optional()
    """For `auto`, the name of the candidate that this one modifies."""
    gain: float | None = optional()
    """For `auto`, how much better the score is than that of the `based_on` candidate."""
    weight: float | None = optional()
    """For `auto`, the candidate's weight in the winner, which may be a weighted average of several. Absent if the
    candidate is no part of the winner."""
    score: float | None = None
    """The CV score on the search's metric. The winner's score is optimistic, since it was chosen for it. Use the job's
    `cv` to judge the winner."""
    train_score: float | None = None
    """The score on the training rows."""
    bias_variance: BiasVariance | None = None
    """The decomposition of the candidate's error."""
    difference_interval: list[float] | None = None
    """A 95% interval for this candidate's score minus the winner's, paired by fold and corrected for overlapping
    training sets. If it contains 0, the two may be equally good."""
    note: str | None = optional()
    """For `auto`, why the candidate was ruled out whatever its score."""
    error: ProblemDetails | None = None
    """Why the candidate could not be fitted."""


class SearchResult(Document):
    """The candidates, scored on the same folds."""

    method: Literal["grid", "auto"]
    """The kind of search."""
    metric: str
    """The metric that chose the winner."""
    best: dict[str, Any]
    """The winner's settings. Its pipeline is the one that is saved."""
    best_spec: dict[str, Any] | None = None
    """The winner as a complete spec with no search. Running it gives the same steps and model."""
    fold_winners: list[dict[str, Any]]
    """For each fold, the settings that were chosen without its rows."""
    candidates: list[CandidateResult]
    """Every candidate, in the order in which they were tried."""
    note: str | None = optional()
    """On a large table, how the fits in the folds differed from the final fit that is saved."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_method(cls, fields: Any) -> Any:
        """Infer `method` for results that version 0.2 or earlier stored. In those, only `auto` names its candidates."""
        if not isinstance(fields, dict) or "method" in fields or not fields.get("candidates"):
            return fields
        return fields | {"method": "auto" if dict(fields["candidates"][0]).get("name") else "grid"}


class Importance(Document):
    """How much the model relies on one feature, or on a set of highly correlated features."""

    column: str
    """The feature, as it is in the file or was derived."""
    permuted_with: list[str] | None = optional()
    """Other features that are highly correlated with it. They were permuted together, and share this entry."""
    increase: float
    """The rise in the held-out squared error or Brier score when its values are shuffled."""
    interval: list[float] | None
    """A 95% interval for `increase` over the folds, corrected for overlapping training sets. If it contains 0, the
    feature may not matter."""


Direction = Literal["increasing", "decreasing", "mixed"]


class Effect(Document):
    """The partial dependence of the stored model on one feature. It describes the model, and not causes."""

    column: str
    """The feature."""
    values: list[float | str | bool]
    """Values of the feature, in its own units or labels. Dates are in ISO 8601."""
    predictions: list[float]
    """For each value, the mean prediction over a sample of training rows that are all given this value."""
    direction: Direction | None
    """How the predictions move as the value grows. Null for a category, and if they do not move."""
    label: str | None = optional()
    """For classification, the class whose probability `predictions` holds: the positive class or, among three or
    more, the one that this feature moves most."""


class CurvePoint(Document):
    """The loss at one training size, averaged over folds."""

    rows: int
    """The number of training rows."""
    train: float
    """The loss on the training rows."""
    validation: float
    """The loss on the validation rows."""


class TrainingCurve(Document):
    """Gradient descent's loss after each epoch, in the fit on the whole training part."""

    loss: str
    """The loss that was minimised."""
    train: list[float]
    """The loss on the training rows."""
    validation: list[float]
    """The loss on the rows set aside for early stopping. Empty without it."""
    learning_rate: float
    """The initial learning rate. The default decays to zero, except in batch descent on a smooth loss."""
    stopped: str
    """Why training ended: `epochs`, `small_gradient` or `early_stopping`."""
