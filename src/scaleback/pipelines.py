"""`scaleback.unscale`: the equation in original units of a fitted scikit-learn pipeline."""

import warnings
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from scaleback.errors import NEEDS_SKLEARN, ScalebackError
from scaleback.phrases import listed

try:
    from sklearn import preprocessing
    from sklearn.base import is_classifier
    from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
    from sklearn.exceptions import NotFittedError
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import check_is_fitted
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(NEEDS_SKLEARN, name="sklearn") from error

from itertools import groupby

from scaleback.estimators import Scaler
from scaleback.families.family import Family
from scaleback.families.linear import Linear
from scaleback.families.logistic import Logistic
from scaleback.model.model import Model
from scaleback.model.predictor import Predictor
from scaleback.model.training import Training
from scaleback.rows.devices import Floats, to_host
from scaleback.solvers.affine import Affine
from scaleback.solvers.equation import Equation, anchor_for
from scaleback.tables.dataset import Schema
from scaleback.tables.formats.names import distinct_names
from scaleback.terms.category import Category
from scaleback.terms.column import Column
from scaleback.terms.numeric import Numeric
from scaleback.terms.term import Term


class _Wire(NamedTuple):
    """A column between two steps: `(value − center) / spread`, composed without rounding.

    The value is an input column, or 1 where that column holds one of `levels`.
    """

    source: int
    levels: tuple[int, ...] | None = None
    center: Fraction = Fraction(0)
    spread: Fraction = Fraction(1)

    def scaled(self, center: Fraction, spread: Fraction) -> "_Wire":
        return self._replace(center=self.center + center * self.spread, spread=self.spread * spread)


def model_of(pipeline: Any) -> Model:
    pipeline = getattr(pipeline, "best_estimator_", pipeline)
    try:
        check_is_fitted(pipeline)
    except (NotFittedError, TypeError) as error:
        raise ScalebackError(f"unscale needs a fitted scikit-learn pipeline: {error}") from None
    steps, final, target = _unroll("model", pipeline)
    first = next((step for _, step in steps if hasattr(step, "n_features_in_")), final[1])
    given = getattr(first, "feature_names_in_", None)
    if not hasattr(first, "n_features_in_"):
        raise _refusal(*final, "is not a linear model")
    headings = [f"x{j + 1}" for j in range(first.n_features_in_)] if given is None else list(given)
    names = list(distinct_names(tuple(headings)))

    tracer = _Tracer()
    wires = [_Wire(j) for j in range(len(names))]
    for name, step in steps:
        wires = tracer.through(name, step, wires)
    intercept, slopes, family = _linear_part(*final, len(wires))
    centers = np.array([float(wire.center) for wire in wires])
    spreads = np.array([float(wire.spread) for wire in wires])
    for wire, center, slope in zip(wires, centers, slopes, strict=True):
        intercept += slope * float((Fraction(center) - wire.center) / wire.spread)  # its rounding
    by_wire = Affine(centers, spreads, float(target.center), float(target.spread))
    line = Equation.through(
        intercept * by_wire.target_spread + by_wire.target_center,
        by_wire.unscale(np.append(intercept, slopes))[1:],
        centers,
    )
    features, equation, affine = _by_feature(wires, line, by_wire, tracer.levels, names)

    used = sorted({source for source, _ in features})
    columns = [
        Column(
            names[j],
            "category" if j in tracer.levels else "number",
            tracer.levels.get(j, ()),
            heading=None if headings[j] == names[j] else headings[j],
        )
        for j in used
    ]
    terms: list[Term] = []
    for j, (source, own) in enumerate(groupby(features, lambda feature: feature[0])):
        levels = tuple(level for _, level in own if level is not None)
        terms.append(Category(j, len(tracer.levels[source]), levels) if levels else Numeric(j))
    schema = Schema(tuple(columns), given is not None, tuple(names), "y")
    ignored = {names[j]: "dropped by the pipeline" for j in range(len(names)) if j not in used}
    scaled = affine.coefficients_of(equation)
    training = Training(True, "pipeline", 0, affine, scaled, ignored=ignored)
    return Model(Predictor(schema, tuple(terms), equation, family), training)


def _unroll(name: str, estimator: Any) -> tuple[list[tuple[str, Any]], tuple[str, Any], _Wire]:
    """The steps that the features pass, the final estimator, and the target's scaling."""
    if isinstance(estimator, Pipeline):
        steps, final, target = _unroll(*estimator.steps[-1])
        return [*estimator.steps[:-1], *steps], final, target
    if isinstance(estimator, TransformedTargetRegressor):
        steps, final, inner = _unroll(name, estimator.regressor_)
        (outer,) = _Tracer().through("target", estimator.transformer_, [_Wire(0)])
        return steps, final, outer.scaled(inner.center, inner.spread)
    return [], (name, estimator), _Wire(0)


