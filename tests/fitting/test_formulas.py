"""Formulas against R's answers and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import assert_same

from scaleback import ScalebackError, ScalebackWarning, fit, load
from scaleback.terms import features

WAGE = "log(wage) ~ educ + exper + I(exper^2) + female*married"


def test_a_log_target_is_scaled_back(rdataset):
    table = rdataset("wooldridge", "wage1")
    model = fit(table, formula=WAGE)
    assert model.features == ["educ", "exper", "exper^2", "female", "married", "female*married"]
    slopes = [0.082245463, 0.034869483, -0.00061920548, -0.12070695, 0.24597005, -0.34309287]
    assert_same(model, [0.28410515, *slopes], rtol=1e-7)
    assert model.standard_errors[0] == pytest.approx(0.0068659728, rel=1e-7)
    assert model.predict(table[:1]) == pytest.approx([3.1122951], rel=1e-7)
    assert model.interval(table[:1])[0] == pytest.approx([1.3983030, 6.9272404], rel=1e-7)


def test_a_slope_for_each_level(rdataset):
    model = fit(rdataset("ggplot2", "diamonds"), formula="log(price) ~ log(carat) * cut")
    slopes = dict(zip(model.features, model.coefficients, strict=True))
    found = [slopes[name] for name in ("log(carat)", "cut=Ideal", "log(carat)*cut=Ideal")]
    expected = [8.1874870, 1.4948862, 0.33578681, 0.21235407, 0.93761828]
    assert [model.intercept, *found, model.metrics["r2"]] == pytest.approx(expected, rel=1e-7)


def test_a_natural_spline(rdataset):
    model = fit(rdataset("ISLR", "Wage"), formula="wage ~ spline(age)")
    assert model.features == [f"spline(age)[{knot}]" for knot in (33.75, 42, 51, 80)]
    expected = [86.739207, 119.63414, 84.393467]
    assert model.predict({"age": [25, 50, 90]}) == pytest.approx(expected, rel=1e-7)


def random_table(seed, rows=300):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.lognormal(0, 0.5, rows) for name in "abc"})
    table["g"], table["h"] = rng.choice(list("pqr"), rows), rng.choice(["u", "v"], rows)
    table["k"] = rng.integers(1, 5, rows)
    table["y"] = np.exp(0.4 * table.a - 0.3 * table.b * (table.g == "q") + rng.normal(0, 0.3, rows))
    return table


def random_formula(seed, table):
    """Ours, and the same for patsy."""
    rng = np.random.default_rng(seed)
    knots = np.quantile(table.c, [1 / 3, 2 / 3]).tolist()
    ends = f"lower_bound={table.c.min()!s}, upper_bound={table.c.max()!s}"
    spline = f"cr(c, knots={knots}, {ends})"
    pool = [
        [("a", "a"), ("log(a)", "np.log(a)"), ("I((a+b)^2)", "I((a+b)**2)")],
        [("b", "b"), ("sqrt(b)", "np.sqrt(b)"), ("I(1 / b)", "I(1 / b)")],
        [("g", "g")],
        [("h", "h")],
        [("C(k)", "C(k)"), ("log1p(k)", "np.log1p(k)")],
    ]
    chosen = [each[rng.integers(len(each))] for each in pool]
    order, signs = rng.permutation(5), rng.choice([" + ", " + ", " * ", ":"], 4)
    ours, theirs = (
        "".join(chosen[j][side] + sign for j, sign in zip(order, [*signs, ""], strict=True))
        for side in (0, 1)
    )
    if seed % 3 == 0:
        return f"log(y) ~ {ours} + spline(c, 3)", f"np.log(y) ~ {theirs} + {spline}"
    return f"y ~ {ours}{' - 1' * (seed % 5 == 1)}", f"y ~ {theirs}{' - 1' * (seed % 5 == 1)}"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(40))
def test_random_formulas_agree_with_statsmodels(seed, monkeypatch, tmp_path):
    monkeypatch.setattr(features, "_FEW_CELLS", (1 << 16) * (seed % 2))
    table = random_table(seed, 600)
    ours, theirs = random_formula(seed, table)
    model, expected = fit(table, formula=ours), smf.ols(theirs, table).fit()
    back = np.exp if ours.startswith("log") else np.asarray
    np.testing.assert_allclose(model.predict(table), back(expected.fittedvalues), atol=1e-7)
    bounds = expected.get_prediction(table[:20]).conf_int(obs=True)
    np.testing.assert_allclose(model.interval(table[:20]), back(bounds), atol=1e-6)
    model.save(tmp_path / "m.json")
    assert load(tmp_path / "m.json").predict(table).tobytes() == model.predict(table).tobytes()


def test_names_dots_and_minus():
    table = random_table(0).rename(columns={"a": "Sepal.Length", "b": "bed rooms", "c": "class"})
    table.loc[:9, "k"] = np.nan
    model = fit(table, formula="y ~ . - k - g - `bed rooms` + log(`bed rooms`):sepal.length")
    assert model.features == ["Sepal.Length", "class", "h=v", "log(bed rooms)*Sepal.Length"]
    assert model.rows.used == len(table) and set(model.ignored) == {"k", "g"}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lgo(a)", "mean 'log'"),
        ("y ~ log(aa)", "mean 'a'"),
        ("y ~ . - gg", "mean 'g'"),
        ("y ~ __import__('os')", "no function"),
        ("y ~ a b", "backticks"),
        ("y ~ a +", "out of place"),
        ("y ~ a | g", "no operator"),
        ("y + a", "one ~"),
        ("sqrt(y) ~ a", "left of ~"),
        ("y ~ y + a", "is the target"),
        ("y ~ 1", "no term"),
        ("y ~ log(g)", "is a category"),
        ("y ~ spline(a, 0)", "a spline has"),
        ("y ~ I(a * 9^9^9)", "constant"),
        ("y ~ " + "*".join(f"I(a^{k})" for k in range(40)), "terms"),
        ("y ~ log(k - 1)", r"log\(k-1\) has no value in row \d+ .* k is 1"),
        ("y ~ I(a / (k - 2))", "has no value in row"),
    ],
)
def test_a_wrong_formula_is_explained(formula, message):
    with pytest.raises(ScalebackError, match=message):
        fit(random_table(0, 40), formula=formula)


def test_outside_a_domain():
    table = random_table(0, 40)
    with pytest.warns(ScalebackWarning):
        found = fit(table, formula="y ~ I(1 / log(a))").predict({"a": [2.0, 0.0, -1.0, 1.0]})
    assert np.isnan(found).tolist() == [False, True, True, True]
    table.loc[6, "y"] = 0.0
    with pytest.raises(ScalebackError, match=r"log\(y\) has no value in row 7 .*log1p"):
        fit(table, formula="log(y) ~ a")
