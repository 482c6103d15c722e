"""The one loop. A solver only takes steps; this decides when it has finished, and how."""

import math
from collections.abc import Iterable
from enum import Enum, auto
from itertools import islice


class Status(Enum):
    CONVERGED = auto()
    DIVERGED = auto()
    STALLED = auto()
    """The solver has no further step to offer."""
    OUT_OF_STEPS = auto()


def iterate(distances: Iterable[float], tolerance: float, limit: int) -> Status:
    """Take steps until one is within `tolerance` of the optimum.

    After each step a solver yields its distance: inf if it can't tell, and NaN if it is lost.
    """
    taken = 0
    for distance in islice(distances, limit):
        if distance <= tolerance:
            return Status.CONVERGED
        if math.isnan(distance):
            return Status.DIVERGED
        taken += 1
    return Status.OUT_OF_STEPS if taken == limit else Status.STALLED
