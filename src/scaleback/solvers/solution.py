"""What an exact solver hands back."""

from typing import NamedTuple

from scaleback.rows.devices import Floats
from scaleback.solvers.equation import Equation


class InverseHessian(NamedTuple):
    """Of the summed loss, as `root @ root.T`, over the columns `[1, x − center]`."""

    center: Floats
    root: Floats


class Solution(NamedTuple):
    equation: Equation
    aliased: list[int]
    metrics: dict[str, float]
    inflation: Floats
    """Each slope's variance inflation factor."""
    inverse_hessian: InverseHessian | None = None
    """For unpenalised fits."""
    pearson: float = 1.0
    """The root mean square of the Pearson residuals, where the family has a dispersion."""
    unconverged: str | None = None
    """Why the optimum was not reached, if it wasn't."""
