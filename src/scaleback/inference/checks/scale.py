"""Whether the target would be better fitted on a logarithmic scale."""

import numpy as np

from scaleback.inference.checks.association import ranks_of, unexplained_by
from scaleback.inference.checks.wording import amount, option
from scaleback.inference.evidence import Evidence
from scaleback.inference.findings import Check
from scaleback.rows.devices import Floats
from scaleback.terms.formula import quoted, with_logarithms


def try_log(fit: Evidence) -> list[Check]:
    if fit.family.transform:
        return []
    # Over a narrow range the logarithm is all but a straight line.
    if not (fit.family.least_squares and 0 <= 3 * fit.y.low < fit.y.high and fit.sample.size >= 20):
        return []
    predicted, y = fit.margins, fit.observed
    if np.mean(y > np.average(y)) > 0.5:  # the long tail is below, and a logarithm would stretch it
        return []
    seen = [_growing(fit, predicted, y - predicted), _negative(fit, predicted)]
    saw = " ".join(filter(None, seen)) or _skewed(fit, y, y - predicted)
    if not saw:
        return []
    with_zeros = "poisson" if (y == np.round(y)).all() else "tweedie"
    advice = "--model gamma" if fit.y.low > 0 else f"--model {with_zeros}"
    if np.mean(y == 0) < 0.1:  # log1p would make a spike of many zeros
        formula = option("--formula", _formula(fit))
        advice = formula if fit.absorbed else f"{formula}, or {advice}"
    elif fit.absorbed:  # which no other model can
        return []
    message = (
        f"{saw} Effects in percent may suit {fit.target} better than fixed amounts: try {advice}."
    )
    return [Check("try_log", (fit.target,), message)]


def _growing(fit: Evidence, predicted: Floats, errors: Floats) -> str | None:
    if fit.sample.weights is not None:  # they may allow for just this
        return None
    order, count = np.argsort(predicted, kind="stable"), len(errors)
    sizes = np.abs(errors)[order]
    (low,), (high,) = _quantiles(sizes[: count // 3], 0.5), _quantiles(sizes[-(count // 3) :], 0.5)
    trend = np.corrcoef(ranks_of(predicted[order]), ranks_of(sizes))
    if not (high > 1.5 * low > 0 and trend[0, 1] * np.sqrt(count) > 3.3):
        return None
    return (
        f"Errors grow with the prediction, from about {amount(low)} in the lowest third to "
        f"{amount(high)} in the highest."
    )


def _quantiles(values: Floats, *shares: float) -> Floats:
    """NumPy's own would import its masked arrays, which takes longer than a small fit."""
    found: Floats = np.interp(shares, np.linspace(0, 1, len(values)), np.sort(values))
    return found


def _negative(fit: Evidence, predicted: Floats) -> str | None:
    below = predicted < -0.02 * fit.target_deviation
    if below.sum() < 3 or below.mean() < 0.02:
        return None
    return f"About {below.mean():.0%} of predictions are negative, though {fit.target} never is."


def _skewed(fit: Evidence, y: Floats, errors: Floats) -> str | None:
    under, middle, over = _quantiles(errors, 0.1, 0.5, 0.9)
    low, high = _quantiles(y, 0.1, 0.9)
    if not (high > 10 * low > 0 and over - middle > 3 * (middle - under)):
        return None
    return (
        f"Half of {fit.target} is under {amount(float(np.median(y)))}, but it reaches "
        f"{amount(fit.y.high)}, so a few large values steer the fit."
    )


def _formula(fit: Evidence) -> str:
    """A formula with the logarithm of each column for which that clearly straightens the line."""
    features, name = fit.features, "log" if fit.y.low > 0 else "log1p"
    x, y = fit.sample.x[0], getattr(np, name)(fit.observed)
    left = unexplained_by(np.log(x), y)
    straighter = left < 0.8 * unexplained_by(x, y)
    logged = [j for j, at in features.plain.items() if straighter[j] and fit.x.low[at] > 0]
    names = [column.name for column in features.columns]
    right = " + ".join(map(quoted, names))
    if not len(names) == len(features.terms) <= 4:
        right, logged = ".", sorted(logged, key=lambda j: left[j])[:1]
    functions = {fit.target: name} | {names[j]: "log" for j in logged}
    return with_logarithms(fit.formula or f"{quoted(fit.target)} ~ {right}", fit.target, functions)
