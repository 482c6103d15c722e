"""A progress bar on a terminal, for reads that last long enough to need one."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from scaleback.tables.dataset import Progress

_DELAY = 0.4


@contextmanager
def progress_bar(label: str, to_screen: bool = False) -> Iterator[Progress | None]:
    """There is none where the results are going `to_screen` as they come."""
    if not sys.stderr.isatty() or (to_screen and sys.stdout.isatty()):
        yield None
        return
    started = time.monotonic()
    shown: list[Any] = []
    with ExitStack() as stack:

        def advance(share: float | None) -> None:
            if not shown and time.monotonic() - started > _DELAY:
                from rich.console import Console
                from rich.progress import Progress as Bar

                bar = Bar(console=Console(stderr=True), transient=True, redirect_stdout=False)
                shown.extend([bar, bar.add_task(label, total=None if share is None else 1.0)])
                stack.enter_context(bar)
            if shown:
                shown[0].update(shown[1], completed=share)

        yield advance
