"""The size of a job, estimated from its spec alone. A job that is too large is refused before anything is built.

The spec is the user's description of a pipeline. A candidate is one pipeline that its search tries, and a rule is one
cleaning, validation or preprocessing operation. Formulas and patterns count as several rules, by their length.
"""

import math
from typing import NamedTuple

from service_core import limits
from service_core.evaluation.resampling.schemes import MAX_DIAGNOSTIC_FOLDS
from service_core.pipeline.evaluation_spec import Split
from service_core.pipeline.spec import Spec
from service_core.problems import Problem, require_at_most

_RULES_FOR_SIMILARITY = 2_000  # matching a row by similarity takes about as long as this many rules
_CHARACTERS_PER_RULE = 2  # a formula has at most one operation for every two characters
# The rough cost model of `planning_ops`. A fixed cost is given as the number of rows that cost as much.
_COLUMN_OVERHEAD_ROWS = 200
_FOLD_OVERHEAD_ROWS = 2_000
_SEARCH_FOLD_FACTOR = 6  # how many times more each fold counts if there are several candidates


class SpecSize(NamedTuple):
    """The counts that a job's cost grows with."""

    n_candidates: int
    n_rules: int
    n_folds: int  # over all repeats; 0 without cross-validation
    repeats: int

    @classmethod
    def checked(cls, spec: Spec, n_rows: int) -> "SpecSize":
        """Measure a spec, and raise a problem if it is over a limit."""
        split = spec.split or Split()
        grid = (spec.search and spec.search.grid) or {}
        n_candidates = limits.AUTO_OPTIONS if spec.search and spec.search.auto else math.prod(map(len, grid.values()))
        n_rules = len(spec.clean_rules()) + len(spec.expect_rules()) + len(spec.active_rules())
        require_at_most(n_rules, limits.RULES, "The number of rules", "Let one rule name several `columns`.", "/spec")
        require_at_most(
            n_candidates, limits.CANDIDATES, "The number of candidates", "Try fewer values.", "/spec/search/grid"
        )
        # From here on `n_rules` is a cost, for which the limit does not hold: long texts and matching count as many.
        n_rules += sum(map(len, spec.derive.values())) // _CHARACTERS_PER_RULE
        n_rules += sum(len(rule.formula or rule.pattern or "") for rule in spec.expect_rules()) // _CHARACTERS_PER_RULE
        n_rules += sum(len(rule.pattern or "") for rule in spec.clean_rules()) // _CHARACTERS_PER_RULE
        n_rules += _RULES_FOR_SIMILARITY if spec.duplicates.similarity else 0
        if not spec.target or not split.folds:
            return cls(n_candidates, n_rules, n_folds=0, repeats=1)
        # Leave-one-out may have a closed form that needs one fit, so its own fits are counted later, from the plan.
        # Until then it counts only for the few ordinary folds on which its diagnostics run.
        n_fitted_folds = MAX_DIAGNOSTIC_FOLDS if split.strategy == "loo" else split.folds * split.repeats
        fits_per_fold = 1 + split.folds if grid else 1  # a grid is nested in inner folds; `auto` is not
        check_fits(n_fitted_folds * n_candidates * fits_per_fold)
        fix = "Use fewer `repeats`, or fewer values in `search.grid`."
        n_predictions = n_rows * split.repeats * n_candidates
        require_at_most(n_predictions, limits.HELD_OUT_PREDICTIONS, "The number of held-out predictions", fix, "/spec")
        n_folds = n_rows if split.strategy == "loo" else n_fitted_folds
        return cls(n_candidates, n_rules, n_folds=n_folds, repeats=split.repeats)

    def planning_ops(self, n_rows: int, n_columns: int) -> int:
        """Estimate the cost of checking and planning the job, in operations that each read one cell.

        The server does a small check in a thread, and a large one in a child process. No fit is counted.
        """
        rule_ops = self.n_candidates * self.n_rules * n_columns * (n_rows + _COLUMN_OVERHEAD_ROWS)
        fold_ops = self.n_folds * (n_rows + _FOLD_OVERHEAD_ROWS)
        if self.n_candidates > 1:
            fold_ops *= _SEARCH_FOLD_FACTOR
        return rule_ops + fold_ops


def check_fits(count: int) -> None:
    """Raise a problem if a job that needs `count` fits is over the limit."""
    if count > limits.FITS:
        detail = (
            f"This job may need {count:,} fits or more; the limit is {limits.FITS:,}. Use `kfold` in place of `loo`, "
            "or fewer `folds`, `repeats`, `bias_variance.rounds` or values in `search.grid`."
        )
        raise Problem("too_many_fits", detail, pointer="/spec")
