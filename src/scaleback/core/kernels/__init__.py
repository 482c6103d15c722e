"""The arithmetic done per row. `portable` defines each kernel; the others are faster twins."""

from types import ModuleType

import numpy as np

from scaleback.core.block import Block, is_sparse, namespace
from scaleback.core.kernels import portable


def kernels_for(block: Block) -> ModuleType:
    """Chosen from the table's kind and shape alone, so that digits repeat from run to run."""
    if not block.large or namespace(block.example) is not np:
        return portable
    if any(map(is_sparse, block.x)):
        from scaleback.core.kernels import compiled_sparse

        return compiled_sparse
    from scaleback.core.kernels import compiled

    return compiled
