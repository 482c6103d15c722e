import sqlite3
from contextlib import closing
from datetime import date

import duckdb
import polars as pl
import pytest
from showing import cases
from showing.cases import case_of

import scaleback

TYPES = {
    pl.Float64: "DOUBLE PRECISION",
    pl.Int32: "INTEGER",
    pl.Int64: "BIGINT",
    pl.String: "TEXT",
    pl.Boolean: "BOOLEAN",
    pl.Date: "DATE",
    pl.Datetime: "TIMESTAMP",
}


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def database(request):
    if request.param == "postgres":
        yield request.getfixturevalue("postgres")
    else:
        with closing((sqlite3 if request.param == "sqlite" else duckdb).connect(":memory:")) as own:
            yield own


def literal(cell):
    if cell is None or isinstance(cell, bool):
        return {None: "NULL", True: "TRUE", False: "FALSE"}[cell]
    text = f"{cell:.17e}" if isinstance(cell, float) else str(cell)
    return "'{}'".format(text.replace("'", "''"))


def select(database, model, rows, **types):
    columns = [
        '"{}" {}'.format(name.replace('"', '""'), types.get(name) or TYPES[dtype.base_type()])
        for name, dtype in rows.schema.items()
    ]
    values = [f"({at}, {', '.join(map(literal, row))})" for at, row in enumerate(rows.rows())]
    database.execute("DROP TABLE IF EXISTS sales")
    database.execute(f"CREATE TABLE sales (place INTEGER, {', '.join(columns)})")
    database.execute(f"INSERT INTO sales VALUES {', '.join(values)}")
    query = f"SELECT {model.export('sql')} FROM sales ORDER BY place"
    results = [value for (value,) in database.execute(query).fetchall()]
    assert all(value is None or (type(value) is float and value == value) for value in results)
    return results


@pytest.mark.parametrize("maker", cases.ALL)
def test_matches_predict(database, maker):
    case = case_of(maker)
    case.check(select(database, *case))


def test_levels_in_decimal_columns(database):
    case = case_of(cases.coded_levels)
    case.check(select(database, *case, rank="DECIMAL(9, 2)", dose="DECIMAL(9, 3)"))


def test_dates_as_text(database):
    case = case_of(cases.dates)
    good = ["2021-03-04", "2021-03-04T05:06", "2021-03-04 05:06:07.5Z", "2021-03-04 05:06:07+00:00"]
    bad = ["04/03/2021", "2021-13-01", "2021-02-30", "abcd-01-01", "", "2021-03-04 05:06:07-05"]
    rows = pl.DataFrame({"day": date(2020, 1, 1), "moment": good + bad})
    results = select(database, case.model, rows)
    case._replace(rows=rows.head(len(good))).check(results[: len(good)])
    assert results[len(good) :] == [None] * len(bad)


def test_sqlite_text_is_a_number_or_a_gap_but_never_zero():
    model = case_of(cases.descended).model
    rows = pl.DataFrame({"x": ["2000.50", "", "n/a", "12 m"]})
    with closing(sqlite3.connect(":memory:")) as database:
        first, *rest = select(database, model, rows)
    assert first == pytest.approx(model.intercept + 2000.5 * model.coefficients[0], rel=1e-12)
    assert rest == [None] * 3


@pytest.mark.parametrize(
    ("maker", "lost"), [(cases.integers, "a"), (cases.integers, "2024"), (cases.filled, "x")]
)
def test_sqlite_gives_no_number_where_a_column_is_absent(maker, lost):
    model, rows = case_of(maker)
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            assert set(select(database, model, rows.drop(lost))) == {None}
        except sqlite3.OperationalError as error:  # builds that take no name for a string
            assert "no such column" in str(error)


def test_a_leap_day_exists_only_in_a_leap_year(database, tmp_path):
    (tmp_path / "days.csv").write_text("day,y\n1970-01-01,0\n1970-01-03,2\n1970-01-06,5\n")
    model = scaleback.fit(tmp_path / "days.csv", features=["day"])
    rows = pl.DataFrame({"day": ["2000-02-29", "2024-02-29", "2023-02-29", "1900-02-29"]})
    assert select(database, model, rows) == pytest.approx([11016, 19782, None, None])


def test_decimal_comma_text_is_not_read_with_a_point(database, tmp_path):
    (tmp_path / "de.csv").write_text("x;y\n1.000,5;2\n2.000,5;3\n4.000,5;5\n")
    model = scaleback.fit(tmp_path / "de.csv")
    assert select(database, model, pl.DataFrame({"x": [3000.5]})) == pytest.approx([4])
    if isinstance(database, sqlite3.Connection):
        query = f"SELECT {model.export('sql')} FROM (SELECT CAST('2.104' AS TEXT) AS x)"
        assert database.execute(query).fetchone() == (None,)
