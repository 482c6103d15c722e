"""Run a function over items on every core, and hand the results back in order."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.Lock()
_holders = 0
_limit: Any = None
_worker = threading.local()


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on all cores, with only a few items in flight so that memory stays flat."""
    if getattr(_worker, "inside", False):  # waiting on our own pool would deadlock
        yield from map(function, items)
        return
    window = 2 * cores()
    running: deque[Any] = deque()
    with one_blas_thread():
        try:
            for item in items:
                running.append(_start(function, item))
                if len(running) > window:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                if not future.cancel():
                    future.exception()  # let it finish before its input goes away


def _start(function: Callable[[Item], Result], item: Item) -> Any:
    """A future. Python closes every pool when the main thread ends, so later callers work alone."""
    try:
        return _pool().submit(function, item)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    from concurrent.futures import Future

    done: Future[Result] = Future()
    done.set_result(function(item))
    return done


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. The setting is global, so the last holder out restores it."""
    global _holders, _limit
    with _lock:
        if _holders == 0:
            _limit = _controller().limit(limits=1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.restore_original_limits()


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(cores(), "scaleback", lambda: setattr(_worker, "inside", True))


def _forget_threads() -> None:
    """A forked child has none of its parent's threads."""
    global _lock
    _lock = threading.Lock()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
