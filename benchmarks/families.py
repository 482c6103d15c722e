"""Poisson, Gamma and Tweedie fits against the fastest solver that reaches the same answer."""

import numpy as np

import scaleback
from benchmarks import r
from benchmarks.contenders import OURS
from benchmarks.tables import Table
from benchmarks.timing import allocated, count, duration, heading, race, ratio, row

POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": 1.5}
TARGET, MOST_MIB = 8, 200
ACCURACY = 1e-6


def problem(model, rows, seed, width=20):
    """Columns in assorted units, and a target drawn from the model."""
    x, rng = Table(rows, width, seed).x, np.random.default_rng([seed, rows])
    slopes = rng.normal(size=width) * 0.5 / np.sqrt(width) / x.std(axis=0)
    mean = np.exp(x @ slopes - x.mean(axis=0) @ slopes)
    if model == "poisson":
        return x, rng.poisson(mean).astype(float)
    if model == "gamma":
        return x, mean * rng.gamma(2, 0.5, rows)
    return x, rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))


def peers(model, x, y):
    """Each answers with the slopes in original units, and its time includes any scaling."""
    import glum
    from sklearn.linear_model import TweedieRegressor
    from sklearn.preprocessing import StandardScaler

    def sklearn(solver, tol):
        def call():
            scaler, options = StandardScaler(), {"solver": solver, "tol": tol, "max_iter": 1000}
            fitted = TweedieRegressor(power=POWERS[model], link="log", alpha=0, **options)
            return fitted.fit(scaler.fit_transform(x), y).coef_ / scaler.scale_

        return call

    def by_glum():
        options = {"link": "log", "alpha": 0, "gradient_tol": 1e-7}
        family = glum.TweedieDistribution(POWERS[model])
        return glum.GeneralizedLinearRegressor(family=family, **options).fit(x, y).coef_

    found = {
        "scikit-learn lbfgs": sklearn("lbfgs", 1e-8),
        "scikit-learn newton-cholesky": sklearn("newton-cholesky", 1e-7),
        "glum": by_glum,
    }
    family = {"poisson": '"poisson"', "gamma": 'Gamma(link = "log")'}.get(model)
    if family is not None:  # R has no Tweedie family of its own
        columns = {"y": y} | {f"x{j}": own for j, own in enumerate(x.T)}
        right = " + ".join(list(columns)[1:])
        fixest = f"coef(feglm(y ~ {right}, d, family = {family}, vcov = 'iid'))[-1]"
        glmnet = f"""
            if (!exists("x")) x <<- as.matrix(d[-1])
            tight <- list(thresh = 1e-14)
            as.numeric(glmnet(x, d$y, family = {family}, lambda = 0, control = tight)$beta)
        """
        found |= {"fixest": r.timed(fixest, columns), "glmnet": r.timed(glmnet, columns, "glmnet")}
    return found


def run(seed, rows=2_000_000):
    heading("Model", "Rows", "scaleback", "Fastest peer", "Ratio", "Target", "Peak MiB")
    notes = []
    for model in POWERS:
        x, y = problem(model, rows, seed)

        def ours(model=model, x=x, y=y):
            return scaleback.fit(x, y, model=model).coefficients

        result = race({OURS: ours} | peers(model, x, y), ACCURACY, x.std(axis=0))
        peer, memory = result.peers[result.fastest], allocated(ours)
        row(
            model.capitalize(),
            f"{count(rows)} × {x.shape[1]}",
            duration(result.ours),
            f"{result.fastest}, {duration(peer)}",
            ratio(peer / result.ours),
            "**missed** " * (peer < TARGET * result.ours) + f"{TARGET}×",
            "**missed** " * (memory > MOST_MIB) + f"{memory:.0f}",
        )
        timed = [f"{name} {duration(seconds)}" for name, seconds in result.peers.items()]
        off = [f"{name} is {gap:.0e} off" for name, gap in result.disagreed.items()]
        notes.append(f"{model.capitalize()}: {', '.join(timed + off)}")
    print("\nPeers, and those left out for a different answer:", *notes, sep="\n- ")
