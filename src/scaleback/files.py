"""Atomic writes: a failed write leaves the old file as it was."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scaleback.errors import ScalebackError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that becomes `path` if all goes well."""
    given = Path(path)
    if given.exists() and not given.is_file() and not given.is_dir():
        yield given  # a pipe or device can't be replaced, and holds nothing to lose
        return
    final = given.resolve()  # write through a link rather than over it
    draft = final.with_name(f".{os.urandom(6).hex()}{given.suffix}")
    try:
        draft.touch(exist_ok=False)
        if final.is_file():
            draft.chmod(stat.S_IMODE(final.stat().st_mode))
        yield draft
        draft.replace(final)
    except OSError as error:
        raise ScalebackError(
            f"Cannot write {given}: {error.strerror or error}. Check the folder, its permissions "
            "and the free space."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()
