"""One SQL expression that means the same to SQLite, DuckDB and PostgreSQL."""

from scaleback.errors import ScalebackError
from scaleback.model import Model
from scaleback.show.export.recipe import PLAIN_NUMBER, Lookup, Quantity, Recipe, signed
from scaleback.show.formula import exact

_LONGEST_CHAIN = 120
"""Each operator of a chain deepens the expression, and SQLite and DuckDB stop at 1,000."""
_DAYS_FROM_MARCH = (306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275)
_FOURTHS = ", ".join(f"'{number:02}'" for number in range(4, 100, 4))
_NO_SUCH_DAYS = "'02-30', '02-31', '04-31', '06-31', '09-31', '11-31'"


def to_sql(model: Model) -> str:
    recipe, guards, values = Recipe.of(model), [], {}
    idle = recipe.idle
    for j, quantity in recipe.quantities.items():
        present, values[j] = _read(quantity, recipe.gap_texts)
        if present is not None or j in idle:
            guards.append(present or f"{values[j]} IS NOT NULL")
    terms = [_double(_number(recipe.level))]
    terms += [
        f"{signed(product.coefficient, _number)} * {product.factor(values, _exactly)}"
        for product in recipe.products
    ]
    terms += [f"+ {_lookup(lookup)}" for lookup in recipe.lookups]
    result = _chain(terms, "+")
    if recipe.logistic:
        # PostgreSQL's EXP fails on overflow and on underflow, and the engines share no MIN or MAX.
        result = (
            f"CASE SIGN(TRUNC((\n    {result}\n  ) / 700)) WHEN -1 THEN 0e0 WHEN 1 THEN 1e0 "
            f"ELSE 1 / (1 + EXP(-(\n    {result}\n  ))) END"
        )
    if not guards:
        return f"({result})"
    condition = _chain([guards[0], *(f"AND {guard}" for guard in guards[1:])], "AND")
    return f"CASE WHEN {condition}\n  THEN {result}\nEND"


def _chain(links: list[str], operator: str) -> str:
    """Every link but the first starts with its operator."""
    if len(links) <= _LONGEST_CHAIN:
        return "\n    ".join(links)
    groups = [links[at : at + _LONGEST_CHAIN] for at in range(0, len(links), _LONGEST_CHAIN)]
    inner = [_chain(group, operator).removeprefix(f"{operator} ") for group in groups]
    return _chain([inner[0], *(f"{operator} ({group})" for group in inner[1:])], operator)


def _lookup(lookup: Lookup) -> str:
    key = f"TRIM({_as_text(lookup.name)})"
    if lookup.is_caseless:
        key = f"LOWER({key})"
    if lookup.is_numeric:  # a REAL or DECIMAL column spells 2 as 2.0 or 2.00
        key = f"(CASE WHEN {key} LIKE '%.%' THEN RTRIM(RTRIM({key}, '0'), '.') ELSE {key} END)"
    cases = [
        f"\n      WHEN {_quoted(text)} THEN {_number(effect)}"
        for text, effect in lookup.spellings().items()
    ]
    return f"CASE {key}{''.join(cases)} END"


