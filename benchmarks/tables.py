"""Made-up data: correlated columns in assorted units, in each form that users bring."""

from functools import cached_property

import numpy as np


class Table:
    def __init__(self, rows, width, seed, form="float64", classes=False, levels=0):
        rng = np.random.default_rng([seed, rows, width])
        self.form, self.rows, self.width = form, rows, width
        self.names = [f"c{j}" for j in range(width)]
        slopes = rng.normal(size=width) * 1.5 / np.sqrt(width)
        if form == "sparse":
            from scipy import sparse

            self.x = sparse.random(rows, width, density=0.01, format="csr", rng=rng)
            signal = self.x @ slopes * 15
        else:
            x = rng.standard_normal((rows, width))
            x += 0.6 * rng.standard_normal((rows, 1))
            signal = x @ slopes
            x += rng.uniform(-3, 3, width)
            x *= 10.0 ** rng.uniform(-1, 3, width)
            self.x = np.asarray(
                x, "f4" if form == "float32" else "f8", "F" if form == "Fortran" else "C"
            )
        self.codes = rng.integers(levels, size=rows) if levels else None
        if levels:
            signal += rng.normal(size=levels)[self.codes]
        noise = rng.logistic(size=rows) if classes else rng.standard_normal(rows)
        self.y = 1.0 * (signal + noise > 0) if classes else signal + noise + 5
        self.weights = rng.integers(1, 4, rows).astype(float)

    @cached_property
    def columns(self):
        columns = {
            name: np.ascontiguousarray(c) for name, c in zip(self.names, self.x.T, strict=True)
        }
        if self.codes is not None:
            columns["kind"] = np.array([f"k{k:02}" for k in range(self.codes.max() + 1)])[
                self.codes
            ]
        return columns

    @cached_property
    def polars(self):
        import polars

        return polars.DataFrame(self.columns)

    @cached_property
    def pandas(self):
        import pandas

        return pandas.DataFrame(self.columns)

    @property
    def given(self):
        """The features in this table's own form."""
        return getattr(self, self.form) if self.form in ("pandas", "polars") else self.x
