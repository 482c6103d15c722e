"""Dask arrays and frames on a real cluster of worker processes."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from interfaces.cases import CASES, ROWS, assert_same_model, case_data
from support import SCALES, make_classes, make_line

from scaleback import ScalebackError, fit, fit_scaling

pytestmark = [
    pytest.mark.filterwarnings("ignore::scaleback.ScalebackWarning"),
    pytest.mark.usefixtures("client"),
]
UNEVEN = (0, 1, 500, 0, ROWS - 504, 3)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(**options, dashboard_address=None) as cluster, Client(cluster) as running:
        yield running


@pytest.mark.parametrize("case", CASES)
def test_arrays_match_the_fit_in_memory(case):
    x, y, options = case_data(case)
    # A logistic path takes hundreds of passes, so it gets a graph that is quick to schedule.
    of_x, of_y = ((500, 3), 500) if case == "logistic path" else ((UNEVEN, (2, 1)), 400)
    lazy, expected = da.from_array(x, chunks=of_x), fit(x, y, **options)
    model = fit(lazy, da.from_array(y, chunks=of_y), **options)
    assert_same_model(model, expected)
    predicted = model.predict(lazy)
    assert isinstance(predicted, da.Array)
    np.testing.assert_allclose(predicted.compute(), expected.predict(x), rtol=1e-7)


@pytest.mark.parametrize("method", SCALES)
def test_scaling_is_exact_and_lazy(method):
    x = make_line(0, 30_000)[0]
    lazy = da.from_array(x, chunks=((10_000, 0, 20_000), (4,)))
    z = fit_scaling(lazy, scale=method).transform(lazy)
    assert isinstance(z, da.Array)
    np.testing.assert_allclose(z.compute(), fit_scaling(x, scale=method).transform(x), atol=1e-12)


def test_text_labels_and_chunks_of_unknown_size():
    x, y = make_classes(1)
    words, keep = np.where(y, "yes", "no").astype(object), x[:, 0] > x[:, 0].mean()
    mask = da.from_array(keep, chunks=150)
    lazy = da.from_array(x, chunks=(150, 4))[mask]
    model = fit(lazy, da.from_array(words, chunks=150)[mask])
    assert_same_model(model, fit(x[keep], words[keep]))
    assert model.predict(lazy).compute().tolist() == model.predict(x[keep]).tolist()


@pytest.mark.parametrize("make", [make_line, make_classes])
def test_a_frame_with_a_level_that_one_partition_holds(make):
    x, y = make(2, 600, 2)
    kinds = np.where(np.arange(600) >= 560, "late", np.resize(["a", "b"], 600))
    frame = pd.DataFrame({"u": x[:, 0], "kind": kinds, "v": x[:, 1], "y": y})
    parts = [frame[:0], frame[:17], frame[17:550], frame[550:550], frame[550:]]
    lazy = dd.from_delayed(list(map(dask.delayed, parts)), meta=frame[:0])
    model, expected = fit(lazy), fit(frame)
    assert "kind=late" in model.features
    assert_same_model(model, expected)
    predicted = model.predict(lazy)
    assert dask.is_dask_collection(predicted)
    np.testing.assert_allclose(predicted.compute(), expected.predict(frame), rtol=1e-7)
    scaled = fit_scaling(lazy).transform(lazy).compute()
    np.testing.assert_allclose(scaled.u, (frame.u - frame.u.mean()) / frame.u.std(), atol=1e-12)


def test_a_bad_cell_on_a_worker_is_named():
    x, y = make_line(3)
    x[150, 2] = np.inf
    with pytest.raises(ScalebackError, match=r"'x3' is infinite.*index 150"):
        fit(da.from_array(x, chunks=60), y)


def test_a_worker_killed_during_the_fit_changes_nothing(tmp_path):
    x, y = make_line(4, 4000)
    mark = str(tmp_path / "killed")

    def die_once(chunk, block_id=None):
        if block_id[0] == 9 and not os.path.exists(mark):
            open(mark, "w").close()
            os.kill(os.getpid(), 9)
        return chunk

    lazy = da.from_array(x, chunks=(200, 4)).map_blocks(die_once, meta=x[:0])
    model = fit(lazy, y)
    assert os.path.exists(mark) and model.rows.used == 4000
    assert_same_model(model, fit(x, y))
