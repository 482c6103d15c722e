"""The arithmetic done per row. `portable` defines each kernel; the others are faster twins."""

from functools import cache
from types import ModuleType

import numpy as np

from scaleback.core.block import Block, is_sparse, namespace
from scaleback.core.kernels import portable


@cache
def can_compile() -> bool:
    """Not if numba is switched off, or refuses to load beside a NumPy newer than it knows."""
    try:
        from numba import config
    except ImportError:
        return False
    return not config.DISABLE_JIT


def kernels_for(block: Block) -> ModuleType:
    """Chosen from the table's kind and shape alone, so that digits repeat from run to run."""
    if not block.large or namespace(block.example) is not np or not can_compile():
        return portable
    if any(map(is_sparse, block.x)):
        from scaleback.core.kernels import compiled_sparse

        return compiled_sparse
    from scaleback.core.kernels import compiled

    return compiled
