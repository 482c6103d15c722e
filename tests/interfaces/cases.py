"""One fit of each kind, to run on every source of rows."""

import numpy as np
from support import assert_same, make_classes, make_line

ROWS = 900
WEIGHTS = np.arange(ROWS) % 4
CASES = {
    "linear": (make_line, {}),
    "no intercept": (make_line, {"intercept": False, "scale": "maxabs"}),
    "weights": (make_line, {"weights": WEIGHTS, "scale": "robust", "ridge": 30}),
    "gaps": (make_line, {"missing": "drop"}),
    "filled": (make_line, {"missing": "mean", "ridge": "auto"}),
    "degree": (make_line, {"degree": 3}),
    "redundant": (make_line, {}),
    "descent": (make_line, {"rate": 0.1, "steps": 30}),
    "lasso path": (make_line, {"lasso": "auto"}),
    "screening": (make_line, {"outliers": "drop"}),
    "logistic": (make_classes, {"outliers": "report"}),
    "logistic penalties": (
        make_classes,
        {"weights": WEIGHTS, "lasso": 0.02, "ridge": 2, "positive": 0},
    ),
    "logistic descent": (make_classes, {"rate": 1, "steps": 5}),
    "logistic path": (make_classes, {"ridge": "auto", "folds": 2}),
}


def case_data(case):
    make, options = CASES[case]
    x, y = make(7, ROWS, 3)
    if "missing" in options:
        x[::9, 1] = y[4] = np.nan
    if case == "redundant":
        x[:, 2] = x[:, 0] - 2 * x[:, 1]
    if case == "screening":
        y[[3, 500]] = 400
    return x, y, options


def assert_same_model(model, expected):
    tolerance = 1e-10 if expected.classes is None else 1e-7
    assert_same(model, expected, rtol=tolerance)
    np.testing.assert_allclose(
        model.training.affine.spread, expected.training.affine.spread, rtol=1e-10
    )
    assert (model.rows[:3], model.aliased) == (expected.rows[:3], expected.aliased)
    assert [s.row for s in model.suspects] == [s.row for s in expected.suspects]
    for name, value in expected.metrics.items():
        np.testing.assert_allclose(model.metrics[name], value, rtol=tolerance)
