"""The result of a fit. Everything that is shown, saved or exported reads from it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from scaleback.errors import ScalebackError, ScalebackWarning, UsageError
from scaleback.files import PathLike
from scaleback.inference.covariance import WIDEST_COVARIANCE, Inference
from scaleback.inference.student import critical_score
from scaleback.model.predictor import Predictor, labels_for
from scaleback.model.scaling import Scaling
from scaleback.options import READING, Options
from scaleback.rows.block import Block
from scaleback.rows.devices import Array, Floats
from scaleback.solvers.affine import Affine
from scaleback.solvers.equation import Equation
from scaleback.solvers.gradient_descent import Descent
from scaleback.tables.arrays import is_lazy, map_values, of_the_kind
from scaleback.tables.dataset import Schema
from scaleback.tables.inputs import apply_to_rows
from scaleback.terms.column import Column
from scaleback.terms.features import Features, Term

_NO_OPTIONS = Options()
_NO_VALUES = np.empty(0)


class Rows(NamedTuple):
    """`read` is `used` plus all that were dropped."""

    read: int
    used: int
    dropped: dict[str, int]
    weight: float
    """The sum of the used rows' weights: m in the objective."""


class Regularization(NamedTuple):
    ridge: float
    lasso: float
    penalize: str
    target_size: float
    """The target's population deviation; without an intercept, its root mean square."""
    tuned: str | None = None
    """Which penalty cross-validation chose, from `values` by their `losses`."""
    values: Floats | None = None
    losses: Floats | None = None


class Suspect(NamedTuple):
    row: int
    """From 1, among the data rows."""
    column: str | None
    """None where no one cell is to blame."""
    reason: str
    value: float | None
    where: str


class Screening(NamedTuple):
    suspects: tuple[Suspect, ...]
    dropped: bool
    other: Equation | None = None
    """The fit with the suspects if they were dropped, else without them."""
    other_features: Features | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A linear or logistic equation in original units, and how far to trust it."""

    schema: Schema
    terms: tuple[Term, ...]
    equation: Equation
    classes: tuple[Any, ...] | None
    """Of a logistic model: the negative label, then the positive one."""
    has_intercept: bool
    method: str
    ddof: int
    affine: Affine
    scaled: Floats
    """The coefficients of the scaled problem, intercept first."""
    rows: Rows | None
    """None where the fit was made elsewhere."""
    metrics: dict[str, float]
    low: Floats | None = None
    high: Floats | None = None
    """The range of each feature in the rows used."""
    target_deviation: float = 0.0
    """The target's population standard deviation."""
    ignored: dict[str, str] = field(default_factory=dict)
    aliased: list[str] = field(default_factory=list)
    collinear: list[str] = field(default_factory=list)
    unconverged: str | None = None
    """Why the optimum was not reached, if it wasn't."""
    descent: Descent | None = None
    penalty: Regularization | None = None
    inference: Inference | None = None
    screening: Screening | None = None
    notes: list[str] = field(default_factory=list)
    skipped_rows: int = field(default=0, metadata={"saved": False})
    """Rows that reading left out as totals. `rows` does not count them."""
    sample: Block | None = field(default=None, metadata={"saved": False})
    """Some of the rows, for plots. They are the user's data, so they are never saved."""

    @property
    def kind(self) -> str:
        return "linear" if self.classes is None else "logistic"

    @property
    def target(self) -> str:
        return self.schema.target or "y"

    @cached_property
    def expansion(self) -> Features:
        return Features(self.schema.columns, self.terms)

    @property
    def features(self) -> list[str]:
        return list(self.expansion.names)

    @property
    def intercept(self) -> float:
        return self.equation.intercept

    @property
    def coefficients(self) -> Floats:
        return self.equation.coefficients.copy()

    @property
    def status(self) -> str:
        return "converged" if self.unconverged is None else "unconverged"

    @property
    def cost(self) -> Floats | None:
        return None if self.descent is None else self.descent.cost

    @property
    def suspects(self) -> list[Suspect]:
        return [] if self.screening is None else list(self.screening.suspects)

    @property
    def scaling(self) -> Scaling:
        """The scaling of the features."""
        schema = Schema(tuple(map(Column, self.expansion.names)), self.schema.named)
        return Scaling(self.method, schema, self.affine.center, self.affine.spread)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor.of(self.expansion, self.equation)

    def predict(self, data: Any, **reading: Any) -> Array:
        """One value, or one label, per row. A gap or an unseen level gives NaN (or None)."""
        if self.classes is None:
            return self._apply(data, self.predictor.values, reading)
        margins = self._apply(data, self.predictor.values, reading)
        label = partial(labels_for, self.classes, is_lazy(margins))
        return map_values(label, margins)

    def probability(self, data: Any, **reading: Any) -> Array:
        """The probability of the positive class, per row."""
        if self.classes is None:
            raise UsageError("Only a logistic model gives probabilities. Use predict.")
        return self._apply(data, self.predictor.probabilities, reading)

    def interval(self, data: Any, level: float = 0.95, **reading: Any) -> Array:
        """Two columns: the bounds that hold a new observation with this probability."""
        return self._apply(data, self.interval_function(level), reading, np.empty((0, 2)))

    def interval_function(self, level: float) -> Callable[[Block], Array]:
        if not 0 < level < 1:
            raise UsageError(f"The level of an interval lies between 0 and 1, not at {level}.")
        if self.inference is None or self.inference.covariance is None:
            raise ScalebackError(
                "Prediction intervals need an exact linear fit with standard errors: no penalty, "
                f"no fractional weights, more rows than coefficients and at most "
                f"{WIDEST_COVARIANCE:,} features."
            )
        multiplier = critical_score(level, self.inference.freedom)
        return partial(self.predictor.bounds, self.inference, multiplier)

    def _apply(
        self, data: Any, compute: Callable[[Block], Array], reading: Any, meta: Array = _NO_VALUES
    ) -> Array:
        options = Options.among((*READING, "cluster"), reading) if reading else _NO_OPTIONS
        result = apply_to_rows(data, self.schema, options, compute, meta)
        if isinstance(result, np.ndarray) and (empty := np.count_nonzero(np.isnan(result))):
            message = (
                f"{empty // result[0].size:,} of {len(result):,} rows have a missing cell or an "
                "unseen level, and so no prediction."
            )
            warnings.warn(message, ScalebackWarning, stacklevel=3)
        return of_the_kind(data, result)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        from scaleback.show.record import to_record

        return to_record(self)

    def save(self, path: PathLike) -> None:
        from scaleback.model.storage import save

        save(self, path)

    def export(self, to: str, dialect: str | None = None) -> str:
        """The equation as `sql`, `excel`, `python` or `latex`. `dialect` names a SQL engine."""
        from scaleback.show.export import export

        return export(self, to, dialect)

    def plot(self, path: PathLike | None = None) -> Any:
        """A matplotlib figure that suits the fit, also saved if `path` is given."""
        from scaleback.show.plots import plot

        return plot(self, path)

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        from scaleback.show.report import write_report

        write_report(self, path)

    def _repr_html_(self) -> str:
        from scaleback.show.report import notebook_html

        return notebook_html(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"sample": None}

    def __str__(self) -> str:
        from scaleback.show.text import describe

        return describe(self)

    def __repr__(self) -> str:
        return f"<scaleback.Model: {self.kind} {self.target!r} on {len(self.terms)} features>"
