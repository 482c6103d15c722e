"""`scaleback.unscale`: the equation in original units of a fitted scikit-learn pipeline."""

import math
from typing import Any

import numpy as np

from scaleback.errors import NEEDS_SKLEARN, ScalebackError

try:
    from sklearn.base import is_classifier
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.exceptions import NotFittedError
    from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import check_is_fitted
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(NEEDS_SKLEARN, name="sklearn") from error

from scaleback.families import FAMILIES
from scaleback.families.family import Family
from scaleback.families.gamma import Gamma
from scaleback.families.linear import Linear
from scaleback.families.logistic import Logistic
from scaleback.families.multinomial import Multinomial
from scaleback.families.poisson import Poisson
from scaleback.families.tweedie import Tweedie
from scaleback.model.model import Model
from scaleback.model.predictor import Predictor
from scaleback.model.training import Training
from scaleback.pipelines.equation import multiplied_out
from scaleback.pipelines.polynomial import as_scaling
from scaleback.pipelines.steps import Tracer, quietly, refusal
from scaleback.rows.devices import Floats, to_host
from scaleback.solvers.equation import with_intercept
from scaleback.tables.dataset import Schema
from scaleback.tables.formats.names import distinct_names
from scaleback.terms.column import default_names

_Step = tuple[str, Any]


def model_of(pipeline: Any) -> Model:
    pipeline = getattr(pipeline, "best_estimator_", pipeline)
    try:
        check_is_fitted(pipeline)
    except (NotFittedError, TypeError) as error:
        raise ScalebackError(f"unscale needs a fitted scikit-learn pipeline: {error}") from None
    steps, final, target_steps = _unroll("model", pipeline)
    first = next((step for _, step in steps if hasattr(step, "n_features_in_")), final[1])
    given = getattr(first, "feature_names_in_", None)
    if not hasattr(first, "n_features_in_"):
        raise refusal(*final, "is not a linear model")
    headings = default_names(first.n_features_in_) if given is None else list(given)
    names = list(distinct_names(tuple(headings)))

    tracer = Tracer(names)
    inputs = tracer.outputs(steps)
    intercept, slopes, family = _linear_part(*final, len(inputs))
    columns = {
        j: column._replace(heading=None if headings[j] == names[j] else headings[j])
        for j, column in tracer.columns(inputs).items()
    }
    if not columns:
        raise refusal(*final, "is given nothing that varies")
    center, spread = _target_scaling(target_steps)
    if (center, spread) != (0, 1) and not family.least_squares:
        raise refusal(*target_steps[0], f"scales the target of a {family.name} model")
    theta = with_intercept(intercept * spread + center, slopes * spread)
    terms, equation, affine = multiplied_out(inputs, theta, columns, tracer.centrings)
    affine = affine._replace(target_center=center, target_spread=spread)

    schema = Schema(tuple(columns.values()), given is not None, tuple(names), "y")
    ignored = {name: "dropped by the pipeline" for j, name in enumerate(names) if j not in columns}
    scaled = affine.coefficients_of(equation)
    training = Training(True, "pipeline", 0, affine, scaled, ignored=ignored)
    return Model(Predictor(schema, terms, equation, family), training)


def _unroll(name: str, estimator: Any) -> tuple[list[_Step], _Step, list[_Step]]:
    """The steps that the features pass, the final estimator, and those that the target passes."""
    if isinstance(estimator, Pipeline):
        steps, final, target = _unroll(*estimator.steps[-1])
        return [*estimator.steps[:-1], *steps], final, target
    if isinstance(estimator, TransformedTargetRegressor):
        steps, final, target = _unroll(name, estimator.regressor_)
        return steps, final, [("target", estimator.transformer_), *target]
    return [], (name, estimator), []


def _target_scaling(steps: list[_Step]) -> tuple[float, float]:
    match list(map(as_scaling, Tracer(["y"]).outputs(steps))):
        case [(_, center, spread)]:
            return float(center), float(spread)
    raise refusal(*steps[0], "does more than scale the target")


def _linear_part(name: str, final: Any, width: int) -> tuple[Floats, Floats, Family]:
    """Having `coef_` doesn't rule out a link or another loss, so the model is also tried."""
    own = getattr(final, "model_", None)
    if isinstance(own, Model) and not own.predictor.features.are_columns:
        raise refusal(name, final, "makes its own features, and is not a linear model of its input")
    family = own.family if isinstance(own, Model) else _family_of(final)
    if not hasattr(final, "coef_") or to_host(final.coef_).size != width * math.prod(family.shape):
        raise refusal(name, final, "is not a linear model of one target")
    slopes = to_host(final.coef_).reshape(*family.shape, width).astype(np.float64)
    intercept = np.resize(to_host(np.asarray(final.intercept_)), family.shape).astype(np.float64)
    trial = np.random.default_rng(0).normal(size=(8, width)) / (1 + np.abs(slopes).sum())
    if is_classifier(final):  # far from a margin of 0, all links look alike
        trial -= np.linalg.lstsq(np.atleast_2d(slopes), np.atleast_1d(intercept), rcond=1e-6)[0]
    if not is_classifier(final):
        actual = np.ravel(quietly(final.predict, trial))
    elif hasattr(final, "predict_proba"):
        actual = quietly(final.predict_proba, trial)[:, slice(None) if family.shape else 1]
    else:
        raise refusal(name, final, "gives no probabilities, so it is not logistic")
    if not np.allclose(actual, family.mean(trial @ slopes.T + intercept), rtol=1e-5, atol=1e-6):
        known = ", ".join(FAMILIES)
        raise refusal(name, final, f"predicts as none of these models do: {known}")
    return intercept, slopes, family


def _family_of(final: Any) -> Family:
    if is_classifier(final):
        classes = tuple(np.asarray(final.classes_).tolist())
        return Multinomial(classes) if len(classes) > 2 else Logistic(classes)
    power = {PoissonRegressor: 1, GammaRegressor: 2}.get(type(final), 0)
    if isinstance(final, TweedieRegressor) and final.link != "identity":
        power = final.power
    if 1 < power < 2:
        return Tweedie(power=float(power))
    return {1: Poisson(), 2: Gamma()}.get(power, Linear())
