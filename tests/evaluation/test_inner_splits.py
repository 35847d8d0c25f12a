"""Splits within a fit keep together what the job's own split does."""

import numpy as np
import pandas as pd
import pytest

from tests.support import QUICK, run

BY_SUBJECT = {"strategy": "group", "column": "subject"}


def subjects(seed=0):
    """Each subject has a badge, a height and an effect of its own, none of which tells anything about the next one."""
    rng = np.random.default_rng(seed)
    subject = np.arange(900) // 15
    table = pd.DataFrame({"subject": subject, "badge": [f"b{n}" for n in subject], "x": rng.normal(size=900)})
    effects = rng.normal(size=60)[subject]
    return table.assign(height=rng.normal(size=60)[subject], y=2 * table.x + effects, sick=effects > 0)


def test_target_encoding_does_not_learn_a_subject_from_its_own_rows():
    spec = {"target": "y", "features": ["x", "badge"], "split": BY_SUBJECT | {"test_size": 0.2}}
    train = run(subjects(), spec | {"encode": {"method": "target"}} | QUICK).data("train")
    assert np.corrcoef(train.badge, train.y - 2 * subjects().x[train.index])[0, 1] < 0.1


@pytest.mark.parametrize(
    "model",
    [{"method": "boosting", "early_stopping": True}, {"method": "svm", "gamma": 3000}],
    ids=lambda model: model["method"],
)
def test_a_model_that_can_only_recognise_subjects_stays_unsure_of_new_ones(model):
    spec = {"target": "sick", "features": ["height"], "split": BY_SUBJECT, "model": model}
    assert run(subjects(), spec | QUICK).result.cv.scores["brier"].mean < 0.3


def test_early_stopping_in_time_is_judged_by_the_latest_rows():
    table = pd.DataFrame({"day": np.arange(500), "x": np.arange(500) % 7, "y": 100.0 * (np.arange(500) >= 360)})
    model = {"method": "gradient_descent", "early_stopping": True}
    split = {"strategy": "time", "column": "day", "folds": None, "test_size": 0.2}
    curve = run(
        table, {"target": "y", "task": "regression", "features": ["x"], "model": model, "split": split}
    ).result.training_curve
    assert (curve.train[-1], curve.validation[-1]) == pytest.approx((0, 100**2))
