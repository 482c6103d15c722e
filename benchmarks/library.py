"""The library: its headline targets, and a grid of features, interfaces and sizes."""

import re
import sys
import time
from typing import NamedTuple

import numpy as np

from benchmarks import contenders as c
from benchmarks.tables import Table
from benchmarks.timing import (
    allocated,
    best_time,
    count,
    duration,
    heading,
    race,
    ratio,
    row,
    run_process,
)

METHODS = list(c.BY_HAND)
JOBS = {
    "linear": c.linear,
    "linear, against scaler + `LinearRegression`": c.tiny,
    "weights": c.weights,
    "ridge": c.ridge,
    "lasso": c.lasso,
    "lasso auto": c.lasso_path,
    "degree 2": c.polynomial,
    "12 categories": c.categories,
    "screening": c.screening,
    "1000 descent steps": c.descent,
    "logistic": c.logistic,
    "logistic lasso": c.logistic_lasso,
    "logistic ridge auto": c.logistic_path,
    "transform": c.transform,
    "predict": c.predict,
    "predict one row": c.predict_one,
} | {f"scale {method}": c.scaling(method) for method in METHODS}
FITTED = ("transform", "predict")


class Cell(NamedTuple):
    job: str
    rows: int
    width: int
    form: str = "float64"
    target: float | None = None
    """The ratio to reach, if not the grid's own."""

    def table(self, seed):
        levels = 12 * (self.job == "12 categories")
        return Table(self.rows, self.width, seed, self.form, "logistic" in self.job, levels)

    def race(self, table, calls):
        # Folds differ between libraries, and so does the penalty that they choose.
        tolerance = 0.5 / np.sqrt(self.rows / 1000) if "auto" in self.job else 1e-6
        tolerance = max(tolerance, 1e-3 * (self.form == "float32"))
        slopes = (
            not self.job.startswith(("scale", *FITTED, "degree", "12")) and self.form != "sparse"
        )
        return race(calls, tolerance, table.x[:5000].std(axis=0) if slopes else 1.0)

    def bound(self, table):
        """The time of the plain operation that limits this job, where one does."""
        x = table.x
        if self.form == "sparse":
            return None
        if self.job.startswith(("scale", "transform")) and "robust" not in self.job:
            return "a copy", best_time(x.copy if x.flags.c_contiguous else x.T.copy)[0]
        if self.job == "linear" and self.width >= 300:
            return "XᵀX", best_time(lambda: x.T @ x)[0]
        return None

    @property
    def label(self):
        return self.job, self.form, f"{count(self.rows)} × {self.width}"


M = 1_000_000
TARGETS = [
    Cell("linear", 5 * M, 5, target=3),
    Cell("linear", 2 * M, 20, target=3),
    Cell("linear", 500_000, 100),
    Cell("linear", 50_000, 1000),
    Cell("linear", 30_000, 11, target=1),
    Cell("linear", M, 1000, "sparse"),
    Cell("linear, against scaler + `LinearRegression`", 47, 2, target=5),
    Cell("predict one row", 47, 2, target=5),
    Cell("1000 descent steps", 200_000, 20, target=100),
    Cell("lasso auto", 2 * M, 20, target=30),
    Cell("logistic", 5 * M, 5, target=10),
    Cell("logistic", 2 * M, 20, target=10),
    Cell("logistic", 500_000, 100, target=6),
    Cell("logistic", 50_000, 1000, target=1.5),
    Cell("logistic lasso", 500_000, 50, target=3),
    Cell("logistic ridge auto", 500_000, 50, target=3),
    Cell("scale zscore", 2 * M, 20, "estimator", target=1),
    Cell("scale robust", 2 * M, 20, "estimator", target=3),
]
SIZES = [(50, 3), (10_000, 7), (200_000, 23), (2 * M, 11)]
FORMS = ["float32", "Fortran", "pandas", "polars", "estimator"]
GRID = [
    *(
        Cell(job, *size)
        for job in ("linear", "weights", "ridge", "lasso", "lasso auto")
        for size in SIZES
    ),
    *(Cell("degree 2", rows, min(width, 9)) for rows, width in SIZES),
    *(Cell("12 categories", *size, form) for form in ("pandas", "polars") for size in SIZES[1:]),
    *(Cell(job, *size) for job in ("screening", "logistic", *FITTED) for size in SIZES),
    *(Cell(job, *size) for job in ("1000 descent steps", "logistic lasso") for size in SIZES[:3]),
    *(Cell("logistic ridge auto", *size) for size in SIZES[:2]),
    *(Cell("scale zscore", *size) for size in SIZES),
    *(Cell(f"scale {method}", *size) for method in METHODS[1:] for size in SIZES[1::2]),
    *(Cell("linear", *size, form) for form in FORMS for size in SIZES[1:]),
    *(Cell(job, *SIZES[2], form) for job in ("logistic", "scale zscore") for form in FORMS),
    *(Cell("predict", *SIZES[2], form) for form in FORMS[:-1]),
    *(
        Cell(job, 200_000, 301, "sparse")
        for job in ("linear", "logistic", "scale maxabs", "predict")
    ),
    *(
        Cell("linear", *size)
        for size in [(3 * M, 1), (M, 97), (10_000, 97), (200_000, 331), (10_000, 2000)]
    ),
]


