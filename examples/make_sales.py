"""Write sales.csv: made-up sales as a spreadsheet saves them, with one mistyped area."""

import csv
from pathlib import Path

import numpy as np

rng = np.random.RandomState(3)
rows, total = [], 0
for number in range(1, 91):
    area, age = int(rng.lognormal(4.5, 0.3)), int(rng.randint(0, 70))
    garden = rng.choice(["yes", "no"])
    price = 60_000 + 2_500 * area - 900 * age + 30_000 * (garden == "yes")
    price = int(round(price + rng.normal(0, 18_000), -2))
    total += price
    area = area * 10 if number == 41 else area
    garden = garden.title() if number % 13 == 0 else garden
    rows.append(
        [f"S{number:03}", f"{area} m²", "n/a" if number == 17 else age, garden, f"${price:,}"]
    )

with Path(__file__).with_name("sales.csv").open("w", newline="", encoding="utf-8") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows([["House sales 2024"], ["sale_id", "area", "age", "garden", "price"], *rows])
    writer.writerow(["Total", "", "", "", f"${total:,}"])
