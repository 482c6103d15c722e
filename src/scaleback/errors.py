"""The errors and warnings that users see."""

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
