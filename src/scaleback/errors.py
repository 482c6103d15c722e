"""The errors and warnings that users see."""

from collections.abc import Sequence

NEEDS_SKLEARN = (
    "This part of scaleback needs scikit-learn. Install the `sklearn` extra: in a clone of "
    'scaleback, run pip install ".[sklearn]".'
)


class ScalebackError(ValueError):
    """The input gives no usable answer. The message names the cause and what to do."""


class UsageError(ScalebackError):
    """The call itself is wrong: an unknown option, a bad value, a column that isn't there."""


class ScalebackWarning(UserWarning):
    """There is an answer, but rows were dropped or the fit stopped short."""


def listed(names: Sequence[str], most: int = 6) -> str:
    """The first few names, for a message, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
