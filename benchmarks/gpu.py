"""Fits and scaling on a GPU, against the few lines of torch that do the same."""

import re
import time
from functools import partial
from importlib.util import find_spec
from itertools import product

import torch

import scaleback

SHAPES = (100_000_000, 5), (50_000_000, 20), (5_000_000, 100), (500_000, 1000)
TARGETS = {"linear": (2.5, 2.5, 2, 1), "logistic": (4, 4, 2, 1), "z-score": (1.5,) * 4}
"""How many times as fast as plain torch, for each shape."""


def plain_zscore(x, y=None):
    spread, center = torch.std_mean(x, dim=0)
    return (x - center) / spread


def _standardized(x):
    spread, center = torch.std_mean(x := x.double(), dim=0)
    return (x - center) / spread, spread


def plain_linear(x, y):
    (z, spread), y = _standardized(x), y.double()
    return torch.linalg.solve(z.T @ z, z.T @ (y - y.mean())) / spread


def plain_logistic(x, y):
    (z, spread), y = _standardized(x), y.double()
    z = torch.column_stack([torch.ones_like(y), z])
    theta = z.new_zeros(z.shape[1])
    for _ in range(50):
        mean = torch.sigmoid(z @ theta)
        step = torch.linalg.solve(z.T @ (z * (mean * (1 - mean))[:, None]), z.T @ (y - mean))
        theta += step
        if step.abs().max() < 1e-8:
            break
    return theta[1:] / spread


def our_slopes(x, y):
    return scaleback.fit(x, y).predictor.equation.coefficients


def our_zscore(x, y):
    return scaleback.fit_scaling(x).transform(x)


JOBS = {
    "linear": (our_slopes, plain_linear),
    "logistic": (our_slopes, plain_logistic),
    "z-score": (our_zscore, plain_zscore),
}


def make(job, shape, dtype, device="cuda"):
    x = torch.randn(shape, dtype=dtype, device=device).add_(3)
    slopes = torch.randn(shape[1], dtype=dtype, device=device) / shape[1] ** 0.5
    eta = x @ slopes - 3 * slopes.sum()
    if job == "logistic":
        return x, torch.bernoulli(torch.sigmoid(eta))
    return x, eta + torch.randn_like(eta)


def measure(call):
    """The least of five warm times in ms, the MiB held beyond input and result, and an answer."""
    answer, times = torch.from_dlpack(call())[:1000].cpu().double(), []
    for _ in range(5):
        result = None
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        result = call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del result
    return 1e3 * min(times), extra / 2**20, answer


def run(seed, only=""):
    if not torch.cuda.is_available():
        raise SystemExit("The gpu part needs an NVIDIA GPU that torch can use.")
    inputs = {"torch": lambda tensor: tensor}
    if find_spec("cupy"):
        import cupy

        inputs["CuPy"] = cupy.from_dlpack
    torch.manual_seed(seed)
    print(
        f"\n{torch.cuda.get_device_name()}, in milliseconds. MiB are those that torch allocates.\n"
    )
    print("| Job | Table | Input | scaleback | Plain torch | Speed-up | Target | Extra MiB |")
    print("|---" * 8 + "|")
    for job, shape, dtype in product(JOBS, SHAPES, ("float64", "float32")):
        table = f"{shape[0]:,} × {shape[1]} {dtype}"
        if not re.search(only, f"{job} {table}"):
            continue
        (ours, plain), target = JOBS[job], TARGETS[job][SHAPES.index(shape)]
        x, y = make(job, shape, getattr(torch, dtype))
        theirs, _, expected = measure(partial(plain, x, y))
        tolerance = 1e-4 if (job, dtype) == ("z-score", "float32") else 1e-7
        for name, convert in inputs.items():
            taken, extra, answer = measure(partial(ours, convert(x), convert(y)))
            torch.testing.assert_close(answer, expected, rtol=tolerance, atol=tolerance)
            figures = (
                f"{taken:.1f} | {theirs:.1f} | {theirs / taken:.2f}× | {target}× | {extra:.0f}"
            )
            print(f"| {job} | {table} | {name} | {figures} |", flush=True)
