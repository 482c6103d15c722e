"""A model on one screen of plain text."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from scaleback.model.model import Model
from scaleback.phrases import counted
from scaleback.show.facts import (
    Table,
    coefficient_table,
    facts,
    other_equation,
    suspect_line,
    suspects_heading,
    verdict,
)
from scaleback.show.formula import equation_words
from scaleback.show.wording import MEASURES, confusion_table, spelt_measures

WIDTH = 100
_FEATURES_SHOWN = 30
_SUSPECTS_SHOWN = 5
_MARGIN = 11
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_IN_ASCII = {"²": "^2", "σ": "sigma"}


def describe(model: Model, full: bool = False) -> str:
    table = coefficient_table(model)
    hidden = 0 if full else len(table.rows) - _FEATURES_SHOWN
    if hidden > 1:
        table = Table(table.headings, table.rows[:_FEATURES_SHOWN])
    lines = [*_wrapped(equation_words(model), "", "    "), "", *aligned(table)]
    if hidden > 1:
        lines.append(f"... and {hidden:,} more features, all in --json")
    lines.append("")
    for label, text in facts(model):
        lines += _labelled(label, text.split(" "))
    if suspects := model.suspects:
        lines += _labelled("Suspects", f"{suspects_heading(model)}:".split(" "))
        for suspect in suspects[:_SUSPECTS_SHOWN]:
            lines += _labelled("", suspect_line(suspect).split(" "), hanging=2)
        if len(suspects) > _SUSPECTS_SHOWN:
            lines += _labelled(
                "", [f"... and {len(suspects) - _SUSPECTS_SHOWN:,} more, all in --json"]
            )
        if (other := other_equation(model)) is not None:
            lines += _labelled("", [f"{other[0]}:", *other[1]], hanging=2)
    return _encodable("\n".join(lines + _labelled("Verdict", verdict(model).split(" "))))


def score_text(model: Model, score: Mapping[str, Any]) -> str:
    """What `Model.score` returns, with each measure explained."""
    lines = [f"{model.target}, on {counted(score['rows'], 'row')}:", ""]
    spelt = spelt_measures(score)
    names = aligned(Table(["", ""], [[MEASURES[key].label, spelt[key]] for key in spelt]))[1:]
    for name, key in zip(names, spelt, strict=True):
        lines += _wrapped(MEASURES[key].meaning.split(), f"{name}  ", " " * (len(name) + 2))
    if "confusion" in score and model.classes:
        lines += ["", *aligned(confusion_table(model.classes, score["confusion"]))]
    return _encodable("\n".join(lines))


def _encodable(text: str) -> str:
    """Spell out what standard output cannot encode, as when Windows redirects it to a file."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for sign, spelling in _IN_ASCII.items():
        if not sign.encode(encoding, "ignore"):
            text = text.replace(sign, spelling)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def aligned(table: Table) -> list[str]:
    """Names to the left and numbers to the right."""
    rows = [[printable(cell) for cell in row] for row in (table.headings, *table.rows)]
    widths = [max(map(screen_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        pads = [" " * (width - screen_width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [row[0] + pads[0], *map(str.__add__, pads[1:], row[1:])]
        lines.append("  ".join(cells).rstrip())
    return lines


def printable(text: str) -> str:
    """A name from a file must not steer the terminal, nor hold what XML forbids."""
    return _CONTROLS.sub(" ", text)


def _labelled(label: str, words: Iterable[str], hanging: int = 0) -> list[str]:
    return _wrapped(words, label.ljust(_MARGIN), " " * (_MARGIN + hanging))


def _wrapped(words: Iterable[str], first: str, later: str) -> list[str]:
    lines: list[str] = []
    for word in map(printable, words):
        if lines and screen_width(lines[-1]) + 1 + screen_width(word) <= WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append((later if lines else first) + word)
    return lines


def screen_width(text: str) -> int:
    """Chinese characters take two places, and combining accents none."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)
