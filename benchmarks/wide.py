"""Fit a ridge on more features than rows, and on a large sparse table.

Every contender scales the features to unit variance, within its time, and must give the slopes to
six digits.
"""

from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import scaleback
from benchmarks import r
from benchmarks.contenders import OURS
from benchmarks.timing import allocated, count, heading, race, row

RIDGE = 1.0


class Job(NamedTuple):
    label: str
    x: Any
    y: np.ndarray
    logistic: bool
    target: int


def jobs(seed, share=1.0):
    rng = np.random.default_rng(seed)
    for kind, common in ("independent", 0.0), ("correlated", 0.5):
        x = rng.normal(size=(500, 5000)) + common * rng.normal(size=(500, 1))
        x = x * rng.uniform(1, 10, 5000) + 5
        eta = (x[:, :30] - 5) / x[:, :30].std(axis=0) @ rng.normal(size=30)
        yield Job(f"linear, 500 × 5,000, {kind}", x, eta + rng.normal(size=500), False, 2)
        y = (eta + rng.logistic(size=500) > 0).astype(float)
        yield Job(f"logistic, 500 × 5,000, {kind}", x, y, True, 2)
    rows, width = int(200_000 * share), int(100_000 * share)
    columns = rng.integers(width, size=50 * rows, dtype=np.int32)
    starts = np.arange(0, 50 * rows + 1, 50, dtype=np.int32)
    x = sparse.csr_array((rng.uniform(0.5, 1.5, 50 * rows), columns, starts), shape=(rows, width))
    x.sum_duplicates()
    y = (x @ rng.normal(size=width) / 4 + rng.logistic(size=rows) > 0).astype(float)
    yield Job(f"logistic, sparse {count(rows)} × {count(width)}", x, y, True, 3)


def _python_peers(job):
    from sklearn import linear_model, preprocessing

    is_sparse, alpha = sparse.issparse(job.x), RIDGE / len(job.y)

    def slopes(model):
        scaler = preprocessing.StandardScaler(with_mean=not is_sparse)
        return np.ravel(model.fit(scaler.fit_transform(job.x), job.y).coef_) / scaler.scale_

    # Their tolerances are about the loosest that give six digits. L-BFGS may stop short whatever
    # its own is, because scikit-learn also ends it once the loss barely falls.
    if job.logistic:
        peer = partial(linear_model.LogisticRegression, C=1 / RIDGE, max_iter=10_000)
        peers = {
            f"scikit-learn {solver}": peer(solver=solver, tol=tol / 100 if is_sparse else tol)
            for solver, tol in (("lbfgs", 1e-9), ("newton-cg", 1e-8))
        }
    else:
        peers = {
            f"scikit-learn {solver}": linear_model.Ridge(RIDGE, solver=solver, tol=3e-7)
            for solver in ("cholesky", "lsqr", "sparse_cg")
        }
    if find_spec("skglm"):
        from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

        fit = (
            (datafits.Logistic, solvers.ProxNewton)
            if job.logistic
            else (datafits.Quadratic, solvers.AndersonCD)
        )
        if not is_sparse:
            peers["skglm"] = GeneralizedLinearEstimator(
                fit[0](), penalties.L1_plus_L2(alpha, 0.0), fit[1](tol=1e-8)
            )
    if find_spec("glum") and not is_sparse:  # it makes the Hessian: 75 GiB for the sparse job
        from glum import GeneralizedLinearRegressor

        family = "binomial" if job.logistic else "normal"
        peers["glum"] = GeneralizedLinearRegressor(
            family=family, alpha=alpha, l1_ratio=0, gradient_tol=1e-8
        )
    return {name: partial(slopes, model) for name, model in peers.items()}


def _glmnet(job):
    if sparse.issparse(job.x):
        return None
    family, unit = ("binomial", 1.0) if job.logistic else ("gaussian", job.y.std())
    snippet = f"""
        if (!exists("x")) x <<- as.matrix(d[-1])
        fit <- suppressWarnings(glmnet(x, d$y, family = "{family}", alpha = 0, thresh = 1e-14,
                                       lambda = {float(RIDGE * unit / len(job.y))!r}))
        as.numeric(coef(fit))[-1]
    """
    return r.timed(
        snippet, {"y": job.y} | {f"x{j}": own for j, own in enumerate(job.x.T)}, "glmnet"
    )


def run(seed, share=1.0, slow_peers=True):
    columns = "Fastest peer", "Ratio", "Target", "Peak MiB", "Allowed", "Peers that differ, by"
    heading("Wide ridge", OURS, *columns)
    for job in jobs(seed, share):

        def ours(job=job):
            return scaleback.fit(job.x, job.y, ridge=RIDGE, ddof=0).coefficients

        peers = _python_peers(job)
        if slow_peers:
            peers["glmnet"] = _glmnet(job)
        else:
            peers = {name: call for name, call in peers.items() if name.startswith("scikit")}
        found, x = race({OURS: ours} | peers, tolerance=1e-6), job.x
        size = x.data.nbytes + x.indices.nbytes if sparse.issparse(x) else x.nbytes
        row(
            job.label,
            *found.cells,
            f"{job.target}×",
            f"{allocated(ours):.0f}",
            f"{3 * size / 2**20 + 100:.0f}",
            "; ".join(f"{name}, {gap:.0e}" for name, gap in found.disagreed.items()),
        )
