"""Power transforms on columns that are hard to fit."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support import run


def test_a_power_of_a_column_of_few_values_leaves_it_alone():
    job = run(
        pd.DataFrame({"x": [1] * 50 + [2, 3]}), {"power": {"method": "yeo_johnson"}, "scaler": {"method": "none"}}
    )
    assert list(job.transform(pd.DataFrame({"x": [0, 1, 3]})).x) == approx([0, 1, 3])


@pytest.mark.parametrize("method", ["yeo_johnson", "box_cox"])
@pytest.mark.parametrize("side", [1, -1])
def test_a_power_goes_on_straight_where_it_would_steepen(method, side):
    values = 20 + side * np.array([*[0] * 90, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10])
    job = run(pd.DataFrame({"x": values}), {"power": {"method": method}})
    new = pd.DataFrame({"x": 20 - side * np.array([-1e-6, 0, 5, 10, 15])})
    ready = job.transform(new)
    assert abs(job.pipeline.steps[-2].columns["x"].power) == 5
    assert list(np.diff(ready.x) / np.diff(new.x)) == approx([np.diff(ready.x)[0] / np.diff(new.x)[0]] * 4, rel=1e-3)
    assert list(job.inverse_transform(ready).x) == approx(list(new.x))
