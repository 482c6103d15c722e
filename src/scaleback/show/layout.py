"""Words and tables set in lines that a terminal does not fold."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from scaleback.show.numbers import Grid, Words

WIDTH = 100
_MARGIN = 11
_ROOM_FOR_NAMES = 24
"""A table is split rather than leave its names less than this."""
_WORD = re.compile(r'--[a-z-]+ "[^"]{1,70}"[^ ]*|[^ ]+')
"""An option stays on one line with its quoted value, so that it can be copied."""
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """A name from a file must not steer the terminal, nor hold what XML forbids."""
    return _CONTROLS.sub(" ", text)


def screen_width(text: str) -> int:
    """Chinese characters take two places, and combining accents none."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def under_label(label: str, words: str | Iterable[str], hanging: int = 0) -> list[str]:
    return wrapped(words, label.ljust(_MARGIN), " " * (_MARGIN + hanging))


def wrapped(words: str | Iterable[str], first: str = "", later: str = "") -> list[str]:
    """Lines break between words, and inside one only if it is longer than a line."""
    lines: list[str] = []
    room = WIDTH - max(screen_width(first), screen_width(later))
    for word in map(printable, _WORD.findall(words) if isinstance(words, str) else words):
        if lines and screen_width(lines[-1]) + 1 + screen_width(word) <= WIDTH:
            lines[-1] += f" {word}"
            continue
        for piece in _pieces(word, room):
            lines.append((later if lines else first) + piece)
    return [line.rstrip() for line in lines]


def _pieces(word: str, room: int) -> Iterator[str]:
    start = used = 0
    for at, width in enumerate(map(screen_width, word)):
        if used + width > room:
            yield word[start:at]
            start, used = at, 0
        used += width
    yield word[start:]


def aligned(table: Grid, seam: int | None = None) -> list[str]:
    """Names to the left and numbers to the right. Nothing is cut.

    A name with no room takes its own line. Too many columns make two tables, parted at `seam`
    if that is given.
    """
    rows = [[printable(cell) for cell in row] for row in (table.headings, *table.rows)]
    count = len(table.headings)
    worded = [False, *(isinstance(row[-1], Words) for row in table.rows)]
    cells = [row[: len(row) - words] for row, words in zip(rows, worded, strict=True)]
    widths = [max(screen_width(row[j]) for row in cells if j < len(row)) for j in range(count)]
    room = WIDTH - sum(width + 2 for width in widths[1:])
    if room < min(widths[0], _ROOM_FOR_NAMES) and count > 2 and not any(worded):
        cut = seam or (count + 1) // 2
        halves = [row[:cut] for row in rows], [[row[0], *row[cut:]] for row in rows]
        left, right = (aligned(Grid(half[0], half[1:])) for half in halves)
        return [*left, "", *right]
    if any(worded):
        room = min(room, WIDTH // 3)
    names = max((w for row in rows if (w := screen_width(row[0])) <= room), default=0)
    lines = []
    for row, (name, *numbers) in zip(rows, cells, strict=True):
        if screen_width(name) > names:
            lines += wrapped([name])
            name = ""
        line = name + " " * (names - screen_width(name))
        for cell, width in zip(numbers, widths[1:], strict=False):
            line += " " * (2 + width - screen_width(cell)) + cell
        if len(row) > len(numbers) + 1:
            lines += wrapped(row[-1], f"{line}  ", " " * (screen_width(line) + 4)) or [line]
        else:
            lines += wrapped([line.rstrip()])
    return [line.rstrip() for line in lines]
