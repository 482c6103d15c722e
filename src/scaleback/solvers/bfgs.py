"""Limited-memory BFGS."""

from collections.abc import Callable, Sequence

import numpy as np

from scaleback.rows.devices import Floats


def bfgs_direction(
    gradient: Floats, history: Sequence[tuple[Floats, Floats]], initial: Callable[[Floats], Floats]
) -> Floats:
    """−H⁻¹·gradient, by the two-loop recursion.

    `history` has each earlier step with its change of the gradient, the oldest first. `initial`
    applies the inverse Hessian that they correct.
    """
    pairs = [(step, change, np.vdot(step, change)) for step, change in history]
    direction, amounts = -gradient, []
    for step, change, curvature in reversed(pairs):
        amounts.append(np.vdot(step, direction) / curvature)
        direction -= amounts[-1] * change
    direction = initial(direction)
    for (step, change, curvature), amount in zip(pairs, reversed(amounts), strict=True):
        direction += (amount - np.vdot(change, direction) / curvature) * step
    return direction
