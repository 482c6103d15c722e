"""Which panels suit a model."""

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
    points, columns, categories = Points.of(model), model.schema.columns, model.expansion.categories
    numeric = len(columns) - len(categories)
    few_levels = len(categories) < 2 and all(len(each.levels) < len(COLOURS) for each in columns)
    panels: dict[str, Panel] = {}
    if model.descent is not None:
        panels["The cost after each step"] = partial(draw_cost, model.descent)
    if model.low is not None and model.high is not None:
        if numeric == 1 and few_levels:
            panels["The fitted curve"] = partial(draw_curve, model, points)
        elif numeric == len(columns) == 2 and model.classes is None:
            panels["The fitted surface"] = partial(draw_surface, model, points)
        elif numeric == len(columns) == 2:
            panels["The decision boundary"] = partial(draw_boundary, model, points)
    if points is not None and model.classes is None:
        panels["Predicted against actual"] = partial(draw_agreement, model, points)
        panels["Residuals"] = partial(draw_residuals, model, points)
    elif points is not None:
        panels["Predicted probabilities by class"] = partial(draw_probabilities, model, points)
    if len(model.terms) > 1 or not panels:
        panels["Coefficients"] = partial(draw_coefficients, model)
    if model.penalty is not None and model.penalty.tuned:
        panels["The cross-validation curve"] = partial(draw_validation, model.penalty)
    return panels
