"""A Python function that needs only the standard library."""

from scaleback.data.values import spelling as sp
from scaleback.model import Model
from scaleback.show.export.recipe import Lookup, Quantity, Recipe
from scaleback.show.formula import left_side

_NUMBER = """\
    def number(name, fill=math.nan, missing=(), convert=float):
        cell = row[name]
        if str(cell).strip().lower() in {gaps}:
            return fill
        try:
            value = convert(cell)
        except (TypeError, ValueError):
            return math.nan
        return fill if value in missing else value if math.isfinite(value) else math.nan
"""
_CONVERTERS = {
    "days": """\
    def days(cell):
        from datetime import datetime, timezone

        moment = datetime.fromisoformat(str(cell).strip())
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() / 86400
""",
    "truth": """\
    def truth(cell):
        return float({"true": 1, "false": 0}.get(str(cell).strip().lower(), cell))
""",
    "decimal_comma": """\
    def decimal_comma(cell):
        if isinstance(cell, str):  # a point may group thousands here, so it is not read
            cell = "nan" if "." in cell else cell.replace(",", ".")
        return float(cell)
""",
}
_LEVEL = """\
    def level(name, effects, caseless=False, numeric=False):
        text = str(row[name]).strip()
        if not isinstance(row[name], str) and text in ("None", "nan", "<NA>"):
            return math.nan
        if numeric and "." in text:
            text = text.rstrip("0").rstrip(".")
        return effects.get(text.lower() if caseless else text, math.nan)
"""


def to_python(model: Model) -> str:
    recipe = Recipe.of(model)
    converters = {
        j: _converter(quantity, model.schema.columns[j].style)
        for j, quantity in recipe.quantities.items()
    }
    summary = (
        f"{left_side(model)} for a mapping of column names to cells; nan where one is missing."
    )
    lines = ["def predict(row):", f"    {summary!r}", "    import math", ""]
    if recipe.quantities:
        lines.append(_NUMBER.format(gaps=recipe.gap_texts))
    lines += [source for name, source in _CONVERTERS.items() if name in converters.values()]
    if recipe.lookups:
        lines.append(_LEVEL)
    variables = {j: f"x{j + 1}" for j in recipe.quantities}
    lines += [
        f"    {variables[j]} = {_read(quantity, converters[j])}"
        for j, quantity in recipe.quantities.items()
    ]
    terms = [repr(recipe.level)]
    terms += [f"{each.coefficient!r} * {each.factor(variables, repr)}" for each in recipe.products]
    terms += [f"0.0 * {variables[j]}" for j in sorted(recipe.idle)]
    terms += map(_lookup, recipe.lookups)
    # A list, since a sum of thousands of terms is too deep for the compiler.
    lines += ["    terms = [", *(f"        {term}," for term in terms), "    ]"]
    if recipe.logistic:
        lines.append("    margin = sum(terms)")
        lines.append("    return 0.0 if margin < -709 else 1 / (1 + math.exp(-margin))")
    else:
        lines.append("    return sum(terms)")
    return "\n".join(lines)


def _converter(quantity: Quantity, style: str | None) -> str | None:
    if quantity.kind == "number":
        return "decimal_comma" if style == sp.COMMA else None
    return "days" if quantity.kind == "date" else "truth"


def _read(quantity: Quantity, converter: str | None) -> str:
    given = {"fill": quantity.fill, "missing": quantity.sentinels or None, "convert": converter}
    keywords = "".join(f", {name}={value}" for name, value in given.items() if value is not None)
    return f"number({quantity.name!r}{keywords})"


def _lookup(lookup: Lookup) -> str:
    switches = ", caseless=True" * lookup.is_caseless + ", numeric=True" * lookup.is_numeric
    return f"level({lookup.name!r}, {lookup.spellings()!r}{switches})"
