"""The variance estimate against the simulated truth, beside mlxtend's `bias_variance_decomp`.

The truth is the variance of predictions at fresh points over many fresh training sets. Each estimator sees a single
sample, and its figure is the mean over several such samples. python benchmarks/bias_variance.py [samples]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from mlxtend.evaluate import bias_variance_decomp
from scipy import special
from sklearn import ensemble, linear_model, neighbors, svm, tree
from sklearn.datasets import make_friedman1
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from service_core import notebook

ROWS, TRAINING_SETS, GROUP_ROWS = 400, 150, 8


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
    "forest": (ensemble.RandomForestRegressor, None),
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
]


class Scores:
    """A pipeline whose `predict` gives one class's probability, so that mlxtend's squared loss is the Brier score."""

    def __init__(self, estimator, label=None):
        self.pipeline, self.label = make_pipeline(StandardScaler(), estimator), label

    def fit(self, x, y):
        self.pipeline.fit(x, y)
        return self

    def predict(self, x):
        return self.pipeline.predict(x) if self.label is None else self.pipeline.predict_proba(x)[:, self.label]


def measure(number, samples):
    warnings.simplefilter("ignore")
    (draw, method, settings), rng = CASES[number], np.random.default_rng(number)
    labels = {two_classes: [1], three_classes: [0, 1, 2]}.get(draw, [None])
    models = [Scores(MODELS[method][label is not None](**settings), label) for label in labels]
    points, _ = draw(2000, rng)
    sets = [draw(ROWS, rng) for _ in range(TRAINING_SETS)]
    truth = sum(np.var([m.fit(*rows).predict(points) for rows in sets], axis=0, ddof=1).mean() for m in models)

    ours, theirs = [], []
    for seed in range(samples):
        x, y = draw(ROWS, rng)
        table, split = pd.DataFrame(x).add_prefix("x").assign(y=y), {"strategy": "kfold", "folds": 10}
        if draw is grouped:
            table["subject"] = np.arange(ROWS) // GROUP_ROWS
            split |= {"strategy": "group", "column": "subject"}
        task = "regression" if labels == [None] else "classification"
        spec = {"target": "y", "task": task, "model": {"method": method} | settings, "split": split, "seed": seed}
        ours.append(notebook.run(table, spec, processes=1).result.bias_variance.decomposition.variance)
        # mlxtend trains on the same rows, and is given fresh test rows for free.
        theirs.append(sum(bias_variance_decomp(m, x, y, *draw(200, rng), "mse", 50, seed)[2] for m in models))
    return truth, np.mean(ours) / truth, np.std(ours, ddof=1) / truth, np.mean(theirs) / truth


if __name__ == "__main__":
    n_samples = int(sys.argv[1]) if sys.argv[1:] else 10
    results = np.array(Parallel(-1)(delayed(measure)(number, n_samples) for number in range(len(CASES))))
    print("| Data | Model | True variance | foldwise / truth | SD of one estimate | mlxtend / truth |")
    print("|---|---|---|---|---|---|")
    for (draw, method, settings), (truth, ours, spread, theirs) in zip(CASES, results, strict=True):
        model = ", ".join([method, *(f"{key} {value}" for key, value in settings.items())])
        print(
            f"| {draw.__name__.replace('_', ' ')} | {model} | {truth:.3g} | {ours:.2f} | {spread:.2f} | {theirs:.2f} |"
        )
    for name, ratios in (("foldwise", results[:, 1]), ("mlxtend", results[:, 3])):
        misses = abs(ratios - 1)
        print(
            f"\n{name}: within 15% in {(misses <= 0.15).sum()} of {len(CASES)}; off by {misses.mean():.1%} on average"
        )
