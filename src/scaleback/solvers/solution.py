"""What an exact solver hands back."""

from typing import NamedTuple

from scaleback.rows.devices import Floats
from scaleback.solvers.equation import Equation


class Covariance(NamedTuple):
    """The equation's variance at x is `level + ‖(x − center) @ root‖²`, times `noise`².

    A slope's standard error is therefore `noise` times the length of its row of `root`.
    """

    center: Floats
    root: Floats
    level: float
    noise: float


class Solution(NamedTuple):
    equation: Equation
    aliased: list[int]
    metrics: dict[str, float]
    inflation: Floats
    """Each slope's variance inflation factor."""
    covariance: Covariance | None = None
    """For unpenalised fits."""
    unconverged: str | None = None
    """Why the optimum was not reached, if it wasn't."""
