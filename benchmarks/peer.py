"""The service that a user would write: FastAPI, pandas and a scikit-learn Pipeline, on two cores.

It is kept fair: tables and fitted pipelines stay in memory, folds run in parallel, the worker pool is reused, and it
computes only the scores that are compared. It stores nothing, checks nothing and logs no changes.
"""

import io
import uuid

import numpy as np
import pandas as pd
from fastapi import FastAPI, Request, Response
from joblib import Parallel, delayed
from mlxtend.evaluate import bias_variance_decomp
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    StratifiedKFold,
    cross_val_predict,
    cross_validate,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler

JOBS = 2
MODELS = {
    "ridge": Ridge(),
    "linear": LinearRegression(),
    "forest": RandomForestRegressor(random_state=0),
    "boosting": HistGradientBoostingRegressor(random_state=0),
}
app = FastAPI()
tables, fitted = {}, {}


def preprocessing(x, scaler):
    numbers = list(x.select_dtypes("number"))
    labels = [name for name in x if name not in numbers]
    scale = RobustScaler() if scaler == "robust" else StandardScaler()
    encode = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(strategy="median"), scale), numbers),
            ("labels", make_pipeline(SimpleImputer(strategy="most_frequent"), encode), labels),
        ],
        verbose_feature_names_out=False,
    )


def load(body):
    table = tables[body["dataset_id"]]
    x, y = table[body.get("features") or table.columns.drop(body["target"])], table[body["target"]]
    return x, y, preprocessing(x, body.get("scaler"))


@app.get("/health/ready")
def ready():
    return {}


@app.post("/datasets")
async def upload(request: Request):
    key = uuid.uuid4().hex
    tables[key] = pd.read_csv(io.BytesIO(await request.body()))
    return {"id": key}


@app.post("/cv")
def cross_validation(body: dict):
    x, y, prepare = load(body)
    pipeline = make_pipeline(prepare, clone(MODELS[body["model"]]))
    if body["folds"] == "loo":
        errors = (y - cross_val_predict(pipeline, x, y, cv=LeaveOneOut(), n_jobs=JOBS)) ** 2
    else:
        folds = KFold(body["folds"], shuffle=True, random_state=0)
        scores = cross_validate(
            pipeline, x, y, cv=folds, scoring="neg_mean_squared_error", return_train_score=True, n_jobs=JOBS
        )
        errors = -scores["test_score"]
    key = uuid.uuid4().hex
    fitted[key] = prepare.fit(x)
    return {"id": key, "mse": float(errors.mean())}


class OnRows:
    """mlxtend resamples arrays, so it is given row numbers, and this looks the rows up."""

    def __init__(self, pipeline, x):
        self.pipeline, self.x = pipeline, x

    def fit(self, rows, y):
        self.pipeline.fit(self.x.iloc[rows[:, 0]], y)
        return self

    def predict(self, rows):
        return self.pipeline.predict(self.x.iloc[rows[:, 0]])


@app.post("/decomposition")
def decomposition(body: dict):
    """The CV, then mlxtend's 50 rounds, half of them on each core."""
    x, y, prepare = load(body)
    train, test = train_test_split(np.arange(len(x)), test_size=0.2, random_state=0)
    model, y = OnRows(make_pipeline(prepare, Ridge()), x), y.to_numpy()
    halves = Parallel(JOBS)(
        delayed(bias_variance_decomp)(model, train[:, None], y[train], test[:, None], y[test], "mse", 25, seed)
        for seed in range(JOBS)
    )
    return cross_validation(body) | {"variance": float(np.mean([variance for _, _, variance in halves]))}


def _fit_and_predict(pipeline, x, y, rows, held):
    pipeline = clone(pipeline).fit(x.iloc[rows], y.iloc[rows])
    return (pipeline.predict_proba if hasattr(pipeline, "predict_proba") else pipeline.predict)(x.iloc[held])


@app.post("/default_job")
def default_job(body: dict):
    """The fits of a default job on two classes: 5 folds, 50 bootstrap rounds, 3 reference models, and a final fit."""
    x, y, prepare = load(body)
    train, test = (np.sort(part) for part in train_test_split(range(len(x)), test_size=0.2, random_state=0, stratify=y))
    folds = [(train[a], train[b]) for a, b in StratifiedKFold(5, shuffle=True, random_state=0).split(train, y[train])]
    samples = np.random.default_rng(0).choice(train, (50, len(train)))
    boosting = HistGradientBoostingClassifier(max_iter=25, learning_rate=0.2, max_leaf_nodes=6)
    fits = [(LogisticRegression(), *rows) for rows in [*folds, (train, test)]]
    fits += [(LogisticRegression(), sample, np.setdiff1d(train, sample)) for sample in samples]
    fits += [(model, *rows) for model in (LogisticRegression(), boosting, KernelRidge(kernel="rbf")) for rows in folds]
    predicted = Parallel(JOBS)(delayed(_fit_and_predict)(make_pipeline(prepare, m), x, y, a, b) for m, a, b in fits)
    return {
        "brier": float(
            np.mean([((p[:, 1] - y[held]) ** 2).mean() for p, (_, held) in zip(predicted, folds, strict=False)])
        )
    }


@app.post("/transform/{key}")
def transform_records(key: str, records: list[dict]):
    rows = fitted[key].transform(pd.DataFrame(records).fillna(np.nan))
    return {"columns": list(fitted[key].get_feature_names_out()), "data": rows.tolist()}


@app.post("/transform_csv/{key}")
async def transform_csv(key: str, request: Request):
    rows = fitted[key].transform(pd.read_csv(io.BytesIO(await request.body())))
    return Response(
        pd.DataFrame(rows, columns=fitted[key].get_feature_names_out()).to_csv(index=False), media_type="text/csv"
    )