def run_targets(seed, only):
    _run(TARGETS, seed, only, first_calls=False)


def run_grid(seed, only, first_calls):
    _run(GRID, seed, only, first_calls)


def _run(cells, seed, only, first_calls):
    cells = [cell for cell in cells if re.search(only, " ".join(cell.label))]
    names = ["Job", "Input", "Size", "scaleback", "Fastest peer", "Ratio", "Target"]
    heading(*names, "First call: ours, scikit-learn's" if first_calls else "Peak MiB")
    notes = []
    for cell in cells:
        table = cell.table(seed)
        calls = JOBS[cell.job](table)
        result = cell.race(table, calls)
        peer = result.peers[result.fastest]
        last = (
            _first_calls(cell, result, seed) if first_calls else f"{allocated(calls[c.OURS]):.0f}"
        )
        verdict = _verdict(cell, table, result.ours, peer)
        timed = f"{result.fastest}, {duration(peer)}"
        row(*cell.label, duration(result.ours), timed, ratio(peer / result.ours), verdict, last)
        notes += [
            f"{', '.join(cell.label)}: {name} is {gap:.0e} off"
            for name, gap in result.disagreed.items()
        ]
        if not first_calls:
            others = (f"{name} {duration(seconds)}" for name, seconds in result.peers.items())
            notes.append(f"{', '.join(cell.label)}: {', '.join(others)}")
    print("\nPeers, and those left out for a different answer:", *notes, sep="\n- ")


def _verdict(cell, table, ours, peer):
    target = cell.target or (
        3 if cell.job == "linear" and cell.rows >= M and cell.width <= 100 else 2
    )
    if cell.target is None and cell.rows < 10_000:
        return "none"
    if peer / ours >= target:
        return f"{target:g}×"
    if cell.target is None and (bound := cell.bound(table)):
        within = f"{ours / bound[1]:.2f}× {bound[0]}"
        return within if ours <= 1.25 * bound[1] else f"**missed**: {within}"
    return f"**missed** {target:g}×"


def _first_calls(cell, result, seed):
    theirs = [
        name for name in sorted(result.peers, key=result.peers.get) if name.startswith("scikit")
    ]
    if cell.job in FITTED:
        return "follows a fit"
    command = [
        sys.executable,
        "-W",
        "ignore",
        "-m",
        "benchmarks.library",
        repr((tuple(cell), seed)),
    ]
    times = [float(run_process(*command, name, runs=1).out) for name in [c.OURS, *theirs[:1]]]
    return ", ".join(map(duration, times)) + " **missed**" * (times[0] > times[-1])


if __name__ == "__main__":
    from ast import literal_eval

    fields, seed = literal_eval(sys.argv[1])
    call = JOBS[fields[0]](Cell(*fields).table(seed))[sys.argv[2]]
    start = time.perf_counter()
    call()
    print(time.perf_counter() - start)
