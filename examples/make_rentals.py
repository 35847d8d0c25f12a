"""Writes rentals.csv and new_rentals.csv: made-up flats, saved with the usual faults of a spreadsheet export."""

import datetime as dt
import random
from pathlib import Path

PREMIUMS = {"Centre": 260, "Harbour": 140, "Hills": 60, "Old Town": 190}
random.seed(4)


def flat(number):
    district, area = random.choice(list(PREMIUMS)), round(random.lognormvariate(4.1, 0.3))
    age, floor, has_balcony = random.randint(0, 90), random.randint(0, 9), random.random() < 0.4
    rent = 180 + 9.5 * area + PREMIUMS[district] - 1.6 * age + 9 * floor + 55 * has_balcony + random.gauss(0, 70)
    listed = dt.date(2025, 1, 1) + dt.timedelta(days=random.randrange(365))
    return [
        f"F{number:04}",
        district.lower() if random.random() < 0.05 else district,
        random.choices([f"{area} m²", f"{area * 10.7639:.0f} sq ft", "?"], [88, 7, 5])[0],
        str(random.choices([age, "n/a", -age - 1], [91, 8, 1])[0]),
        str(floor),
        "yes" if has_balcony else "no",
        listed.strftime("%d-%b-%Y" if random.random() < 0.2 else "%Y-%m-%d"),
        f"€{rent:,.0f}".replace(",", ".") + ",00",
    ]


header = ["flat_id", "district", "area", "building_age", "floor", "balcony", "listed", "rent"]
flats = [flat(number) for number in range(1, 241)]
tables = {
    "rentals.csv": [["Rental listings 2025"], [], header, *flats, *random.sample(flats, 4)],
    "new_rentals.csv": [row[:-1] for row in (header, *map(flat, range(241, 246)))],
}
for name, rows in tables.items():
    (Path(__file__).parent / name).write_text("".join(";".join(row) + "\n" for row in rows), "utf-8")
