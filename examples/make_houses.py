"""Write houses.csv: made-up sales, with a missing age and one mistyped size."""

import csv
from pathlib import Path

import numpy as np

rng = np.random.RandomState(7)
premium = {"centre": 60_000, "north": 0, "riverside": 35_000}
with Path(__file__).with_name("houses.csv").open("w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["house_id", "size", "bedrooms", "age", "district", "price"])
    for number in range(1, 121):
        size = int(rng.lognormal(7.45, 0.3))
        bedrooms = int(np.clip(round(size / 600 + rng.normal(0, 0.6)), 1, 6))
        age = int(rng.randint(0, 70))
        district = rng.choice(list(premium))
        price = 70_000 + 140 * size + 6_000 * bedrooms - 900 * age + premium[district]
        price = int(round(price + rng.normal(0, 22_000), -2))
        size = size * 10 if number == 58 else size
        writer.writerow(
            [f"H{number:03}", size, bedrooms, "" if number == 31 else age, district, price]
        )
