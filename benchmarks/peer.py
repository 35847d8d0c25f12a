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
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    KFold,
    StratifiedKFold,
    cross_validate,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler

JOBS = 2
EXPLAINED_ROWS = 400  # of each fold, as in foldwise
HALF_INTERVAL = 2.5  # any width costs the same to write
MODELS = {
    "ridge": Ridge(),
    "logistic": LogisticRegression(),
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
    folds = KFold(body["folds"], shuffle=True, random_state=0)
    scores = cross_validate(
        pipeline, x, y, cv=folds, scoring="neg_mean_squared_error", return_train_score=True, n_jobs=JOBS
    )
    errors = -scores["test_score"]
    key = uuid.uuid4().hex
    fitted[key] = pipeline.fit(x, y)
    return {"id": key, "mse": float(errors.mean())}


def _fit_and_score(pipeline, x, y, rows, held, explain):
    pipeline = clone(pipeline).fit(x.iloc[rows], y.iloc[rows])
    scoring = "neg_brier_score" if hasattr(pipeline, "predict_proba") else "neg_mean_squared_error"
    if explain:
        shown = held[:EXPLAINED_ROWS]
        permutation_importance(pipeline, x.iloc[shown], y.iloc[shown], scoring=scoring, n_repeats=1)
    return -get_scorer(scoring)(pipeline, x.iloc[held], y.iloc[held])


@app.post("/default_job")
def default_job(body: dict):
    """The fits of a default job: 5 folds with importance, 50 bootstrap rounds and a final fit.

    For classes there are also the two other reference models, which are a large share of so small a job.
    """
    x, y, prepare = load(body)
    model = MODELS[body["model"]]
    strata = y if body["model"] == "logistic" else None
    train, test = (
        np.sort(part) for part in train_test_split(range(len(x)), test_size=0.2, random_state=0, stratify=strata)
    )
    splitter = (KFold if strata is None else StratifiedKFold)(5, shuffle=True, random_state=0)
    folds = [(train[a], train[b]) for a, b in splitter.split(train, y[train])]
    samples = np.random.default_rng(0).choice(train, (50, len(folds[0][0])))
    fits = [(model, *rows, True) for rows in folds] + [(model, train, test, False)]
    fits += [(model, sample, np.setdiff1d(train, sample), False) for sample in samples]
    if strata is not None:
        boosting = HistGradientBoostingClassifier(max_iter=25, learning_rate=0.2, max_leaf_nodes=6)
        fits += [(other, *rows, False) for other in (boosting, KernelRidge(kernel="rbf")) for rows in folds]
    losses = Parallel(JOBS)(delayed(_fit_and_score)(make_pipeline(prepare, m), x, y, *rest) for m, *rest in fits)
    return {"mse" if strata is None else "brier": float(np.mean(losses[:5]))}


@app.post("/transform/{key}")
def transform_records(key: str, records: list[dict]):
    rows = fitted[key][0].transform(pd.DataFrame(records).fillna(np.nan))
    return {"columns": list(fitted[key][0].get_feature_names_out()), "data": rows.tolist()}


@app.post("/transform_csv/{key}")
async def transform_csv(key: str, request: Request):
    rows = fitted[key][0].transform(pd.read_csv(io.BytesIO(await request.body())))
    return Response(
        pd.DataFrame(rows, columns=fitted[key][0].get_feature_names_out()).to_csv(index=False), media_type="text/csv"
    )


@app.post("/predict/{key}")
def predict_records(key: str, records: list[dict]):
    return {"data": fitted[key].predict(pd.DataFrame(records).fillna(np.nan))[:, None].tolist()}


@app.post("/predict_csv/{key}")
async def predict_csv(key: str, request: Request):
    predicted = fitted[key].predict(pd.read_csv(io.BytesIO(await request.body())))
    rows = pd.DataFrame(
        {"prediction": predicted, "lower": predicted - HALF_INTERVAL, "upper": predicted + HALF_INTERVAL}
    )
    return Response(rows.to_csv(index=False), media_type="text/csv")
