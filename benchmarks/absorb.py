"""Linear fits that absorb many levels. The answers are the slopes and their standard errors."""

from importlib.util import find_spec

import numpy as np
import pandas as pd

import scaleback
from benchmarks import r
from benchmarks.contenders import OURS
from benchmarks.timing import allocated, count, heading, race, ratio, row

NAMES = [f"x{j}" for j in range(10)]


def panel(rows, seed):
    """Workers of about ten rows. `firm` is crossed at random; to `near`, 3% of rows move nearby."""
    rng, workers, firms = np.random.default_rng(seed), rows // 10, rows // 400
    worker, firm = rng.integers(0, workers, rows), rng.integers(0, firms, rows)
    moves = (rng.random(rows) < 0.03) * rng.choice([-2, -1, 1, 2], rows)
    near = np.clip(rng.integers(0, firms, workers)[worker] + moves, 0, firms - 1)
    effects = sum(rng.normal(size=workers)[levels] for levels in (worker, firm, near))
    x = rng.normal(size=(len(NAMES), rows)) + 0.5 * effects
    y = rng.uniform(-1, 1, len(NAMES)) @ x + effects + rng.normal(size=rows)
    groups = {"worker": worker, "firm": firm, "near": near}
    return pd.DataFrame({**dict(zip(NAMES, x, strict=True)), "y": y, **groups})


def contenders(table, absorbed):
    formula = f"y ~ {' + '.join(NAMES)} | {' + '.join(absorbed)}"

    def ours():
        model = scaleback.fit(table, target="y", absorb=absorbed)
        return np.append(model.coefficients, model.training.inference.standard_errors[1:])

    def pyfixest():
        from pyfixest import feols

        lean = {"copy_data": False, "store_data": False, "lean": True}
        model = feols(formula, table, vcov="iid", fixef_rm="none", **lean)
        return np.append(model.coef(), model.se())

    call = f"feols({formula}, d, vcov = 'iid', fixef.rm = 'none', lean = TRUE)"
    return {
        OURS: ours,
        # Where levels are barely connected it runs for minutes, and then gives up.
        "pyfixest": pyfixest if find_spec("pyfixest") and "near" not in absorbed else None,
        "fixest": r.timed(f"m <- {call}; c(coef(m), se(m))", table),
    }


def run(seed, rows=2_000_000):
    columns = "Absorbing", "Shape", OURS, "Fastest peer", "Speed-up", "Target", "Other peers"
    heading(*columns, "Memory ÷ input")
    whole, more = panel(rows, seed), f"{rows // 400:,} more"
    for label, absorbed, target in (
        (f"{rows // 10:,} levels", ["worker"], 6),
        (f"and {more}, crossed", ["worker", "firm"], 4),
        (f"or {more}, barely connected", ["worker", "near"], None),
    ):
        table = whole[[*NAMES, "y", *absorbed]]
        calls = contenders(table, absorbed)
        tolerance = 1e-5 if target else 1e-3  # fixest stops short of the answer there
        found, size = race(calls, tolerance), table.memory_usage().sum() / 2**20
        peak = size + allocated(calls[OURS])
        row(
            label,
            f"{count(rows)} × {len(NAMES)}",
            *found.cells,
            f"{'**missed** ' * (found.speed_up < target)}{target}×" if target else "",
            found.others("disagrees"),
            f"{'**missed** ' * int(peak > 3 * size + 100)}{ratio(peak / size)}",
        )
