"""Whether the target would be better fitted on a logarithmic scale."""

import numpy as np

from scaleback.inference.checks.wording import amount, in_formula, option
from scaleback.inference.evidence import Evidence
from scaleback.inference.findings import Check
from scaleback.rows.devices import Floats


def try_log(fit: Evidence) -> list[Check]:
    # Over a narrow range the logarithm is all but a straight line.
    if not (fit.family.least_squares and 0 <= 3 * fit.y.low < fit.y.high and fit.sample.size >= 20):
        return []
    predicted, y = fit.margins, fit.sample.y
    if np.mean(y > np.average(y)) > 0.5:  # the long tail is below, and a logarithm would stretch it
        return []
    seen = [_growing(fit, predicted, y - predicted), _negative(fit, predicted)]
    saw = " ".join(filter(None, seen)) or _skewed(fit, y, y - predicted)
    if not saw:
        return []
    formula = option("--formula", _formula(fit))
    other = "gamma" if fit.y.low > 0 else "poisson"
    message = (
        f"{saw} Effects in percent may suit {fit.target} better than fixed amounts: try "
        f"{formula}, or --model {other}."
    )
    return [Check("try_log", (fit.target,), message)]


def _growing(fit: Evidence, predicted: Floats, errors: Floats) -> str | None:
    if fit.sample.weights is not None:  # they may allow for just this
        return None
    order, count = np.argsort(predicted, kind="stable"), len(errors)
    sizes = np.abs(errors)[order]
    low, high = (float(np.median(part)) for part in (sizes[: count // 3], sizes[-(count // 3) :]))
    trend = np.corrcoef(predicted[order].searchsorted(predicted[order]), sizes.argsort().argsort())
    if not (high > 1.5 * low > 0 and trend[0, 1] * np.sqrt(count) > 3.3):
        return None
    return (
        f"Errors grow with the prediction, from about {amount(low)} in the lowest third to "
        f"{amount(high)} in the highest."
    )


def _negative(fit: Evidence, predicted: Floats) -> str | None:
    below = predicted < -0.02 * fit.target_deviation
    if below.sum() < 3 or below.mean() < 0.02:
        return None
    return f"About {below.mean():.0%} of predictions are negative, though {fit.target} never is."


def _skewed(fit: Evidence, y: Floats, errors: Floats) -> str | None:
    under, middle, over = np.quantile(errors, [0.1, 0.5, 0.9])
    if not (_spans_magnitudes(y) and over - middle > 3 * (middle - under)):
        return None
    return (
        f"Half of {fit.target} is under {amount(float(np.median(y)))}, but it reaches "
        f"{amount(fit.y.high)}, so a few large values steer the fit."
    )


def _spans_magnitudes(values: Floats) -> bool:
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
    return bool(high > 10 * low > 0 and high - middle > 2 * (middle - low))


def _formula(fit: Evidence) -> str:
    """A few plain columns are spelt out, with the logarithm of any that is as skewed."""
    features, right = fit.features, "."
    if len(features.columns) == len(features.terms) <= 4:
        terms = [in_formula(column.name) for column in features.columns]
        for j, at in features.plain.items():
            if fit.x.low[at] > 0 and _spans_magnitudes(fit.sample.x[0][:, j]):
                terms[j] = f"log({terms[j]})"
        right = " + ".join(terms)
    return f"{'log' if fit.y.low > 0 else 'log1p'}({in_formula(fit.target)}) ~ {right}"
