"""Preprocessing rules that the columns' distributions call for, such as a power transform for a skewed column.

They are proposals for the spec that a dataset's profile suggests. With a target, `study.suggestion` cross-validates
each before it keeps it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from service_core.documents.profile import ColumnProfile, Finding, Missingness
from service_core.labels import is_whole
from service_core.pipeline.prepare import Prepared
from service_core.problems import listed
from service_core.profile.lists import list_separator
from service_core.profile.summaries import summarise_column
from service_core.steps.target_transform import TargetRule
from service_core.table import Table

NO_CHANGE = 0.0005  # a relative change in the loss that would be shown as 0.0%
_CLEAR_GAIN = -0.02  # a target transform makes a model harder to explain, so it has to lower the loss by this much
_MAX_CODE_VALUES = 30  # so few whole numbers may be codes or ratings, whose extremes are not outliers
_MAX_ONE_HOT_LEVELS = 50  # past this, one-hot columns are many and each has few rows
_MIN_STRONG_SKEWNESS = 1  # the usual rule of thumb for "highly skewed"
_MIN_VALUES_FOR_POWER = 10  # a power transform cannot make fewer distinct values look normal
_MIN_INDICATOR_SHARE = 0.05  # an indicator of fewer missing values has too few rows to be learned
_CODE_NAME = re.compile(r"(code|zip|postal|fips|class|type|categ|(?<![a-z])(id|no|nr)(?![a-z]))", re.IGNORECASE)


class Proposal(NamedTuple):
    """A rule that could be added to the suggested spec, and the reason in words."""

    step: str
    rule: dict[str, Any]
    words: str
    most_change: float = NO_CHANGE  # the rule is kept if the relative change in the loss is below this

    def added_to(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Return the spec with this rule. A rule for named columns joins the step's list, and any other replaces it."""
        return spec | {self.step: [*spec.get(self.step, []), self.rule] if "columns" in self.rule else self.rule}


def _for_columns(step: str, method: str, names: list[str], why: str, **parameters: Any) -> Iterator[Proposal]:
    if names:
        yield Proposal(step, {"method": method, "columns": names, **parameters}, f"{method} for {listed(names)}, {why}")


def proposals(prepared: Prepared, missingness: Missingness, findings: Sequence[Finding]) -> Iterator[Proposal]:
    """Yield proposals for the target's transform, the numeric columns, imputation and encoding, in that order."""
    table = prepared.table.only(prepared.roles.features)
    if prepared.target:
        for _, rule in TargetRule.alternatives([TargetRule(method="none")], table, for_linear_model=True):
            words = f"{rule.method} for the target, which is skewed and never negative"
            yield Proposal("target_transform", {"method": rule.method}, words, _CLEAR_GAIN)

    # A value that may stand for missing must not be clipped or transformed into a real one.
    with_sentinel = {name for found in findings if found.code == "sentinel" for name in found.columns}
    numbers = [summarise_column(name, table[name]) for name in table.names_of("number") if name not in with_sentinel]
    yield from _for_amounts([c for c in numbers if c.shape not in (None, "few_values") and not _may_be_code(c, table)])

    informative = {each.name for each in missingness.columns if each.mechanism == "mar" or each.piles_up_at}
    shares = {name: table[name].missing().mean() for name in table.names_of("number", "datetime")}
    needing_indicator = [
        name for name, share in shares.items() if share >= _MIN_INDICATOR_SHARE or (share and name in informative)
    ]
    why = "with an indicator, since many values are missing, or not at random"
    yield from _for_columns("impute", "median", needing_indicator, why, indicator=True)

    lists = dict(list_proposals(table.only(table.names_of("category"))))
    yield from lists.values()

    categories = [name for name in table.names_of("category") if name not in lists]
    high_cardinality = [name for name in categories if len(table[name].seen_levels()) > _MAX_ONE_HOT_LEVELS]
    method = "target" if prepared.target else "frequency"
    yield from _for_columns("encode", method, high_cardinality, "with too many levels for one-hot")


def list_proposals(table: Table) -> Iterator[tuple[str, Proposal]]:
    """Propose `multi_label` for each of these columns of labels whose cells are lists, along with its name."""
    for name, column in table.columns.items():
        if separator := list_separator(column):
            why = f"whose cells are lists separated by {separator!r}"
            yield name, next(_for_columns("encode", "multi_label", [name], why, separator=separator))


def _may_be_code(column: ColumnProfile, table: Table) -> bool:
    """Whether whole numbers may be category codes, because they have few values or a name such as `zip`."""
    is_like_one = column.distinct <= _MAX_CODE_VALUES or _CODE_NAME.search(column.name) is not None
    return is_like_one and is_whole(table[column.name])


def _for_amounts(columns: list[ColumnProfile]) -> Iterator[Proposal]:
    """Propose a power transform, outlier fences or a scaler for each numeric column, by its shape."""
    varied = [c for c in columns if c.distinct > _MIN_VALUES_FOR_POWER and c.q1 != c.q3]
    skewed = [c.name for c in varied if abs(c.skewness or 0) > _MIN_STRONG_SKEWNESS]
    yield from _for_columns("power", "yeo_johnson", skewed, "because of strong skew")
    rest = [column for column in columns if column.name not in skewed]
    normal = [c.name for c in rest if c.shape == "near_normal" and c.outliers and c.outliers.zscore]
    with_outliers = [c.name for c in rest if c.shape != "near_normal" and c.outliers and c.outliers.iqr]
    yield from _for_columns("outliers", "zscore", normal, "because of outliers in a near-normal distribution")
    yield from _for_columns(
        "outliers", "iqr", with_outliers, "because of outliers in a distribution that is not normal"
    )
    yield from _for_columns("scaler", "robust", with_outliers, "because outliers would distort the mean and the SD")
    uniform = [column.name for column in rest if column.shape == "near_uniform" and column.name not in with_outliers]
    yield from _for_columns("scaler", "minmax", uniform, "because of a near-uniform distribution")
