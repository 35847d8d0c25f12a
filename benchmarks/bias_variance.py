"""The variance estimate against the simulated truth, beside mlxtend's `bias_variance_decomp`.

The truth is the variance of predictions at fresh points over many fresh training sets of a fold's size. Each estimator
sees a single sample, and its figure is the mean over several such samples.
python benchmarks/bias_variance.py [samples]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from mlxtend.evaluate import bias_variance_decomp
from scipy import signal, special, stats
from sklearn import ensemble, linear_model, neighbors, svm, tree
from sklearn.datasets import make_friedman1
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise

ROWS, FOLD_ROWS, TRAINING_SETS, GROUP_ROWS = 400, 320, 400, 8


def friedman(n, rng):
    return make_friedman1(n, noise=1, random_state=rng.integers(2**31))


def sine(n, rng):
    x = rng.uniform(0, 2 * np.pi, (n, 1))
    return x, np.sin(x[:, 0]) + rng.normal(0, 0.5, n)


def wide(n, rng):
    x = rng.normal(size=(n, 120))
    return x, x[:, :10].sum(axis=1) + rng.normal(0, 2, n)


def two_classes(n, rng):
    x = rng.normal(size=(n, 5))
    return x, (rng.random(n) < special.expit(1.5 * x[:, 0] - x[:, 1] + x[:, 2] * x[:, 3])).astype(int)


def three_classes(n, rng):
    x = rng.normal(size=(n, 4))
    return x, (rng.random((n, 1)) > special.softmax(1.5 * x[:, :3], axis=1).cumsum(axis=1)).sum(axis=1)


def grouped(n, rng):
    """Subjects of 8 rows that share most of their features and an effect of their own."""
    x = rng.normal(size=(n // GROUP_ROWS, 4)).repeat(GROUP_ROWS, axis=0) + rng.normal(0, 0.5, (n, 4))
    return x, x[:, 0] - x[:, 1] + rng.normal(size=n // GROUP_ROWS).repeat(GROUP_ROWS) + rng.normal(0, 0.5, n)


MODELS = {
    "linear": (linear_model.LinearRegression, None),
    "ridge": (linear_model.Ridge, None),
    "logistic": (None, linear_model.LogisticRegression),
    "knn": (neighbors.KNeighborsRegressor, neighbors.KNeighborsClassifier),
    "tree": (tree.DecisionTreeRegressor, tree.DecisionTreeClassifier),
    "forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
    "boosting": (ensemble.HistGradientBoostingRegressor, None),
    "svm": (svm.SVR, None),
}
CASES = [
    (friedman, "linear", {}),
    (friedman, "knn", {}),
    (friedman, "tree", {}),
    (friedman, "tree", {"max_depth": 3}),
    (friedman, "forest", {"n_estimators": 15}),
    (friedman, "svm", {}),
    (sine, "ridge", {}),
    (sine, "knn", {"n_neighbors": 1}),
    (sine, "knn", {"n_neighbors": 25}),
    (wide, "linear", {}),
    (two_classes, "logistic", {}),
    (two_classes, "knn", {"n_neighbors": 15}),
    (two_classes, "tree", {}),
    (three_classes, "logistic", {}),
    (grouped, "ridge", {}),
    (grouped, "knn", {"n_neighbors": 15}),
    (friedman, "boosting", {"max_iter": 40}),
    (friedman, "forest", {}),
    (two_classes, "forest", {}),
]
ZERO_ONE_CASES = [(two_classes, "knn", {"n_neighbors": 1}), (two_classes, "tree", {}), (three_classes, "tree", {})]


class Scores:
    """A pipeline whose `predict` gives one class's probability, so that mlxtend's squared loss is the Brier score."""

    def __init__(self, estimator, label=None):
        self.pipeline, self.label = make_pipeline(StandardScaler(), estimator), label

    def fit(self, x, y):
        self.pipeline.fit(x, y)
        return self

    def predict(self, x):
        return self.pipeline.predict(x) if self.label is None else self.pipeline.predict_proba(x)[:, self.label]


def our_variance(x, y, method, settings, seed, column=None, **spec):
    """`column` is the split's strategy and the values that it goes by."""
    table, split = pd.DataFrame(x).add_prefix("x").assign(y=y), {"strategy": "kfold"}
    if column:
        table["by"] = column[1]
        split = {"strategy": column[0], "column": "by"}
    task = "classification" if y.dtype.kind == "i" else "regression"
    features = [name for name in table if name.startswith("x")]
    spec |= {"target": "y", "task": task, "features": features, "split": split, "seed": seed}
    job = foldwise.run(table, spec | {"model": {"method": method} | settings}, processes=1)
    return job.result.bias_variance.decomposition.variance


