"""Columns that give the target away."""

import numpy as np

from scaleback.inference.checks.wording import named, option
from scaleback.inference.evidence import Evidence
from scaleback.inference.findings import Check
from scaleback.rows.devices import Floats

_EXACT = 1e-10
_ROUNDED = 1e-4
"""The unexplained share of a target that a formula gives exactly, and to a few digits."""


def leak(fit: Evidence) -> list[Check]:
    found = _as_sum(fit) or _as_function(fit) or _as_product(fit)
    if found is None:
        return []
    names, saw = found
    them = "it" if len(names) == 1 else "them"
    mend = f"leave {them} out"
    if len(names) < len(fit.features.columns) and len(names) <= 6:
        mend += " with " + option("--ignore", ",".join(names))
    message = (
        f"{saw} So the fit restates a formula, and says little about anything else. Unless that "
        f"formula is what you were after, {mend}."
    )
    return [Check("leak", names, message)]


def rounding(fit: Evidence) -> tuple[int, ...]:
    """The features whose slopes an exact fit cannot tell from 0."""
    if not _is_least_squares(fit) or fit.solution.inverse_hessian is None:
        return ()
    unexplained = 2 * fit.loss_in(fit.solution.metrics)
    if unexplained > _EXACT:
        return ()
    noise = np.sqrt((25 * unexplained / fit.rows + 1e-30) * fit.solution.inflation)
    slight = fit.estimated & (np.abs(fit.slopes) <= np.minimum(noise, 1e-5))
    return tuple(np.flatnonzero(slight).tolist())


def _is_least_squares(fit: Evidence) -> bool:
    return fit.family.least_squares and fit.penalty is None and not fit.solution.unconverged


def _as_sum(fit: Evidence) -> tuple[tuple[str, ...], str] | None:
    if _is_least_squares(fit):
        slopes, count = fit.slopes, fit.estimated.sum()
        unexplained = 2 * fit.loss_in(fit.solution.metrics)
    elif fit.inverse_gram is not None:
        slopes, count = fit.inverse_gram @ fit.with_target, len(fit.gram)
        unexplained = abs(1 - slopes @ (2 * fit.with_target - fit.gram @ slopes))
    else:
        return None
    if fit.rows < count + 4 or not unexplained < _ROUNDED:
        return None
    needed = np.abs(slopes) > max(np.sqrt(unexplained), 1e-6)
    names = fit.names_of(needed)
    if not names:
        return None
    if unexplained < _EXACT:
        return names, f"{fit.target} can be worked out exactly from {named(names)}."
    coefficients = np.abs(slopes * fit.y.size / fit.x.size)[needed]
    parts = bool((np.abs(coefficients - 1) < 0.01).all())
    copy = len(names) == 1 and unexplained < 1e-6
    if (parts or copy) and len(fit.features.columns) > 1 and fit.rows >= count + 10:
        return names, f"{fit.target} can be worked out from {named(names)}, but for rounding."
    return None


def _numbers(fit: Evidence) -> tuple[list[str], Floats]:
    """The sample's number columns. None, if it has too few values to show a curve's shape."""
    columns = fit.features.columns
    telling = fit.sample.size >= 20 and len(np.unique(fit.sample.y)) >= 8
    places = [j for j, column in enumerate(columns) if telling and column.kind == "number"]
    return [columns[j].name for j in places], fit.sample.x[0][:, places]


def _as_function(fit: Evidence) -> tuple[tuple[str, ...], str] | None:
    names, x = _numbers(fit)
    y, logs = fit.sample.y, np.log(x)
    shapes = (
        (x, np.log(y), "{x} is the logarithm of {y}"),
        (x, np.log1p(y), "{x} is the logarithm of 1 + {y}"),
        (logs, y, "{y} is the logarithm of {x}"),
        (logs, np.log(y), "{x} is a power of {y}"),
    )
    straight = _unexplained(x, y)
    for columns, target, saw in shapes:
        left = _unexplained(columns, target)
        hits = [names[j] for j in np.flatnonzero((left < _ROUNDED) & (100 * left < straight))]
        if hits and straight[names.index(hits[0])] > _EXACT:
            return (hits[0],), saw.format(x=hits[0], y=fit.target) + ", in some unit."
    return None


def _unexplained(columns: Floats, target: Floats) -> Floats:
    """1 − r² of each column with the target; NaN where either has no such value."""
    x, y = columns - columns.mean(axis=0), target - target.mean()
    x, y = x / np.abs(x).max(axis=0), y / np.abs(y).max()
    left: Floats = 1 - (y @ x) ** 2 / ((x * x).sum(axis=0) * (y @ y))
    return left


def _as_product(fit: Evidence) -> tuple[tuple[str, ...], str] | None:
    names, x = _numbers(fit)
    rows = fit.sample.y > 0
    usable = np.flatnonzero((x[rows] > 0).all(axis=0))
    if not 2 <= len(usable) <= min(100, rows.sum() / 4):
        return None
    logs = np.log(np.column_stack([x[rows][:, usable], fit.sample.y[rows]]))
    logs -= logs.mean(axis=0)
    x, y = logs[:, :-1], logs[:, -1]
    powers = np.round(np.linalg.lstsq(x, y, rcond=None)[0])
    factors = tuple(names[j] for j in usable[powers != 0])
    if 2 <= len(factors) <= 4 and np.var(y - x @ powers) < _ROUNDED * np.var(y):
        return factors, f"{fit.target} is a product or ratio of {named(factors)}."
    return None
