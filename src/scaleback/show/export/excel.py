"""One Excel formula over the columns of a table."""

import re

from scaleback.errors import ScalebackError
from scaleback.expression import Expression
from scaleback.show.export.printer import Printer
from scaleback.show.export.recipe import Categorical, Quantity, Recipe
from scaleback.show.numbers import exact

_LONGEST_FORMULA = 8192
_LONGEST_TEXT = 255
_MOST_ARGUMENTS = 254
_SMALLEST = 2.2251e-308
_INSTEAD = "Use `scaleback predict MODEL FILE -o out.xlsx`, or export to sql or python."
_TEMPLATES = {
    "log": "LN({0})",
    # These two keep their digits near 0, which LN(1+x) and EXP(x)-1 lose.
    "log1p": "IF(ABS({0})<0.0001,{a}*(1-{a}*(0.5-{a}/3)),LN(1+{a}))",
    "expm1": "(TANH({a}/2)*(EXP({0})+1))",
    "sqrt": "SQRT({0})",
    "exp": "EXP({0})",
    "capped_exp": "EXP(MIN(700,{0}))",
    "positive_part": "MAX(0,{0})",
    "nonnegative": "IF({0}<0,NA(),{0})",
    "clip": "MEDIAN(0,{0},1)",
    # Excel would take an odd root of a negative number.
    "power": "IF(OR({a}>=0,{b}=INT({1})),POWER({0},{1}),NA())",
    "quotient": "({a}/{b})",
}


class Excel(Printer):
    """Where there is no value there is an error, which the formula turns into empty text."""

    templates = _TEMPLATES

    def formula(self, tree: Expression) -> str:
        plain = {j: each for j, each in self.quantities.items() if _is_plain(each)}
        formula = self.text(tree)
        for j in sorted(self.recipe.unread(tree) - set(plain)):
            read = self.input(j) if j in self.quantities else f"LN({_place(self.categories[j])})"
            formula += f" + 0*{read}"
        formula = f'IFERROR({formula},"")'
        if plain:  # arithmetic would take an empty cell for 0
            cells = [_reference(each.heading) for each in plain.values()]
            starts = range(0, len(cells), _MOST_ARGUMENTS)
            count = "+".join(
                f"COUNT({','.join(cells[at : at + _MOST_ARGUMENTS])})" for at in starts
            )
            formula = f'IF({count}<{len(cells)},"",{formula})'
        if (length := _length(formula) + 1) > _LONGEST_FORMULA:
            raise ScalebackError(
                f"The formula would have {length:,} characters, and Excel allows "
                f"{_LONGEST_FORMULA:,}. {_INSTEAD}"
            )
        return f"={formula}"

    def input(self, column: int) -> str:
        """The cell's value. Unless the column is plain, an error where there is none."""
        quantity = self.quantities[column]
        cell = value = _reference(quantity.heading)
        readable = f"ISNUMBER({cell})"
        if quantity.kind == "date":
            # Right in the 1904 date system too, and before the 29 February that Excel gives 1900.
            value = f"({cell}-DATE(1970,1,1)+({cell}<60)*(DAY(60)=29))"
        elif quantity.kind == "truth":
            readable, value = f"OR({readable},ISLOGICAL({cell}))", f"N({cell})"
        elif quantity.unit == "%":  # the fit read 5% as 5, and Excel stores it as 0.05
            value = f'({cell}*IF(LEFT(CELL("format",{cell}))="P",100,1))'
        if _is_plain(quantity):
            return value
        gap = unreadable = "NA()"
        if quantity.fill is not None:
            gap = self.offset(quantity.fill)
            texts = ",".join(map(_text, self.recipe.gap_texts))
            unreadable = f"IF(SUMPRODUCT(--EXACT(LOWER(TRIM({cell})),{{{texts}}})),{gap},NA())"
        if quantity.sentinels:
            tests = ",".join(f"{value}={self.offset(each)}" for each in quantity.sentinels)
            value = f"IF(OR({tests}),{gap},{value})"
        return f"IF({readable},{value},{unreadable})"

    def indicator(self, column: int, level: int) -> str:
        category = self.categories[column]
        texts = ",".join(_text(text) for text, at in category.spellings.items() if at == level)
        return f"SUMPRODUCT(--EXACT({_key(category)},{{{texts}}}))"

    def lookup(self, column: int, effects: tuple[float, ...]) -> str:
        category = self.categories[column]
        if len(effects) > _MOST_ARGUMENTS:
            raise ScalebackError(
                f"Column {category.name!r} has more levels than the {_MOST_ARGUMENTS} that an "
                f"Excel formula can choose from. {_INSTEAD}"
            )
        return f"CHOOSE({_place(category)},{','.join(map(self.number, effects))})"

    def number(self, value: float) -> str:
        return self.offset(value) if self.recipe.cancels else _number(value)

    def offset(self, value: float) -> str:
        """Excel keeps 15 digits of a typed number, so the rest are added to it."""
        head = float(f"{value:.15g}")
        if abs(value - head) < _SMALLEST:
            return _number(head)
        return f"({_number(head)}{value - head:+.1E})"


def write(recipe: Recipe) -> str:
    """Several outputs take a line each: a heading, a tab and the formula."""
    recipe.refuse_twins("Excel")
    printer = Excel(recipe)
    formulas = {label: printer.formula(tree) for label, tree in recipe.outputs.items()}
    if len(formulas) == 1:
        return formulas.popitem()[1]
    return "\n".join(
        f"probability_{' '.join(str(label).split())}\t{text}" for label, text in formulas.items()
    )


def _key(category: Categorical) -> str:
    key = _reference(category.heading)
    if not any("  " in text for text in category.spellings):  # TRIM shortens inner spaces too
        key = f"TRIM({key})"
    return f"LOWER({key})" if category.caseless else key


def _place(category: Categorical) -> str:
    """A formula for the level's number from 1, or 0 if unseen. `=` and MATCH ignore case."""
    texts = ",".join(map(_text, category.spellings))
    places = ",".join(str(at + 1) for at in category.spellings.values())
    return f"SUMPRODUCT(EXACT({_key(category)},{{{texts}}})*{{{places}}})"


def _is_plain(quantity: Quantity) -> bool:
    """Whether COUNT can tell that the cell is usable."""
    return quantity.kind != "truth" and quantity.fill is None and not quantity.sentinels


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
