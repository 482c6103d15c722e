"""Where SQL engines differ. In a template `{0}` is a column, and `{text}` its trimmed text."""

from collections.abc import Callable
from typing import NamedTuple

_DIGITS = "0123456789"
_DAYS_FROM_MARCH = (306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275)
_FOURTHS = ", ".join(f"'{number:02}'" for number in range(4, 100, 4))
_ISO_DATE = "^[0-9-]{{10}}([ T][0-9:.]+ ?(Z|[+]00(:?00)?)?)?$"
_CLOCK = "^[0-9][0-9]:[0-9][0-9]:[0-9.]+$"


def _doubled(start: str, end: str | None = None) -> Callable[[str], str]:
    mark = end or start
    return lambda text: start + text.replace(mark, 2 * mark) + mark


def _escaped(mark: str, more: dict[str, str] | None = None) -> Callable[[str], str]:
    escapes = {"\\": r"\\", mark: "\\" + mark, "\n": r"\n", "\r": r"\r"} | (more or {})
    return lambda text: mark + text.translate(str.maketrans(escapes)) + mark


def _mysql_string(text: str) -> str:
    """What a backslash means depends on the server's mode."""
    return f"_utf8mb4 X'{text.encode().hex()}'" if "\\" in text else _doubled("'")(text)


def _field(start: int, length: int = 2) -> str:
    return f"CAST('0' || SUBSTR({{text}}, {start}, {length}) AS DOUBLE PRECISION)"


def _portable_date() -> tuple[str, str]:
    """SQLite, DuckDB and PostgreSQL share no date function, but all write a date as ISO text."""
    month = "SUBSTR({text}, 6, 2)"
    seconds = "REPLACE(REPLACE(REPLACE(SUBSTR({text}, 18), '+00:00', ''), '+00', ''), 'Z', '')"
    shapes = ("____-__-__", "____-__-_____:__", "____-__-_____:__:__%")
    shape = " OR ".join(f"{{text}} LIKE '{pattern}'" for pattern in shapes)
    readable = (
        f"({shape}) AND LTRIM(SUBSTR({{text}}, 1, 17), '{_DIGITS}-: T') = ''"
        f" AND LTRIM({seconds}, '{_DIGITS}.') = '' AND {month} BETWEEN '01' AND '12'"
        " AND SUBSTR({text}, 9, 2) BETWEEN '01' AND '31'"
        " AND SUBSTR({text}, 6, 5) NOT IN ('02-30', '02-31', '04-31', '06-31', '09-31', '11-31')"
        f" AND (SUBSTR({{text}}, 6, 5) <> '02-29' OR SUBSTR({{text}}, 3, 2) IN ({_FOURTHS})"
        f" OR SUBSTR({{text}}, 3, 2) = '00' AND SUBSTR({{text}}, 1, 2) IN ({_FOURTHS}))"
    )
    # Years start in March, so that a leap day comes last.
    year = f"({_field(1, 4)} - CASE WHEN {month} < '03' THEN 1 ELSE 0 END)"
    starts = " ".join(f"WHEN '{at:02}' THEN {days}" for at, days in enumerate(_DAYS_FROM_MARCH, 1))
    return readable, (
        f"(FLOOR({year} * 365.25) - FLOOR({year} / 100) + FLOOR({year} / 400)"
        f" + CASE {month} {starts} END + {_field(9)} - 719469 + ({_field(12)} * 3600"
        f" + {_field(15)} * 60 + CAST('0' || {seconds} AS DOUBLE PRECISION)) / 86400)"
    )


class Dialect(NamedTuple):
    """The defaults are what SQLite, DuckDB and PostgreSQL share."""

    name: Callable[[str], str] = _doubled('"')
    string: Callable[[str], str] = _doubled("'")
    names_have_case: bool = False
    double: str = "DOUBLE PRECISION"
    text: str = "CAST({0} AS TEXT)"
    """It must compare exactly, by case and accent too."""
    trim_end: str = "RTRIM({0}, {1})"
    substring: str = "SUBSTR"
    is_number: str = (
        "{0} BETWEEN CAST(-1e308 AS DOUBLE PRECISION) AND CAST(1e308 AS DOUBLE PRECISION)"
    )
    """False for NULL and NaN, and for text that a cast would turn into 0."""
    is_not_text: str = "+{0} = {0} + 0"
    """The plus sign stops SQLite from converting. The other two refuse such text anyway."""
    date: tuple[str, str] = _portable_date()
    """Whether a cell is an ISO date or UTC time, and its days from 1970-01-01."""
    is_clock: str = f"{{text}} LIKE '__:__:__%' AND LTRIM({{text}}, '{_DIGITS}:.') = ''"
    ln: str = "LN"


