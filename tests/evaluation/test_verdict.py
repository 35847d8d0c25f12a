import json
import re

import numpy as np
import pytest

from tests.support import QUICK, curve, run

KFOLD = {"target": "y", "split": {"strategy": "kfold"}}
WAVE = curve(np.cos, 0.3)
NOISY_WAVE = curve(np.cos, 0.7)
LINE = curve(np.negative, 1)
WIDE_LINE = LINE[:100].assign(**{f"z{n}": np.random.default_rng(n).normal(size=100) for n in range(50)})


def diagnosis(table, model):
    return run(table, KFOLD | {"model": model}).result.bias_variance.diagnosis


@pytest.mark.parametrize(
    "table, method, verdict",
    [
        (WAVE, "linear", "underfit"),
        (NOISY_WAVE, "tree", "overfit"),
        (LINE, "linear", "good"),
        (curve(np.zeros_like, 1), "ridge", "no_signal"),
        (curve(np.zeros_like, 1), "tree", "overfit"),
        (curve(np.negative, 0), "linear", "suspect"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_verdict(table, method, verdict):
    assert diagnosis(table, {"method": method}).verdict == verdict


@pytest.mark.parametrize(
    "table, model",
    [
        (LINE, {"method": "ridge", "alpha": 1000}),
        (LINE, {"method": "lasso", "alpha": 1.5}),
        (WIDE_LINE, {"method": "lasso", "alpha": 0.01}),
        (WAVE, {"method": "knn", "n_neighbors": 150}),
        (NOISY_WAVE, {"method": "knn", "n_neighbors": 1}),
        (WAVE, {"method": "tree", "max_depth": 1}),
        (NOISY_WAVE, {"method": "tree"}),
        (WAVE, {"method": "svm", "C": 0.005}),
        (WAVE, {"method": "boosting", "max_iter": 3}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_advice_on_the_models_own_parameters_lowers_the_loss(table, model):
    found = diagnosis(table, model)
    changes = [json.loads(re.search("{.*}", advice)[0]) for advice in found.advice]
    tuned = [change for change in changes if change.get("model", {}).get("method") == model["method"]]
    losses = [run(table, KFOLD | change | QUICK).result.cv.scores["mse"].mean for change in tuned]
    assert max(losses) < found.validation_error
