"""How often jobs find groups, time order and leaks in real tables, and how often they cry wolf.

Rows are shuffled, and a group column is renamed, so that neither the order nor the name gives the answer away.
python benchmarks/real_warnings.py [tuning]
"""

import sys

import warning_cases
from joblib import Parallel, delayed
from real_tables import real_table

import foldwise

MOST_ROWS = 8_000
KINDS = {
    "possible_groups": warning_cases.GROUPED,
    "time_order": warning_cases.TIMED,
    "target_leak": warning_cases.LEAKING,
    "plain": warning_cases.PLAIN,
}


def marks_groups(rows, name):
    return rows.groupby("c7")[name].nunique().max() == 1 and rows[name].nunique() > 0.8 * rows.c7.nunique()


def examine(code, line):
    case, _, dropped = line.partition(" - ")
    name, target, *column = case.split()
    rows = real_table(name).drop(columns=dropped.split())
    # The first rows keep their groups whole.
    rows = rows[:MOST_ROWS] if code == "possible_groups" else rows
    rows = rows.sample(min(len(rows), MOST_ROWS), random_state=0)
    if code == "possible_groups":
        rows = rows.rename(columns={column[0]: "c7"})
    result = foldwise.run(rows, {"target": target}, processes=1).result
    doubts = [item for item in result.warnings if item.code in KINDS and item.severity != "info"]
    if code == "possible_groups":
        # Another column counts only if it marks the same groups, as a name does beside its number.
        doubts = [item for item in doubts if item.code != code or marks_groups(rows, item.columns[0])]
    return result.bias_variance.diagnosis.verdict, doubts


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
