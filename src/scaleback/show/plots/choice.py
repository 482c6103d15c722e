"""Which panels suit a model."""

from collections.abc import Callable
from functools import partial

from scaleback.model.model import Model
from scaleback.show.plots.canvas import COLOURS, Panel
from scaleback.show.plots.diagnostics import (
    draw_agreement,
    draw_coefficients,
    draw_probabilities,
    draw_residuals,
)
from scaleback.show.plots.points import Points
from scaleback.show.plots.shapes import draw_boundary, draw_curve, draw_surface
from scaleback.show.plots.training import draw_cost, draw_validation


def panels_for(model: Model) -> dict[str, Panel]:
    """Each panel under a description of it."""
    points, columns, categories = (
        Points.of(model),
        model.predictor.schema.columns,
        model.predictor.features.categories,
    )
    numeric = len(columns) - len(categories)
    few_levels = len(categories) < 2 and all(len(each.levels) < len(COLOURS) for each in columns)
    panels: dict[str, Panel] = {}
    if model.training.descent is not None:
        panels["The cost after each step"] = partial(draw_cost, model.training.descent)
    ranged, plane = model.training.low is not None, numeric == len(columns) == 2
    possible: dict[str, tuple[str, Callable[..., None], object]] = {
        "curve": ("The fitted curve", draw_curve, ranged and numeric == 1 and few_levels),
        "surface": ("The fitted surface", draw_surface, ranged and plane),
        "boundary": ("The decision boundary", draw_boundary, ranged and plane),
        "agreement": ("Predicted against actual", draw_agreement, points),
        "residuals": ("Residuals", draw_residuals, points),
        "probabilities": ("Predicted probabilities by class", draw_probabilities, points),
    }
    for description, draw, suits in map(possible.__getitem__, model.family.plots):
        if suits:
            panels[description] = partial(draw, model, points)
    if model.predictor.features.width > 1 or not panels:
        panels["Coefficients"] = partial(draw_coefficients, model)
    if model.training.penalty is not None and model.training.penalty.tuned:
        panels["The cross-validation curve"] = partial(draw_validation, model.training.penalty)
    return panels
