"""Measure how often screening raises a false alarm, and how often it finds planted errors.

python benchmarks/screening.py [--trials N] [--seed S]
"""

import argparse

import numpy as np

import scaleback

SHAPES = [(30, 2), (100, 3), (1000, 8), (10_000, 5)]


def table(rng, rows, width, features="normal", noise="normal"):
    draw = {
        "normal": lambda size: rng.normal(size=size),
        "lognormal": lambda size: rng.lognormal(size=size),
        "exponential": lambda size: rng.exponential(size=size),
        "t3": lambda size: rng.standard_t(3, size=size),
        "pareto": lambda size: rng.pareto(2, size=size),
    }
    x = draw[features]((rows, width)) + 5 * (features == "normal")
    signal = x @ rng.uniform(0.5, 2, width) + 10
    if noise == "coin":
        y = 1.0 * (rng.random(rows) < 0.5)
    elif noise == "proportional":
        y = signal * rng.lognormal(sigma=0.25, size=rows)
    elif noise == "power":
        x = x**2
        y = np.exp(np.log(x) @ rng.uniform(0.3, 1, width) + 0.5 * rng.normal(size=rows))
    elif noise == "two lines":
        y = signal + rng.normal(size=rows) + 15 * (np.arange(rows) % 5 == 0)
    else:
        y = signal + draw[noise](rows)
    return x * 10.0 ** np.arange(width), y


HONEST = {
    "normal": {},
    "lognormal features": {"features": "lognormal"},
    "Pareto(2) features": {"features": "pareto"},
    "exponential noise": {"noise": "exponential"},
    "t(3) noise": {"noise": "t3"},
    "lognormal noise": {"noise": "lognormal"},
    "lognormal features, proportional noise": {"features": "lognormal", "noise": "proportional"},
    "a power law": {"features": "lognormal", "noise": "power"},
    "a fifth of the rows on another line": {"noise": "two lines"},
    "logistic, lognormal features": {"features": "lognormal", "noise": "coin"},
}


def slip(factor, target=False):
    def plant(rng, x, y):
        row = rng.integers(len(y))
        (y if target else x[:, 0])[row] *= factor
        return {row}

    return plant


def swap(rng, x, y):
    row = rng.integers(len(y))
    x[row, :2] = x[row, 1::-1].copy()
    return {row}


def masking(rng, x, y):
    """A tenth of the rows, bunched far out and off the line."""
    rows = rng.choice(len(y), len(y) // 10, replace=False)
    x[rows, 0] = 15 + rng.normal(scale=0.3, size=len(rows))
    y[rows] -= 5
    return set(rows)


def placeholder(rng, x, y):
    rows = rng.choice(len(y), len(y) // 20, replace=False)
    x[rows, 1] = -999
    return set(rows)


PLANTED = {
    "a feature × 10": slip(10),
    "a feature × 10, with degree 2": slip(10),
    "a feature × 100": slip(100),
    "the target × 10": slip(10, target=True),
    "the target ÷ 10": slip(0.1, target=True),
    "two cells swapped": swap,
    "a masking group of 10%": masking,
    "−999 in 5% of a column": placeholder,
}


def suspects(x, y, degree=1):
    # The ridge rules out separation.
    model = scaleback.fit(x, y, outliers="report", degree=degree, ridge=1e-3)
    return {suspect.row - 1 for suspect in model.suspects}


def public_tables():
    """Real data that ships with statsmodels and scikit-learn."""
    from sklearn import datasets as sk
    from statsmodels import datasets as sm

    names = "anes96 ccard engel fair grunfeld macrodata randhie stackloss star98 statecrime strikes"
    for name in names.split():
        frame = getattr(sm, name).load_pandas().data.select_dtypes("number").dropna()
        yield name, frame.iloc[:, 1:].to_numpy(float), frame.iloc[:, 0].to_numpy(float)
    yield "diabetes", *sk.load_diabetes(return_X_y=True, scaled=False)
    for name in ("wine", "iris", "breast_cancer"):
        cells = getattr(sk, f"load_{name}")().data
        yield name, cells[:, 1:], cells[:, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    rng = np.random.default_rng(given.seed)
    heading = "".join(f" {rows:,} × {width} |" for rows, width in SHAPES) + "\n|---"
    heading += "|---" * len(SHAPES) + "|"

    print("| Honest data: tables with an alarm (rows flagged) |" + heading)
    for name, kind in HONEST.items():
        cells = []
        for rows, width in SHAPES:
            counts = [len(suspects(*table(rng, rows, width, **kind))) for _ in range(given.trials)]
            cells.append(f"{np.mean(np.array(counts) > 0):.1%} ({np.mean(counts) / rows:.3%})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    print("\n| Planted error: rows found |" + heading)
    for name, plant in PLANTED.items():
        cells = []
        for rows, width in SHAPES:
            shares = []
            for _ in range(given.trials):
                x, y = table(rng, rows, width)
                wrong = plant(rng, x, y)
                shares.append(
                    len(suspects(x, y, 2 if "degree" in name else 1) & wrong) / len(wrong)
                )
            cells.append(f"{np.mean(shares):.1%}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    print("\n| Public table | Rows | Suspects |\n|---|---|---|")
    for name, x, y in public_tables():
        print(f"| {name} | {len(y):,} | {len(suspects(x, y))} |")


if __name__ == "__main__":
    main()
