"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import os
import re
import secrets
import warnings
from importlib import import_module

PARTS = ("targets", "terms", "errors", "commands", "growth", "dask", "grid")


def main():
    from benchmarks import commands, library, scaling_up

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: fresh")
    parser.add_argument("--only", default="", help="a pattern that a cell's job, input or size has")
    parser.add_argument("--warm", action="store_true", help="skip the grid's first calls")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    # Without cached bytecode every import is compiled again, which slows large peers the most.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(f"Seed {given.seed}")

    def chosen(cells):
        return [cell for cell in cells if re.search(given.only, " ".join(cell.label))]

    runs = {
        "targets": lambda seed: library.run(chosen(library.TARGETS), seed, first_calls=False),
        "terms": lambda seed: import_module("benchmarks.terms").run(seed),
        "errors": lambda seed: import_module("benchmarks.errors").run(seed),
        "commands": commands.run,
        "growth": scaling_up.in_memory,
        "dask": scaling_up.on_dask,
        "grid": lambda seed: library.run(chosen(library.GRID), seed, first_calls=not given.warm),
    }
    for part in given.parts:
        runs[part](given.seed)


if __name__ == "__main__":
    main()
