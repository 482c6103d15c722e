import re
import warnings
from base64 import b64decode
from datetime import date, timedelta
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from showing import cases
from showing.cases import case_of

import scaleback
from scaleback.show.javascript import JavaScript

pytestmark = pytest.mark.filterwarnings("ignore::scaleback.ScalebackWarning")
HOUSES = Path(__file__).parents[2] / "examples" / "houses.csv"


@pytest.fixture
def open_report(browser, tmp_path):
    """Any error, dialog or request, but for the page itself, fails the test."""
    page, path, trouble = browser.new_page(), tmp_path / "report.html", []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: trouble.append(request.url))

    def show(model):
        model.report(path)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert trouble == [path.as_uri()]


def answer(page, model, row):
    fields = page.locator("form input, form select")
    for at, column in enumerate(model.predictor.schema.columns):
        cell = row[column.name]
        if column.kind == "category":
            fields.nth(at).select_option(label=cell)
        elif isinstance(cell, bool):
            fields.nth(at).select_option(label=str(cell).upper())
        else:
            text = cell.isoformat() if isinstance(cell, date) else str(cell)
            text = cases.clock_text(cell) if isinstance(cell, timedelta) else text
            fields.nth(at).fill("" if text in ("None", "nan") else text)
    shown = page.locator("output").inner_text()
    return float(shown) if shown else None


@pytest.mark.parametrize(
    ("maker", "rows"),
    [
        (cases.awkward_text, [0, 2, 5, -2]),
        (cases.huge_offsets, [0, 1]),
        (cases.logistic, [0, 1, 24, 27, 30, 31]),
        (cases.filled, [0, 3, 5]),
        (cases.dates, [0, 1, -1]),
        (cases.truth_values, [0, 1, 2, 3]),
        (cases.clock_times, [0, 1, -1]),
    ],
)
def test_the_form_gives_what_predict_gives(open_report, maker, rows):
    case = case_of(maker)
    case = case._replace(rows=case.rows[rows])
    page, precise = open_report(case.model), []
    for row, expected in zip(case.rows.to_dicts(), case.expected, strict=True):
        shown = answer(page, case.model, row)
        assert shown == (None if np.isnan(expected) else pytest.approx(expected, rel=1e-11))
        precise.append(page.locator("output").get_attribute("data-value") or None)
    case.check(precise)


@pytest.mark.parametrize("comma", [False, True])
def test_either_decimal_mark_is_read_unless_it_may_group_thousands(open_report, tmp_path, comma):
    text = "x;y\n0.5;1\n1.125;2.25\n4;8\n"
    (tmp_path / "data.csv").write_text(text.replace(".", ",") if comma else text)
    page = open_report(scaleback.fit(tmp_path / "data.csv"))
    assert page.locator("output").inner_text() == "2.25"  # the median, as the page spells it
    own, other = (",", ".") if comma else (".", ",")
    typed = {"0,5": 1, "0.5": 1, " -,25": -0.5, "１２": 24, "1e2": 200, f"1{own}650": 3.3}
    typed |= dict.fromkeys([f"1{other}650", "1,234.5", "1 650", "0x10", "5 m", "1e999", "-"])
    for text, expected in typed.items():
        page.locator("input").fill(text)
        shown = page.locator("output").inner_text()
        assert (float(shown) if shown else None) == pytest.approx(expected), text
        assert ("Cannot read x" in page.locator("#remark").inner_text()) == (expected is None)


@pytest.mark.parametrize("maker", [cases.descended, cases.dates])
def test_the_wheel_over_a_focused_field_scrolls_the_page(open_report, maker):
    page = open_report(case_of(maker).model)
    field = page.locator("input").first
    field.click(position={"x": 12, "y": 12})
    before, top = field.input_value(), page.evaluate("scrollY")
    page.mouse.wheel(0, -120)
    for _ in range(200):
        if page.evaluate("scrollY") < top:
            break
        page.wait_for_timeout(25)
    assert (field.input_value(), page.evaluate("scrollY") < top) == (before, True)


