"""Kernel ridge, exact and on random features."""

import numpy as np
import pytest
from pytest import approx
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

from service_core.models.kernel import KernelRidge
from service_core.steps.base import Context
from service_core.table import Column, Table


@pytest.mark.parametrize("n_components, tolerance", [(None, 1e-9), (200, 0.1), (4000, 0.03)])
def test_predictions_are_scikit_learns(n_components, tolerance):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.1, 300)
    weights = rng.uniform(0.5, 2, 300)
    train = Table({"a": Column("number", x[:, 0]), "b": Column("number", x[:, 1])}, np.arange(300), y, weights=weights)
    ours = KernelRidge(method="kernel", n_components=n_components).fit(train, Context()).predict(train)

    scaled = (x - x.mean(axis=0)) / x.var(axis=0).sum() ** 0.5
    kernel = rbf_kernel(scaled, gamma=0.5) + linear_kernel(scaled)
    offset = np.average(y, weights=weights)
    peer = kernel_ridge.KernelRidge(alpha=0.1, kernel="precomputed").fit(kernel, y - offset, weights)
    assert abs(ours - peer.predict(kernel) - offset).mean() == approx(0, abs=tolerance)
