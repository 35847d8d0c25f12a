"""Why values are missing: Little's test for MCAR, and a logistic regression for each column's gaps."""

import numpy as np
import scipy

from service_core.documents.profile import ColumnGaps, LittleTest, Missingness
from service_core.steps.statistics import sorted_present, standardised
from service_core.table import Array, Column, Table

_MOST_COLUMNS = 40
_MOST_PREDICTORS = 80
_SIGNIFICANCE = 0.01
_NOTE = (
    "No test proves that values are missing completely at random, and data alone cannot show that a value is missing "
    "because of what it would have been (MNAR). Think about how the data were collected, and look for `piles_up_at`, "
    "a sign that values beyond a limit were not recorded. Where in doubt, impute with `indicator`. "
    f"The tests cover up to {_MOST_COLUMNS} columns, those with the most gaps first."
)


def describe_missingness(table: Table) -> Missingness:
    shares = {name: float(column.missing().mean()) for name, column in table.columns.items()}
    by_gaps = sorted((name for name in shares if shares[name] < 1), key=lambda name: -shares[name])
    varied = [name for name in by_gaps if table[name].kind == "number" and np.ptp(table[name].present()) > 0]
    tested = set([name for name in by_gaps if shares[name]][:_MOST_COLUMNS])
    design, owners = _predictors(table) if tested else (np.empty(0), np.empty(0))
    columns = []
    for name in (name for name in table.columns if name in tested):
        p_value, predictors = _explain_gaps(table[name].missing(), design[:, owners != name], owners[owners != name])
        p_value = min(1.0, p_value * len(tested))
        columns.append(
            ColumnGaps(
                name=name,
                share=shares[name],
                mechanism="mar" if p_value < _SIGNIFICANCE else "consistent_with_mcar",
                p_value=p_value,
                predictors=predictors if p_value < _SIGNIFICANCE else [],
                piles_up_at=_pile_up(table[name]),
            )
        )
    little = littles_test(table.only(name for name in table.columns if name in varied[:_MOST_COLUMNS]))
    return Missingness(little=little, columns=columns, note=_NOTE)


def littles_test(table: Table) -> LittleTest | None:
    gaps = np.isnan(table.matrix())
    points = np.where(gaps, np.nan, standardised(table.matrix()))[~gaps.all(axis=1)]
    if not len(points):
        return None
    masks, which = np.unique(~np.isnan(points), axis=0, return_inverse=True)
    df = int(masks.sum()) - points.shape[1]
    if df <= 0:
        return None
    blocks = np.split(np.nan_to_num(points[np.argsort(which, kind="stable")]), np.cumsum(np.bincount(which))[:-1])
    counts, sums = np.array([len(block) for block in blocks]), np.array([block.sum(axis=0) for block in blocks])
    mean, covariance = _expectation_maximisation(masks, counts, sums, np.array([block.T @ block for block in blocks]))
    differences = (sums / counts[:, None] - mean) * masks
    statistic = float(
        np.einsum("j,ja,jab,jb->", counts, differences, _observed_inverses(covariance, masks), differences)
    )
    p_value = float(scipy.special.chdtrc(df, statistic))
    return LittleTest(statistic=statistic, df=df, p_value=p_value, patterns=len(masks), columns=list(table.columns))


def _observed_inverses(covariance: Array, masks: Array) -> Array:
    """For each pattern, the inverse of the observed columns' covariance, with zeros for the others."""
    both = masks[:, :, None] & masks[:, None, :]
    identity = np.eye(len(covariance))
    # The small ridge keeps exactly dependent columns from making it singular.
    return np.asarray(np.linalg.inv(np.where(both, covariance + 1e-9 * identity, identity)) * both)


def _expectation_maximisation(masks: Array, counts: Array, sums: Array, products: Array) -> tuple[Array, Array]:
    """The normal model's mean and covariance (divisor n), from each pattern's sums and sums of products."""
    mean = np.zeros(masks.shape[1])
    covariance = np.eye(masks.shape[1])
    n = counts.sum()
    for _ in range(int(np.clip(3e8 / (products.size * 10), 20, 1000))):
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
        if change < 1e-7:
            break
    return mean, covariance


def _predictors(table: Table) -> tuple[Array, Array]:
    """Z-scored numbers and the common levels of categories, with the column that each came from."""
    values = []
    owners = []
    for name, column in table.columns.items():
        if column.kind == "category":
            counts = column.level_counts()
            # The commonest level is the reference, and rare levels would only add noise.
            for code in [code for code in np.argsort(-counts)[1:8] if counts[code] >= 10]:
                values.append(np.where(column.missing(), counts[code] / counts.sum(), column.values == code))
                owners.append(name)
        elif column.kind != "text":
            values.append(column.values)
            owners.append(name)
    most = min(_MOST_PREDICTORS, len(table) // 10 + 2)
    return standardised(np.array(values[:most]).reshape(-1, len(table)).T), np.array(owners[:most], dtype=object)


def _explain_gaps(gaps: Array, design: Array, owners: Array) -> tuple[float, list[str]]:
    from sklearn.linear_model import LogisticRegression

    df = int(np.linalg.matrix_rank(design.T @ design, hermitian=True)) if design.size else 0
    if not df:
        return 1.0, []
    chances = LogisticRegression(C=100, solver="newton-cholesky").fit(design, gaps).predict_proba(design)[:, 1]
    share = gaps.mean()
    gain = np.log(np.where(gaps, chances / share, (1 - chances) / (1 - share)).clip(1e-300)).sum()
    p_value = float(scipy.special.chdtrc(df, max(0, 2 * gain)))

    # Predictors by Wald tests, which discount columns that merely correlate with the real cause.
    full = np.column_stack([np.ones(len(gaps)), design])
    information = (full.T * (chances * (1 - chances))) @ full + 0.01 * np.eye(full.shape[1])
    weights = np.linalg.lstsq(full, scipy.special.logit(chances.clip(1e-12, 1 - 1e-12)), rcond=1e-9)[0]
    wald = (weights**2 / np.linalg.inv(information).diagonal())[1:]
    strong = [owners[n] for n in np.argsort(-wald) if scipy.special.chdtrc(1, wald[n]) < 0.05 / len(wald)]
    # Wald tests fail when a column predicts the gaps perfectly; the plain correlation does not.
    return p_value, list(dict.fromkeys(strong or [owners[abs((gaps - share) @ design).argmax()]]))


def _pile_up(column: Column) -> float | None:
    if column.kind != "number":
        return None
    values, counts = np.unique(sorted_present(column.values), return_counts=True)
    for end, inner in ((-1, counts[-6:-1]), (0, counts[1:6])) if len(values) > 20 else ():
        if counts[end] > max(0.03 * counts.sum(), 5 * inner.max()) and values[end] != 0:
            return float(values[end])
    return None
