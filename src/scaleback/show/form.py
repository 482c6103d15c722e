"""The report's form: a field for each column, and the arithmetic of its script."""

from typing import Any

import numpy as np

from scaleback.model.model import Model
from scaleback.show.export.recipe import Category, Quantity, Recipe
from scaleback.show.facts import number
from scaleback.show.formula import exact
from scaleback.show.javascript import JavaScript

_MOST_FIELDS = 300


def form_of(model: Model) -> dict[str, Any] | None:
    """None where there are more columns than anyone would type."""
    if len(model.predictor.schema.columns) > _MOST_FIELDS:
        return None
    recipe, fields = Recipe.of(model), []
    for j, column in enumerate(recipe.columns):
        # A median is a value that occurs, so it suits counts and flags too.
        values = (
            None if model.training.sample is None else np.sort(model.training.sample.x[0][:, j])
        )
        usual = None if values is None else float(values[len(values) // 2])
        if isinstance(column, Category) or column.kind == "truth":
            levels = column.levels if isinstance(column, Category) else ("FALSE", "TRUE")
            own = {"type": "select", "levels": levels, "value": round(usual or 0)}
        else:
            own = _typed_field(model, column, usual)
        fields.append({"name": column.name, "unit": model.predictor.schema.columns[j].unit, **own})
    return {
        "fields": fields,
        "titles": list(map(recipe.title, recipe.outputs)),
        "scripts": list(map(JavaScript(recipe).text, recipe.outputs.values())),
        "classes": model.classes and list(map(str, model.classes)),
    }


def _typed_field(model: Model, quantity: Quantity, usual: float | None) -> dict[str, Any]:
    ends, features = [], model.features
    if (
        model.training.low is not None
        and model.training.high is not None
        and quantity.name in features
    ):
        at = features.index(quantity.name)
        ends = [float(model.training.low[at]), float(model.training.high[at])]
    kind: str = quantity.kind
    if kind == "date" and not (ends and all(value.is_integer() for value in (*ends, usual or 0.0))):
        kind = "datetime-local"

    def spell(value: float) -> str:
        if kind == "number":
            text = exact(value) if abs(value) >= 1e9 else number(value, 9)
            return text.replace(".", ",") if quantity.decimal_comma else text
        seconds = round(value * 86_400)
        if kind == "duration":
            minutes, rest = divmod(abs(seconds), 60)
            return f"{'-' * (seconds < 0)}{minutes // 60}:{minutes % 60:02}:{rest:02}"
        return str(np.datetime64(seconds, "s"))[: 10 if kind == "date" else None]

    return {
        "type": kind,
        "value": "" if usual is None else spell(usual),
        "range": ends,
        "hint": " to ".join(map(spell, ends)),
        "fill": quantity.fill,
        "sentinels": quantity.sentinels,
        "comma": quantity.decimal_comma,
    }
