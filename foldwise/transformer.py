"""A spec's steps as a scikit-learn transformer."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from foldwise import _local as notebook
from service_core.documents.notices import FieldError
from service_core.documents.tables import OnInvalid
from service_core.evaluation.engine.pool import single_threaded
from service_core.formats.arrow import to_plain_arrow
from service_core.pipeline.checks import check_steps
from service_core.pipeline.loop import fit_steps
from service_core.pipeline.prepare import prepare
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import FITTED_STEPS, Spec, read_spec
from service_core.problems import Problem, refuse_if_any
from service_core.steps.duplicates import Duplicates
from service_core.table import Array, claim_name

_LOST_CELLS = ("unparsed_cell", "mixed_units")


class Preprocessor(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns in `fit`, and returns features only: N rows for N. A DataFrame comes back under its own index.

    The spec's `split`, `model` and other keys about evaluation are scikit-learn's business here, and are ignored.
    With `on_invalid="missing"`, an unreadable cell is filled with a warning, so that it cannot fail a fold.
    """

    def __init__(self, spec: dict[str, Any] | None = None, on_invalid: OnInvalid = "missing") -> None:
        self.spec = spec
        self.on_invalid = on_invalid

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Differs from `fit` and then `transform` for target encoding alone, which is cross-fitted."""
        rows = _as_frame(X)
        self.n_features_in_ = rows.shape[1]
        self._names = list(rows.columns)
        if isinstance(X, pd.DataFrame):
            self.feature_names_in_ = np.array(self._names, dtype=object)
        spec, rows = self._spec_and_rows(rows, y)
        with single_threaded():
            prepared = prepare(notebook.read(rows), spec)
            if len(prepared.table) < len(rows):
                raise Problem("bad_target", "The target has gaps. Leave those rows out first.", pointer="/spec/target")
            train = prepared.inputs(prepared.table)
            context = prepared.context(spec)
            check_steps(spec, train.only(prepared.roles.features), context)
            for rule in spec.active_rules():
                rule.check_training_part(train)
            steps, _, ready = fit_steps(spec, train, context)
        self.pipeline_ = FittedPipeline.assemble(prepared, prepared.table, steps, list(ready.columns))
        self.warnings_ = prepared.notices + context.notices
        return _like(X, to_plain_arrow(ready, index=False).to_pandas())

    def transform(self, X: Any) -> Any:
        check_is_fitted(self, "pipeline_")
        rows = notebook.transform(self.pipeline_, _as_frame(X, self._names), on_invalid=self.on_invalid)
        for item in rows.attrs["warnings"]:
            if item["code"] in _LOST_CELLS:
                warnings.warn(item["message"], stacklevel=2)
        return _like(X, rows[self.pipeline_.outputs])

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self, "pipeline_")
        return np.array(self.pipeline_.outputs, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        return tags

    def _spec_and_rows(self, rows: pd.DataFrame, y: Any) -> tuple[Spec, pd.DataFrame]:
        """The rows have the target only if a step learns from it."""
        given = {key: value for key, value in (self.spec or {}).items() if key != "split"}
        target = given.get("target") or claim_name("target", set(rows.columns))
        spec = read_spec(given, [*rows.columns, target])
        refuse_if_any("invalid_spec", list(_errors(spec)))
        spec = spec.model_copy(update={"duplicates": Duplicates(action="keep")})
        if y is not None and (spec.target or any(rule.needs_target for rule in spec.active_rules())):
            return spec.model_copy(update={"target": target}), rows.assign(**{target: np.ravel(y)})
        if spec.target and spec.target not in rows.columns:
            raise Problem("bad_target", "The spec has a `target`, so `fit` needs `y`.", pointer="/spec/target")
        return spec, rows


def _errors(spec: Spec) -> Iterator[FieldError]:
    because = "A transformer returns N rows for N, but `{}` ({}) would drop, add or weight rows. Use `foldwise.run`."
    for position, repair in enumerate(spec.clean_rules()):
        if repair.changes_rows:
            yield FieldError(pointer=spec.pointer("clean", position), message=because.format("clean", repair.method))
    if spec.duplicates.action in ("drop_rows", "merge"):
        yield FieldError(pointer="/spec/duplicates", message=because.format("duplicates", spec.duplicates.action))
    for step in FITTED_STEPS:
        for position, rule in enumerate(spec.rules(step)):
            if rule.changes_rows and not rule.is_off:
                yield FieldError(pointer=spec.pointer(step, position), message=because.format(step, rule.method))
    if spec.search:
        yield FieldError(
            pointer="/spec/search", message="A transformer has no model to search with. Use `GridSearchCV`."
        )


def _as_frame(X: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Without its index, which scikit-learn never takes for a feature. An array's columns are x0, x1 and so on."""
    if isinstance(X, pd.DataFrame):
        return X.reset_index(drop=True).rename(columns=str)
    frame = pd.DataFrame(X, columns=names).infer_objects()
    return frame if names else frame.add_prefix("x")


def _like(X: Any, features: pd.DataFrame) -> Any:
    return features.set_axis(X.index) if isinstance(X, pd.DataFrame) else features.to_numpy()
