"""A linear fit with robust, and with clustered, standard errors. The answers are the errors."""

from importlib.util import find_spec

import numpy as np
import pandas as pd

import scaleback
from benchmarks import r
from benchmarks.contenders import OURS
from benchmarks.timing import count, heading, race, row

TARGET = 10
NAMES = [f"x{j}" for j in range(10)]
FORMULA = f"y ~ {' + '.join(NAMES)}"


def panel(rows, seed):
    """Firms of about 200 rows, in no order, with a shock each and noise that grows with x0."""
    rng = np.random.default_rng(seed)
    x, firm = rng.normal(size=(len(NAMES), rows)), rng.integers(0, rows // 200, rows)
    noise = rng.normal(size=rows // 200)[firm] + rng.normal(size=rows) * (1 + np.abs(x[0]))
    y = 3 + rng.uniform(-1, 1, len(NAMES)) @ x + noise
    return pd.DataFrame({**dict(zip(NAMES, x, strict=True)), "y": y, "firm": firm})


def contenders(table, clustered):
    """Those that take arrays get them ready made."""
    x, y, firm = table[NAMES].to_numpy(), table["y"].to_numpy(), table["firm"].to_numpy()
    with_ones = np.asfortranarray(np.c_[np.ones(len(x)), x])

    def ours():
        se = "cluster:firm" if clustered else "robust"
        return scaleback.fit(table, target="y", features=NAMES, se=se).standard_errors

    def statsmodels():
        from statsmodels.api import OLS

        kind = {"cov_type": "cluster", "cov_kwds": {"groups": firm}}
        return OLS(y, with_ones).fit(**kind if clustered else {"cov_type": "HC1"}).bse[1:]

    def glum():
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(alpha=0).fit(x, y)
        return model.std_errors(x, y, robust=True, clusters=firm if clustered else None)[1:]

    def pyfixest():
        from pyfixest import feols

        vcov = {"CRV1": "firm"} if clustered else "hetero"
        model = feols(FORMULA, table, vcov=vcov, copy_data=False, store_data=False, lean=True)
        return model.se().to_numpy()[1:]

    peers = {peer.__name__: peer for peer in (statsmodels, glum, pyfixest)}
    vcov = "~firm" if clustered else "'hetero'"
    return {
        OURS: ours,
        **{name: peer for name, peer in peers.items() if find_spec(name)},
        "fixest": r.timed(f"se(feols({FORMULA}, d, vcov = {vcov}))[-1]", table),
    }


def run(seed, rows=2_000_000):
    heading("Errors", "Shape", OURS, "Fastest peer", "Speed-up", "Target", "Other peers")
    table = panel(rows, seed)
    for label in ("robust", "clustered"):
        found = race(contenders(table, label == "clustered"), 1e-5)
        row(
            label,
            f"{count(rows)} × {len(NAMES)}",
            *found.cells,
            f"{'**missed** ' * (found.speed_up < TARGET)}{TARGET}×",
            found.others("disagrees"),
        )
