"""A model's penalty as scikit-learn and glmnet would spell it."""

import math

from scaleback.model.model import Model

_LEAST = math.ulp(0.0)
"""Stands in for a penalty that underflows in another library's terms."""


def spellings(model: Model) -> dict[str, str]:
    """The call that gives the same fit, by library.

    Their scalers divide by the population deviation, so ours under `ddof` is converted.
    """
    assert model.penalty is not None and model.rows is not None
    ridge, lasso, m = model.penalty.ridge, model.penalty.lasso, model.rows.weight
    standard = model.penalty.penalize == "scaled" and model.method == "zscore"
    raw = model.penalty.penalize == "raw" or model.method == "none"
    if standard and m > model.ddof:
        ridge, lasso = ridge * m / (m - model.ddof), lasso * math.sqrt(m / (m - model.ddof))
    total = lasso + ridge / m or _LEAST
    no_intercept = "" if model.has_intercept else ", fit_intercept=False"
    if model.classes is not None:
        solver = ', solver="saga"' if lasso else ""
        call = f"LogisticRegression(C={1 / m / total:.9g}, l1_ratio={lasso / total:.9g}{solver}"
    elif ridge and lasso:
        call = f"ElasticNet(alpha={total:.9g}, l1_ratio={lasso / total:.9g}"
    else:
        call = f"Lasso(alpha={lasso:.9g}" if lasso else f"Ridge(alpha={ridge:.9g}"
    scaler = "StandardScaler()" if model.has_intercept else "StandardScaler(with_mean=False)"
    after = "" if raw else f" after {scaler}" if standard else " on the scaled features"

    # glmnet standardises a gaussian target inside, which divides its ridge by that deviation.
    curved = ridge / m * (1.0 if model.classes is not None else model.penalty.target_size)
    glmnet = f"glmnet(alpha={lasso / (lasso + curved or _LEAST):.9g}, lambda={lasso + curved:.9g}"
    glmnet += ', family="binomial"' if model.classes is not None else ""
    glmnet += "" if standard else ", standardize=FALSE"
    glmnet += "" if model.has_intercept else ", intercept=FALSE"
    return {
        "scikit-learn": f"{call}{no_intercept}){after}",
        "glmnet": f"{glmnet}){'' if raw or standard else after}",
    }