def _read(quantity: Quantity, gap_texts: tuple[str, ...]) -> tuple[str | None, str]:
    """A condition and the value under it; or no condition, and a value that is NULL at a gap."""
    text = f"LOWER(TRIM({_as_text(quantity.name)}))"
    if quantity.kind == "date":
        readable, value = _days(_as_text(quantity.name))
    elif quantity.kind == "truth":  # PostgreSQL casts no boolean to a float
        readable = f"{text} IN ('true', '1', '1.0', 'false', '0', '0.0')"
        value = _double(f"CASE WHEN {text} IN ('true', '1', '1.0') THEN 1 ELSE 0 END")
    else:
        name = _quoted(quantity.name, '"')
        # False for NULL, for NaN, and in SQLite for text, which a cast would turn into 0.
        readable, value = f"{name} < {_double('1e308')}", _double(name)
        # Refuse text outright where SQLite would misread it: '2.104' that meant 2104, or the
        # name of an absent column "2024". The plus sign stops it from converting.
        if quantity.decimal_comma or PLAIN_NUMBER.fullmatch(quantity.name):
            readable += f" AND +{name} = {name} + 0"
    sentinels = ", ".join(map(_exactly, quantity.sentinels))
    usable = f"{readable} AND {value} NOT IN ({sentinels})" if sentinels else readable
    if quantity.fill is not None:
        gap = f"COALESCE({text}, '') IN ({', '.join(map(_quoted, gap_texts))})"
        gap += f" OR {readable}" if sentinels else ""
        return (
            None,
            f"CASE WHEN {usable} THEN {value} WHEN {gap} THEN {_exactly(quantity.fill)} END",
        )
    return f"({usable})" if " AND " in usable else usable, value


def _days(text: str) -> tuple[str, str]:
    """Whether `text` is an ISO date or UTC time, and its days from 1970-01-01.

    The engines share no date function, but they all write a date as this text.
    """

    def field(start: int, length: int = 2) -> str:
        return _double(f"'0' || SUBSTR({text}, {start}, {length})")

    month, digits = f"SUBSTR({text}, 6, 2)", "0123456789"
    seconds = f"REPLACE(REPLACE(REPLACE(SUBSTR({text}, 18), '+00:00', ''), '+00', ''), 'Z', '')"
    shapes = ("____-__-__", "____-__-_____:__", "____-__-_____:__:__%")
    shape = " OR ".join(f"{text} LIKE '{pattern}'" for pattern in shapes)
    readable = (
        f"({shape}) AND LTRIM(SUBSTR({text}, 1, 17), '{digits}-: T') = ''"
        f" AND LTRIM({seconds}, '{digits}.') = '' AND {month} BETWEEN '01' AND '12'"
        f" AND SUBSTR({text}, 9, 2) BETWEEN '01' AND '31'"
        f" AND SUBSTR({text}, 6, 5) NOT IN ({_NO_SUCH_DAYS})"
        f" AND (SUBSTR({text}, 6, 5) <> '02-29' OR SUBSTR({text}, 3, 2) IN ({_FOURTHS})"
        f" OR SUBSTR({text}, 3, 2) = '00' AND SUBSTR({text}, 1, 2) IN ({_FOURTHS}))"
    )
    # Years start in March, so that a leap day comes last.
    year = f"({field(1, 4)} - CASE WHEN {month} < '03' THEN 1 ELSE 0 END)"
    starts = " ".join(f"WHEN '{at:02}' THEN {days}" for at, days in enumerate(_DAYS_FROM_MARCH, 1))
    last = _double(f"'0' || {seconds}")
    return readable, (
        f"(FLOOR({year} * 365.25) - FLOOR({year} / 100) + FLOOR({year} / 400)"
        f" + CASE {month} {starts} END + {field(9)} - 719469"
        f" + ({field(12)} * 3600 + {field(15)} * 60 + {last}) / 86400)"
    )


def _double(expression: str) -> str:
    return f"CAST({expression} AS DOUBLE PRECISION)"


def _as_text(name: str) -> str:
    return "CAST({} AS TEXT)".format(_quoted(name, '"'))


def _number(value: float) -> str:
    """With an exponent, or DuckDB would compute in decimals that overflow."""
    text = exact(value)
    return text if "e" in text else f"{text}e0"


def _exactly(value: float) -> str:
    """SQLite may misread the shortest spelling in its last bit, but not one of 18 digits."""
    return _number(value) if value.is_integer() and abs(value) < 2**53 else f"{value:.17e}"


def _quoted(text: str, mark: str = "'") -> str:
    if "\0" in text:
        raise ScalebackError(f"SQL cannot hold the NUL in {text!r}. Remove it and fit again.")
    return mark + text.replace(mark, 2 * mark) + mark
