"""Testing why values are missing, for the `missingness` section of a dataset's profile.

Values are missing completely at random (MCAR) if nothing predicts which are missing, and missing at random (MAR) if
other columns do. Little's test checks the numeric columns together for MCAR. Then, for each column, a logistic
regression tries to predict its missingness from the other columns.

A pattern is the set of columns that a row has values in. `masks` has one boolean row for each distinct pattern, and
`patterns` gives each table row's position in `masks`. EM is the expectation-maximisation algorithm.

Reference: Little (1988), "A test of missing completely at random for multivariate data with missing values".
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
_MIN_LEVEL_ROWS = 10  # the indicator of a rarer level could separate the missing rows by chance
_SPARE_PREDICTORS = 2  # beyond what the rows allow, so that even a tiny table has a column to test against another
_SIGNIFICANCE = 0.01  # stricter than the usual 5%, so that few MCAR columns are called MAR
_PREDICTOR_SIGNIFICANCE = 0.05  # the usual level, since it only names predictors once the main test has passed
_LOGISTIC_C = 100  # a weak penalty: close to maximum likelihood, but finite under perfect separation
_MIN_LIKELIHOOD_RATIO = 1e-300  # keeps the logarithm finite
_COVARIANCE_RIDGE = 1e-9  # keeps exactly dependent columns from making the covariance singular
_EM_BUDGET = 3e7  # matrix cells over all iterations, which is a few seconds
_MIN_EM_ITERATIONS = 20  # whatever the budget, so that the estimates get away from their starting values
_MAX_EM_ITERATIONS = 1_000  # ends a small problem that converges slowly
_EM_TOLERANCE = 1e-7  # EM stops at a smaller change in the standardised estimates, which would not move the p-value
# A heap at the end of a range, as a sensor's limit leaves, is a sign of censoring.
_MIN_HEAP_SHARE = 0.03  # of the values; a few ties at an end are ordinary
_MIN_HEAP_RATIO = 5  # to the count of any neighbouring value, so that a column that just peaks at its end has no heap
_HEAP_NEIGHBOURS = 5  # several values are compared, since the very next one may be rare by chance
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
    missing_shares = {name: float(column.missing().mean()) for name, column in table.columns.items()}
    most_missing_first = sorted(
        (name for name in missing_shares if missing_shares[name] < 1), key=lambda name: -missing_shares[name]
    )
    tested = set([name for name in most_missing_first if missing_shares[name]][:_MAX_COLUMNS])
    designs = [_linear_design(table), _tail_design(table)] if tested else []
    columns = []
    for name in (name for name in table.columns if name in tested):
        p_value, predictors = min(_mar_test(table[name].missing(), design.without(name)) for design in designs)
        p_value = min(1.0, p_value * len(designs) * len(tested))  # Bonferroni
        columns.append(
            ColumnGaps(
                name=name,
                share=missing_shares[name],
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
    normal_scores = scipy.special.ndtri(np.column_stack([_quantile_ranks(column) for column in values.T]))
    return LittleTest(
        statistic=_littles_statistic(values, masks, patterns),
        df=df,
        p_value=float(scipy.special.chdtrc(df, _littles_statistic(normal_scores, masks, patterns))),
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
    rows_by_pattern = np.split(points[np.argsort(patterns, kind="stable")], np.cumsum(counts)[:-1])
    sums = np.array([rows.sum(axis=0) for rows in rows_by_pattern])
    mean, covariance = _expectation_maximisation(
        masks, counts, sums, np.array([rows.T @ rows for rows in rows_by_pattern])
    )
    differences = (sums / counts[:, None] - mean) * masks
    return float(np.einsum("j,ja,jab,jb->", counts, differences, _observed_inverses(covariance, masks), differences))


def _observed_inverses(covariance: Array, masks: Array) -> Array:
    """Return, for each pattern, the inverse of the observed columns' covariance, with zeros for the others."""
    both_observed = masks[:, :, None] & masks[:, None, :]
    identity = np.eye(len(covariance))
    return np.asarray(
        np.linalg.inv(np.where(both_observed, covariance + _COVARIANCE_RIDGE * identity, identity)) * both_observed
    )


