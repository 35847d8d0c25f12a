"""The verdict on a pipeline, and advice that names a change of spec."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from service_core.documents.analysis import Diagnosis, Verdict
from service_core.documents.notices import Notice
from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.decomposition import smooth_loss
from service_core.evaluation.references import reference_model
from service_core.pipeline.evaluation_spec import Model
from service_core.pipeline.spec import FITTED_STEPS, Spec


def judge(train: float, validation: float, dummy: float, reference: float, variance: float) -> Verdict:
    if min(validation, reference) > 0.95 * dummy:
        return "overfit" if validation > 1.1 * dummy and train < 0.9 * dummy else "no_signal"
    if validation > 1.25 * reference and validation - reference > 0.01 * dummy:
        return "overfit" if variance >= (validation - reference) / 3 else "underfit"
    return "good"


def diagnose(
    spec: Spec, held: OutOfFold, variance: float, references: dict[str, float], notices: Sequence[Notice]
) -> Diagnosis:
    loss = smooth_loss(held.study)
    train, validation, dummy = (
        value or 0.0 for value in (held.train_mean(loss), held.mean(loss), held.baseline.mean(loss))
    )
    best, reference = min((references | {"dummy": dummy}).items(), key=lambda item: item[1])
    verdict = judge(train, validation, dummy, reference, variance)
    advice = list(_advice(verdict, spec))
    if verdict in ("underfit", "overfit") and best in ("linear", "boosting"):
        model = reference_model(best, held.study.layout.n_rows, held.study.n_classes)
        change = _piece(**_way_to_reference(spec, model))
        advice.insert(0, f"With {change} the loss was {reference:,.5g}, against {validation:,.5g} now.")
    if serious := [item.message for item in notices if item.severity == "serious"]:
        verdict = "suspect"
        advice = serious
    return Diagnosis(
        verdict=verdict,
        advice=advice,
        loss=loss,
        train_error=train,
        validation_error=validation,
        baseline_error=dummy,
        reference_error=reference,
        reference_model=best,
    )


def _way_to_reference(spec: Spec, model: Model) -> dict[str, Any]:
    """The keys in which a spec differs from a reference model under default preprocessing."""
    ours = spec.model_dump()
    theirs = Spec(model=model).model_dump()
    return {key: theirs[key] for key in (*FITTED_STEPS, "model") if ours[key] != theirs[key]}


def _piece(**keys: Any) -> str:
    return json.dumps(keys)


def _advice(verdict: Verdict, spec: Spec) -> Iterator[str]:
    model = spec.model
    assert model is not None
    if verdict == "good":
        curve = "see the learning curve" if spec.learning_curve else f"add {_piece(learning_curve={'points': 5})}"
        yield f"Further gains are likelier from better features or more rows than from tuning. For the latter, {curve}."
    elif verdict == "no_signal":
        yield (
            "No model beat the baseline, so tuning will not help. Check the `target`, and add `features` that bear on "
            f"it. If few of many columns matter, try {_piece(select={'method': 'k_best', 'k': 10})}."
        )
    elif verdict == "underfit":
        if change := _flexibility(model, more=True):
            yield f"Let the model fit more closely: {_piece(model={'method': model.method} | change)}."
        if model.method in ("linear", "ridge", "lasso", "logistic", "gradient_descent"):
            degree = max([1, *(rule.degree for rule in spec.active_rules("polynomial"))]) + 1
            yield f"Add curves and interactions: {_piece(polynomial={'degree': degree})}."
        if spec.active_rules("select"):
            yield f"Keep more features: {_piece(select={'method': 'none'})}."
        if not spec.active_rules("scaler"):
            yield f"Put the features on one scale: {_piece(scaler={'method': 'zscore'})}."
        if model.method != "boosting":
            yield f"Use a richer model: {_piece(model={'method': 'boosting'})}."
    else:
        if change := _flexibility(model, more=False):
            yield f"Regularise the model: {_piece(model={'method': model.method} | change)}."
        if degrees := [rule.degree for rule in spec.active_rules("polynomial") if rule.degree > 1]:
            yield f"Lower the degree: {_piece(polynomial={'degree': max(degrees) - 1})}."
        if len(spec.features or ()) > 10:
            yield f"Use fewer features: {_piece(select={'method': 'k_best', 'k': 10})}."
        yield f"More rows lower the variance. To see by how much, add {_piece(learning_curve={'points': 5})}."


def _flexibility(model: Model, *, more: bool) -> dict[str, Any]:
    """The parameters that move a model along the trade-off."""
    factor = 10 if more else 0.1
    if model.method in ("ridge", "lasso"):
        return {"alpha": model.alpha / factor or 1} if model.alpha > 1 or not more or model.method == "lasso" else {}
    if model.method in ("logistic", "svm"):
        return {"C": model.C * factor}
    if model.method == "knn":
        return {"n_neighbors": max(1, model.n_neighbors // 3) if more else max(10, model.n_neighbors * 3)}
    if model.method in ("tree", "forest"):
        return (
            {"max_depth": 2 * (model.max_depth or 10)}
            if more
            else {"min_samples_leaf": max(10, 3 * model.min_samples_leaf)}
        )
    if model.method == "boosting":
        return {"max_iter": model.max_iter * 3} if more else {"max_leaf_nodes": 4, "early_stopping": True}
    if model.method == "gradient_descent":
        return {"epochs": 10 * (model.epochs or 500)} if more else {"early_stopping": True}
    return {"method": "ridge", "alpha": 10} if model.method == "linear" and not more else {}
