"""One SQL expression over the columns of a table."""

import re

from scaleback.errors import ScalebackError
from scaleback.expression import Expression, Number, Sum
from scaleback.show.export.dialects import DIALECTS, PORTABLE, Dialect
from scaleback.show.export.printer import ATOM, CappedExp, Printer
from scaleback.show.export.recipe import PLAIN_NUMBER, Categorical, Quantity, Recipe
from scaleback.show.numbers import exact

_LONGEST_CHAIN = 120
"""Each operator of a chain deepens the expression, and SQLite and DuckDB stop at 1,000."""
_LONGEST_QUERY = 16e6
_ONLY_PORTABLE = "CAST('' AS TEXT) <> 'other engines need a dialect'"
"""MySQL, BigQuery and Spark would read a name in double quotes as text. They refuse this cast."""
_TINY = "ABS({0}) < 1e-4"
_TRUE, _FALSE = "'true', '1', '1.0'", "'false', '0', '0.0'"


class Sql(Printer):
    def __init__(self, recipe: Recipe, dialect: Dialect) -> None:
        super().__init__(recipe)
        self.dialect = dialect
        self.reads = {j: self._read(quantity) for j, quantity in self.quantities.items()}
        # EXP fails on overflow and even on underflow, and MIN and LEAST may pass over a NULL.
        exp = "CASE SIGN(FLOOR({a} / 1400 + 0.5)) WHEN -1 THEN 0e0 WHEN 1 THEN %s ELSE EXP({0}) END"
        self.templates = {
            "log": f"CASE WHEN {{0}} > 0 THEN {dialect.ln}({{0}}) END",
            # Near 0 the sum with 1 would lose digits, so a series stands in.
            "log1p": f"CASE WHEN {_TINY} THEN {{a}} * (1 - {{a}} * (0.5 - {{a}} / 3)) "
            f"WHEN {{0}} > -1 THEN {dialect.ln}(1 + {{a}}) END",
            "sqrt": "CASE WHEN {0} >= 0 THEN SQRT({0}) END",
            "exp": exp % "NULL",
            "expm1": f"CASE WHEN {_TINY} THEN {{a}} * (1 + {{a}} * (0.5 + {{a}} / 6)) "
            f"ELSE {exp % 'NULL'} - 1 END",
            "capped_exp": exp % "1e304",
            "positive_part": "(({0} + ABS({0})) / 2)",
            "nonnegative": "CASE WHEN {0} >= 0 THEN {0} END",
            "clip": "CASE WHEN {0} < 0 THEN 0e0 WHEN {0} > 1 THEN 1e0 ELSE {0} END",
            "power": "CASE WHEN {0} > 0 OR {0} = 0 AND {1} >= 0 OR {0} < 0 AND {1} = FLOOR({1}) "
            "THEN POWER({0}, {1}) END",
            "quotient": f"({self._double('{0}')} / NULLIF({{1}}, 0))",
        }

    def expression(self, tree: Expression) -> str:
        guards = [_ONLY_PORTABLE] if self.dialect is PORTABLE else []
        unread = self.recipe.unread(tree)
        for j, column in enumerate(self.recipe.columns):
            if isinstance(column, Categorical):
                guards += [self._is_among(column, list(column.spellings))] if j in unread else []
            elif self.reads[j][0] or j in unread:
                guards.append(self.reads[j][0] or f"{self.input(j)} IS NOT NULL")
            if self.dialect is PORTABLE and self._passes_for_a_cell(column):
                guards.append(_must_exist_in_sqlite(column.heading))
        result = self._double(self.text(tree))
        if not guards:
            return result
        condition = _chain([guards[0], *(f"AND {guard}" for guard in guards[1:])], "AND")
        return f"CASE WHEN {condition}\n  THEN {result}\nEND"

    def apply(self, operation: str, *operands: Expression) -> str:
        match operation, operands:
            # A sum that cannot be 0 is spared NULLIF, for which DuckDB plans it twice.
            case "quotient", (top, Sum((Number(1), *rest)) as bottom) if all(
                isinstance(term, CappedExp) for term in rest
            ):
                return f"({self.text(top, ATOM)} / {self.text(bottom, ATOM)})"
        return super().apply(operation, *operands)

    def input(self, column: int) -> str:
        return self.reads[column][1]

    def indicator(self, column: int, level: int) -> str:
        category = self.categories[column]
        texts = [text for text, at in category.spellings.items() if at == level]
        return self._double(f"CASE WHEN {self._is_among(category, texts)} THEN 1 ELSE 0 END")

    def lookup(self, column: int, effects: tuple[float, ...]) -> str:
        category = self.categories[column]
        cases = "".join(
            f"\n      WHEN {self.dialect.string(text)} THEN {self.number(effects[at])}"
            for text, at in category.spellings.items()
        )
        return self._double(f"CASE {self._key(category)}{cases} END")

    def number(self, value: float) -> str:
        """With an exponent, or DuckDB would compute in decimals that overflow."""
        text = exact(value)
        return text if "e" in text else f"{text}e0"

    def offset(self, value: float) -> str:
        """SQLite may misread the shortest spelling in its last bit, but not one of 18 digits."""
        return self.number(value) if value % 1 == 0 and abs(value) < 2**53 else f"{value:.17e}"

    def chain(self, terms: list[str]) -> str:
        return _chain(terms, "+") if len(terms) > 2 else " ".join(terms)

    def _double(self, expression: str) -> str:
        return f"CAST({expression} AS {self.dialect.double})"

    def _text_of(self, column: Quantity | Categorical) -> str:
        return f"TRIM({self.dialect.text.format(self.dialect.name(column.heading))})"

    def _key(self, category: Categorical) -> str:
        key = self._text_of(category)
        if "" in category.spellings:
            key = f"COALESCE({key}, '')"
        if category.caseless:
            key = f"LOWER({key})"
        if category.numeric:  # a REAL or DECIMAL column spells 2 as 2.0 or 2.00
            short = self.dialect.trim_end.format(self.dialect.trim_end.format(key, "'0'"), "'.'")
            key = f"(CASE WHEN {key} LIKE '%.%' THEN {short} ELSE {key} END)"
        return key

    def _is_among(self, category: Categorical, texts: list[str]) -> str:
        return f"{self._key(category)} IN ({', '.join(map(self.dialect.string, texts))})"

    def _read(self, quantity: Quantity) -> tuple[str | None, str]:
        """A condition and the value under it; or none, and a value that is NULL at a gap."""
        dialect = self.dialect
        name, text = dialect.name(quantity.heading), self._text_of(quantity)
        if quantity.kind == "date":
            readable, value = (each.format(name, text=text) for each in dialect.date)
        elif quantity.kind == "duration":
            hours, minutes, seconds = (
                self._double(f"{dialect.substring}({text}, {place})")
                for place in ("1, 2", "4, 2", "7, 12")
            )
            readable = dialect.is_clock.format(text=text)
            value = f"(({hours} * 3600 + {minutes} * 60 + {seconds}) / 86400)"
        elif quantity.kind == "truth":  # PostgreSQL casts no boolean to a float
            readable = f"LOWER({text}) IN ({_TRUE}, {_FALSE})"
            value = self._double(f"CASE WHEN LOWER({text}) IN ({_TRUE}) THEN 1 ELSE 0 END")
        else:
            readable, value = dialect.is_number.format(name, text=text), self._double(name)
            if quantity.decimal_comma:  # the text '2.104' meant 2104
                readable += f" AND {dialect.is_not_text.format(name)}"
        sentinels = list(map(self.offset, quantity.sentinels))
        if quantity.fill is None:
            readable += f" AND {value} NOT IN ({', '.join(sentinels)})" if sentinels else ""
            return f"({readable})" if " AND " in readable else readable, value
        fill = self.offset(quantity.fill)
        if sentinels:
            value = f"CASE WHEN {value} IN ({', '.join(sentinels)}) THEN {fill} ELSE {value} END"
        gaps = ", ".join(map(dialect.string, self.recipe.gap_texts))
        gap = f"COALESCE(LOWER({text}), '') IN ({gaps})"
        return None, f"CASE WHEN {readable} THEN {value} WHEN {gap} THEN {fill} END"

    def _passes_for_a_cell(self, column: Quantity | Categorical) -> bool:
        """Whether the column's own name is one of its levels, a number, a date or a gap."""
        own = column.spellings if isinstance(column, Categorical) else self.recipe.gap_texts
        name = column.heading.strip().lower()
        is_value = PLAIN_NUMBER.fullmatch(name) or re.match(r"\d+[-:]\d|(true|false)$", name)
        return bool(is_value) or name in map(str.lower, own)


