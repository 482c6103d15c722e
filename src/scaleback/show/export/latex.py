"""The equation for a LaTeX document, in math mode with amsmath."""

from collections import Counter

from scaleback.model import Model
from scaleback.show.export.recipe import Product, Quantity, Recipe, signed
from scaleback.show.formula import exact
from scaleback.show.text import printable

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_TERMS_ON_ONE_LINE = 3


def to_latex(model: Model) -> str:
    recipe = Recipe.of(model)
    terms = [_product(product, recipe.quantities) for product in recipe.products]
    terms += [
        rf"{signed(effect, _number)} \cdot [{_text(lookup.name)} = {_text(level)}]"
        for lookup in recipe.lookups
        for level, effect in lookup.effects.items()
        if effect
    ]
    if recipe.level or not terms:
        terms.insert(0, _number(recipe.level))
    terms[0] = terms[0].removeprefix("+ ")
    short = len(terms) <= _TERMS_ON_ONE_LINE
    total = (" " if short else " \\\\\n&\\quad ").join(terms)
    if model.classes is not None:
        event = f"P({_text(model.target)} = {_text(str(model.classes[1]))})"
        body = rf"{event} &= \frac{{1}}{{1 + e^{{-z}}}} \\" + f"\nz &= {total}"
    elif short:
        return f"{_text(model.target)} = {total}"
    else:
        body = f"{_text(model.target)} &= {total}"
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"


def _product(product: Product, quantities: dict[int, Quantity]) -> str:
    factors = r" \cdot ".join(
        _symbol(quantities[j]) + (f"^{{{power}}}" if power > 1 else "")
        for j, power in Counter(product.columns).items()
    )
    if product.anchor:
        factors = f"({factors} {signed(-product.anchor, _number)})"
    return rf"{signed(product.coefficient, _number)} \cdot {factors}"


def _symbol(quantity: Quantity) -> str:
    if quantity.kind == "date":
        return rf"(\text{{days from 1970-01-01 to }}{_text(quantity.name)})"
    return _text(quantity.name)


def _number(value: float) -> str:
    digits, _, exponent = exact(value).partition("e")
    return rf"{digits} \times 10^{{{int(exponent)}}}" if exponent else digits


def _text(text: str) -> str:
    return rf"\text{{{printable(text).translate(_ESCAPES)}}}"
