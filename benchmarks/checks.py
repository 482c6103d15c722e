"""Measure how often each check raises a false alarm, and how often it sees a planted fault.

python benchmarks/checks.py [--trials N] [--seed S]
"""

import argparse
import warnings
from collections import Counter

import numpy as np

import scaleback

KINDS = ["no_signal", "overfit", "leak", "try_log", "maybe_codes", "dropped_rows_differ"]
SHAPES = [(40, 2), (100, 4), (500, 8), (3000, 12)]


def honest(rng, rows, width, kind):
    """A table for which the fitted model is right, and explains about two thirds of the target."""
    x = rng.normal(size=(rows, width))
    noise = rng.normal(size=rows)
    if kind == "correlated columns":
        x += 1.5 * rng.normal(size=(rows, 1))
    elif kind == "skewed columns":
        x = rng.lognormal(sigma=0.8, size=x.shape)
    elif kind == "whole numbers":
        x = rng.integers(1, rng.integers(3, 30, width), size=x.shape).astype(float)
    elif kind == "heavy-tailed noise":
        noise = rng.standard_t(4, size=rows) / np.sqrt(2)
    elif kind == "skewed noise":
        noise = rng.gamma(4, size=rows) / 2 - 2
    signal = (x / x.std(axis=0)) @ rng.uniform(0.5, 2, width)
    signal = (signal - signal.mean()) / signal.std()
    if kind == "two classes":
        return x, 1.0 * (2 * signal + rng.logistic(size=rows) > 0)
    y = 1.4 * signal + noise
    if kind == "random gaps":
        x[rng.random(x.shape) < 0.15 / width] = np.nan
    y += 0.5 - y.min()  # positive and near 0, where try_log is most tempted
    return x, (10 * y).round() if kind == "whole numbers" else y


def faulty(rng, rows, width, kind):
    x, y = honest(rng, rows, width, "normal")
    if kind == "no_signal":
        y = rng.permutation(y)
    elif kind == "overfit":
        x = np.c_[x, rng.normal(size=(rows, rows // 2))]
    elif kind == "leak":
        x[:, 0] = np.log(y).round(3)
    elif kind == "try_log":
        y = np.exp(0.5 * y)
    elif kind == "maybe_codes":
        codes = rng.integers(10, size=rows)
        x, y = np.c_[x, codes + 301], y + 1.5 * rng.normal(size=10)[codes]
    else:
        x[(y > np.median(y)) & (rng.random(rows) < 0.4), 0] = np.nan
    return x, y


def rates(make, kind, shapes, trials, rng):
    """The share of tables on which each check is raised. A separable table has no fit to check."""
    raised, fits = Counter(), 0
    for rows, width in shapes * trials:
        try:
            model = scaleback.fit(*make(rng, rows, width, kind), validate=True)
        except scaleback.ScalebackError:
            continue
        raised.update({check.kind for check in model.training.review.checks})
        fits += 1
    return {name: f"{raised[name] / fits:.1%}" for name in KINDS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50, help="tables of each kind and shape")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    warnings.simplefilter("ignore", scaleback.ScalebackWarning)
    print("| Honest tables |", " | ".join(f"`{name}`" for name in KINDS), "|")
    print("|---" * (len(KINDS) + 1) + "|")
    for kind in (
        "normal",
        "correlated columns",
        "skewed columns",
        "whole numbers",
        "heavy-tailed noise",
        "skewed noise",
        "random gaps",
        "two classes",
    ):
        found = rates(honest, kind, SHAPES, arguments.trials, rng)
        print(f"| {kind} |", " | ".join(found.values()), "|")
    seen = [rates(faulty, kind, [(200, 4)], arguments.trials, rng)[kind] for kind in KINDS]
    print("| **with that fault planted** |", " | ".join(seen), "|")


if __name__ == "__main__":
    main()
