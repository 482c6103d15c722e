"""Odd machines and processes give the same answer as ordinary ones."""

import os
import subprocess
import sys
from pathlib import Path

HOUSES = Path(__file__).parents[2] / "examples" / "houses.csv"

MARGINS = """
import numpy as np
from scaleback.core.block import Block
from scaleback.core.equation import Equation
x, slopes = np.arange(900.0).reshape(300, 3), np.array([1.0, -2.0, 4.0])
found = Equation(5.0, slopes, np.zeros(3), 5.0).evaluate(Block((x,), range(300), large=True))
print(np.array_equal(found, 5 + x @ slopes))
"""
"""Compiles the smallest kernel."""

LARGE_FIT = """
import numpy as np, scaleback
x = np.random.default_rng(0).normal(size=(100_000, 5))
print(np.allclose(scaleback.fit(x, x @ np.arange(5.0)).coefficients, np.arange(5.0)))
"""


def python(script, **environment):
    """What the script prints, in a process of its own that must end with no complaint."""
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=200
    )
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout.split()


def test_processors_with_registers_of_two_widths_can_share_a_cache(tmp_path):
    script = """
from llvmlite import binding
features = binding.get_host_cpu_features()
features["avx512f"] = {}
binding.get_host_cpu_features = lambda: features
import numpy as np
from scaleback.core.block import Block
from scaleback.core.kernels import compiled, tiles
block = Block((np.ones((300, 3)),), range(300))
print(compiled.LANES, *compiled.products(block, tiles.Shift(np.zeros(3)), True).sums)
"""
    for wide, lanes in [(False, "4"), (True, "8")]:
        found = python(script.format(wide), NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=tmp_path)
        assert found == [lanes, "300.0", "300.0", "300.0"]


def test_a_truncated_cache_is_compiled_again_and_mended(tmp_path):
    assert python(MARGINS, NUMBA_CACHE_DIR=tmp_path) == ["True"]
    (index,), (code,) = tmp_path.rglob("*._margins*.nbi"), tmp_path.rglob("*next_tile*.nbc")
    for file in (index, code):
        os.truncate(file, 40)
    assert python(MARGINS, NUMBA_CACHE_DIR=tmp_path) == ["True"]
    assert min(index.stat().st_size, code.stat().st_size) > 40


def test_a_cache_on_a_full_disk_is_done_without(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    found = python(limit + MARGINS, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1)
    assert found == ["True"]


def test_a_large_fit_with_numba_switched_off_or_unable_to_load():
    assert python(LARGE_FIT, NUMBA_DISABLE_JIT=1) == ["True"]
    assert python("import sys; sys.modules['numba'] = None" + LARGE_FIT) == ["True"]


def test_fits_in_a_thread_that_outlives_the_main_one():
    script = f"""
import threading, scaleback
def late():
    threading.main_thread().join()
    exec({LARGE_FIT!r})
    print(*scaleback.fit({str(HOUSES)!r}, features=["size"]).features)
threading.Thread(target=late).start()
"""
    assert python(script) == ["True", "size"]
