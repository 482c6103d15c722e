"""Fit a problem by gradient descent, and word the verdict."""

import numpy as np

from scaleback.errors import UsageError
from scaleback.fitting.problem import Problem, SeparableError
from scaleback.phrases import counted, short_number
from scaleback.solvers.gradient_descent import Descent, descend
from scaleback.solvers.least_squares import linear_metrics
from scaleback.solvers.maximum_likelihood import logistic_metrics
from scaleback.solvers.objective import LogLoss
from scaleback.solvers.solution import Solution


def exact_or_none(problem: Problem) -> tuple[Solution | None, str | None]:
    """The optimum, or why there is none. A run of a set length goes ahead without one."""
    try:
        return problem.solve(), None
    except SeparableError as error:
        if problem.options.steps is None:
            raise
        return None, error.cause


def start_of(problem: Problem) -> np.ndarray:
    """The scaled coefficients that descent starts from, intercept first."""
    start, intercept = problem.options.start, problem.options.intercept
    theta = np.zeros(problem.standard.width + 1)
    if start is not None:
        if len(start) != len(theta) - (not intercept):
            layout = "the intercept, then one per feature" if intercept else "one per feature"
            raise UsageError(f"--start needs {len(theta) - (not intercept)} numbers: {layout}.")
        theta[not intercept :] = start
    return theta


def run_descent(problem: Problem) -> tuple[Solution, Descent, np.ndarray]:
    options, standard = problem.options, problem.standard
    start = start_of(problem)
    exact, unconverged = exact_or_none(problem)
    rate = None if options.rate == "auto" else options.rate
    theta, descent, reached = descend(problem.landscape(exact), start, rate, options.steps)
    equation = problem.affine.unscale(theta[0], theta[1:]).anchored(standard.anchor[:-1])
    if problem.logistic:
        metrics = logistic_metrics(LogLoss(standard)(problem.affine, theta))
    else:
        metrics = linear_metrics(standard, equation)
    if exact is not None and not reached:
        unconverged = _shortfall(problem, exact, equation.coefficients, equation.intercept, descent)
    aliased = [] if exact is None or options.steps is not None else exact.aliased
    inflation = np.ones(standard.width) if exact is None else exact.inflation
    return Solution(equation, aliased, metrics, inflation, None, unconverged), descent, theta


def _shortfall(
    problem: Problem, exact: Solution, slopes: np.ndarray, intercept: float, descent: Descent
) -> str:
    best = np.append(exact.equation.coefficients, exact.equation.intercept)
    shares = np.abs(np.append(slopes, intercept) - best) / np.where(best == 0, np.inf, np.abs(best))
    worst = int(shares[:-1].argmax()) if shares[:-1].any() else -1
    name = (
        f"the coefficient of {problem.design.features.names[worst]}"
        if worst >= 0
        else "the intercept"
    )
    percent = 100 * shares[worst]
    away = f"{percent:,.0f}%" if percent >= 10 else f"{percent:.2g}%"
    gap = f": {name} is {away} from the optimum" if percent and not exact.aliased else ""
    if descent.steps_needed is None:
        outlook = f"No number of steps would reach it at rate {descent.rate:g}."
    else:
        needed = descent.steps_needed
        about = f"{needed:,}" if needed < 10**9 else short_number(needed)
        outlook = f"About {about} steps would reach it at this rate."
    return f"Descent stopped short after {counted(len(descent.cost), 'step')}{gap}. {outlook}"
