"""A model as strict JSON: `--json` and `Model.to_dict()`."""

import math
from typing import Any

import numpy as np

from scaleback.model.model import Model
from scaleback.model.training import Screening
from scaleback.rows.devices import Floats
from scaleback.show.classes import reference_class
from scaleback.show.penalty import spellings
from scaleback.solvers.equation import Equation


def to_record(model: Model) -> dict[str, Any]:
    affine = model.training.affine
    record: dict[str, Any] = {
        "model": model.kind,
        "target": model.target,
        "formula": model.training.formula,
        "transform": model.family.transform,
        "power": getattr(model.family, "power", None),
        "exposure": model.predictor.exposure,
        "classes": model.classes and list(model.classes),
        "features": model.features,
        **_line(model.predictor.equation),
        "scaled": _split(model.training.scaled),
        "scaling": {
            "method": model.training.method,
            "center": affine.center.tolist(),
            "spread": affine.spread.tolist(),
            "target_center": affine.target_center,
            "target_spread": affine.target_spread,
        },
        "status": model.status,
        "reason": model.training.unconverged,
        "ignored": dict(model.ignored),
        "absorbed": model.absorbed or None,
        "aliased": list(model.aliased),
        "collinear": list(model.training.collinear) or None,
        "metrics": dict(model.metrics) or None,
        "notes": list(model.notes) or None,
        "not_validated": model.training.not_validated,
        "columns": [
            {**term._asdict(), "stand_ins": list(term.stand_ins)}
            for term in model.training.review.columns
        ],
        "baselines": model.predictor.features.baselines,
        "checks": [
            {**c._asdict(), "columns": list(c.columns)} for c in model.training.review.checks
        ],
    }
    if (held_out := model.training.held_out) is not None:
        record["held_out"] = {"folds": held_out.folds, **held_out.measures}
    if model.predictor.equation.anchor.any():
        record["anchored"] = {
            "level": np.asarray(model.predictor.equation.at_anchor).tolist(),
            "anchor": model.predictor.equation.anchor.tolist(),
        }
    if (rows := model.rows) is not None:
        record["rows"] = {"read": rows.read, "used": rows.used, "dropped": dict(rows.dropped)}
    if (descent := model.training.descent) is not None:
        record |= {
            "initial_cost": descent.initial_cost,
            "cost": descent.cost.tolist(),
            "optimum": descent.optimum and _line(descent.optimum),
            "rate": descent.rate,
            "max_rate": descent.max_rate,
            "condition": descent.condition,
            "steps_needed": descent.steps_needed,
        }
    if (inference := model.training.inference) is not None:
        lower, upper = inference.intervals()
        record["se"], record["clusters"] = inference.kind, list(inference.clusters) or None
        record["standard_errors"] = _split(inference.standard_errors)
        p_values = inference.p_values.copy()
        p_values[..., 1:][..., list(model.training.review.rounding)] = math.nan
        record["p_values"] = _split(p_values)
        record["intervals"] = {"level": 0.95, "lower": _split(lower), "upper": _split(upper)}
    if model.family.ratio_name and (not model.family.shape or reference_class(model) is not None):
        with np.errstate(over="ignore"):
            record[model.family.ratio_name.replace(" ", "_") + "s"] = _numbers(
                np.exp(model.predictor.equation.coefficients)
            )
    if (penalty := model.training.penalty) is not None:
        record["penalty"] = {"ridge": penalty.ridge, "lasso": penalty.lasso}
        if penalty.values is not None and penalty.losses is not None:
            path = {"values": penalty.values.tolist(), "losses": penalty.losses.tolist()}
            record["penalty"]["path"] = path
        record["equivalents"] = spellings(model)
    if model.training.screening is not None:
        record |= _screening(model, model.training.screening)
    return {key: value for key, value in record.items() if value is not None}


def _screening(model: Model, screening: Screening) -> dict[str, Any]:
    record: dict[str, Any] = {"suspects": [suspect._asdict() for suspect in screening.suspects]}
    if screening.suspects and screening.dropped:
        record["without_suspects"] = _line(model.predictor.equation)
    if screening.other is not None and screening.other_features is not None:
        other = _line(screening.other)
        if screening.other_features.names != model.features:  # the suspects held a whole level
            other["features"] = screening.other_features.names
        record["with_suspects" if screening.dropped else "without_suspects"] = other
    return record


def _line(equation: Equation) -> dict[str, Any]:
    return _split(equation.estimates)


def _split(values: Floats) -> dict[str, Any]:
    return {"intercept": _numbers(values[..., 0]), "coefficients": _numbers(values[..., 1:])}


def _numbers(values: Floats) -> Any:
    """What was not estimated is null."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
