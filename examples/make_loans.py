"""Writes loans.csv and new_loans.csv: made-up loan applications, of which about one in ten was not repaid."""

import csv
import math
import random
from pathlib import Path

random.seed(2)


def application(number):
    age = random.randint(20, 70)
    income = round(random.lognormvariate(10.2 + 0.006 * age, 0.4), -2)
    amount = round(random.lognormvariate(9.1, 0.5), -2)
    late_payments = random.choices([0, 1, 2, 3], [68, 19, 9, 4])[0]
    housing = random.choices(["own", "rent"], [age, 45])[0]
    log_odds = -0.6 + 1.9 * math.log(amount / income) + 0.8 * late_payments + 0.6 * (housing == "rent")
    outcome = "defaulted" if random.random() < 1 / (1 + math.exp(0.3 - log_odds)) else "repaid"
    age_group = "under 35" if age < 35 else "35 or over"
    return [f"L{number:04}", age_group, f"{income:.0f}", f"{amount:.0f}", late_payments, housing, outcome]


header = ["loan_id", "age_group", "income", "amount", "late_payments", "housing", "outcome"]
tables = {
    "loans.csv": [header, *map(application, range(1, 1501))],
    "new_loans.csv": [row[:-1] for row in (header, *map(application, range(1501, 1506)))],
}
for name, rows in tables.items():
    with (Path(__file__).parent / name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
