"""Every model does what its declared capabilities say, for each task that it supports."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from pytest import approx

from service_core.documents.base import Document
from service_core.models.base import Model
from service_core.pipeline.spec import AnyModel
from service_core.steps.base import Context
from service_core.table import Column, Table

SMALL = {"n_estimators": 5, "max_depth": 3, "epochs": 20, "alpha": 0.01}


def small_model(kind):
    (method,) = get_args(kind.model_fields["method"].annotation)
    return kind(method=method, **{name: value for name, value in SMALL.items() if name in kind.model_fields})


MODELS = [small_model(kind) for kind in get_args(AnyModel)]
MODELS += [model.changed(n_components=20) for model in MODELS if model.method == "kernel"]
CASES = [(model, 2 * (task == "classification")) for model in MODELS for task in model.tasks]
every_model = pytest.mark.parametrize("model, n_classes", CASES, ids=lambda value: getattr(value, "method", value))


def rows_at(x, y=None):
    return Table({"x": Column("number", np.asarray(x, dtype=float))}, np.arange(len(x)), y)


def training_rows(n_classes):
    x, noise = np.random.default_rng(0).normal(size=(2, 120))
    y = x + np.sin(3 * x) + noise
    return rows_at(x, (y > 0).astype(int) if n_classes else y)


def fit(model, train, n_classes):
    return model.fit(train, Context(n_classes=n_classes)).saved()


def test_a_model_has_no_capability_that_it_does_not_declare():
    names = Model.__class_vars__ - Document.__class_vars__ - {"fitted_classes", "tasks"}
    flags = {name: getattr(Model, name) for name in names}
    assert "takes_weights" in flags and not any(flags.values())


@every_model
def test_weights_move_the_predictions_if_and_only_if_it_takes_them(model, n_classes):
    train = training_rows(n_classes)
    weighted = replace(train, weights=np.where(train.y > 0, 1.8, 0.2))
    plain, tilted = (fit(model, rows, n_classes).predict(train) for rows in (train, weighted))
    rise = (tilted - plain).reshape(len(train), -1)[:, -1].mean()
    assert (rise > 1e-3) if model.takes_weights else (rise == 0)


@every_model
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_it_fits_missing_values_if_and_only_if_it_allows_them(model, n_classes):
    train = training_rows(n_classes)
    train["x"].values[::10] = np.nan
    try:
        works = np.isfinite(fit(model, train, n_classes).predict(train)).all()
    except Exception:
        works = False
    assert works == model.allows_missing


@every_model
def test_its_scores_form_a_sloping_line_if_and_only_if_it_is_linear(model, n_classes):
    predicted = fit(model, training_rows(n_classes), n_classes).predict(rows_at(np.linspace(-1, 1, 9)))
    steps = np.diff(np.log(predicted[:, 1].clip(1e-9) / predicted[:, 0].clip(1e-9)) if n_classes else predicted)
    assert (steps[0] > 0 and np.allclose(steps, steps[0])) == model.is_linear


@every_model
def test_it_gives_a_variance_if_it_has_a_formula(model, n_classes):
    if model.has_variance_formula:
        assert model.variance_by_formula(training_rows(n_classes), Context(n_classes=n_classes)).value > 0
    else:
        assert model.leave_one_out_penalty is None


@every_model
def test_what_it_saves_is_declared_and_survives_json(model, n_classes):
    train = training_rows(n_classes)
    saved = fit(model, train, n_classes)
    assert type(saved) in model.fitted_classes
    assert type(saved).model_validate_json(saved.model_dump_json()).predict(train) == approx(saved.predict(train))
