"""The coverage of 90% prediction intervals on real tables, overall and in each fifth of the predictions.

Each table is split in random halves. A default job is fitted on one half, and predicts the other. The reference is
split conformal prediction with one width for all rows, calibrated on the same out-of-fold residuals.
"""

import numpy as np
import pandas as pd
from real_tables import real_table

import foldwise

LEVEL = 0.9
MAX_ROWS = 10_000
TARGETS = {
    "AER/CPS1988": "wage",
    "AER/CreditCard": "income",
    "AER/Fatalities": "fatal",
    "AER/HousePrices": "price",
    "AER/NMES1988": "visits",
    "AER/PSID7682": "wage",
    "Ecdat/BudgetFood": "totexp",
    "Ecdat/Computers": "price",
    "Ecdat/MedExp": "med",
    "Ecdat/Star": "tmathssk",
    "ISLR/College": "Apps",
    "ISLR/Credit": "Balance",
    "MASS/Boston": "medv",
    "carData/SLID": "wages",
    "datasets/quakes": "stations",
    "ggplot2/diamonds": "price",
    "ggplot2/txhousing": "sales",
    "modeldata/Sacramento": "price",
    "modeldata/ames": "Sale_Price",
    "modeldata/car_prices": "Price",
    "modeldata/concrete": "compressive_strength",
    "mosaicData/SaratogaHouses": "price",
    "openintro/loans_full_schema": "annual_income",
    "wooldridge/bwght": "bwght",
}


def summary(actual, predicted, lower, upper):
    is_covered = actual.between(lower, upper)
    by_fifth = is_covered.groupby(pd.qcut(predicted.rank(method="first"), 5), observed=True).mean()
    return {"overall": is_covered.mean(), "worst fifth": by_fifth.min(), "width": (upper - lower).mean()}


def constant_width(job, predicted):
    held_out = job.held_out_predictions()
    residuals = np.sort(held_out.actual - held_out.predicted)
    rank = int((len(residuals) + 1) * (1 - LEVEL) / 2 + 1e-9)
    floor = 0 if held_out.actual.min() >= 0 else None
    return (predicted + residuals[rank - 1]).clip(lower=floor), predicted + residuals[-rank]


def measure(name, target):
    table = real_table(name, MAX_ROWS).dropna(subset=target)
    train = table.sample(frac=0.5, random_state=0)
    new = table.drop(train.index)
    spec = {"target": target, "split": {"strategy": "kfold"}, "bias_variance": {"rounds": 0}}
    job = foldwise.run(train, spec, processes=1)
    rows = job.predict(new, level=LEVEL, on_invalid="missing")
    ours = summary(new[target], rows.prediction, rows.lower, rows.upper)
    constant = summary(new[target], rows.prediction, *constant_width(job, rows.prediction))
    return {
        "overall": ours["overall"],
        "overall, one width": constant["overall"],
        "worst fifth": ours["worst fifth"],
        "worst fifth, one width": constant["worst fifth"],
        "relative width": ours["width"] / constant["width"],
    }


if __name__ == "__main__":
    results = pd.DataFrame({name: measure(name, target) for name, target in TARGETS.items()}).T
    results.loc["Mean"] = results.mean()
    print(results.round(3).to_string())
