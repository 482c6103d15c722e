"""Model families: what a linear predictor means, and what a row loses by it."""

from scaleback.errors import UsageError
from scaleback.families.family import Family
from scaleback.families.gamma import Gamma
from scaleback.families.linear import Linear
from scaleback.families.logistic import Logistic
from scaleback.families.multinomial import Multinomial
from scaleback.families.poisson import Poisson
from scaleback.families.tweedie import Tweedie

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Linear, Logistic, Multinomial, Poisson, Gamma, Tweedie)
}


def family_named(name: str) -> type[Family]:
    if name not in FAMILIES:
        known = ", ".join(map(repr, ("auto", *FAMILIES)))
        raise UsageError(f"model must be one of {known}, not {name!r}.")
    return FAMILIES[name]
