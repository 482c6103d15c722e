"""What an exact solver hands back."""

from typing import NamedTuple

from scaleback.rows.devices import Floats
from scaleback.solvers.equation import Equation
from scaleback.solvers.standardized import Standardized


class InverseHessian(NamedTuple):
    """The summed loss's inverse Hessian, `root @ root.T`, over the columns `[1, x − center]`."""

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
    separated: "Separated | None" = None


class Separated(NamedTuple):
    """Levels with one outcome, whose rows were set aside."""

    levels: list[tuple[int, int, float]]
    """Each one's column, its place among the levels, and its number of rows."""
    features: list[int]
    """The features that the other rows say nothing of."""
    data: Standardized
    solution: Solution
    """The other rows and their fit, from which standard errors come."""
