"""Dates written as text, as days from 1970-01-01."""

import datetime

import numpy as np

from scaleback.rows.devices import Floats
from scaleback.tables import late_polars as pl
from scaleback.tables.values.spelling import MONTH, PADDING
from scaleback.terms.column import DURATION as DURATION

DAY_FIRST, MONTH_FIRST = "day/month/year", "month/day/year"
_TIME = r"(?P<hour>\d+)(?::(?P<minute>\d\d))?(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
_PARTS = (
    rf"^(?:[a-z]{{3,9}},? )??(?P<a>\d{{1,4}}|{MONTH})(?:st|nd|rd|th)?(?P<mark>[-/. 年]*)"
    rf"(?P<b>\d{{1,4}}|{MONTH})(?:st|nd|rd|th)?(?:[-/., 月]+(?P<c>\d{{1,4}})日?|月)?"
    rf"(?:[t ,]+{_TIME}"
    r" ?(?:z|utc|gmt|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d))?)?$"
)
_COMPACT = r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_LAST_YEAR_OF_THIS_CENTURY = 68  # POSIX's reading of two-digit years


def days(texts: "pl.Series", order: str) -> Floats:
    """NaN where a text is no date. `order` matters only to dates such as 01/02/2024."""
    cells = texts.str.strip_chars(PADDING).str.to_lowercase()
    cells = cells.str.replace(_COMPACT, "${1}-${2}-${3} ${4}:${5}:${6}")
    pattern = rf"^(?P<sign>-)?{_TIME}$" if order == DURATION else _PARTS
    parts = cells.str.extract_groups(pattern).struct.unnest()

    def number(name: str) -> Floats:
        return parts[name].cast(pl.Float64, strict=False).to_numpy()

    def named_month(name: str) -> Floats:
        names = parts[name].str.slice(0, 3)
        months = names.replace_strict(_MONTHS, range(1, 13), default=None, return_dtype=pl.Float64)
        return months.to_numpy()

    def says(name: str, text: str) -> np.ndarray:
        return (parts[name] == text).fill_null(False).to_numpy()

    hour, sign = number("hour"), np.where(says("sign", "-"), -1, 1)
    minute, second = (np.nan_to_num(number(name)) for name in ("minute", "second"))
    hour = np.select([says("half", "am"), says("half", "pm")], [hour % 12, hour % 12 + 12], hour)
    if order == DURATION:
        return sign * ((hour * 60 + minute) * 60 + second) / 86_400

    a, b, c = map(number, "abc")
    first_name, second_name = named_month("a"), named_month("b")
    cases = [
        a > 999,
        np.isnan(c) & (b > 999),
        ~np.isnan(first_name),
        ~np.isnan(second_name) | says("mark", ".") | (order == DAY_FIRST),
    ]
    month_a, month_b = np.fmax(a, first_name), np.fmax(b, second_name)
    year = np.select(cases[:2], [a, b], c)
    month = np.select(cases, [month_b, month_a, month_a, month_b], a)
    day = np.select(cases, [np.nan_to_num(c, nan=1), np.ones(len(a)), b, a], b)
    year += np.select([year <= _LAST_YEAR_OF_THIS_CENTURY, year < 100], [2000, 1900])

    hour = np.nan_to_num(hour)
    zone = sign * np.nan_to_num(number("zone_hour") * 60 + number("zone_minute"))
    time = ((hour * 60 + minute - zone) * 60 + second) / 86_400
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64)
    start, end = ((months + n).astype("M8[M]").astype("M8[D]").astype(np.float64) for n in (0, 1))
    is_day = ~np.isnan(year) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    is_time = (hour <= 24) & (minute < 60) & (second < 61)
    return np.where(is_day & is_time, start + day - 1 + time, np.nan)


def clock(duration: datetime.timedelta) -> str:
    """A duration as a spreadsheet shows it: 30:00:00 for a day and a quarter."""
    hours, rest = divmod(abs(duration), datetime.timedelta(hours=1))
    return f"{'-' * (duration.days < 0)}{hours:02}{str(rest)[1:]}"
