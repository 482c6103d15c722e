"""Gather what a review needs from a fit, so that it can be made later without the rows."""

from dataclasses import replace

from scaleback.fitting.design import Design
from scaleback.inference.findings import Review
from scaleback.model.training import Training
from scaleback.solvers.solution import Solution


def with_review(training: Training, design: Design, solution: Solution, target: str) -> Training:
    checks = training.screening.checks if training.screening else ()
    return replace(training, reviewer=lambda: Review(checks=checks))
