"""Proposing preprocessing from the columns' distributions, such as a power transform for a skewed column.

A dataset's profile suggests a spec (a pipeline description), and each `Proposal` is one rule that could go into it.
With a target, `study.suggestion` cross-validates each proposal and decides whether to keep it.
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

NO_CHANGE = 0.0005  # a smaller relative change in the loss would be shown as 0.0%, and counts as none
_CLEAR_GAIN = -0.02  # a target transform makes a model harder to explain, so it has to lower the loss by this much
_MAX_CODE_VALUES = 30  # so few whole numbers may be codes or ratings, whose extremes are not outliers
_MAX_ONE_HOT_LEVELS = 50  # past this, one-hot columns are many and each has few rows
_MIN_STRONG_SKEWNESS = 1  # the usual rule of thumb for "highly skewed"
_MIN_VALUES_FOR_POWER = 10  # a power transform cannot make fewer distinct values look normal
_MIN_INDICATOR_SHARE = 0.05  # an indicator of fewer missing values has too few rows to be learned
_CODE_NAME = re.compile(r"(code|zip|postal|fips|class|type|categ|(?<![a-z])(id|no|nr)(?![a-z]))", re.IGNORECASE)


class Proposal(NamedTuple):
    """A rule that could be added to the suggested spec, and the reason in words."""

    step: str  # the key of the spec that the rule goes under, such as "impute"
    rule: dict[str, Any]
    words: str  # what the rule does and why, for the profile's `reasons`
    max_loss_change: float = NO_CHANGE  # the rule is kept if the relative change in the loss is below this

    def added_to(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Return the spec with this rule. A rule for named columns joins the step's list, and any other replaces it."""
        if "columns" in self.rule:
            return spec | {self.step: [*spec.get(self.step, []), self.rule]}
        return spec | {self.step: self.rule}


def _proposal_for_columns(step: str, method: str, names: list[str], why: str, **parameters: Any) -> Iterator[Proposal]:
    """Yield one proposal to apply `method` to the columns `names`, or nothing if there are none."""
    if names:
        yield Proposal(step, {"method": method, "columns": names, **parameters}, f"{method} for {listed(names)}, {why}")


def proposals(prepared: Prepared, missingness: Missingness, findings: Sequence[Finding]) -> Iterator[Proposal]:
    """Yield proposals for the target's transform, the numeric columns, imputation and encoding, in that order."""
    table = prepared.table.only(prepared.roles.features)
    if prepared.target:
        # The only alternative to no transform is a logarithm, which is offered for a right-skewed regression target.
        for _, rule in TargetRule.alternatives([TargetRule(method="none")], table, for_linear_model=True):
            words = f"{rule.method} for the target, which is skewed and never negative"
            yield Proposal("target_transform", {"method": rule.method}, words, max_loss_change=_CLEAR_GAIN)

    # A value that may stand for missing must not be clipped or transformed into a real one.
    with_sentinel = {name for finding in findings if finding.code == "sentinel" for name in finding.columns}
    numbers = [summarise_column(name, table[name]) for name in table.names_of("number") if name not in with_sentinel]
    with_shape = [column for column in numbers if column.shape not in (None, "few_values")]
    yield from _proposals_by_shape([column for column in with_shape if not _may_be_code(column, table)])

    # Being missing carries information if other columns predict it (MAR), or if the column looks censored, with
    # values that pile up at its minimum or maximum.
    informative = {column.name for column in missingness.columns if column.mechanism == "mar" or column.piles_up_at}
    missing_shares = {name: table[name].missing().mean() for name in table.names_of("number", "datetime")}
    needing_indicator = [
        name
        for name, share in missing_shares.items()
        if share >= _MIN_INDICATOR_SHARE or (share and name in informative)
    ]
    why = "with an indicator, since many values are missing, or not at random"
    yield from _proposal_for_columns("impute", "median", needing_indicator, why, indicator=True)

    lists = dict(list_proposals(table.only(table.names_of("category"))))
    yield from lists.values()

    categories = [name for name in table.names_of("category") if name not in lists]
    high_cardinality = [name for name in categories if len(table[name].seen_levels()) > _MAX_ONE_HOT_LEVELS]
    method = "target" if prepared.target else "frequency"
    yield from _proposal_for_columns("encode", method, high_cardinality, "with too many levels for one-hot")


def list_proposals(table: Table) -> Iterator[tuple[str, Proposal]]:
    """Yield a column's name and a `multi_label` proposal, for each column whose cells are lists such as `a; b`."""
    for name, column in table.columns.items():
        if separator := list_separator(column):
            why = f"whose cells are lists separated by {separator!r}"
            yield name, next(_proposal_for_columns("encode", "multi_label", [name], why, separator=separator))


def _may_be_code(column: ColumnProfile, table: Table) -> bool:
    """Whether whole numbers may be category codes, because they have few values or a name such as `zip`."""
    looks_like_code = column.distinct <= _MAX_CODE_VALUES or _CODE_NAME.search(column.name) is not None
    return looks_like_code and is_whole(table[column.name])


def _proposals_by_shape(columns: list[ColumnProfile]) -> Iterator[Proposal]:
    """Propose a power transform, outlier fences or a scaler for each numeric column, by its shape."""
    varied = [column for column in columns if column.distinct > _MIN_VALUES_FOR_POWER and column.q1 != column.q3]
    skewed = [column.name for column in varied if abs(column.skewness or 0) > _MIN_STRONG_SKEWNESS]
    yield from _proposal_for_columns("power", "yeo_johnson", skewed, "because of strong skew")
    rest = [column for column in columns if column.name not in skewed]
    # `outliers.zscore` and `outliers.iqr` count the values that each of those methods would flag.
    normal_with_outliers = [
        column.name for column in rest if column.shape == "near_normal" and column.outliers and column.outliers.zscore
    ]
    non_normal_with_outliers = [
        column.name for column in rest if column.shape != "near_normal" and column.outliers and column.outliers.iqr
    ]
    yield from _proposal_for_columns(
        "outliers", "zscore", normal_with_outliers, "because of outliers in a near-normal distribution"
    )
    yield from _proposal_for_columns(
        "outliers", "iqr", non_normal_with_outliers, "because of outliers in a distribution that is not normal"
    )
    yield from _proposal_for_columns(
        "scaler", "robust", non_normal_with_outliers, "because outliers would distort the mean and the SD"
    )
    uniform = [
        column.name for column in rest if column.shape == "near_uniform" and column.name not in non_normal_with_outliers
    ]
    yield from _proposal_for_columns("scaler", "minmax", uniform, "because of a near-uniform distribution")
