"""Why values are missing: Little's test of MCAR, and a logistic regression for each column's missingness.

Reference: Little (1988), "A test of missing completely at random for multivariate data with missing values".

Values are missing completely at random (MCAR) if nothing predicts which are missing, and missing at random (MAR) if
other columns do. A pattern is the set of columns that a row has values in.
"""

from typing import NamedTuple

import numpy as np
import scipy

from service_core.documents.profile import ColumnGaps, LittleTest, Missingness
from service_core.steps.statistics import ranks, sorted_present, standardised
from service_core.table import Array, Column, Table

_MAX_COLUMNS = 40  # EM inverts a matrix of this size for each pattern, and each column takes two logistic fits
_MAX_PREDICTORS = 80  # keeps each logistic fit to a fraction of a second
_MIN_ROWS_PER_PREDICTOR = 10  # with fewer, the likelihood-ratio statistic is far from chi-square
_MAX_LEVELS = 8  # for each category; rarer levels would only add noise
_MIN_LEVEL_ROWS = 10
_SIGNIFICANCE = 0.01
_EM_BUDGET = 3e7  # matrix cells over all iterations, which is a few seconds
_EM_TOLERANCE = 1e-7  # on standardised values
# A heap at the end of a range, as a sensor's limit leaves, is a sign of censoring.
_MIN_HEAP_SHARE = 0.03
_MIN_HEAP_RATIO = 5  # to the count of any of the five nearest values
_MIN_VALUES_FOR_HEAP = 20  # on a short scale, such as a rating, a popular end is ordinary
_NOTE = (
    "No test proves that values are missing completely at random, and data alone cannot show that a value is missing "
    "because of what it would have been (MNAR). Think about how the data were collected, and look for `piles_up_at`, "
    "a sign that values beyond a limit were not recorded. Where in doubt, impute with `indicator`. "
    f"The tests cover up to {_MAX_COLUMNS} columns, those with the most missing values first."
)


class _Design(NamedTuple):
    """Standardised predictors, and the name of the column that each was made from."""

    matrix: Array
    sources: Array

    def without(self, name: str) -> "_Design":
        return _Design(self.matrix[:, self.sources != name], self.sources[self.sources != name])


def describe_missingness(table: Table) -> Missingness:
    """Test whether the table's values are missing completely at random, overall and column by column."""
    shares = {name: float(column.missing().mean()) for name, column in table.columns.items()}
    most_missing_first = sorted((name for name in shares if shares[name] < 1), key=lambda name: -shares[name])
    tested = set([name for name in most_missing_first if shares[name]][:_MAX_COLUMNS])
    designs = [_linear_design(table), _tail_design(table)] if tested else []
    columns = []
    for name in (name for name in table.columns if name in tested):
        p_value, predictors = min(_mar_test(table[name].missing(), design.without(name)) for design in designs)
        p_value = min(1.0, p_value * len(designs) * len(tested))  # Bonferroni
        columns.append(
            ColumnGaps(
                name=name,
                share=shares[name],
                mechanism="mar" if p_value < _SIGNIFICANCE else "consistent_with_mcar",
                p_value=p_value,
                predictors=predictors if p_value < _SIGNIFICANCE else [],
                piles_up_at=_heap_at_end(table[name]),
            )
        )
    numbers = [name for name in most_missing_first if table[name].kind == "number" and np.ptp(table[name].present())]
    little = littles_test(table.only(name for name in table.columns if name in numbers[:_MAX_COLUMNS]))
    return Missingness(little=little, columns=columns, note=_NOTE)


def littles_test(table: Table) -> LittleTest | None:
    """Run Little's test on numeric columns. Return None if their patterns of missing values leave nothing to test.

    The chi-square distribution holds for normal data, and rejects a quarter of skewed tables that are MCAR. So the
    p-value comes from normal scores. The reported statistic is the classical one, as other software gives it.
    """
    values = table.matrix()
    values = values[~np.isnan(values).all(axis=1)]
    if not len(values):
        return None
    masks, patterns = np.unique(~np.isnan(values), axis=0, return_inverse=True)
    df = int(masks.sum()) - values.shape[1]
    if df <= 0:
        return None
    scores = scipy.special.ndtri(np.column_stack([_quantile_ranks(column) for column in values.T]))
    return LittleTest(
        statistic=_littles_statistic(values, masks, patterns),
        df=df,
        p_value=float(scipy.special.chdtrc(df, _littles_statistic(scores, masks, patterns))),
        patterns=len(masks),
        columns=list(table.columns),
    )


def _quantile_ranks(values: Array) -> Array:
    """Replace each value with its rank, scaled to lie strictly between 0 and 1. Missing values stay missing."""
    is_known = ~np.isnan(values)
    scaled = np.full(len(values), np.nan)
    scaled[is_known] = ranks(values[is_known]) / (is_known.sum() + 1)
    return scaled


def _littles_statistic(values: Array, masks: Array, patterns: Array) -> float:
    """Sum the squared Mahalanobis distances of each pattern's means from the EM estimates, weighted by its rows."""
    points = np.where(np.isnan(values), 0, standardised(values))
    counts = np.bincount(patterns)
    blocks = np.split(points[np.argsort(patterns, kind="stable")], np.cumsum(counts)[:-1])
    sums = np.array([block.sum(axis=0) for block in blocks])
    mean, covariance = _expectation_maximisation(masks, counts, sums, np.array([block.T @ block for block in blocks]))
    differences = (sums / counts[:, None] - mean) * masks
    return float(np.einsum("j,ja,jab,jb->", counts, differences, _observed_inverses(covariance, masks), differences))


