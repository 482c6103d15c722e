"""Oracles and data makers that several test files share."""

from fractions import Fraction

import numpy as np

from scaleback.options import SCALES

__all__ = ["SCALES", "assert_same", "exact_least_squares", "make_classes", "make_line", "theta"]


def theta(result):
    """Intercept first, from a model or from a part of its JSON."""
    if isinstance(result, dict):
        return np.array([result["intercept"], *result["coefficients"]], dtype=float)
    return np.r_[result.intercept, result.coefficients]


def assert_same(result, expected, rtol=1e-10, atol=0):
    expected = expected if isinstance(expected, np.ndarray | list) else theta(expected)
    np.testing.assert_allclose(theta(result), expected, rtol=rtol, atol=atol)


def exact_least_squares(x, y, intercept=True):
    """The normal equations solved in rational numbers, with no rounding until the end."""
    rows = [[Fraction(1)] * intercept + list(map(Fraction, row)) for row in np.c_[x, y].tolist()]
    size = len(rows[0]) - 1
    system = [[sum(r[i] * r[j] for r in rows) for j in range(size + 1)] for i in range(size)]
    for i in range(size):
        system[i] = [cell / system[i][i] for cell in system[i]]
        for k in set(range(size)) - {i}:
            system[k] = [a - system[k][i] * b for a, b in zip(system[k], system[i], strict=True)]
    return np.array([0.0] * (not intercept) + [float(row[-1]) for row in system])


def make_line(seed, rows=200, width=4):
    """Correlated features in assorted units, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, width)) + 0.6 * rng.normal(size=(rows, 1))
    y = 5 + z @ (rng.uniform(0.3, 1.5, width) * rng.choice([-1, 1], width)) + rng.normal(size=rows)
    return (z + rng.uniform(-3, 3, width)) * 10.0 ** rng.integers(-2, 4, width), y


def make_classes(seed, rows=400, width=4):
    x, y = make_line(seed, rows, width)
    noise = np.random.default_rng(seed + 1000).logistic(size=rows)
    return x, 1.0 * (y - 5 + noise > 0)