class _Tracer:
    def __init__(self) -> None:
        self.levels: dict[int, tuple[str, ...]] = {}
        """The levels of each input column that is one-hot encoded."""

    def through(self, name: str, step: Any, wires: list[_Wire]) -> list[_Wire]:
        if step is None or step == "passthrough":
            return wires
        if step == "drop" or not wires:
            return []
        if isinstance(step, Pipeline):
            for inner_name, inner in step.steps:
                wires = self.through(inner_name, inner, wires)
            return wires
        if isinstance(step, ColumnTransformer):
            return self._branches(step, wires)
        if type(step) is preprocessing.OneHotEncoder:
            return self._one_hot(name, step, wires)
        if type(step) is preprocessing.FunctionTransformer and step.func is None:
            return wires
        centers, spreads = _scaler_map(name, step, len(wires))
        return list(map(_Wire.scaled, wires, centers, spreads))

    def _branches(self, step: Any, wires: list[_Wire]) -> list[_Wire]:
        joined, weights = [], step.transformer_weights or {}
        for name, branch, columns in step.transformers_:
            chosen = [wires[j] for j in _positions(step, columns)]
            for wire in self.through(name, branch, chosen):
                weight = Fraction(float(weights.get(name, 1)))
                joined.append(
                    wire.scaled(Fraction(0), 1 / weight) if weight else wire._replace(levels=())
                )
        return joined

    def _one_hot(self, name: str, step: Any, wires: list[_Wire]) -> list[_Wire]:
        """Which levels light which output is found by trying each, so drops and pooling follow."""
        found: dict[int, _Wire] = {}
        for j, (wire, categories) in enumerate(zip(wires, step.categories_, strict=True)):
            if wire != _Wire(wire.source) or wire.source in self.levels:
                raise _refusal(name, step, "encodes a column that was already transformed")
            known = categories[[level is not None and level == level for level in categories]]
            self.levels[wire.source] = _level_names(name, step, known)
            trial = np.array([[each[0] for each in step.categories_]] * len(known), dtype=object)
            trial[:, j] = list(known)
            lit = to_host(_quietly(step.transform, trial))
            for output in _outputs_of(step, j):
                found[output] = _Wire(wire.source, tuple(np.flatnonzero(lit[:, output]).tolist()))
        return [found[output] for output in sorted(found)]


def _level_names(name: str, encoder: Any, levels: Any) -> tuple[str, ...]:
    """What `predict` will call each level, found by reading the levels as it reads a column."""
    from scaleback.tables.values.cells import NO_GAPS, Questions
    from scaleback.tables.values.columns import numpy_cells

    cells = numpy_cells(levels, NO_GAPS)
    names = tuple(cells.survey(Questions(len(levels), numbers_as_levels=True)).levels or ())
    codes = cells.read(Column(name, "category", names))[0]
    ordered = np.sort(codes)
    lost = np.isnan(codes) | np.isin(codes, ordered[1:][np.diff(ordered) == 0])
    if lost.any():
        raise ScalebackError(
            f"Step {name!r} ({type(encoder).__name__}) has levels that a Model can't tell apart, "
            f"from each other or from a gap: {listed([repr(v) for v in levels[lost].tolist()])}. "
            "Rename or merge them, and fit the pipeline again."
        )
    return tuple(names[int(code)] for code in codes)


def _outputs_of(encoder: Any, column: int) -> range:
    """The encoder's outputs for one of its inputs. They stand together, in the inputs' order."""
    counts = []
    for j, categories in enumerate(encoder.categories_):
        pooled = getattr(encoder, "infrequent_categories_", None)
        rare = 0 if pooled is None or pooled[j] is None else len(pooled[j]) - 1
        dropped = encoder.drop_idx_ is not None and encoder.drop_idx_[j] is not None
        counts.append(len(categories) - rare - dropped)
    return range(sum(counts[:column]), sum(counts[: column + 1]))


def _positions(step: Any, columns: Any) -> list[int]:
    places = {name: j for j, name in enumerate(getattr(step, "feature_names_in_", ()))}
    if isinstance(columns, slice) and str in (type(columns.start), type(columns.stop)):
        stop = None if columns.stop is None else places[columns.stop] + 1  # by name, ends count
        columns = slice(places.get(columns.start), stop)
    if not isinstance(columns, slice):
        columns = [places.get(column, column) for column in np.atleast_1d(columns).tolist()]
    positions: list[int] = np.arange(step.n_features_in_)[columns].tolist()
    return positions


