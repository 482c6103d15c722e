"""One Excel formula over the columns of a table."""

import re

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.model import Model
from scaleback.show.export.recipe import Lookup, Quantity, Recipe, Spell, signed
from scaleback.show.formula import exact

_LONGEST_FORMULA = 8192
_LONGEST_TEXT = 255
_MOST_ARGUMENTS = 254
_SMALLEST = 2.2251e-308
_INSTEAD = "Use `scaleback predict MODEL FILE -o out.xlsx`, or export to sql or python."


def to_excel(model: Model) -> str:
    recipe = Recipe.of(model)
    spell = _in_two_parts if _cancels(model) else _number
    values = {j: _read(quantity, recipe.gap_texts) for j, quantity in recipe.quantities.items()}
    counted = [
        _reference(quantity.name) for quantity in recipe.quantities.values() if _is_plain(quantity)
    ]
    checked = [j for j, quantity in recipe.quantities.items() if not _is_plain(quantity)]
    terms = [spell(recipe.level)]
    terms += [
        f"{signed(product.coefficient, spell)}*{product.factor(values, _in_two_parts)}"
        for product in recipe.products
    ]
    terms += [f"+ 0*{values[j]}" for j in sorted(recipe.idle.intersection(checked))]
    terms += [f"+ {_lookup(lookup, spell)}" for lookup in recipe.lookups]
    formula = " ".join(terms)
    if recipe.logistic:
        formula = f"1/(1+EXP(MIN(709,-({formula}))))"
    if checked or recipe.lookups:
        formula = f'IFERROR({formula},"")'
    if counted:  # arithmetic would take an empty cell for 0
        starts = range(0, len(counted), _MOST_ARGUMENTS)
        count = "+".join(f"COUNT({','.join(counted[at : at + _MOST_ARGUMENTS])})" for at in starts)
        formula = f'IF({count}<{len(counted)},"",{formula})'
    if (length := _length(formula) + 1) > _LONGEST_FORMULA:
        raise ScalebackError(
            f"The formula would have {length:,} characters, and Excel allows "
            f"{_LONGEST_FORMULA:,}. {_INSTEAD}"
        )
    return f"={formula}"


def _cancels(model: Model) -> bool:
    """Whether terms cut to Excel's 15 digits could move the result by 1e-12 of its spread."""
    if model.low is None or model.high is None:
        return True
    equation = model.equation
    reach = np.maximum(equation.anchor - model.low, model.high - equation.anchor)
    total = abs(equation.level) + float(np.abs(equation.coefficients) @ reach)
    return total > 100 * (model.target_deviation if model.classes is None else 1.0)


def _lookup(lookup: Lookup, spell: Spell) -> str:
    """EXACT, since `=` and MATCH ignore case and MATCH reads wildcards. Choice 0 is an error."""
    effects, key = lookup.spellings(), _reference(lookup.name)
    if len(effects) > _MOST_ARGUMENTS:
        raise ScalebackError(
            f"Column {lookup.name!r} has more levels than the {_MOST_ARGUMENTS} that an Excel "
            f"formula can choose from. {_INSTEAD}"
        )
    if not any("  " in text for text in effects):  # TRIM shortens inner spaces too
        key = f"TRIM({key})"
    if lookup.is_caseless:
        key = f"LOWER({key})"
    texts = ",".join(map(_text, effects))
    places = ",".join(map(str, range(1, len(effects) + 1)))
    choices = ",".join(map(spell, effects.values()))
    return f"CHOOSE(SUMPRODUCT(EXACT({key},{{{texts}}})*{{{places}}}),{choices})"


def _is_plain(quantity: Quantity) -> bool:
    """Whether COUNT can tell that the cell is usable."""
    return quantity.kind != "truth" and quantity.fill is None and not quantity.sentinels


def _read(quantity: Quantity, gap_texts: tuple[str, ...]) -> str:
    """The cell's value. Unless the column is plain, an error where there is none."""
    cell = value = _reference(quantity.name)
    readable = f"ISNUMBER({cell})"
    if quantity.kind == "date":
        value = f"({cell}-DATE(1970,1,1))"  # right in the 1904 date system too
    elif quantity.kind == "truth":
        readable, value = f"OR({readable},ISLOGICAL({cell}))", f"N({cell})"
    if _is_plain(quantity):
        return value
    gap = unreadable = "NA()"
    if quantity.fill is not None:
        gap = _in_two_parts(quantity.fill)
        texts = ",".join(map(_text, gap_texts))
        unreadable = f"IF(SUMPRODUCT(--EXACT(LOWER(TRIM({cell})),{{{texts}}})),{gap},NA())"
    if quantity.sentinels:
        tests = ",".join(f"{value}={_in_two_parts(each)}" for each in quantity.sentinels)
        value = f"IF(OR({tests}),{gap},{value})"
    return f"IF({readable},{value},{unreadable})"


def _reference(name: str) -> str:
    if _length(name) > _LONGEST_TEXT or re.search(r"[\0-\x08\x0b-\x1f]", name):
        raise ScalebackError(
            f"{name!r} cannot head a column of an Excel table. Rename it and fit again."
        )
    if name.isalnum():
        return f"[@{name}]"
    return "[@[{}]]".format(re.sub(r"[][#'@]", r"'\g<0>", name))


def _text(text: str) -> str:
    if _length(text) > _LONGEST_TEXT or re.search(r"[\0-\x08\x0b-\x1f]", text):
        raise ScalebackError(
            f"An Excel formula cannot hold the text {text[:40]!r}: it is over {_LONGEST_TEXT} "
            f"characters long, or has a control character. {_INSTEAD}"
        )
    return '"{}"'.format(text.replace('"', '""'))


def _length(text: str) -> int:
    """Excel counts UTF-16 units."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _number(value: float) -> str:
    if 0 < abs(value) < _SMALLEST or abs(value) >= 1e308:
        raise ScalebackError(f"The number {value:g} is outside Excel's range. {_INSTEAD}")
    return exact(value).upper()


def _in_two_parts(value: float) -> str:
    """Excel keeps 15 digits of a typed number, so the rest are added to it."""
    head = float(f"{value:.15g}")
    if abs(value - head) < _SMALLEST:
        return _number(head)
    return f"({_number(head)}{value - head:+.1E})"
