"""Bagged AutoGluon on one part of a table. It runs in an environment of its own: python autogluon_peer.py FOLDER

The folder holds task.json, train.csv and test.csv, and gets predictions.csv and seconds.txt.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor

folder = Path(sys.argv[1])
task = json.loads((folder / "task.json").read_text())
train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
is_number = task["kind"] == "regression"

# AutoGluon reads its limit from `time.time`. Counting CPU time keeps a busy machine from cutting its fits short.
time.time = time.process_time

started = time.process_time()
with tempfile.TemporaryDirectory() as models:
    metric = "root_mean_squared_error" if is_number else "log_loss"
    predictor = TabularPredictor(task["target"], task["kind"], metric, path=models, verbosity=0)
    predictor.fit(
        train,
        time_limit=90,
        num_bag_folds=5,
        num_cpus=1,
        excluded_model_types=["NN_TORCH", "FASTAI"],
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
    )
    if is_number:
        predictions = predictor.predict(test).to_frame("prediction")
    else:
        predictions = predictor.predict_proba(test).add_prefix("probability=")
(folder / "seconds.txt").write_text(str(time.process_time() - started))
predictions.to_csv(folder / "predictions.csv", index=False)