def test_the_script_gives_every_node_its_value_or_none(open_report):
    recipe, rows, expected = cases.trees()
    page, printer = open_report(case_of(cases.descended).model), JavaScript(recipe)
    for tree, wanted in zip(recipe.outputs.values(), expected.T, strict=True):
        script = f"x => {{ try {{ return {printer.text(tree)} }} catch {{ return NaN }} }}"
        cells = [[a, b, "pq".index(kind)] for a, b, kind in rows.head(-3).rows()]
        found = page.evaluate(f"rows => rows.map({script})", cells)
        np.testing.assert_allclose(found, wanted[:-3], rtol=1e-12, atol=1e-300)


def test_plots_keep_names_as_text_whatever_fonts_are_installed(tmp_path):
    names = ["面积", "ひろさ", "가격", "</text><script>&\x01\uffff"]
    table = dict(zip(names, np.random.default_rng(0).normal(size=(4, 3000)), strict=True))
    model = scaleback.fit(table)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.report(tmp_path / "report.html")
        model.plot(tmp_path / "plot.svg")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    pictures = list(map(b64decode, re.findall(r"svg\+xml;base64,([^\"]+)", page)))
    for files in (pictures, [(tmp_path / "plot.svg").read_bytes()]):
        text = " ".join(word for svg in files for word in ElementTree.XML(svg).itertext())
        assert all(name in text for name in (*names[:3], "</text><script>&"))
    assert len(page) < 1_000_000


def test_names_stay_text_and_fit_a_phone(open_report):
    page = open_report(case_of(cases.awkward_text).model)
    text = page.locator("main").inner_text()
    assert all(name in text for name in cases.NAMES)
    assert sorted(page.locator("option").all_text_contents()) == sorted(cases.LEVELS)
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_the_page_tells_the_whole_story(open_report):
    model = scaleback.fit(HOUSES, outliers="report")
    page = open_report(model)
    text = page.locator("main").inner_text()
    for part in ("price =", "converged", "119 used of 120", "house_id", "row 58", "Without them"):
        assert part in text
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3

    page.get_by_label("size").fill("100000")
    page.keyboard.press("Enter")
    assert "Outside the range that was fitted: size" in page.locator("#remark").inner_text()

    worked = page.locator("#intercept").inner_text().split("=")[2]
    sums = [worked, *page.locator("table").last.locator("td:nth-child(2)").all_inner_texts()]
    values = [eval(each.strip().replace("×", "*").replace("−", "-")) for each in sums]
    assert values == pytest.approx([model.intercept, *model.coefficients], rel=1e-6)

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1000})  # A4 within its margins
    assert page.evaluate("document.documentElement.scrollWidth") == 680


def test_a_loaded_model_has_a_report(open_report, tmp_path):
    model, rows = case_of(cases.descended)
    model.save(tmp_path / "model.json")
    page = open_report(scaleback.load(tmp_path / "model.json"))
    assert "unconverged" in page.locator(".warning").inner_text()
    assert answer(page, model, rows.row(0, named=True)) == pytest.approx(model.predict(rows)[0])


def test_a_model_fitted_elsewhere_has_a_report(tmp_path):
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x = np.random.default_rng(0).normal(size=(20, 2))
    model = scaleback.unscale(make_pipeline(StandardScaler(), Ridge()).fit(x, x @ [1, 2]))
    model.report(tmp_path / "report.html")
    assert "fitted elsewhere" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert model.export("excel").startswith("=")


def test_a_wide_model_says_what_it_leaves_out(tmp_path):
    case_of(cases.wide).model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "801 more features" in page and "too many columns for a form" in page


def test_the_notebook_view_is_light_and_escaped():
    html = case_of(cases.awkward_text).model._repr_html_()
    assert not re.search("<(script|img|b)[ >]", html)
    assert all(name in unescape(html) for name in cases.NAMES)
