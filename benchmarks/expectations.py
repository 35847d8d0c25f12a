"""How well the profile's suggested expectations pass the next file, and catch a broken one.

Each real table is split into random halves. The rules that the first half suggests are checked on the second, as it
is and with each kind of break planted in one random column. Tables at even positions of a fixed random order were
used for tuning, and those at odd positions are reported.
python benchmarks/expectations.py [tuning]
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from real_tables import all_names, real_table

import foldwise

N_TABLES = 200
MIN_ROWS, MAX_ROWS, MAX_COLUMNS = 200, 4_000, 60
# Metres and kilometres, cents and euros, months and years, minutes and hours, inches and centimetres, pounds and kg.
UNIT_FACTORS = [1000, 100, 12, 60, 2.54, 2.2]


def changed_unit(rows, rng):
    measurements = [name for name in rows.select_dtypes("number") if name != "id" and rows[name].nunique() > 10]
    if not measurements:
        return None
    name = rng.choice(measurements)
    return rows.assign(**{name: rows[name] * rng.choice(UNIT_FACTORS) ** rng.choice([1.0, -1.0])})


def swapped_columns(rows, rng):
    position = rng.integers(rows.shape[1] - 2)
    first, second = rows.columns[position : position + 2]
    return None if rows[first].equals(rows[second]) else rows.rename(columns={first: second, second: first})


def new_missing_code(rows, rng):
    """A tenth of a column's cells become a code that the first half did not use."""
    name = rng.choice(rows.columns.drop("id"))
    code = rng.choice([-1, -999, 9999]) if pd.api.types.is_any_real_numeric_dtype(rows[name]) else "not recorded"
    return rows.assign(**{name: rows[name].astype(object).mask(rng.random(len(rows)) < 0.1, code)})


def emptied_column(rows, rng):
    return rows.assign(**{rng.choice(rows.columns.drop("id")): None})


def repeated_ids(rows, rng):
    """One row in fifty gets the id of the row above it."""
    return rows.assign(id=rows.id.mask(np.arange(len(rows)) % 50 == 49, rows.id.shift()))


BREAKS = [changed_unit, swapped_columns, new_missing_code, emptied_column, repeated_ids]


def passes(pipeline, rows):
    """Unreadable cells count as missing here, so that only the rules can stop a file."""
    return pipeline.check(rows, on_invalid="missing").passed


def examine(name, seed):
    """Return whether the unbroken half passed, and whether each break was caught. None if the table is unsuitable."""
    rows = real_table(name, MAX_ROWS).rename(columns=str)
    if len(rows) < MIN_ROWS or not 2 <= rows.shape[1] <= MAX_COLUMNS:
        return None
    # Few of these tables have a key, so each gets one.
    rows = rows.rename(columns={"id": "given_id"}).assign(id=[f"R{n:05}" for n in range(len(rows))])
    rows = rows.sample(frac=1, random_state=0).reset_index(drop=True)
    first, second = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    pipeline = foldwise.run(first, {"expect": foldwise.profile(first).suggested_expectations}, processes=1)
    if not passes(pipeline, second):
        return {"unbroken": False}
    rng = np.random.default_rng(seed)
    broken = {plant.__name__: plant(second, rng) for plant in BREAKS}
    return {"unbroken": True} | {kind: not passes(pipeline, rows) for kind, rows in broken.items() if rows is not None}


if __name__ == "__main__":
    names = np.random.default_rng(0).permutation(all_names())[0 if sys.argv[1:] == ["tuning"] else 1 :: 2]
    results = Parallel(-1)(delayed(examine)(name, seed) for seed, name in enumerate(names[: 3 * N_TABLES]))
    tried, right = Counter(), Counter()
    for outcome in list(filter(None, results))[:N_TABLES]:
        tried.update(outcome.keys())
        right.update(kind for kind, is_right in outcome.items() if is_right)
    tried["any break"], right["any break"] = (each.total() - each["unbroken"] for each in (tried, right))
    print("| Second half | Tables | Passed if unbroken, or else caught |\n|---|---|---|")
    for kind, count in tried.items():
        print(f"| {kind.replace('_', ' ')} | {count} | {right[kind] / count:.0%} |")
