"""Model families: what a linear predictor means, and what a row loses by it."""

from scaleback.errors import UsageError
from scaleback.families.family import Family
from scaleback.families.linear import Linear
from scaleback.families.logistic import Logistic

FAMILIES: dict[str, type[Family]] = {family.name: family for family in (Linear, Logistic)}


def family_named(name: str) -> type[Family]:
    if name not in FAMILIES:
        known = ", ".join(map(repr, ("auto", *FAMILIES)))
        raise UsageError(f"model must be one of {known}, not {name!r}.")
    return FAMILIES[name]
