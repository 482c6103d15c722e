"""Programs that the tests drive. A missing one is a skip, unless SCALEBACK_REQUIRE_TOOLS is set."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


def absent(what):
    reason = f"{what} is not installed"
    if os.environ.get("SCALEBACK_REQUIRE_TOOLS"):
        pytest.fail(f"{reason}, and SCALEBACK_REQUIRE_TOOLS is set")
    pytest.skip(reason)


def program(what, *names):
    return next(filter(None, map(shutil.which, names)), None) or absent(what)


@pytest.fixture(scope="session")
def postgres():
    """A connection to a server of our own, which listens only on a socket in a private folder."""
    import psycopg

    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    binaries = Path(program("PostgreSQL", "initdb", *packaged)).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory(prefix="pg") as folder:
        if user:
            shutil.chown(folder, user)

        def run(name, *arguments):
            command = [binaries / name, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, timeout=120)

        run("initdb", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-k {folder} -c listen_addresses='' -c fsync=off -c jit=off"
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", settings, "start")
        try:
            with psycopg.connect(
                host=folder, user="tester", dbname="postgres", autocommit=True
            ) as connection:
                yield connection
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


@pytest.fixture(scope="session")
def recalculate(tmp_path_factory):
    """Have LibreOffice compute a workbook, and give the path of the result."""
    office = program("LibreOffice", "soffice", "libreoffice")
    profile = tmp_path_factory.mktemp("office").as_uri()

    def run(path):
        out = path.parent / "computed"
        command = [office, f"-env:UserInstallation={profile}", "--headless", "--convert-to", "xlsx"]
        subprocess.run([*command, "--outdir", out, path], check=True, timeout=240)
        return out / path.name

    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = program("Chromium", "chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path)
        yield chromium
        chromium.close()
