"""Back ends: `portable` works anywhere and is the specification; the others are faster twins."""

from functools import cache

import numpy as np

from scaleback.rows.backends import portable
from scaleback.rows.backends.coded import Coded
from scaleback.rows.backends.interface import Backend
from scaleback.rows.block import Block
from scaleback.rows.devices import is_sparse, namespace
from scaleback.rows.indicators import Indicators


@cache
def can_compile() -> bool:
    """Not if numba is switched off, or refuses to load beside a NumPy newer than it knows."""
    try:
        from numba import config
    except ImportError:
        return False
    return not config.DISABLE_JIT


def backend_for(block: Block) -> Backend:
    """Chosen from the table's kind and shape alone, so that digits repeat from run to run."""
    if Indicators in map(type, block.x):
        return Coded(backend_for(block._replace(x=(np.empty(0),))))
    if not block.large or namespace(block.example) is not np or not can_compile():
        return portable
    if any(map(is_sparse, block.x)):
        from scaleback.rows.backends import compiled_sparse

        return compiled_sparse
    from scaleback.rows.backends import compiled

    return compiled