PORTABLE = Dialect()
DIALECTS = {
    # SQLite takes a name in double quotes for text, if there is no such column.
    "sqlite": Dialect(name=_doubled("`")),
    "duckdb": Dialect(),
    "postgres": Dialect(names_have_case=True),
    "mysql": Dialect(
        name=lambda name: _doubled("`")(name.rstrip()),  # MySQL allows no space at a name's end
        string=_mysql_string,
        double="DOUBLE",
        text="(CAST({0} AS CHAR CHARACTER SET utf8mb4) COLLATE utf8mb4_bin)",
        trim_end="TRIM(TRAILING {1} FROM {0})",
        is_number="{text} REGEXP '^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$'",
        is_not_text="CHARSET({0}) = 'binary'",
        date=(
            f"{{text}} REGEXP '{_ISO_DATE}'",
            "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', "
            "SUBSTRING_INDEX(REPLACE({text}, 'Z', ''), '+', 1)) / 864e8)",
        ),
        is_clock=f"{{text}} REGEXP '{_CLOCK}'",
    ),
    "sqlserver": Dialect(
        name=_doubled("[", "]"),
        string=_doubled("N'", "'"),
        double="FLOAT",
        text="(CAST({0} AS NVARCHAR(4000)) COLLATE Latin1_General_100_BIN2)",
        substring="SUBSTRING",
        is_number="ABS(TRY_CAST(NULLIF({text}, '') AS FLOAT)) < 1e308",
        is_not_text="CAST(SQL_VARIANT_PROPERTY({0}, 'BaseType') AS NVARCHAR(30)) NOT LIKE '%char'",
        date=(
            "CONVERT(NVARCHAR(40), {0}, 126) LIKE '____-__-__%'",
            "(DATEDIFF_BIG(MICROSECOND, '1970-01-01', TRY_CAST({0} AS DATETIMEOFFSET)) / 864e8)",
        ),
        is_clock="{text} LIKE '__:__:__%'",
        ln="LOG",
    ),
    "bigquery": Dialect(
        name=_escaped("`"),
        string=_escaped("'"),
        double="FLOAT64",
        text="CAST({0} AS STRING)",
        is_number="ABS(SAFE_CAST({0} AS FLOAT64)) < 1e308",
        is_not_text="{0} + 0 IS NOT NULL",
        date=("{0} IS NOT NULL", "(UNIX_MICROS(SAFE_CAST({0} AS TIMESTAMP)) / 864e8)"),
        is_clock=f"REGEXP_CONTAINS({{text}}, '{_CLOCK}')",
    ),
    "snowflake": Dialect(
        string=_escaped("'"),
        names_have_case=True,
        double="DOUBLE",
        text="CAST({0} AS VARCHAR)",
        is_number="ABS(TRY_CAST({text} AS DOUBLE)) < 1e308",
        is_not_text="TYPEOF(TO_VARIANT({0})) <> 'VARCHAR'",
        date=(
            f"{{text}} RLIKE '{_ISO_DATE}'",
            "(CAST(DATE_PART(EPOCH_MICROSECOND, CAST({0} AS TIMESTAMP_NTZ)) AS DOUBLE) / 864e8)",
        ),
        is_clock=f"{{text}} RLIKE '{_CLOCK}'",
    ),
    "spark": Dialect(
        name=_doubled("`"),
        string=_escaped("'", {"$": r"\u0024"}),  # Spark puts its variables in for ${name}
        double="DOUBLE",
        text="CAST({0} AS STRING)",
        trim_end="TRIM(TRAILING {1} FROM {0})",
        is_number="ABS(TRY_CAST({text} AS DOUBLE)) < 1e308",
        is_not_text="TYPEOF({0}) <> 'string'",
        date=(
            f"{{text}} RLIKE '{_ISO_DATE}'",
            "(UNIX_MICROS(TRY_CAST(CAST(TRY_CAST({text} AS TIMESTAMP_NTZ) AS STRING) || ' UTC' "
            "AS TIMESTAMP)) / 864e8)",
        ),
        is_clock=f"{{text}} RLIKE '{_CLOCK}'",
    ),
}
