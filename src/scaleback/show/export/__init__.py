"""A model's equation in other languages, at full precision."""

from importlib import import_module
from typing import TYPE_CHECKING

from scaleback.errors import ScalebackError, UsageError
from scaleback.phrases import suggestion
from scaleback.show.export.dialects import DIALECTS

if TYPE_CHECKING:
    from scaleback.model.model import Model

__all__ = ["DIALECTS", "LANGUAGES", "export"]

LANGUAGES = ("sql", "excel", "python", "latex")
"""Each is a module here with a function `write(recipe)`. The command lists them without NumPy."""
MOST_EFFECTS = 10_000


def export(model: "Model", to: str, dialect: str | None = None) -> str:
    from scaleback.show.export.recipe import Recipe

    _require("An export", to, LANGUAGES)
    if (count := sum(model.absorbed.values())) > MOST_EFFECTS:
        raise ScalebackError(
            f"An export would list {count:,} absorbed effects, and the limit is {MOST_EFFECTS:,}. "
            "Use predict with the saved model."
        )
    write = import_module(f"{__name__}.{to}").write
    if dialect is None:
        return str(write(Recipe.of(model)))
    if to != "sql":
        raise UsageError(f"A dialect belongs to the sql export, not to {to}.")
    _require("A dialect", dialect, tuple(DIALECTS))
    return str(write(Recipe.of(model), DIALECTS[dialect]))


def _require(what: str, given: str, known: tuple[str, ...]) -> None:
    if given not in known:
        names = ", ".join(map(repr, known))
        raise UsageError(f"{what} is one of {names}, not {given!r}.{suggestion(str(given), known)}")
