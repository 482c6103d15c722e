"""Time contenders on one job, warm or in a new process, and check that they agree."""

import gc
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import OURS


class Timed(NamedTuple):
    """A contender that has been run elsewhere."""

    seconds: float
    answer: np.ndarray


def best_time(call, budget=0.6):
    """The least of at least three runs after a first; one run where it takes over five seconds."""
    time.sleep(0.15)  # the last contender's BLAS or OpenMP threads spin for a while
    times = []
    while len(times) < 4 or (sum(times[1:]) < budget and len(times) < 2000):
        result = None
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if times[-1] > 5:
            break
    return min(times), result


class Race(NamedTuple):
    ours: float
    peers: dict[str, float]
    """Those whose answer agreed with ours."""
    disagreed: dict[str, float]

    @property
    def fastest(self):
        return min(self.peers, key=self.peers.get)

    @property
    def speed_up(self):
        return self.peers[self.fastest] / self.ours

    @property
    def cells(self):
        """Our time, the fastest peer's, and their ratio."""
        theirs = f"{self.fastest}, {duration(self.peers[self.fastest])}"
        return duration(self.ours), theirs, ratio(self.speed_up)

    def others(self, verb):
        """The slower peers' times, then each that disagreed with this verb."""
        slower = [f"{k}, {duration(v)}" for k, v in self.peers.items() if k != self.fastest]
        return "; ".join([*slower, *(f"{name} {verb}" for name in self.disagreed)])


def race(calls, tolerance, scale=1.0):
    """Answers, times `scale`, must agree to this share of the largest entry. None is left out."""
    ours, answer = best_time(calls[OURS])
    answer, peers, disagreed = _some(answer) * scale, {}, {}
    for name, call in calls.items():
        if name != OURS and call is not None:
            gc.collect()
            seconds, theirs = call if isinstance(call, Timed) else best_time(call)
            gap = np.abs(_some(theirs) * scale - answer).max() / np.abs(answer).max()
            if gap <= tolerance:
                peers[name] = seconds
            else:
                disagreed[name] = gap
    if not peers:
        raise SystemExit(f"No peer agrees with scaleback: {disagreed}")
    return Race(ours, peers, disagreed)


def _some(result):
    result = result[:5000]
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result, dtype=float)


def allocated(call):
    """The most MiB that a warm call holds at once. NumPy reports its arrays to tracemalloc."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


class Process(NamedTuple):
    seconds: float
    mebibytes: float
    out: str


# A child's peak memory starts from its parent's, so a small parent stands in between.
_WATCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {usage.ru_maxrss / 1024}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run_process(*command, runs=3):
    """The least wall time of a whole process, and its largest peak resident memory."""
    found = []
    with tempfile.NamedTemporaryFile("r") as record:
        for _ in range(runs):
            watched = [sys.executable, "-S", "-c", _WATCHER, record.name, *map(os.fspath, command)]
            out = subprocess.run(watched, check=True, stdout=subprocess.PIPE, text=True).stdout
            record.seek(0)
            found.append([float(each) for each in record.read().split()])
    return Process(min(each[0] for each in found), max(each[1] for each in found), out)


def duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def ratio(value):
    return f"{value:.0f}×" if value >= 20 else f"{value:.1f}×" if value >= 2.5 else f"{value:.2f}×"


def count(rows):
    return f"{rows / 1e6:g}M" if rows >= 1e6 else f"{rows / 1e3:g}k" if rows >= 1e4 else str(rows)


def heading(*names):
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)
