"""Categories and formulas: speed against the packages made for them, and memory by levels."""

import numpy as np
import pandas as pd
import polars as pl

import scaleback
from benchmarks import r
from benchmarks.contenders import OURS
from benchmarks.tables import Table
from benchmarks.timing import allocated, best_time, count, duration, heading, race, ratio, row

KINDS = ["a", "b", "c"]
TARGET = 5
DENSE_BYTES = 1 << 30
"""A peer that writes the indicators out gets as many rows as fit in this; its time is scaled up."""


def with_categories(rows, levels, seed):
    """Ten numbers, three categories and `y`."""
    table, rng = Table(rows, 10, seed), np.random.default_rng([seed, levels])
    frame, names = table.pandas.assign(y=table.y), [f"k{k:04}" for k in range(levels)]
    for kind in KINDS:
        codes = rng.integers(levels, size=rows)
        frame[kind] = pd.Categorical.from_codes(codes, names)
        frame["y"] += rng.normal(size=levels)[codes]
    return frame, table.names


def categories(frame, numbers):
    """The answer is the numbers' slopes, so pyfixest and fixest may absorb the categories."""
    width, right = len(numbers), " + ".join(numbers)
    absorbing, polars = f"y ~ {right} | {' + '.join(KINDS)}", pl.from_pandas(frame)

    def glum():
        import glum

        model = glum.GeneralizedLinearRegressor(alpha=0, drop_first=True, gradient_tol=1e-8)
        return model.fit(frame[numbers + KINDS], frame.y).coef_[:width]

    def pyfixest():
        import pyfixest

        return pyfixest.feols(absorbing, frame, "iid", copy_data=False, store_data=False).coef()

    def statsmodels(rows):
        import statsmodels.formula.api as smf

        return smf.ols(f"y ~ {right} + {' + '.join(KINDS)}", frame[:rows]).fit().params[numbers]

    def polars_ds(rows):
        import polars_ds

        x = polars[:rows].to_dummies(KINDS, drop_first=True)
        names = [name for name in x.columns if name != "y"]
        fitted = polars_ds.lin_reg(*names, target="y", add_bias=True, singular_x_tol=0.0)
        return x.select(fitted).item().to_numpy()[:width]

    def ours(table):
        return lambda rows=None: scaleback.fit(table[:rows], target="y").coefficients[:width]

    fixest = r.timed(f"coef(feols({absorbing}, d, vcov = 'iid'))", frame)
    peers = {"glum": glum, "pyfixest": pyfixest, "fixest": fixest}
    dense = {"statsmodels": statsmodels, "polars-ds": polars_ds}
    return {"pandas": ours(frame), "polars": ours(polars)}, peers, dense


def formula(rows, seed):
    """The answer is the slopes of `log(area)`, which no choice of the spline's basis changes."""
    rng, names = np.random.default_rng([seed, rows]), [f"k{k:02}" for k in range(20)]
    area, age, codes = (
        rng.lognormal(5, 0.5, rows),
        rng.uniform(0, 90, rows),
        rng.integers(20, size=rows),
    )
    levels, slopes = rng.normal(size=(2, 20))[:, codes]
    price = np.exp(
        levels + (1 + slopes / 5) * np.log(area) + np.sin(age / 20) + rng.normal(size=rows)
    )
    district = pd.Categorical.from_codes(codes, names)
    frame = pd.DataFrame({"price": price, "area": area, "age": age, "district": district})
    # The same natural spline in each package's words: knots at the quartiles.
    right = "np.log(area) * district + cr(age, df=4, constraints='center')"

    def of_area(names, values):
        return [value for name, value in zip(names, values, strict=True) if "area" in name]

    def ours(table):
        def call():
            model = scaleback.fit(table, formula="log(price) ~ log(area) * district + spline(age)")
            return of_area(model.features, model.coefficients)

        return call

    def statsmodels():
        import statsmodels.formula.api as smf

        return smf.ols(f"np.log(price) ~ {right}", frame).fit().params.filter(like="area")

    def glum():
        import glum

        options = {"alpha": 0, "drop_first": True, "gradient_tol": 1e-8}
        model = glum.GeneralizedLinearRegressor(formula=right, **options)
        return of_area(model.fit(frame, np.log(frame.price)).feature_names_, model.coef_)

    def pyfixest():
        import pyfixest

        text = f"np.log(price) ~ {right}"
        fitted = pyfixest.feols(text, frame, "iid", copy_data=False, store_data=False)
        return fitted.coef().filter(like="area")

    fixest = r.timed(
        "b <- coef(feols(log(price) ~ log(area) + log(area):district + splines::ns(age, 4)"
        " | district, d, vcov = 'iid')); b[grep('area', names(b))]",
        frame,
    )
    peers = {"statsmodels": statsmodels, "glum": glum, "pyfixest": pyfixest, "fixest": fixest}
    return {"pandas": ours(frame), "polars": ours(pl.from_pandas(frame))}, peers


def run(seed, rows=2_000_000):
    heading("Job", "Input", "Rows", "scaleback", "Fastest peer", "Ratio", "Target")
    frame, numbers = with_categories(rows, 100, seed)
    ours, peers, dense = categories(frame, numbers)
    scale = frame[numbers].std().to_numpy()
    result = race({OURS: ours["pandas"], **peers}, 1e-6, scale)
    some = min(rows, DENSE_BYTES // (8 * 310 * 4))  # they hold about four copies
    calls = {
        name: (lambda c=call: c(some)) for name, call in {OURS: ours["pandas"], **dense}.items()
    }
    part = race(calls, 1e-6, scale)
    result.peers.update({name: seconds * rows / some for name, seconds in part.peers.items()})
    result.disagreed.update(part.disagreed)
    notes = [_report("10 numbers, three categories of 100 levels", rows, ours, result)]
    notes.append(f"{' and '.join(dense)} were timed on {count(some)} rows, and scaled up")

    ours, peers = formula(rows // 2, seed)
    result = race({OURS: ours["pandas"], **peers}, 1e-6)
    notes.append(_report("logarithm, spline, 20-level interaction", rows // 2, ours, result))
    print("\nPeers, and those left out for a different answer:", *notes, sep="\n- ")

    heading("Levels in each of three categories", "Rows", "scaleback", "Peak MiB")
    for levels in (10, 100, 1000):
        table = with_categories(rows, levels, seed)[0]

        def call(table=table):
            return scaleback.fit(table, target="y")

        row(f"{levels:,}", count(rows), duration(best_time(call)[0]), f"{allocated(call):.0f}")


def _report(job, rows, ours, result):
    """Print a row for each kind of frame, and return a note on all the peers."""
    peer = result.peers[result.fastest]
    for form, call in ours.items():
        seconds, answer = best_time(call)
        np.testing.assert_allclose(answer, ours["pandas"](), rtol=1e-8)
        verdict = "**missed** " * (peer < TARGET * seconds) + f"{TARGET}×"
        timed = f"{result.fastest}, {duration(peer)}"
        row(job, form, count(rows), duration(seconds), timed, ratio(peer / seconds), verdict)
    timed = [f"{name} {duration(seconds)}" for name, seconds in result.peers.items()]
    off = [f"{name} is {gap:.0e} off" for name, gap in result.disagreed.items()]
    return f"{job}: {', '.join(timed + off)}"
