"""How often bounds and intervals hold the truth, and how often pure noise is called good, in simulations."""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

import foldwise

RUNS = 200


def as_table(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def normal_noise(n, rng):
    x = rng.normal(size=(n, 3))
    return as_table(x, x[:, 0] - x[:, 1] + rng.normal(size=n)), 1


def skewed_noise(n, rng):
    x = rng.normal(size=(n, 3))
    return as_table(x, x[:, 0] - x[:, 1] + rng.gamma(4, 0.5, n)), 1


def even_classes(n, rng, offset=0):
    x = rng.normal(size=(n, 3))
    chances = special.expit(1.5 * x[:, 0] + offset)
    on_average = special.expit(1.5 * np.random.default_rng(0).normal(size=100_000) + offset)
    y = 1 * (rng.random(n) < chances)
    return as_table(x, y), (on_average * (1 - on_average)).mean()


def rare_class(n, rng):
    """About 8% of the rows."""
    return even_classes(n, rng, -3.2)


def one_run(draw, n_rows, seed):
    """Whether the noise bound holds, and each metric's interval. The truth is the folds' models' score on new rows."""
    rng = np.random.default_rng(seed)
    table, noise = draw(n_rows, rng)
    if table.y.nunique() < 2:
        return {}
    spec = {"target": "y", "split": {"strategy": "kfold"}, "seed": seed}
    job = foldwise.run(table, spec, processes=1)
    holds = {"noise": job.result.bias_variance.decomposition.noise_at_most >= noise}
    fresh, _ = draw(20_000, rng)
    folds = job.held_out_predictions().fold
    quick = {"target": "y", "split": {"folds": None}}
    new_rows = foldwise.read(fresh)
    truths = [foldwise.run(table[folds != n], quick, test=new_rows, processes=1).result.test.scores for n in range(5)]
    for name, scores in job.result.cv.scores.items():
        values = [each[name] for each in truths if each[name] is not None]
        if scores.interval and values:
            holds[name] = scores.interval[0] - 1e-12 <= np.mean(values) <= scores.interval[1] + 1e-12
    return holds


def verdict_on_noise(n_rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=n_rows) if seed % 2 else np.arange(n_rows) % 4 == 0
    table = as_table(rng.normal(size=(n_rows, 1 + seed % 7)), y)
    return foldwise.run(table, {"target": "y"}, processes=1).result.bias_variance.diagnosis.verdict


if __name__ == "__main__":
    print(
        "\n| Data | Rows | Noise bound holds | Intervals cover, on average | The worst metric |\n|---|---|---|---|---|"
    )
    for draw in (normal_noise, skewed_noise, even_classes, rare_class):
        for n_rows in (100, 500):
            shares = pd.DataFrame(Parallel(-1)(delayed(one_run)(draw, n_rows, seed) for seed in range(RUNS))).mean()
            metrics = shares.drop("noise").astype(float)
            name = draw.__name__.replace("_", " ")
            worst = f"{metrics.idxmin()}, {metrics.min():.0%}"
            print(f"| {name} | {n_rows} | {shares.noise:.0%} | {metrics.mean():.0%} | {worst} |")
    verdicts = Parallel(-1)(delayed(verdict_on_noise)(n, seed) for n in (40, 200, 1000) for seed in range(RUNS))
    print(f"\nVerdicts on pure noise: {pd.Series(verdicts).value_counts().to_dict()}")
