"""A source whose blocks live on Dask workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from scaleback.core.block import Block
from scaleback.core.source import Merge, Source, T, Visit, merge_all
from scaleback.core.threads import one_blas_thread

_FAN_IN = 8


@dataclass(frozen=True)
class DaskSource(Source):
    """Each pass is one graph on the caller's scheduler, whose results merge in a fixed tree.

    Tasks are pure, so Dask can run a lost one again and every row still counts once.
    """

    blocks: Sequence[Any]
    """`dask.delayed` objects that each give one `Block`."""
    count: int

    def try_fold(self, visit: Visit[T], merge: Merge[T]) -> T | None:
        import dask

        level = [dask.delayed(partial(_visit, visit))(block) for block in self.blocks]
        result: T | None = merged_in_tree(partial(merge_all, merge), level) if level else None
        return result


def merged_in_tree(merge: Callable[[list[Any]], Any], level: list[Any]) -> Any:
    """Compute delayed results, merging them on the workers a few at a time and in order."""
    import dask

    join = dask.delayed(merge)
    while len(level) > 1:
        level = [join(level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
    return level[0].compute()


def _visit(visit: Visit[T], block: Block) -> T | None:
    with one_blas_thread():
        return visit(block) if block.size else None
