"""The report's form: a field for each column, and the numbers that its script computes with."""

from typing import Any

import numpy as np

from scaleback.core.features import Term
from scaleback.model import Model
from scaleback.show.export.recipe import Quantity, Recipe
from scaleback.show.facts import number
from scaleback.show.formula import exact

_MOST_FIELDS = 300


def form_of(model: Model) -> dict[str, Any] | None:
    """None where there are more columns than anyone would type."""
    if len(model.schema.columns) > _MOST_FIELDS:
        return None
    recipe, fields = Recipe.of(model), []
    lookups = iter(recipe.lookups)
    for j, column in enumerate(model.schema.columns):
        # A median is a value that occurs, so it suits counts and flags too.
        values = None if model.sample is None else np.sort(model.sample.x[0][:, j])
        usual = None if values is None else float(values[len(values) // 2])
        if j in recipe.quantities:
            own = _number_field(model, j, recipe.quantities[j], usual)
        else:
            effects = list(next(lookups).effects.values())
            own = {
                "type": "select",
                "levels": column.levels,
                "effects": effects,
                "value": usual or 0,
            }
        fields.append({"name": column.name, "unit": column.unit, **own})
    return {
        "fields": fields,
        "level": recipe.level,
        "products": [product._asdict() for product in recipe.products],
        "classes": model.classes and list(map(str, model.classes)),
    }


def _number_field(model: Model, j: int, quantity: Quantity, usual: float | None) -> dict[str, Any]:
    ends = []
    if model.low is not None and model.high is not None:
        at = model.terms.index(Term((j,)))
        ends = [float(model.low[at]), float(model.high[at])]
    kind = "number"
    if quantity.kind == "date":
        whole = ends and all(value.is_integer() for value in (*ends, usual or 0.0))
        kind = "date" if whole else "datetime-local"

    def spell(value: float) -> str:
        if kind == "number":
            return exact(value) if abs(value) >= 1e9 else number(value, 9)
        return str(np.datetime64(round(value * 86_400), "s"))[: 10 if kind == "date" else None]

    return {
        "type": kind,
        "value": "" if usual is None else spell(usual),
        "range": ends,
        "hint": " to ".join(map(spell, ends)),
        "fill": quantity.fill,
        "sentinels": quantity.sentinels,
    }
