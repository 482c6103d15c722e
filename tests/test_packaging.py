import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_built_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert (site / "scaleback" / "py.typed").exists()

    (tmp_path / "line.csv").write_text("x,y\n1,5\n2,7\n3,9\n5,13\n")
    script = """
import scaleback, scaleback.cli.main as cli
print(scaleback.__file__)
cli.main(["fit", "line.csv", "--report", "line.html"])
"""
    environment = os.environ | {"PYTHONPATH": str(site)}
    out = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert out.startswith(str(site)) and "y = 3 + 2 * x\n" in out
    assert (tmp_path / "line.html").exists()