def _expectation_maximisation(masks: Array, counts: Array, sums: Array, products: Array) -> tuple[Array, Array]:
    """Estimate a multivariate normal's mean and covariance (divisor n) from each pattern's sufficient statistics.

    Those are the pattern's number of rows, its column sums and its cross-products, with missing values as 0.
    """
    mean = np.zeros(masks.shape[1])
    covariance = np.eye(masks.shape[1])
    n = counts.sum()
    for _ in range(int(np.clip(_EM_BUDGET / products.size, _MIN_EM_ITERATIONS, _MAX_EM_ITERATIONS))):
        # E step: for each pattern, the coefficients that predict all columns' deviations from the observed ones.
        regressions = covariance @ _observed_inverses(covariance, masks)
        deviations = sums - counts[:, None] * mean
        scatter = products - sums[:, :, None] * mean - mean[:, None] * deviations[:, None, :]
        # M step: the change in the mean, and the new covariance, which includes what the regressions leave unexplained.
        shift = np.einsum("jab,jb->a", regressions, deviations) / n
        unexplained = covariance - np.einsum("j,jab->ab", counts / n, regressions) @ covariance
        explained = (regressions @ scatter @ regressions.transpose(0, 2, 1)).sum(axis=0) / n
        updated = explained + unexplained - np.outer(shift, shift)
        change = max(abs(shift).max(), abs(updated - covariance).max())
        mean = mean + shift
        covariance = (updated + updated.T) / 2
        if change < _EM_TOLERANCE:
            break
    return mean, covariance


def _linear_design(table: Table) -> _Design:
    """Return linear predictors: numbers and dates as they are, and indicators of each category's common levels."""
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
    """Return predictors for missingness at both tails of a column: its squared distance from the median, in ranks."""
    names = table.names_of("number", "datetime")[:_MAX_PREDICTORS]
    return _design([(name, (_quantile_ranks(table[name].values) - 0.5) ** 2) for name in names], len(table))


def _design(terms: list[tuple[str, Array]], n_rows: int) -> _Design:
    """Standardise as many terms as the rows can support. A term is a source column's name, and a predictor's values."""
    terms = terms[: min(_MAX_PREDICTORS, n_rows // _MIN_ROWS_PER_PREDICTOR + _SPARE_PREDICTORS)]
    matrix = np.array([values for _, values in terms]).reshape(-1, n_rows).T
    return _Design(standardised(matrix), np.array([name for name, _ in terms], dtype=object))


def _mar_test(is_missing: Array, design: _Design) -> tuple[float, list[str]]:
    """Regress missingness on the design. Return the likelihood-ratio test's p-value, and the predicting columns."""
    from sklearn.linear_model import LogisticRegression

    matrix, sources = design
    df = int(np.linalg.matrix_rank(matrix.T @ matrix, hermitian=True)) if matrix.size else 0
    if not df:
        return 1.0, []
    model = LogisticRegression(C=_LOGISTIC_C, solver="newton-cholesky").fit(matrix, is_missing)
    probabilities = model.predict_proba(matrix)[:, 1]
    share = is_missing.mean()
    likelihood_ratios = np.where(is_missing, probabilities / share, (1 - probabilities) / (1 - share))
    statistic = max(0, 2 * np.log(likelihood_ratios.clip(_MIN_LIKELIHOOD_RATIO)).sum())
    p_value = float(scipy.special.chdtrc(df, statistic))

    # Wald tests name the predictors, since they discount columns that merely correlate with the real cause.
    with_intercept = np.column_stack([np.ones(len(is_missing)), matrix])
    information = (with_intercept.T * (probabilities * (1 - probabilities))) @ with_intercept + np.eye(
        with_intercept.shape[1]
    ) / _LOGISTIC_C
    wald = model.coef_[0] ** 2 / np.linalg.inv(information).diagonal()[1:]
    corrected_level = _PREDICTOR_SIGNIFICANCE / len(wald)  # Bonferroni
    significant = [sources[n] for n in np.argsort(-wald) if scipy.special.chdtrc(1, wald[n]) < corrected_level]
    # Wald tests fail under perfect separation, and then the most correlated column is named.
    return p_value, list(dict.fromkeys(significant or [sources[abs((is_missing - share) @ matrix).argmax()]]))


def _heap_at_end(column: Column) -> float | None:
    """Return the column's minimum or maximum if unusually many values equal it. A heap at 0 is ordinary."""
    if column.kind != "number":
        return None
    values, counts = np.unique(sorted_present(column.values), return_counts=True)
    if len(values) <= _MIN_VALUES_FOR_HEAP:
        return None
    below_maximum, above_minimum = counts[-_HEAP_NEIGHBOURS - 1 : -1], counts[1 : _HEAP_NEIGHBOURS + 1]
    for end, nearest in ((-1, below_maximum), (0, above_minimum)):
        if counts[end] > max(_MIN_HEAP_SHARE * counts.sum(), _MIN_HEAP_RATIO * nearest.max()) and values[end] != 0:
            return float(values[end])
    return None
