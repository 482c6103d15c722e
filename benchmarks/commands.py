"""The command line on files, as whole processes, beside the scripts that people would write."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.tables import Table
from benchmarks.timing import count, duration, heading, ratio, row, run_process

SCALEBACK = Path(sys.executable).with_name("scaleback")
PANDAS = """
import sys, pandas
from sklearn.linear_model import {model}
from sklearn.preprocessing import StandardScaler
table = pandas.read_{reader}(sys.argv[1])
scaler = StandardScaler()
model = {model}({options}).fit(scaler.fit_transform(table.iloc[:, :-1]), table.iloc[:, -1])
print((model.coef_.ravel() / scaler.scale_).tolist())
"""
POLARS = """
import sys, polars, polars_ds
table = polars.read_{reader}(sys.argv[1])
*features, target = table.columns
fitted = polars_ds.lin_reg(*features, target=target, add_bias=True, singular_x_tol=0.0)
print(table.select(fitted).item().to_list()[:-1])
"""
PARSE = "import sys, polars\nfor _ in polars.scan_csv(sys.argv[1]).collect_batches(): pass"
READERS = {".csv": "csv", ".parquet": "parquet", ".xlsx": "excel"}


def frame_of(rows, width, seed, **options):
    table = Table(rows, width, seed, **options)
    return table.polars.with_columns(y=table.y).with_columns(pl.col(pl.Float64).round_sig_figs(7))


def run(seed):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        heading("File", "Size", "`scaleback fit`", "pandas + scikit-learn", "polars + polars-ds")
        for suffix, rows, width in [
            (".csv", 47, 2), (".csv", 10_000, 7), (".csv", 200_000, 23), (".csv", 2_000_000, 20),
            (".parquet", 10_000, 7), (".parquet", 2_000_000, 20),
            (".xlsx", 50, 3), (".xlsx", 50_000, 7),
        ]:  # fmt: skip
            path = folder / f"{rows}{suffix}"
            getattr(frame_of(rows, width, seed), f"write_{READERS[suffix]}")(path)
            _against_scripts(path, f"{count(rows)} × {width + 1}")
        _variations(folder, seed)


def _figures(process):
    return f"{duration(process.seconds)}, {process.mebibytes:.0f} MiB"


def _against_scripts(path, size):
    ours, cells = run_process(SCALEBACK, "fit", path, runs=5), []
    slopes = json.loads(run_process(SCALEBACK, "fit", path, "--json", runs=1).out)["coefficients"]
    for script in (PANDAS, POLARS):
        code = script.format(reader=READERS[path.suffix], model="LinearRegression", options="")
        theirs = run_process(sys.executable, "-W", "ignore", "-c", code, path)
        np.testing.assert_allclose(json.loads(theirs.out), slopes, rtol=1e-6)
        cells.append(f"{_figures(theirs)}: {ratio(theirs.seconds / ours.seconds)}")
    row(path.suffix[1:], size, _figures(ours), *cells)


def _variations(folder, seed):
    clean, model = folder / "2000000.csv", folder / "model.json"
    messy, longer, classes = folder / "messy.csv", folder / "longer.csv", folder / "classes.csv"
    gappy = pl.when(pl.int_range(pl.len()) % 50 > 0).then("c3").alias("c3")
    frame_of(2_000_000, 19, seed, levels=12).with_columns(gappy).write_csv(
        messy, separator=";", decimal_comma=True
    )
    frame_of(2_000_000, 20, seed, classes=True).write_csv(classes)
    header, _, body = clean.read_bytes().partition(b"\n")
    with longer.open("wb") as file:
        file.writelines([header + b"\n", *[body] * 10])
    pl.scan_csv(longer).sink_parquet(longer.with_suffix(".parquet"))

    heading("On the 2M × 21 CSV", "Time, peak memory", "Time per byte, against the default")
    usual = run_process(SCALEBACK, "fit", clean, "--save", model, runs=7)
    row("`fit`, defaults", _figures(usual), "1")
    for label, path, command, runs in [
        ("polars, parsing alone", clean, [sys.executable, "-c", PARSE, clean], 7),
        ("`--outliers off`", clean, [SCALEBACK, "fit", clean, "--outliers", "off"], 7),
        ("`--report`", clean, [SCALEBACK, "fit", clean, "--report", folder / "r.html"], 3),
        ("semicolons, decimal commas, gaps and a category", messy, [SCALEBACK, "fit", messy], 3),
        ("a logistic target", classes, [SCALEBACK, "fit", classes], 3),
        ("`predict`", clean, [SCALEBACK, "predict", model, clean, "-o", folder / "o.csv"], 1),
        ("`scale`", clean, [SCALEBACK, "scale", clean, "-o", folder / "o.csv"], 1),
        ("ten times the rows", longer, [SCALEBACK, "fit", longer], 1),
        (
            "ten times the rows, as Parquet",
            longer,
            [SCALEBACK, "fit", longer.with_suffix(".parquet")],
            1,
        ),
    ]:
        found = run_process(*command, runs=runs)
        per_byte = found.seconds / path.stat().st_size / (usual.seconds / clean.stat().st_size)
        row(label, _figures(found), f"{per_byte:.2f}")