def _observed_inverses(covariance: Array, masks: Array) -> Array:
    """Return, for each pattern, the inverse of the observed columns' covariance, with zeros for the others."""
    both = masks[:, :, None] & masks[:, None, :]
    identity = np.eye(len(covariance))
    # The small ridge keeps exactly dependent columns from making it singular.
    return np.asarray(np.linalg.inv(np.where(both, covariance + 1e-9 * identity, identity)) * both)


def _expectation_maximisation(masks: Array, counts: Array, sums: Array, products: Array) -> tuple[Array, Array]:
    """Estimate a multivariate normal's mean and covariance (divisor n) from each pattern's sufficient statistics."""
    mean = np.zeros(masks.shape[1])
    covariance = np.eye(masks.shape[1])
    n = counts.sum()
    for _ in range(int(np.clip(_EM_BUDGET / products.size, 20, 1000))):
        # Each pattern's map from observed deviations to expected deviations of all columns.
        maps = covariance @ _observed_inverses(covariance, masks)
        deviations = sums - counts[:, None] * mean
        scatter = products - sums[:, :, None] * mean - mean[:, None] * deviations[:, None, :]
        shift = np.einsum("jab,jb->a", maps, deviations) / n
        unexplained = covariance - np.einsum("j,jab->ab", counts / n, maps) @ covariance
        updated = (maps @ scatter @ maps.transpose(0, 2, 1)).sum(axis=0) / n + unexplained - np.outer(shift, shift)
        change = max(abs(shift).max(), abs(updated - covariance).max())
        mean = mean + shift
        covariance = (updated + updated.T) / 2
        if change < _EM_TOLERANCE:
            break
    return mean, covariance


def _linear_design(table: Table) -> _Design:
    """Return the numbers and dates as they are, and indicators of each category's common levels."""
    terms = []
    for name, column in table.columns.items():
        if column.kind == "category":
            counts = column.level_counts()
            # The commonest level is the reference.
            for code in [code for code in np.argsort(-counts)[1:_MAX_LEVELS] if counts[code] >= _MIN_LEVEL_ROWS]:
                terms.append((name, np.where(column.missing(), counts[code] / counts.sum(), column.values == code)))
        elif column.kind != "text":
            terms.append((name, column.values))
    return _design(terms, len(table))


def _tail_design(table: Table) -> _Design:
    """Return each number's squared distance from its median, in ranks. It finds values missing at both tails."""
    names = table.names_of("number", "datetime")[:_MAX_PREDICTORS]
    return _design([(name, (_quantile_ranks(table[name].values) - 0.5) ** 2) for name in names], len(table))


def _design(terms: list[tuple[str, Array]], n_rows: int) -> _Design:
    terms = terms[: min(_MAX_PREDICTORS, n_rows // _MIN_ROWS_PER_PREDICTOR + 2)]
    matrix = np.array([values for _, values in terms]).reshape(-1, n_rows).T
    return _Design(standardised(matrix), np.array([name for name, _ in terms], dtype=object))


def _mar_test(is_missing: Array, design: _Design) -> tuple[float, list[str]]:
    """Regress missingness on the design. Return the likelihood-ratio test's p-value, and the predicting columns."""
    from sklearn.linear_model import LogisticRegression

    matrix, sources = design
    df = int(np.linalg.matrix_rank(matrix.T @ matrix, hermitian=True)) if matrix.size else 0
    if not df:
        return 1.0, []
    model = LogisticRegression(C=100, solver="newton-cholesky").fit(matrix, is_missing)
    probabilities = model.predict_proba(matrix)[:, 1]
    share = is_missing.mean()
    likelihood_ratios = np.where(is_missing, probabilities / share, (1 - probabilities) / (1 - share))
    p_value = float(scipy.special.chdtrc(df, max(0, 2 * np.log(likelihood_ratios.clip(1e-300)).sum())))

    # Wald tests name the predictors, since they discount columns that merely correlate with the real cause.
    full = np.column_stack([np.ones(len(is_missing)), matrix])
    information = (full.T * (probabilities * (1 - probabilities))) @ full + 0.01 * np.eye(full.shape[1])
    wald = model.coef_[0] ** 2 / np.linalg.inv(information).diagonal()[1:]
    significant = [sources[n] for n in np.argsort(-wald) if scipy.special.chdtrc(1, wald[n]) < 0.05 / len(wald)]
    # Wald tests fail under perfect separation, and then the most correlated column is named.
    return p_value, list(dict.fromkeys(significant or [sources[abs((is_missing - share) @ matrix).argmax()]]))


def _heap_at_end(column: Column) -> float | None:
    """Return the column's minimum or maximum if unusually many values equal it. A heap at 0 is ordinary."""
    if column.kind != "number":
        return None
    values, counts = np.unique(sorted_present(column.values), return_counts=True)
    if len(values) <= _MIN_VALUES_FOR_HEAP:
        return None
    for end, nearest in ((-1, counts[-6:-1]), (0, counts[1:6])):
        if counts[end] > max(_MIN_HEAP_SHARE * counts.sum(), _MIN_HEAP_RATIO * nearest.max()) and values[end] != 0:
            return float(values[end])
    return None
