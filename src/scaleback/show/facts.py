"""What there is to say about a model, in words and rows that any display can lay out."""

import math

import numpy as np

from scaleback.model.model import Model
from scaleback.model.training import Descent, Suspect
from scaleback.phrases import counted, listed, short_number
from scaleback.show.formula import equation_words
from scaleback.show.numbers import Table as Table
from scaleback.show.numbers import number as number
from scaleback.show.penalty import spellings
from scaleback.show.wording import measures_text


def coefficient_table(model: Model, intervals: bool = True) -> Table:
    """A row for the intercept, then one per feature."""
    nothing, scaled = [math.nan], model.training.scaled.copy()
    if abs(scaled[0]) < 1e-13 * np.abs(scaled).max():
        scaled[0] = 0.0  # rounding, where centring makes it 0
    original = np.append(model.intercept, model.predictor.equation.coefficients)
    columns = {
        "centre": [number(v) for v in nothing + model.training.affine.center.tolist()],
        "spread": [number(v) for v in nothing + model.training.affine.spread.tolist()],
        "scaled": [number(v) for v in scaled],
        "original": [number(v) for v in original],
    }
    if model.training.descent is not None and (best := model.training.descent.optimum) is not None:
        columns["optimum"] = [number(v) for v in (best.intercept, *best.coefficients)]
    if ratio := model.family.ratio_name:
        with np.errstate(over="ignore"):
            columns[ratio] = [number(v, 4) for v in (math.nan, *np.exp(original[1:]))]
    if (inference := model.training.inference) is not None:
        columns["std. error"] = [number(v, 4) for v in inference.standard_errors]
        columns["p"] = ["<1e-99" if p < 1e-99 else number(p, 2) for p in inference.p_values]
        if intervals:
            ends = [[number(v, 4) for v in side] for side in inference.intervals()]
            columns["95% interval"] = [a and f"{a} to {b}" for a, b in zip(*ends, strict=True)]
    rows = [
        list(row) for row in zip(["(intercept)", *model.features], *columns.values(), strict=True)
    ]
    return Table(["feature", *columns], rows[not model.training.has_intercept :])


def verdict(model: Model) -> str:
    if model.training.unconverged is not None:
        return f"unconverged. {model.training.unconverged}"
    if model.training.descent is not None:
        return f"converged, within {counted(len(model.training.descent.cost), 'step')}."
    return "converged: this is the exact optimum." if model.rows else "as fitted elsewhere."


def facts(model: Model) -> list[tuple[str, str]]:
    """Labelled sentences: the scaling, the fit's quality, and the account of rows and columns."""
    found = [("Scaling", _scaling(model))]
    if model.metrics:
        found.append(("Fit", measures_text(model.metrics)))
    if (penalty := model.training.penalty) is not None:
        strengths = {"ridge": penalty.ridge, "lasso": penalty.lasso}
        text = " and ".join(f"{name} {value:.6g}" for name, value in strengths.items() if value)
        chosen = ", chosen by cross-validation" if penalty.tuned else ""
        found.append(("Penalty", f"{text} on the {penalty.penalize} slopes{chosen}"))
        found += [("", f"{library}: {call}") for library, call in spellings(model).items()]
    if (descent := model.training.descent) is not None:
        found.append((
            "Descent",
            f"{counted(len(descent.cost), 'step')} at rate {descent.rate:.3g}, cost "
            f"{_costs(descent)}; largest stable rate "
            f"{short_number(descent.max_rate)}, condition number {short_number(descent.condition)}",
        ))  # fmt: skip
    if (rows := model.rows) is not None:
        dropped = ", ".join(f"{count:,} ({reason})" for reason, count in rows.dropped.items())
        used = f"{rows.used:,} used of {rows.read:,} read"
        found.append(("Rows", f"{used}; dropped {dropped}" if dropped else used))
    if model.ignored:
        by_reason: dict[str, list[str]] = {}
        for name, reason in model.ignored.items():
            by_reason.setdefault(reason, []).append(name)
        parts = [f"{listed(names, 12)} ({reason})" for reason, names in by_reason.items()]
        found.append(("Left out", "; ".join(parts)))
    if model.aliased:
        why = "constant, or a combination of earlier features: coefficient 0"
        found.append(("Aliased", f"{listed(model.aliased, 12)} ({why})"))
    if model.training.collinear:
        why = "nearly combinations of the others, so their separate slopes are unsteady"
        found.append(("Collinear", f"{listed(model.training.collinear, 12)} ({why})"))
    return found + [("Note", note) for note in model.notes]


def _costs(descent: Descent) -> str:
    start = [] if descent.initial_cost is None else [f"{descent.initial_cost:.8g} at the start"]
    return ", ".join(start + [f"{cost:.8g} at the end" for cost in descent.cost[-1:]])


def _scaling(model: Model) -> str:
    affine = model.training.affine
    if (affine.target_center, affine.target_spread) == (0, 1):
        return model.training.method
    center, spread = number(affine.target_center), number(affine.target_spread)
    return f"{model.training.method}; {model.target} has centre {center} and spread {spread}"


def suspect_line(suspect: Suspect) -> str:
    cell = "" if suspect.value is None else f"{suspect.column} = {suspect.value:.10g}: "
    return f"row {suspect.row} ({suspect.where}): {cell}{suspect.reason}"


def suspects_heading(model: Model) -> str:
    assert model.training.screening is not None
    count = len(model.training.screening.suspects)
    rows = f"{counted(count, 'row')} {'looks' if count == 1 else 'look'} plainly wrong"
    return (
        f"{rows}, {'dropped' if model.training.screening.dropped else 'kept (see --outliers drop)'}"
    )


def other_equation(model: Model) -> tuple[str, list[str]] | None:
    """The equation on the other side of the suspects, with its label."""
    screening = model.training.screening
    if screening is None or screening.other is None or screening.other_features is None:
        return None
    label = "With them" if screening.dropped else "Without them"
    return label, equation_words(model, screening.other, screening.other_features.names)
