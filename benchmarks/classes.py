"""Multinomial fits with a ridge. The answers are the slopes of the standardised features."""

import warnings
from functools import partial

import numpy as np

import scaleback
from benchmarks import r
from benchmarks.contenders import OURS
from benchmarks.timing import allocated, count, heading, race, row

JOBS = [(5, 1_000_000, 20, 8), (10, 60_000, 400, 3)]
"""Classes, rows, features and the target."""
RIDGE, TOLERANCE, MOST_MEBIBYTES = 1.0, 1e-6, 200


def classes_of(classes, rows, width, seed):
    """Correlated features in assorted units, and classes of uneven size that overlap."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width))
    x += rng.normal(size=(rows, 5)) @ rng.normal(size=(5, width)) / 3
    eta = x @ rng.normal(size=(width, classes)) / np.sqrt(width) + rng.uniform(0, 1, classes)
    x += rng.uniform(-3, 3, width)
    x *= 10.0 ** rng.integers(-2, 4, width)
    return x, (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)


def ours(x, y):
    model = scaleback.fit(x, y, model="multinomial", ridge=RIDGE, ddof=0)
    return model.training.scaled[:, 1:].ravel()


def scikit_learn(x, y, solver, tol):
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    model = LogisticRegression(C=1 / RIDGE, solver=solver, tol=tol, max_iter=5000)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(StandardScaler().fit_transform(x), y).coef_.ravel()


def at_its_loosest(x, y, solver, answer):
    """The solver at the loosest tolerance that agrees, or else at the one that is tightest."""
    for tol in 10.0 ** -np.arange(6, 11):
        call = partial(scikit_learn, x, y, solver, tol)
        if np.abs(call() - answer).max() <= TOLERANCE * np.abs(answer).max():
            break
    return call


def glmnet(x, y):
    """It gives up after 1,000 sweeps, by when it is far behind the other peers."""
    snippet = f"""tryCatch(error = function(e) 0, {{
        fit <- suppressWarnings(glmnet(as.matrix(d[-1]), d$y, "multinomial", alpha = 0,
            lambda = {RIDGE / len(y)!r}, thresh = 1e-15, maxit = 1000))
        sapply(fit$beta, as.numeric) * sapply(d[-1], sd) * sqrt(1 - 1 / nrow(d))
    }})"""
    return r.timed(snippet, {"y": y} | {f"x{j}": own for j, own in enumerate(x.T)}, "glmnet")


def run(seed, share=1.0):
    heading("Classes", "Shape", OURS, "Fastest peer", "Speed-up", "Target", "Memory", "Other peers")
    for classes, rows, width, target in JOBS:
        x, y = classes_of(classes, round(rows * share), width, seed)
        answer, solvers = ours(x, y), ["lbfgs", "newton-cg"]
        solvers += ["newton-cholesky"] * (classes * width < 1000)  # beyond that it takes minutes
        calls = {f"scikit-learn {name}": at_its_loosest(x, y, name, answer) for name in solvers}
        found = race({OURS: partial(ours, x, y), **calls, "glmnet": glmnet(x, y)}, TOLERANCE)
        memory = allocated(partial(ours, x, y))
        row(
            str(classes),
            f"{count(len(x))} × {width}",
            *found.cells,
            f"{'**missed** ' * (found.speed_up < target)}{target}×",
            f"{'**missed** ' * (memory > MOST_MEBIBYTES)}{memory:.0f} MiB",
            found.others("falls short"),
        )
