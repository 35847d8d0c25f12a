"""`search.auto` against bagged AutoGluon, on the same parts of real tables. docs/auto.md has the method."""

import argparse
import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from real_tables import real_table

import foldwise
from service_core import libraries
from service_core.models.boosting import load_lightgbm


class Case(NamedTuple):
    name: str
    target: str
    dropped: tuple[str, ...] = ()  # they name the row, or give the target away


HALVES = {
    "tuning": [
        Case("MASS/Boston", "medv"),
        Case("modeldata/concrete", "compressive_strength"),
        Case("modeldata/Sacramento", "price"),
        Case("ISLR/OJ", "Purchase"),
        Case("MASS/cpus", "perf", ("name", "estperf")),
        Case("DAAG/ais", "sport"),
        Case("modeldata/credit_data", "Status"),
        Case("modeldata/hpc_data", "class"),
        Case("Ecdat/Computers", "price"),
        Case("modeldata/lending_club", "Class"),
        Case("AER/CPS1988", "wage"),
        Case("ggplot2/diamonds", "price"),
        Case("mosaicData/Births", "births", ("date",)),
        Case("Ecdat/DoctorContacts", "mdu"),
        Case("nycflights13/weather", "temp", ("dewp", "time_hour")),
        Case("dslabs/gapminder", "life_expectancy"),
        Case("DAAG/spam7", "yesno"),
        Case("modeldata/taxi", "tip"),
    ],
    "reported": [
        Case("AER/HousePrices", "price"),
        Case("ISLR/Carseats", "Sales"),
        Case("AER/CASchools", "math", ("district", "school", "read")),
        Case("MASS/Pima.te", "type"),
        Case("modeldata/scat", "Species"),
        Case("carData/Chile", "vote"),
        Case("modeldata/ames", "Sale_Price"),
        Case("openintro/email", "spam", ("time",)),
        Case("modeldata/wa_churn", "churn"),
        Case("modeldata/deliveries", "time_to_delivery"),
        Case("modeldata/hotel_rates", "avg_price_per_room", ("arrival_date",)),
        Case("Ecdat/HI", "whi"),
        Case("modeldata/mlc_churn", "churn"),
        Case("ggplot2/txhousing", "median", ("volume",)),
        Case("dplyr/storms", "pressure", ("name",)),
        Case("Ecdat/BudgetFood", "wfood"),
        Case("DAAG/nassCDS", "dead", ("injSeverity", "caseid")),
        Case("modeldata/stackoverflow", "Salary"),
        Case("modeldata/Chicago", "ridership", ("date",)),
        Case("mlmRev/star", "math", ("id", "tch", "read")),
    ],
}
THREE_PARTS_UP_TO = 2_000  # rows; a larger table is tested on one third alone
PEER = Path(__file__).parent / "autogluon_peer.py"


def parts(case):
    """Each part's training rows and unseen rows."""
    rows = real_table(case.name).drop(columns=list(case.dropped)).dropna(subset=case.target)
    rows = rows.sample(frac=1, random_state=0).reset_index(drop=True)
    for part in range(3 if len(rows) <= THREE_PARTS_UP_TO else 1):
        is_unseen = rows.index % 3 == part
        yield rows[~is_unseen], rows[is_unseen]


def kind_of(target):
    if target.nunique() == 2:
        return "binary"
    return "regression" if pd.api.types.is_numeric_dtype(target) else "multiclass"


def loss(actual, predicted):
    """Squared error, or the Brier score as foldwise gives it."""
    probabilities = predicted.filter(like="probability=")
    if probabilities.empty:
        return np.mean((actual.to_numpy() - predicted.prediction.to_numpy()) ** 2)
    labels = probabilities.columns.str.removeprefix("probability=").to_numpy(object)
    is_class = actual.astype(str).to_numpy(object)[:, None] == labels
    return ((is_class - probabilities.to_numpy()) ** 2).sum(axis=1).mean() / (2 if len(labels) == 2 else 1)


def run_peer(python, folder, case, train, unseen):
    if not (folder / "predictions.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "task.json").write_text(json.dumps({"target": case.target, "kind": kind_of(train[case.target])}))
        train.to_csv(folder / "train.csv", index=False)
        unseen.drop(columns=case.target).to_csv(folder / "test.csv", index=False)
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        subprocess.run([python, PEER, folder], env=os.environ | one_thread, check=True)
    predictions = pd.read_csv(folder / "predictions.csv")
    return loss(unseen[case.target], predictions), float((folder / "seconds.txt").read_text())


def run_foldwise(case, train, unseen):
    spec = {"target": case.target, "search": {"auto": True}, "split": {"strategy": "kfold"}}
    started = time.process_time()
    run = foldwise.run(train.to_csv(index=False).encode(), spec | {"bias_variance": {"rounds": 0}}, processes=1)
    predictions = run.predict(unseen.drop(columns=case.target).to_csv(index=False).encode())
    seconds = time.process_time() - started
    scores = run.result.cv.scores
    return loss(unseen[case.target], predictions), seconds, scores.get("mse", scores.get("brier")).mean


def measure(case, options):
    figures = []
    for number, (train, unseen) in enumerate(parts(case)):
        folder = options.folder / f"{case.name.replace('/', '-')}-{number}"
        theirs = run_peer(options.peer_python, folder, case, train, unseen)
        figures.append([*theirs, *run_foldwise(case, train, unseen)])
    their_loss, their_seconds, our_loss, our_seconds, reported = np.mean(figures, axis=0)
    return {
        "table": case.name,
        "rows": len(train) + len(unseen),
        "loss_ratio": our_loss / their_loss,
        "seconds": our_seconds,
        "their_seconds": their_seconds,
        "reported_ratio": reported / our_loss,
    }


def main():
    # Like AutoGluon's, its imports are not timed.
    libraries.load(libraries.FOR_FITS)
    load_lightgbm()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has AutoGluon")
    parser.add_argument("--half", choices=HALVES, default="reported")
    parser.add_argument("--folder", type=Path, default=Path("build/accuracy"))
    parser.add_argument("--reuse", action="store_true", help="keep AutoGluon's results from an earlier run")
    options = parser.parse_args()
    if not options.reuse:
        shutil.rmtree(options.folder, ignore_errors=True)
    results = pd.DataFrame(measure(case, options) for case in HALVES[options.half])
    print(results.round(3).to_string(index=False))
    print(f"Median loss ratio {results.loss_ratio.median():.3f}, worst {results.loss_ratio.max():.3f}")
    print(f"CPU time ratio {results.seconds.sum() / results.their_seconds.sum():.3f}")
    print(f"Reported loss / loss on unseen rows, on average {results.reported_ratio.mean():.3f}")


if __name__ == "__main__":
    main()