def _scaler_map(name: str, step: Any, width: int) -> tuple[list[Fraction], list[Fraction]]:
    kind, zeros, ones = type(step), np.zeros(width), np.ones(width)
    if getattr(step, "clip", False):
        raise _refusal(name, step, "clips its output, so it is not affine")
    if kind is preprocessing.MinMaxScaler:  # it computes x · scale_ + min_
        spreads = [1 / Fraction(scale) for scale in step.scale_.tolist()]
        return [
            -Fraction(low) * s for low, s in zip(step.min_.tolist(), spreads, strict=True)
        ], spreads
    if kind is preprocessing.StandardScaler:  # with_mean=False still sets mean_
        pair = step.mean_ if step.with_mean else zeros, step.scale_ if step.with_std else ones
    elif kind is preprocessing.RobustScaler:
        pair = (
            step.center_ if step.with_centering else zeros,
            step.scale_ if step.with_scaling else ones,
        )
    elif kind is preprocessing.MaxAbsScaler:
        pair = zeros, step.scale_
    elif kind is Scaler:
        pair = step.center_, step.spread_
    else:
        raise _refusal(name, step, "is not an affine scaler or a one-hot encoder")
    return list(map(Fraction, pair[0].tolist())), list(map(Fraction, pair[1].tolist()))


def _linear_part(name: str, final: Any, width: int) -> tuple[float, Floats, Family]:
    """Having `coef_` doesn't rule out a link or another loss, so the model is also tried."""
    if not hasattr(final, "coef_") or to_host(final.coef_).size != width:
        raise _refusal(name, final, "is not a linear model of one target or two classes")
    slopes = to_host(final.coef_).ravel().astype(np.float64)
    intercept = float(np.ravel(final.intercept_)[0])
    trial = np.random.default_rng(0).normal(size=(8, width)) / (1 + np.abs(slopes).sum())
    if is_classifier(final) and slopes.any():  # far from a margin of 0, all links look alike
        trial -= intercept * slopes / (slopes @ slopes)
    family: Family = Linear()
    if not is_classifier(final):
        actual = np.ravel(_quietly(final.predict, trial))
    elif hasattr(final, "predict_proba"):
        family = Logistic(tuple(final.classes_.tolist()))
        actual = _quietly(final.predict_proba, trial)[:, 1]
    else:
        raise _refusal(name, final, "gives no probabilities, so it is not logistic")
    if not np.allclose(actual, family.mean(trial @ slopes + intercept), rtol=1e-5, atol=1e-6):
        raise _refusal(name, final, "is neither linear nor logistic in its coefficients")
    return intercept, slopes, family


def _by_feature(
    wires: list[_Wire],
    line: Equation,
    by_wire: Affine,
    levels: dict[int, tuple[str, ...]],
    names: list[str],
) -> tuple[list[tuple[int, int | None]], Equation, Affine]:
    """A feature is a column and perhaps a level. Wires may share one, or carry several."""
    carriers: dict[tuple[int, int | None], list[int]] = {}
    for at, wire in enumerate(wires):
        if wire.levels is None and wire.source in levels:
            raise ScalebackError(
                f"Column {names[wire.source]!r} is used both as a number and one-hot encoded. "
                "A Model reads each column one way: drop one of the two."
            )
        for level in (None,) if wire.levels is None else wire.levels:
            carriers.setdefault((wire.source, level), []).append(at)
    terms = sorted(carriers, key=lambda term: (term[0], term[1] or 0))
    slopes = np.array([line.coefficients[carriers[term]].sum() for term in terms])
    firsts = [carriers[term][0] for term in terms]
    center, spread = by_wire.center[firsts], np.abs(by_wire.spread[firsts])
    numeric = np.array([level is None for _, level in terms])
    anchor = anchor_for(center, 4 * spread) * numeric
    point = np.zeros(len(wires))
    for term, base in zip(terms, anchor, strict=True):
        point[carriers[term]] = base
    affine = Affine(center, spread, by_wire.target_center, by_wire.target_spread)
    return terms, Equation.through(line.at(point), slopes, anchor), affine


def _quietly(method: Any, rows: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return method(rows)


def _refusal(name: str, step: Any, cause: str) -> ScalebackError:
    return ScalebackError(
        f"Step {name!r} ({type(step).__name__}) {cause}, so the pipeline has no equation that "
        "unscale can give in original units. Remove the step, or apply it before the pipeline."
    )
