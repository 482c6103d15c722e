import io
from contextlib import redirect_stdout

import numpy as np
import pytest

import scaleback


@pytest.mark.parametrize(
    ("encoding", "parts"),
    [
        ("utf-8", ["R²", "σ", "面积", "größe"]),
        ("cp1252", ["R²", "sigma", r"\u9762\u79ef", "größe"]),
        ("gbk", ["R^2", "σ", "面积", r"gr\xf6\xdfe"]),
        ("ascii", ["R^2", "sigma"]),
    ],
)
def test_a_model_prints_in_any_encoding(encoding, parts):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 80))
    noise[7] = 37
    model = scaleback.fit({"面积": a, "größe": b, "y": a + b + noise}, outliers="report")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as stream:
        print(model, flush=True)
    text = stream.buffer.getvalue().decode(encoding)
    assert all(part in text for part in parts)
