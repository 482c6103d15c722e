import re
from datetime import date
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from showing import cases
from showing.cases import case_of

import scaleback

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
    for at, column in enumerate(model.schema.columns):
        cell = row[column.name]
        if column.kind == "category":
            fields.nth(at).select_option(label=cell)
        else:
            text = cell.isoformat() if isinstance(cell, date) else str(cell)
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
