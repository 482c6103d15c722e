"""Every command and example in the README and the docs runs, and shown output is real."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest

import scaleback
from scaleback import api
from scaleback.model import model, scaling, storage

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])


def pattern_of(shown):
    """A line of three dots stands for any lines."""
    lines = shown.splitlines()
    return "".join(r"(?:.*\n)*?" if line == "..." else re.escape(line) + "\n" for line in lines)


@pytest.mark.filterwarnings("ignore::scaleback.ScalebackWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for kind, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if kind == "python":
            exec(compile(text, page.name, "exec"), names)
        elif kind == "sh":
            for line in re.findall(r"^scaleback (.*)", text, re.M):
                run = cli(*shlex.split(line, comments=True))
                assert run.status == 0, f"{line}: {run.err}"
        elif kind == "console":
            for line, shown in re.findall(r"^\$ scaleback (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
                run = cli(*shlex.split(line))
                assert re.fullmatch(pattern_of(shown), run.out + run.err), run.out + run.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("module", [scaleback, api, model, scaling, storage])
def test_docstring_examples(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
