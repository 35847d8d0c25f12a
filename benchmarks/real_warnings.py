"""How often jobs find groups, time order and leaks in real tables, and how often they raise a false alarm.

In the first table, rows are shuffled and a group column is renamed, so that neither gives the answer away. The second
has leaks planted in tables without one, and the third has dependence that shows only in the order of the rows.
python benchmarks/real_warnings.py [tuning]
"""

import sys

import numpy as np
import warning_cases
from joblib import Parallel, delayed
from planted_leaks import PLANTERS
from real_tables import real_table

import foldwise

MAX_ROWS = 8_000
MAX_ORDERED_ROWS = 2_000
KINDS = {
    "possible_groups": warning_cases.GROUPED,
    "time_order": warning_cases.TIMED,
    "target_leak": warning_cases.LEAKING,
    "plain": warning_cases.PLAIN,
}


def marks_groups(rows, name):
    return rows.groupby("c7")[name].nunique().max() == 1 and rows[name].nunique() > 0.8 * rows.c7.nunique()


def load(line):
    """Return a case's table, its target, and a list of the column at fault, which is empty for a plain table."""
    case, _, dropped = line.partition(" - ")
    name, target, *column = case.split()
    return real_table(name).drop(columns=dropped.split()), target, column


def examine(code, line):
    rows, target, column = load(line)
    # The first rows keep their groups whole.
    rows = rows[:MAX_ROWS] if code == "possible_groups" else rows
    rows = rows.sample(min(len(rows), MAX_ROWS), random_state=0)
    if code == "possible_groups":
        rows = rows.rename(columns={column[0]: "c7"})
    result = foldwise.run(rows, {"target": target}, processes=1).result
    doubts = [item for item in result.warnings if item.code in KINDS and item.severity != "info"]
    if code == "possible_groups":
        # Another column counts only if it marks the same groups, as a name does beside its number.
        doubts = [item for item in doubts if item.code != code or marks_groups(rows, item.columns[0])]
    return result.bias_variance.diagnosis.verdict, doubts


def leaking_columns(rows, target):
    """Return a job's task, and the columns that it names as leaks. The leak tests need no folds."""
    result = foldwise.run(rows, {"target": target, "split": {"folds": None}}, processes=1).result
    return result.task, [name for item in result.warnings if item.code == "target_leak" for name in item.columns]


def plant_leaks(line, seed):
    """Return whether the table raises a false alarm as it is, and whether each kind of planted leak is found."""
    rows, target, _ = load(line)
    rows = rows.dropna(subset=target)
    rows = rows.sample(min(len(rows), MAX_ROWS), random_state=0).reset_index(drop=True)
    task, false_alarms = leaking_columns(rows, target)
    outcomes = [("none", bool(false_alarms))]
    for planter in PLANTERS[task]:
        leak = planter(rows.drop(columns=target), rows[target], np.random.default_rng(seed))
        if leak is not None:
            outcomes.append((planter.__name__, "c8" in leaking_columns(rows.assign(c8=leak), target)[1]))
    return outcomes


def print_planted_leaks(half):
    """Leaks are planted in every table that has none of its own, whether or not it has groups."""
    lines = (warning_cases.PLAIN[half] + warning_cases.GROUPED[half].lstrip()).strip().splitlines()
    found = {}
    for outcomes in Parallel(-1)(delayed(plant_leaks)(line, seed) for seed, line in enumerate(lines)):
        for kind, is_found in outcomes:
            found.setdefault(kind, []).append(is_found)
    found["any"] = [is_found for kind, results in found.items() if kind != "none" for is_found in results]
    print("\n| Planted leak | Tables | `target_leak` |\n|---|---|---|")
    for kind, results in found.items():
        print(f"| {kind.replace('_', ' ')} | {len(results)} | {sum(results)} |")


def measured_five_times(rows, rng):
    """Repeat each of 300 rows five times in a row with a little noise, as recordings of one subject are."""
    repeated = rows.sample(min(len(rows), 300), random_state=0).reset_index(drop=True)
    repeated = repeated.loc[repeated.index.repeat(5)].reset_index(drop=True)
    for name in repeated.select_dtypes("number"):
        if repeated[name].nunique() > 10:
            repeated[name] = repeated[name] + rng.normal(0, 0.05 * repeated[name].std(), len(repeated))
    return repeated


def order_cases(half):
    """Yield a kind of row order, a table in that order, and its target."""
    for line in warning_cases.PLAIN[half].strip().splitlines():
        rows, target, _ = load(line)
        rows = rows.dropna(subset=target)[:MAX_ORDERED_ROWS]
        yield "plain, in the file's order", rows, target
        yield (
            "plain, sorted by the target",
            rows.sample(frac=1, random_state=0).sort_values(target, kind="stable"),
            target,
        )
        yield "each row measured five times", measured_five_times(rows, np.random.default_rng(0)), target
    for line in warning_cases.GROUPED[half].strip().splitlines():
        rows, target, (group,) = load(line)
        rows = rows.sort_values(group, kind="stable")[:MAX_ORDERED_ROWS]
        yield "real groups, without their column", rows.drop(columns=group), target


def order_warnings(kind, rows, target):
    warnings = foldwise.run(rows, {"target": target}, processes=1).result.warnings
    return kind, {item.code for item in warnings if item.severity != "info"}


def print_row_order(half):
    found = {}
    for kind, codes in Parallel(-1)(delayed(order_warnings)(*case) for case in order_cases(half)):
        found.setdefault(kind, []).append(codes)
    print("\n| Order of the rows | Tables | `row_order` | That, `possible_groups` or `time_order` |\n|---|---|---|---|")
    for kind, results in found.items():
        in_order = sum("row_order" in codes for codes in results)
        dependent = sum(bool(codes & {"row_order", "possible_groups", "time_order"}) for codes in results)
        print(f"| {kind} | {len(results)} | {in_order} | {dependent} |")


if __name__ == "__main__":
    half = sys.argv[1] if sys.argv[1:] else "reported"
    summary = []
    for code, halves in KINDS.items():
        lines = halves[half].strip().splitlines()
        results = Parallel(-1)(delayed(examine)(code, line) for line in lines)
        for line, (verdict, doubts) in zip(lines, results, strict=True):
            print(f"{line}: {verdict}", *(f"{item.severity} {item.code} {item.columns}" for item in doubts), sep="; ")
        found = sum(any(code in (item.code, "plain") for item in doubts) for _, doubts in results)
        suspect = sum(verdict == "suspect" for verdict, _ in results)
        summary.append(f"| {code} | {len(lines)} | {found} | {suspect} |")
    print("\n| Truth | Tables | Warned of it, or of any of the three | Called `suspect` |\n|---|---|---|---|")
    print(*summary, sep="\n")
    print_planted_leaks(half)
    print_row_order(half)
