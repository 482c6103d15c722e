"""Ticks that spell out their values, with no offset or multiplier to hunt for in a corner."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import Formatter, Locator, LogLocator, MaxNLocator, NullLocator

from scaleback.show.numbers import number

_ROUND_STEPS = (1, 2, 2.5, 5, 10)
_LAST_DAY = 2_900_000


class _Spelt(Formatter):
    def __init__(self, dates: bool) -> None:
        self.dates = dates

    def __call__(self, x: float, pos: int | None = None) -> str:
        return number(x, 12)

    def format_ticks(self, values: list[float]) -> list[str]:
        return _spell(values, self.dates)


class _Roomy(Locator):
    """As many round ticks as have room for their labels, in `room` characters."""

    def __init__(self, dates: bool, whole: bool, room: int) -> None:
        self.dates, self.whole, self.room = dates, whole, room

    def __call__(self) -> Sequence[float]:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        room = self.room
        if axis.axis_name == "x":  # long labels on the other axis narrow this one
            room -= max(longest_label(axis.axes.yaxis) - 9, 0)
        for bins in range(6, 0, -1):
            locator = MaxNLocator(bins, steps=_ROUND_STEPS, integer=self.whole or self.dates)
            ticks = [float(tick) for tick in locator.tick_values(low, high) if low <= tick <= high]
            longest = max(map(len, _spell(ticks, self.dates)), default=0)
            if len(ticks) < 2 or (longest + 2) * (high - low) <= room * (ticks[1] - ticks[0]):
                return ticks or [(low + high) / 2]
        fit = longest * (high - low) <= room * (ticks[-1] - ticks[0])
        return [ticks[0], ticks[-1]] if fit else [ticks[len(ticks) // 2]]


def longest_label(axis: Any) -> int:
    """The length of the longest label, on an axis ticked by `mark_numbers`; otherwise 0."""
    locator = axis.get_major_locator()
    if not isinstance(locator, _Roomy):
        return 0
    return max(map(len, _spell(locator(), locator.dates)))


def mark_numbers(axis: Any, dates: bool = False, whole: bool = False, room: int = 0) -> None:
    axis.set_major_locator(_Roomy(dates, whole, room or (46 if axis.axis_name == "x" else 200)))
    axis.set_major_formatter(_Spelt(dates))


def mark_logarithms(axis: Any) -> None:
    """For an axis on a log scale, once its data is drawn."""
    low, high = sorted(axis.get_view_interval())
    if high < 8 * low:
        mark_numbers(axis)
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=7))
        axis.set_major_formatter(_spell_power)
    axis.set_minor_locator(NullLocator())


def _scientific(value: float) -> str:
    text = np.format_float_scientific(value, trim="-", exp_digits=1)
    return text.replace("e+", "e") if value else "0"


def _spell_power(value: float, _: int) -> str:
    return number(value) if 1e-3 <= value < 1e5 else _scientific(float(f"{value:.1g}"))


def _spell(ticks: Sequence[float], dates: bool) -> list[str]:
    largest = max(map(abs, ticks), default=0.0)
    step = abs(ticks[1] - ticks[0]) if len(ticks) > 1 else largest / 1e14
    if dates and largest < _LAST_DAY:
        texts = [str(np.datetime64(round(tick * 86_400), "s")).replace("T", " ") for tick in ticks]
        whole = all(text.endswith("00:00:00") for text in texts)
        return [text[: 10 if whole else 16 if step > 1e-3 else 19] for text in texts]
    if not step or not largest:
        return [number(tick) for tick in ticks]
    digits = min(math.floor(math.log10(largest)) - math.floor(math.log10(step)) + 2, 17)
    rounded = [0.0 if abs(tick) < step / 1e6 else float(f"{tick:.{digits}g}") for tick in ticks]
    short = [_scientific(tick) for tick in rounded]
    if 1e4 <= largest < 1e7 or (1e7 <= largest < 1e16 and max(map(len, short)) > 9):
        return [f"{tick:,}".removesuffix(".0") for tick in rounded]
    if 1e-3 <= largest < 1e4:
        return [np.format_float_positional(tick, trim="-") for tick in rounded]
    return short
