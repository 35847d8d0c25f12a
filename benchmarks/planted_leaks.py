"""Realistic leaks to plant in a real table. Each function returns the leaking column, or None if it does not apply."""

import numpy as np
import pandas as pd


def _in_outcome(y, rng):
    """Mark 50 to 95% of the rows of the second largest class, and 0.1% of the others, as late corrections do."""
    outcome = y.value_counts().index[1]
    return rng.random(len(y)) < np.where(y == outcome, rng.uniform(0.5, 0.95), 0.001)


def closing_reason(rows, y, rng):
    reasons = rng.choice(["price", "moved", "service", "other"], len(y))
    return np.where(_in_outcome(y, rng), reasons, rng.choice([None, "still open"]))


def closing_date(rows, y, rng):
    dates = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(700, size=len(y)), "D")
    return dates.where(_in_outcome(y, rng))


def refund(rows, y, rng):
    return np.where(_in_outcome(y, rng), rng.gamma(2, 50, len(y)).round(2), 0)


def relabelled(rows, y, rng):
    """The class under other labels, with 1 to 6% of the rows drawn again at random."""
    codes = pd.factorize(y)[0]
    codes = np.where(rng.random(len(y)) < rng.uniform(0.01, 0.06), rng.permutation(codes), codes)
    return [f"status {code}" for code in codes]


def noisy_copy(rows, y, rng):
    """The target in other units, with noise of 2 to 15% of its standard deviation."""
    return 1.2 * (y + rng.normal(0, rng.uniform(0.02, 0.15) * y.std(), len(y)))


def commission(rows, y, rng):
    """About 3% of the target, varying by 2 to 8% of that."""
    return 0.03 * y * rng.normal(1, rng.uniform(0.02, 0.08), len(y)) if y.std() > 0.3 * y.mean() else None


def per_unit(rows, y, rng):
    """The target divided by a feature and rounded to four digits, as a price per square foot is."""
    numbers = rows.select_dtypes("number")
    divisors = [name for name in numbers if numbers[name].min() > 0 and numbers[name].nunique() > 10]
    return (y / rows[rng.choice(divisors)]).map(lambda value: float(f"{value:.4g}")) if divisors else None


PLANTERS = {
    "classification": [closing_reason, closing_date, refund, relabelled],
    "regression": [noisy_copy, commission, per_unit],
}
