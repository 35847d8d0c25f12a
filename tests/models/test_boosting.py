"""Boosting on rare classes and rare values."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from service_core.models.boosting import Boosting
from service_core.steps.base import Context
from service_core.table import Column, Table


def table_of(matrix, y=None):
    columns = {f"x{n}": Column("number", values.astype(float)) for n, values in enumerate(matrix.T)}
    return Table(columns, np.arange(len(matrix)), y)


@pytest.mark.parametrize(
    "shares, n_rows", [(np.array([0.998, 0.002]), 20_000), (0.85 ** np.arange(30), 2_000)], ids=["rare", "uneven"]
)
def test_the_default_beats_guessing_on_rare_classes(shares, n_rows):
    rng = np.random.default_rng(0)
    shares = shares / shares.sum()
    y = np.r_[np.arange(len(shares)), rng.choice(len(shares), 2 * n_rows, p=shares)]
    x = rng.normal(size=(len(y), 6)) + rng.choice([-0.7, 0.7], (len(shares), 6))[y]
    model = Boosting(method="boosting", max_iter=15, early_stopping=False)
    fit = model.fit(table_of(x[:n_rows], y[:n_rows]), Context(n_classes=len(shares)))
    loss = log_loss(y[n_rows:], fit.predict(table_of(x[n_rows:])), labels=range(len(shares)))
    assert loss < -np.log(shares[y[n_rows:]]).mean()


@pytest.mark.parametrize("usual, rare", [(0, 1), (1, 2), ("continuous", np.nan)])
def test_values_on_25_rows_of_200_000_are_learned(usual, rare):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200_000, 10)) if usual == "continuous" else np.full((200_000, 10), float(usual))
    rows = rng.permutation(len(x))[:250]
    x[rows, np.arange(250) % 10] = rare
    y = np.isin(np.arange(len(x)), rows) * 50.0
    model = Boosting(method="boosting", max_iter=1, learning_rate=1, early_stopping=False)
    assert model.fit(table_of(x, y), Context()).saved().predict(table_of(x[rows])).min() > 40
