"""A model as HTML: a self-contained page, and a light view for notebooks."""

import base64
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from scaleback.files import PathLike, replacing
from scaleback.model.model import Model
from scaleback.show.facts import (
    Table,
    coefficient_table,
    facts,
    number,
    other_equation,
    suspect_line,
    suspects_heading,
    verdict,
)
from scaleback.show.form import form_of
from scaleback.show.formula import equation_words, left_side
from scaleback.version import __version__


def write_report(model: Model, path: PathLike) -> None:
    from scaleback.show.plots.canvas import as_svg, compose
    from scaleback.show.plots.choice import panels_for
    from scaleback.show.plots.points import sampling_note

    # One picture each, so that they can stack on a phone. In an <img> no SVG can run a script.
    pictures = {
        description: base64.b64encode(as_svg(compose([panel]))).decode()
        for description, panel in panels_for(model).items()
    }
    page = (
        _templates()
        .get_template("report.html")
        .render(
            **_summary(model, most_rows=300, most_suspects=50),
            title=left_side(model),
            kind=model.kind,
            pictures=pictures,
            sampling=sampling_note(model),
            worked=_worked(model),
            form=form_of(model),
            version=__version__,
        )
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def notebook_html(model: Model) -> str:
    return _templates().get_template("notebook.html").render(_summary(model, 30, 5))


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("scaleback.show"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _summary(model: Model, most_rows: int, most_suspects: int) -> dict[str, Any]:
    suspects = model.suspects
    return {
        "equation": equation_words(model),
        "converged": model.training.unconverged is None,
        "verdict": verdict(model),
        "coefficients": coefficient_table(model),
        "most_rows": most_rows,
        "facts": facts(model),
        "suspects_heading": suspects_heading(model) if suspects else None,
        "suspects": list(map(suspect_line, suspects[:most_suspects])),
        "more_suspects": max(len(suspects) - most_suspects, 0),
        "other": other_equation(model),
    }


def _worked(model: Model) -> dict[str, Any]:
    """The scaling-back formula, with this fit's numbers put in."""

    def shown(value: float) -> str:
        return f"({number(value, 8)})" if value < 0 else number(value, 8)

    affine, first, slopes = (
        model.training.affine,
        float(model.training.scaled[0]),
        model.training.scaled[1:],
    )
    unit = shown(affine.target_spread)
    rows = [
        [name, f"{shown(scaled)} × {unit} / {shown(spread)}", number(original, 8)]
        for name, scaled, spread, original in zip(
            model.features, slopes, affine.spread, model.coefficients, strict=True
        )
    ]
    shift = float(np.sum(slopes * (affine.center / affine.spread)))
    first = 0.0 if abs(first) < 1e-13 * np.abs(model.training.scaled).max() else first
    return {
        "slopes": Table(["feature", "scaled × target's spread / spread", "original"], rows),
        "intercept": f"({shown(first)} − {shown(shift)}) × {unit} + {shown(affine.target_center)}",
        "result": number(model.intercept, 8),
    }
