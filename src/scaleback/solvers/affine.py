"""Scaling is the map `(x − center) / spread`: how each method chooses it, and how to undo it."""

from dataclasses import dataclass

import numpy as np

from scaleback.errors import UsageError
from scaleback.options import Options
from scaleback.rows.devices import Floats
from scaleback.rows.quantiles import quartiles
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary
from scaleback.solvers.equation import Equation

CENTRING = ("zscore", "mean", "minmax", "robust")
"""The methods that subtract a centre."""


@dataclass(frozen=True, eq=False)
class Affine:
    center: Floats
    spread: Floats
    target_center: float = 0.0
    target_spread: float = 1.0

    def unscale(self, intercept: float, coefficients: Floats) -> Equation:
        """Scale θ′ back: θⱼ = θ′ⱼ·s_y/sⱼ, and the value at the centre is θ′₀·s_y + c_y."""
        level = float(intercept * self.target_spread + self.target_center)
        slopes = coefficients / self.spread * self.target_spread
        return Equation.through(level, slopes, self.center)

    def rescale(self, equation: Equation) -> Floats:
        """The inverse of `unscale`: θ′ with its intercept first."""
        scaled = np.empty(len(self.center) + 1)
        scaled[0] = equation.level - self.target_center
        scaled[0] += (self.center - equation.anchor) @ equation.coefficients
        scaled[1:] = equation.coefficients * self.spread
        scaled /= self.target_spread
        return scaled


def is_constant(summary: Summary, precision: Floats) -> np.ndarray:
    """Whether each column varies by no more than a few roundings of its own dtype."""
    constant: np.ndarray = summary.high - summary.low <= 4 * precision * summary.magnitude
    return constant


def center_and_spread(
    options: Options, summary: Summary, constant: np.ndarray, counts: bool, rows: Source
) -> tuple[Floats, Floats]:
    """Each column's centre and spread. Only `robust` reads the `rows`.

    Weights that are not `counts` have no degrees of freedom. With no intercept nothing is centred.
    """
    method, ddof = options.scale, options.ddof if counts else 0
    if ddof > 1 and (short := (summary.weight <= ddof) & ~constant).any():
        fewest = np.broadcast_to(summary.weight, len(short))[short].min()
        raise UsageError(
            f"--ddof {ddof} needs more than {ddof:,} rows to take a deviation from, and there are "
            f"{fewest:,.0f}. Use --ddof 1 or 0."
        )
    center = np.zeros(len(constant))
    if method == "zscore":
        center, spread = summary.mean, summary.deviation(ddof)
    elif method in ("mean", "minmax"):
        center = summary.mean if method == "mean" else summary.low.copy()
        spread = summary.high - summary.low
    elif method == "robust":
        lower, center, upper = quartiles(rows, len(constant), counts)
        center, between = center.copy(), upper - lower
        # Quartiles that differ only by rounding are equal.
        has_range = between > 4 * np.spacing(np.abs(center))
        spread = np.where(has_range, between, summary.deviation(ddof))
    elif method == "maxabs":
        spread = summary.magnitude
    elif method == "units":
        spread = np.array([_power_of_ten(value) for value in summary.magnitude.tolist()])
    else:
        spread = np.ones(len(constant))
    flat = (spread == 0) | constant if method in CENTRING else spread == 0
    spread[flat] = 1.0
    return center if options.intercept else np.zeros(len(center)), spread


def _power_of_ten(value: float) -> float:
    """The power at or below `value`, from its decimal digits: log10 rounds near the powers."""
    power = float("1e" + f"{value:e}".partition("e")[2]) if value else 1.0
    return power if power <= value or not value else _power_of_ten(power / 2)