def smooth_case(number, samples):
    (draw, method, settings), rng = CASES[number], np.random.default_rng(number)
    labels = {two_classes: [1], three_classes: [0, 1, 2]}.get(draw, [None])
    models = [Scores(MODELS[method][label is not None](**settings), label) for label in labels]
    points, _ = draw(2000, rng)
    sets = [draw(FOLD_ROWS, rng) for _ in range(TRAINING_SETS)]
    truth = sum(np.var([m.fit(*rows).predict(points) for rows in sets], axis=0, ddof=1).mean() for m in models)

    ours, theirs = [], []
    column = ("group", np.arange(ROWS) // GROUP_ROWS) if draw is grouped else None
    for seed in range(samples):
        x, y = draw(ROWS, rng)
        ours.append(our_variance(x, y, method, settings, seed, column))
        # mlxtend trains on a fold's worth of the same rows, and is given fresh test rows for free.
        rows = (x[:FOLD_ROWS], y[:FOLD_ROWS], *draw(200, rng))
        theirs.append(sum(bias_variance_decomp(m, *rows, "mse", 50, seed)[2] for m in models))
    return row(draw.__name__, method, settings, truth, ours, theirs)


def zero_one_case(number, samples):
    """The truth is Domingos's net variance: the error of one fit, less that of the vote of all fits."""
    (draw, method, settings), rng = ZERO_ONE_CASES[number], np.random.default_rng(100 + number)
    model = make_pipeline(StandardScaler(), MODELS[method][1](**settings))
    points, actual = draw(10_000, rng)
    votes = np.array([model.fit(*draw(FOLD_ROWS, rng)).predict(points) for _ in range(TRAINING_SETS)])
    truth = (votes != actual).mean() - (stats.mode(votes).mode != actual).mean()
    ours, theirs = [], []
    for seed in range(samples):
        x, y = draw(ROWS, rng)
        ours.append(our_variance(x, y, method, settings, seed, bias_variance={"loss": "zero_one"}))
        error, bias, _ = bias_variance_decomp(
            model, x[:FOLD_ROWS], y[:FOLD_ROWS], *draw(1000, rng), "0-1_loss", 50, seed
        )
        theirs.append(error - bias)
    return row(f"{draw.__name__}, zero-one", method, settings, truth, ours, theirs)


def time_case(memory, samples):
    """Features and noise follow their own past by `memory`. The truth is the mean over the folds' training sizes."""
    rng = np.random.default_rng(200)

    def draw(n):
        series = signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], rng.normal(size=(n + 100, 4)), axis=0)[100:]
        return series[:, :3], series[:, 0] - series[:, 1] + series[:, 3]

    points = rng.normal(size=(2000, 3))
    model = Scores(linear_model.Ridge())
    sizes = [len(past) for past, _ in TimeSeriesSplit(5).split(np.arange(ROWS))]
    fits = [[model.fit(*draw(size)).predict(points) for _ in range(TRAINING_SETS)] for size in sizes]
    truth = np.var(fits, axis=1, ddof=1).mean()
    ours = [our_variance(*draw(ROWS), "ridge", {}, seed, ("time", np.arange(ROWS))) for seed in range(samples)]
    return row(f"time, autocorrelation {memory}", "ridge", {}, truth, ours, [np.nan])


def row(data, method, settings, truth, ours, theirs):
    model = ", ".join([method, *(f"{key} {value}" for key, value in settings.items())])
    return (
        data.replace("_", " "),
        model,
        truth,
        np.mean(ours) / truth,
        np.std(ours, ddof=1) / truth,
        np.mean(theirs) / truth,
    )


def quietly(measure, *arguments):
    warnings.simplefilter("ignore")
    return measure(*arguments)


if __name__ == "__main__":
    n_samples = int(sys.argv[1]) if sys.argv[1:] else 20
    cases = [(smooth_case, n) for n in range(len(CASES))] + [(zero_one_case, n) for n in range(len(ZERO_ONE_CASES))]
    cases += [(time_case, memory) for memory in (0, 0.5, 0.9)]
    results = Parallel(-1)(delayed(quietly)(*case, n_samples) for case in cases)
    print("| Data | Model | True variance | foldwise / truth | SD of one estimate | mlxtend / truth |")
    print("|---|---|---|---|---|---|")
    for data, model, truth, ours, spread, theirs in results:
        print(f"| {data} | {model} | {truth:.3g} | {ours:.2f} | {spread:.2f} | {theirs:.2f} |".replace("nan", "–"))
    for name, position in (("foldwise", 3), ("mlxtend", 5)):
        misses = np.array([abs(each[position] - 1) for each in results[:-3]])
        print(
            f"\n{name}, time apart: within 15% in {(misses <= 0.15).sum()} of {len(misses)}; mean {misses.mean():.1%}"
        )
