"""Error = variance + bias² + noise, for the whole pipeline. docs/bias-variance.md gives the method."""

from collections.abc import Iterator

import numpy as np

from service_core.documents.analysis import Decomposition, FromFolds
from service_core.evaluation.cross_validation import OutOfFold, mean_of
from service_core.evaluation.metrics import Scores, as_vectors
from service_core.evaluation.references import reference_names
from service_core.evaluation.study import Study
from service_core.evaluation.tasks import Key, Outcomes, task_rows
from service_core.table import Array


def smooth_loss(study: Study) -> str:
    """The loss that decomposes like squared error."""
    return "brier" if study.n_classes else "mse"


def loss_in(scores: Scores, loss: str) -> float | None:
    if loss != "zero_one":
        return scores[loss]
    return None if scores["accuracy"] is None else 1 - scores["accuracy"]


def from_folds(held: OutOfFold, loss: str) -> FromFolds:
    errors = np.array(held.by_fold["accuracy" if loss == "zero_one" else loss], dtype=float)
    errors = 1 - errors if loss == "zero_one" else errors
    return FromFolds(bias=errors.mean(), std=errors.std(), variance=errors.var())


def memorises(held: OutOfFold) -> bool:
    loss = smooth_loss(held.study)
    return (held.train_mean(loss) or 0) < (held.mean(loss) or 0) / 2


def reference_losses(study: Study, outcomes: Outcomes, loss: str) -> dict[str, float]:
    losses = {}
    for member, name in enumerate(reference_names(study.layout.n_rows, study.n_classes)):
        folds = [outcomes[Key("reference", fold, 0, member)].scores for fold in range(len(study.few_folds))]
        if all(folds) and (mean := mean_of([loss_in(scores, loss) for scores in folds if scores])) is not None:
            losses[name] = mean
    return losses


class Decomposer:
    """Shares the resamples' rows between a search's candidates."""

    def __init__(self, study: Study, outcomes: Outcomes) -> None:
        self._study = study
        self._outcomes = outcomes
        self._out_of_bag = [task_rows(study, "round", number)[1].astype(np.int32) for number in range(study.rounds)]

    def decompose(self, member: int, held: OutOfFold, loss: str) -> Decomposition | None:
        """None if too few resamples could be fitted."""
        halves = None
        if loss == "zero_one":
            if (terms := self._zero_one_terms(member)) is None:
                return None
            error, variance = terms
        else:
            error = held.mean(loss) or 0.0
            found = self._bootstrap_variance(member)
            if found is None:
                return None
            variance = found
            if halves := self._halves(member):
                # Half the rows give at least as much variance, and about as much bias, as all of them.
                variance = min(max(variance, error - halves[1]), halves[0])
            variance = min(max(variance, 0.0), error)
        rest = error - variance
        dummy = from_folds(held.baseline, loss).bias
        noise = min(rest, dummy, *reference_losses(self._study, self._outcomes, loss).values())
        return Decomposition(
            error=error,
            variance=variance,
            bias_squared_plus_noise=rest,
            noise_at_most=noise,
            bias_squared_at_least=rest - noise,
            variance_method="bootstrap_and_halves" if halves else "bootstrap",
        )

    def _rounds(self, member: int) -> Iterator[tuple[Array, Array]]:
        for number, rows in enumerate(self._out_of_bag):
            if (predictions := self._outcomes[Key("round", number, 0, member)].predictions) is not None:
                yield rows, predictions

    def _bootstrap_variance(self, member: int) -> float | None:
        """The mean over rows of the sample variance of their out-of-bag predictions."""
        y = self._study.y
        counts, squares = np.zeros(len(y)), np.zeros(len(y))
        means = np.zeros((len(y), self._study.n_classes if self._study.n_classes > 2 else 1))
        for rows, predictions in self._rounds(member):
            # Welford's update, which loses no digits to a large mean.
            _, vectors = as_vectors(y[rows], predictions)
            counts[rows] = seen = counts[rows] + 1
            change = vectors - means[rows]
            means[rows] += change / seen[:, None]
            squares[rows] += (change**2).sum(axis=1) * (seen - 1) / seen
        known = counts > 1
        return float((squares[known] / (counts[known] - 1)).mean()) if known.any() else None

    def _halves(self, member: int) -> tuple[float, float] | None:
        """Variance, and bias² plus noise, at half the rows: from two fits that share no row."""
        if Key("half", 0, 0, member) not in self._outcomes:
            return None
        variances = []
        rests = []
        for fold, rows in enumerate(self._study.half_folds.validation):
            one, other = (self._outcomes[Key("half", fold, half, member)].predictions for half in (0, 1))
            if one is not None and other is not None:
                (y, first), (_, second) = (as_vectors(self._study.y[rows], fit) for fit in (one, other))
                variances.append(((first - second) ** 2).sum(axis=1) / 2)
                rests.append(((y - first) * (y - second)).sum(axis=1))
        return (float(np.concatenate(variances).mean()), float(np.concatenate(rests).mean())) if rests else None

    def _zero_one_terms(self, member: int) -> tuple[float, float] | None:
        """Domingos's error and net variance, from each row's out-of-bag votes."""
        votes = np.zeros((len(self._study.y), self._study.n_classes))
        for rows, predictions in self._rounds(member):
            votes[rows, predictions.argmax(axis=1)] += 1
        known = votes.sum(axis=1) > 1
        if not known.any():
            return None
        votes = votes[known]
        y = self._study.y[known]
        error = float(1 - (votes[np.arange(len(y)), y] / votes.sum(axis=1)).mean())
        return error, error - float((votes.argmax(axis=1) != y).mean())
