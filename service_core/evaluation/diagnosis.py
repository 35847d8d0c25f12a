"""The verdict on a pipeline, and advice that names a change of spec."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from service_core.documents.analysis import Diagnosis, Verdict
from service_core.documents.notices import Notice
from service_core.evaluation.cross_validation import OutOfFold
from service_core.evaluation.plan import Candidate
from service_core.evaluation.references import reference_candidates
from service_core.pipeline.spec import FITTED_STEPS, Spec
from service_core.steps.polynomial import PolynomialRule


def judge(train: float, validation: float, dummy: float, reference: float, variance: float) -> Verdict:
    if min(validation, reference) > 0.95 * dummy:
        return "overfit" if validation > 1.1 * dummy and train < 0.9 * dummy else "no_signal"
    if validation > 1.25 * reference and validation - reference > 0.01 * dummy:
        return "overfit" if variance >= (validation - reference) / 3 else "underfit"
    return "good"


def diagnose(
    candidate: Candidate, held: OutOfFold, variance: float, references: dict[str, OutOfFold], notices: Sequence[Notice]
) -> Diagnosis:
    loss = held.plan.smooth_loss
    train = held.train_mean(loss) or 0.0
    validation = held.mean(loss) or 0.0
    losses = {name: other.mean(loss) or 0.0 for name, other in (references | {"dummy": held.baseline}).items()}
    best = min(losses, key=losses.__getitem__)
    verdict = judge(train, validation, losses["dummy"], losses[best], variance)
    advice = list(_advice(verdict, candidate))
    if verdict in ("underfit", "overfit") and best in references:
        change = _piece(**_differences(candidate.spec, reference_candidates(held.plan)[best].spec))
        advice.insert(0, f"With {change} the loss was {losses[best]:,.5g}, against {validation:,.5g} now.")
    if serious := [item.message for item in notices if item.severity == "serious"]:
        verdict = "suspect"
        advice = serious
    return Diagnosis(
        verdict=verdict,
        advice=advice,
        loss=loss,
        train_error=train,
        validation_error=validation,
        baseline_error=losses["dummy"],
        reference_error=losses[best],
        reference_model=best,
    )


def _differences(spec: Spec, other: Spec) -> dict[str, Any]:
    ours, theirs = spec.model_dump(), other.model_dump()
    return {key: theirs[key] for key in (*FITTED_STEPS, "model") if ours[key] != theirs[key]}


def _piece(**keys: Any) -> str:
    return json.dumps(keys)


def _advice(verdict: Verdict, candidate: Candidate) -> Iterator[str]:
    spec = candidate.spec
    model = candidate.model
    degree = max([1, *(rule.degree for rule in spec.active_rules() if isinstance(rule, PolynomialRule))])
    if verdict == "good":
        curve = "see the learning curve" if spec.learning_curve else f"add {_piece(learning_curve={'points': 5})}"
        yield f"Further gains are likelier from better features or more rows than from tuning. For the latter, {curve}."
    elif verdict == "no_signal":
        yield (
            "No model beat the baseline, so tuning will not help. Check the `target`, and add `features` that bear on "
            f"it. If few of many columns matter, try {_piece(select={'method': 'k_best', 'k': 10})}."
        )
    elif verdict == "underfit":
        for richer in model.richer():
            yield f"Let the model fit more closely: {_piece(model=richer.model_dump(exclude_defaults=True))}."
        if model.is_linear:
            yield f"Add curves and interactions: {_piece(polynomial={'degree': degree + 1})}."
        if not spec.is_off("select"):
            yield f"Keep more features: {_piece(select={'method': 'none'})}."
        if spec.is_off("scaler"):
            yield f"Put the features on one scale: {_piece(scaler={'method': 'zscore'})}."
    else:
        for simpler in model.simpler():
            yield f"Regularise the model: {_piece(model=simpler.model_dump(exclude_defaults=True))}."
        if degree > 1:
            yield f"Lower the degree: {_piece(polynomial={'degree': degree - 1})}."
        if len(spec.features or ()) > 10:
            yield f"Use fewer features: {_piece(select={'method': 'k_best', 'k': 10})}."
        yield f"More rows lower the variance. To see by how much, add {_piece(learning_curve={'points': 5})}."
