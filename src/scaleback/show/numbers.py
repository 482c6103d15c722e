"""Numbers spelt for people, and rows of them."""

import math
from typing import NamedTuple


class Words(str):
    """A row's last cell, which runs across the columns that are left."""


class Grid(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def number(value: float, digits: int = 6) -> str:
    if not math.isfinite(value):
        return "" if math.isnan(value) else "inf" if value > 0 else "-inf"
    if 10**digits <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def decimals(error: float) -> int:
    """The places that keep two digits of a positive error: -3 for 32,669, and 3 for 0.0412."""
    return 1 - math.floor(math.log10(error))


def rounded(value: float, error: float | None = None) -> str:
    """Round to the second digit of `error`, or else of the value itself: `293,000`."""
    error = abs(value if error is None else error)
    if not (math.isfinite(value) and 0 < error < math.inf):
        return number(value)
    places = decimals(error)
    value = round(value, places)
    if places > 6 or abs(value) >= 1e15:
        return number(value, 15)
    return f"{value + 0.0:,.{max(places, 0)}f}"


def percent(share: float) -> str:
    """Whole, with decimals only towards 0% and 100%, which are kept for the exact values."""
    near = min(abs(share), abs(1 - share))
    if 0 < near < 5e-5:
        return "over 99.99%" if share > 0.5 else "under 0.01%"
    return f"{100 * share:,.{0 if near >= 0.095 or not near else 1 if near >= 5e-4 else 2}f}%"


def p_value(p: float | None) -> str:
    return "" if p is None else "<1e-99" if p < 1e-99 else number(p, 2)


def ratio(logarithm: float) -> str:
    """The exponential, with enough digits to tell it from 1."""
    if not abs(logarithm) < 700:
        return "" if math.isnan(logarithm) else "inf" if logarithm > 0 else "0"
    digits = min(max(4, decimals(abs(logarithm) or 1.0) + (logarithm > 0)), 12)
    return number(math.exp(logarithm), digits)


def exact(value: float) -> str:
    return repr(value).removesuffix(".0")
