"""`foldwise.Preprocessor`: the preprocessing steps of a spec (a declarative pipeline) as a scikit-learn transformer.

It fits the steps with the same loop as a job does, but leaves splitting and modelling to scikit-learn.
"""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from foldwise._pipeline import Pipeline
from foldwise._reading import read
from service_core.documents.notices import FieldError
from service_core.documents.tables import OnInvalid
from service_core.evaluation.engine.pool import single_threaded
from service_core.formats.arrow import to_plain_arrow
from service_core.formats.frames import ArrowStream, arrow_table, is_records
from service_core.pipeline.checks import check_steps
from service_core.pipeline.loop import fit_steps
from service_core.pipeline.prepare import prepare
from service_core.pipeline.saved import FittedPipeline
from service_core.pipeline.spec import FITTED_STEPS, Spec, read_spec
from service_core.problems import Problem, refuse_if_any
from service_core.steps.duplicates import Duplicates
from service_core.table import Array, claim_name

_UNREADABLE_CELL_CODES = ("unparsed_cell", "mixed_units")
# The names x0, x1 and so on that an array's columns are given, wherever they occur in an output column's name.
_GENERATED_NAME = re.compile(r"(?<![A-Za-z0-9])x\d+")


class Preprocessor(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A spec's cleaning, imputation, encoding and scaling steps as a scikit-learn transformer.

    It returns the features only, with one output row for each input row. DataFrames and records are matched by
    column name, and arrays by position, under the names x0, x1 and so on. A pandas DataFrame gives a DataFrame under
    the same index. Any other input gives an array, unless `set_output` says otherwise. Sparse matrices are refused.

    Parameters
    ----------
    spec : dict, optional
        The steps, as docs/spec.md describes them. Keys about evaluation, such as `split` and `model`, are ignored.
        A step that drops, adds or weights rows is refused.
    on_invalid : {"missing", "error"}
        What `transform` does with a cell that cannot be read as its column's type. The default imputes it with a
        warning, so that one cell cannot fail a fold.

    Attributes
    ----------
    pipeline_ : FittedPipeline
        Everything that was learned in `fit`.
    warnings_ : list of Notice
        What `fit` noticed about the data.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        The names of those columns. It is not defined after fitting on an array.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> rows = foldwise.read("examples/rentals.csv").data().dropna(subset="rent")
    >>> model = make_pipeline(foldwise.Preprocessor({"scaler": {"method": "robust"}}), Ridge())
    >>> model = model.fit(rows.drop(columns="rent"), rows.rent)
    """

    def __init__(self, spec: dict[str, Any] | None = None, on_invalid: OnInvalid = "missing") -> None:
        self.spec = spec
        self.on_invalid = on_invalid

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each step's statistics from the training rows.

        Parameters
        ----------
        X : DataFrame, list of dicts or array of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,), optional
            The target, which supervised steps such as target encoding and feature selection need.

        Returns
        -------
        Preprocessor
            This transformer.
        """
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit on the training rows and transform them.

        This equals `fit` followed by `transform`, except that target encoding is cross-fitted, as it is in
        scikit-learn's `TargetEncoder`.

        Parameters
        ----------
        X : DataFrame, list of dicts or array of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,), optional
            The target, which supervised steps need.

        Returns
        -------
        DataFrame or ndarray of shape (n_samples, n_features_out)
            The model-ready features.
        """
        columns = _named_columns(X) if _has_names(X) else _array_columns(X)
        spec, rows = self._spec_and_rows(columns, y)
        with single_threaded():
            # `prepare` runs the steps that come before a split. Here, the only rows that it can drop lack the target.
            prepared = prepare(read(rows), spec)
            if len(prepared.table) < len(rows):
                detail = "The target has missing values. Leave those rows out first."
                raise Problem("bad_target", detail, pointer="/spec/target")
            train = prepared.inputs(prepared.table)
            context = prepared.context(spec)
            check_steps(spec, train.only(prepared.roles.features), context)
            for rule in spec.active_rules():
                rule.check_training_part(train)
            steps, _, model_ready = fit_steps(spec, train, context)
        self.pipeline_ = FittedPipeline.assemble(prepared, prepared.table, steps, list(model_ready.columns))
        self.warnings_ = prepared.notices + context.notices
        self.n_features_in_ = columns.num_columns
        self._names = columns.column_names
        # The input columns behind each output column, for `get_feature_names_out`.
        self._sources = {name: model_ready.sources_of(name) for name in model_ready.columns}
        if _has_names(X):
            self.feature_names_in_ = np.array(self._names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return _in_container_of(X, to_plain_arrow(model_ready, index=False).to_pandas())

    def transform(self, X: Any) -> Any:
        """Transform rows with the statistics that `fit` learned.

        Parameters
        ----------
        X : DataFrame, list of dicts or array of shape (n_samples, n_features)
            Named columns may come in any order, and extra ones are ignored.

        Returns
        -------
        DataFrame or ndarray of shape (n_samples, n_features_out)
            The model-ready features.
        """
        check_is_fitted(self, "pipeline_")
        columns = _named_columns(X) if _has_names(X) else _array_columns(X)
        if not (_has_names(X) and hasattr(self, "feature_names_in_")):
            # Columns are matched by position. scikit-learn checks their number, and warns if only one side has names.
            no_rows = pd.DataFrame(columns=columns.column_names if _has_names(X) else range(columns.num_columns))
            validate_data(self, no_rows, reset=False, skip_check_array=True)
            columns = columns.rename_columns(self._names)
        rows = Pipeline(self.pipeline_).transform(columns, on_invalid=self.on_invalid)
        for item in rows.attrs["warnings"]:
            if item["code"] in _UNREADABLE_CELL_CODES:
                warnings.warn(item["message"], stacklevel=2)
        return _in_container_of(X, rows[self.pipeline_.outputs])

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the input columns. After fitting on an array, they replace x0, x1 and so on. After fitting on
            named columns, they must equal `feature_names_in_`.

        Returns
        -------
        ndarray of str
            One name for each output column.
        """
        check_is_fitted(self, "pipeline_")
        outputs = self.pipeline_.outputs
        if input_features is None:
            return np.array(outputs, dtype=object)
        input_names = [str(name) for name in input_features]
        if hasattr(self, "feature_names_in_") and input_names != self._names:
            raise ValueError("input_features is not equal to feature_names_in_")
        if len(input_names) != self.n_features_in_:
            expected = f"length equal to number of features ({self.n_features_in_})"
            raise ValueError(f"input_features should have {expected}, got {len(input_names)}")
        new_names = dict(zip(self._names, input_names, strict=True))
        return np.array([_renamed(name, self._sources[name], new_names) for name in outputs], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        return tags

    def _spec_and_rows(self, columns: pa.Table, y: Any) -> tuple[Spec, pa.Table]:
        """Return the validated spec and the table to fit on. `y` becomes its target column if the spec needs one."""
        names = columns.column_names
        spec_json = {key: value for key, value in (self.spec or {}).items() if key != "split"}
        target = spec_json.get("target") or claim_name("target", set(names))
        spec = read_spec(spec_json, [*names, target])
        refuse_if_any("invalid_spec", list(_unsupported_steps(spec)))
        # Every input row needs an output row, so duplicates are always kept.
        spec = spec.model_copy(update={"duplicates": Duplicates(action="keep")})
        if y is not None and (spec.target or any(rule.needs_target for rule in spec.active_rules())):
            values = column_or_1d(y)
            check_consistent_length(range(len(columns)), values)
            features = columns.select([position for position, name in enumerate(names) if name != target])
            rows = features.append_column(target, arrow_table(pd.DataFrame({target: values})).column(0))
            return spec.model_copy(update={"target": target}), rows
        if spec.target and spec.target not in names:
            raise Problem("bad_target", "The spec has a `target`, so `fit` needs `y`.", pointer="/spec/target")
        return spec, columns


def _unsupported_steps(spec: Spec) -> Iterator[FieldError]:
    """Yield an error for each part of the spec that a transformer cannot honour."""
    message_template = (
        "A transformer returns one output row for each input row, but `{}` ({}) would drop, add or weight rows. "
        "Use `foldwise.run`."
    )
    for position, repair in enumerate(spec.clean_rules()):
        if repair.changes_rows:
            yield FieldError(
                pointer=spec.pointer("clean", position), message=message_template.format("clean", repair.method)
            )
    if spec.duplicates.action in ("drop_rows", "merge"):
        yield FieldError(
            pointer="/spec/duplicates", message=message_template.format("duplicates", spec.duplicates.action)
        )
    for step in FITTED_STEPS:
        for position, rule in enumerate(spec.rules(step)):
            if rule.changes_rows and not rule.is_off:
                yield FieldError(
                    pointer=spec.pointer(step, position), message=message_template.format(step, rule.method)
                )
    if spec.search:
        yield FieldError(
            pointer="/spec/search", message="A transformer has no model to search with. Use `GridSearchCV`."
        )


def _has_names(X: Any) -> bool:
    """Whether X is a table with named columns. A Series exports an Arrow stream too, but has one dimension."""
    is_frame = isinstance(X, pd.DataFrame | ArrowStream) and len(getattr(X, "shape", (0, 0))) == 2
    return is_frame or is_records(X)


def _named_columns(X: Any) -> pa.Table:
    """Convert a frame or records. A pandas index is dropped, since scikit-learn never treats it as a feature."""
    return arrow_table(X.reset_index(drop=True) if isinstance(X, pd.DataFrame) else X)


def _array_columns(X: Any) -> pa.Table:
    """Convert an array-like to columns named x0, x1 and so on. scikit-learn refuses sparse, 1D and empty input."""
    # As objects, since numpy would turn the numbers in a list of mixed rows into strings.
    dtype = object if isinstance(X, list | tuple) else None
    array = check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X")
    return arrow_table(pd.DataFrame(array).add_prefix("x"))


def _renamed(output: str, sources: Sequence[str], new_names: Mapping[str, str]) -> str:
    """Replace the generated input names in an output's name: `x1=Oslo` becomes `city=Oslo`.

    Each of the output's source columns is replaced once, so a category that looks like such a name is left alone.
    """
    unreplaced_names = {name: new_names[name] for name in sources if name in new_names}
    return _GENERATED_NAME.sub(lambda match: unreplaced_names.pop(match[0], match[0]), output)


def _in_container_of(X: Any, features: pd.DataFrame) -> Any:
    """Return the features as a DataFrame under the index of X if X is a pandas DataFrame, and otherwise as an array."""
    return features.set_axis(X.index) if isinstance(X, pd.DataFrame) else features.to_numpy()
