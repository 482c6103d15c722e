"""A model's penalty as scikit-learn and glmnet would spell it."""

import math

from scaleback.model.model import Model

_LEAST = math.ulp(0.0)
"""Stands in for a penalty that underflows in another library's terms."""


def spellings(model: Model) -> dict[str, str]:
    """The call that gives the same fit, by library.

    Their scalers divide by the population deviation, so ours under `ddof` is converted.
    """
    assert model.training.penalty is not None and model.rows is not None
    ridge, lasso, m = model.training.penalty.ridge, model.training.penalty.lasso, model.rows.weight
    family = model.family
    standard = model.training.penalty.penalize == "scaled" and model.training.method == "zscore"
    raw = model.training.penalty.penalize == "raw" or model.training.method == "none"
    if standard and m > model.training.ddof:
        ridge, lasso = (
            ridge * m / (m - model.training.ddof),
            lasso * math.sqrt(m / (m - model.training.ddof)),
        )
    no_intercept = "" if model.training.has_intercept else ", fit_intercept=False"
    call = family.sklearn_call(ridge, lasso, m)
    scaler = (
        "StandardScaler()" if model.training.has_intercept else "StandardScaler(with_mean=False)"
    )
    after = "" if raw else f" after {scaler}" if standard else " on the scaled features"

    # glmnet standardises a gaussian target inside, which divides its ridge by that deviation.
    curved = ridge / m * family.eta_unit(model.training.penalty.target_size)
    glmnet = f"glmnet(alpha={lasso / (lasso + curved or _LEAST):.9g}, lambda={lasso + curved:.9g}"
    glmnet += f", family={family.glmnet_family}" if family.glmnet_family else ""
    glmnet += "" if standard else ", standardize=FALSE"
    glmnet += "" if model.training.has_intercept else ", intercept=FALSE"
    of = f", with {family.response(model.target)} as y" if family.transform else ""
    glmnet += f", offset=log({exposure})" if (exposure := model.predictor.exposure) else ""
    found = {"glmnet": f"{glmnet}){'' if raw or standard else after}{of}"}
    # scikit-learn has no exposure, and gives two classes one equation.
    if call is None or exposure or family.shape == (2,):
        return found
    return {"scikit-learn": f"{call}{no_intercept}){after}{of}", **found}
