"""Users' names in a figure: short enough to fit, never read as math, in a font that has them."""

import warnings
from collections.abc import Sequence

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from scaleback.errors import ScalebackWarning
from scaleback.show.layout import printable, screen_width

_BUNDLED = "DejaVu Sans"
_PREFERRED = (
    "Noto Sans CJK SC",
    "Source Han Sans SC",
    "Microsoft YaHei",
    "PingFang SC",
    "Hiragino Sans GB",
    "Noto Sans CJK JP",
    "WenQuanYi Micro Hei",
    "SimHei",
)


def shorten(name: str, most: int = 36) -> str:
    """Lose the middle: levels and powers differ at the end."""
    name = printable(name)
    if screen_width(name) <= most:
        return name
    kept = most // 2
    while screen_width(short := f"{name[:kept]}…{name[-kept:]}") > most or 2 * kept >= len(name):
        kept -= 1
    return short


def shorten_all(names: Sequence[str], most: int) -> list[str]:
    """Names that stand together. Each keeps the place where it parts from the one most like it."""
    names = list(map(printable, names))
    forks = [
        max((_fork(name, other) for other in names if other != name), default=0) for name in names
    ]
    while True:
        short = [_around(name, fork, most) for name, fork in zip(names, forks, strict=True)]
        if len(set(short)) == len(set(names)):
            return short
        most += 4


def _fork(name: str, other: str) -> int:
    return next((at for at, c in enumerate(name) if c != other[at : at + 1]), len(name))


def _around(name: str, fork: int, most: int) -> str:
    short = shorten(name, most)
    kept = len(short) // 2
    if short == name or not kept <= fork < len(name) - kept:
        return short
    head, start = kept // 2, fork - kept // 3
    end = start + 2 * kept - head - 1
    return f"{name[:head]}…{name[start:end]}{'…' * (end < len(name))}"


def letter(figure: Figure) -> None:
    """Settle every text of a finished figure."""
    families, _ = _fonts_for(_characters(figure))
    for text in figure.findobj(Text):
        text.set(fontfamily=[*families, "sans-serif"], parse_math=False, usetex=False)


def box_missing_letters(figure: Figure) -> None:
    """For a figure that is drawn with this machine's fonts, rather than by its reader."""
    _, lacking = _fonts_for(_characters(figure))
    if not lacking:
        return
    warnings.warn(
        f"No font that matplotlib knows has {''.join(sorted(lacking)[:8])!r}, so the plot shows "
        "boxes. Save it as .svg, whose reader draws the text; or install a font, such as Noto "
        "Sans CJK, and delete matplotlib's font cache.",
        ScalebackWarning,
        stacklevel=2,
    )
    boxes = dict.fromkeys(map(ord, lacking), "□")
    for axis in (axes.yaxis for axes in figure.axes):
        if isinstance(axis.get_major_locator(), FixedLocator):  # each draw writes these anew
            axis.set_ticklabels([t.get_text().translate(boxes) for t in axis.get_ticklabels()])
    for text in figure.findobj(Text):
        text.set_text(text.get_text().translate(boxes))


def _characters(figure: Figure) -> set[str]:
    return {c for text in figure.findobj(Text) for c in text.get_text() if c > "~"}


def _fonts_for(characters: set[str]) -> tuple[list[str], set[str]]:
    """Families that together hold the characters, and those that none holds."""
    installed = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        if font.style == "normal" and font.weight in (400, "normal", "regular")
        # These hold placeholders and symbols at the places of other characters.
        if not font.name.startswith(("Last Resort", "LastResort", ".", "cm", "STIX"))
    }
    families = [_BUNDLED]
    for name in dict.fromkeys([_BUNDLED, *_PREFERRED, *sorted(installed)]):
        if characters and name in installed:
            try:
                font = font_manager.get_font(installed[name])
            except (OSError, RuntimeError):  # removed since matplotlib listed it
                continue
            if held := {c for c in characters if font.get_char_index(ord(c))}:
                characters = characters - held
                families += [name] * (name != _BUNDLED)
    return families, characters