def write(recipe: Recipe, dialect: Dialect = PORTABLE) -> str:
    """Several outputs make a list for SELECT, each with its name."""
    if not dialect.names_have_case:
        recipe.refuse_twins("SQL, unless its dialect is postgres or snowflake,")
    printer = Sql(recipe, dialect)
    if recipe.margins:  # each probability repeats every class's sum, and twice over
        size = sum(map(len, map(printer.text, recipe.margins.values()))) * 4 * len(recipe.margins)
        if size > _LONGEST_QUERY:
            raise ScalebackError(
                f"SQL for {len(recipe.margins)} classes and these terms would take about "
                f"{size / 1e6:,.0f} MB. Use `scaleback predict`, or export to python."
            )
    texts = [printer.expression(tree) for tree in recipe.outputs.values()]
    if len(texts) > 1:
        names = (dialect.name(f"probability_{label}") for label in recipe.outputs)
        texts = [f"{text} AS {name}" for text, name in zip(texts, names, strict=True)]
    sql = ",\n".join(texts)
    if "\0" in sql:
        raise ScalebackError("SQL cannot hold the NUL in a name or level. Remove it and fit again.")
    return sql


def _must_exist_in_sqlite(heading: str) -> str:
    """SQLite takes the name of an absent column for text, unless it is in backticks.

    DuckDB and PostgreSQL know no backticks. They nest comments, so only SQLite reads this test.
    """
    if re.search(r"/\*|\*/|[\r\n]", heading):
        raise ScalebackError(f"The column {heading!r} needs SQL for one engine. Give --dialect.")
    return f"1 = 1 /* /* for SQLite: */ AND TYPEOF({DIALECTS['sqlite'].name(heading)}) > '' -- */\n"


def _chain(links: list[str], operator: str) -> str:
    """Every link but the first starts with its operator."""
    if len(links) <= _LONGEST_CHAIN:
        return "\n    ".join(links)
    groups = [links[at : at + _LONGEST_CHAIN] for at in range(0, len(links), _LONGEST_CHAIN)]
    inner = [_chain(group, operator).removeprefix(f"{operator} ") for group in groups]
    return _chain([inner[0], *(f"{operator} ({group})" for group in inner[1:])], operator)
