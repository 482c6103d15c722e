"""From what the user gave (paths, patterns, standard input, a frame) to a `Table`."""

import glob
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from scaleback.data.formats.chunks import Part, Table
from scaleback.data.formats.frames import Parquet, frame_part
from scaleback.data.formats.store import spool
from scaleback.data.formats.streams import TextFile, reading
from scaleback.errors import ScalebackError, UsageError
from scaleback.options import Options, suggestion

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Spooled(NamedTuple):
    """A copy of a stream that could be read only once, under the stream's own name."""

    path: str
    name: str

    def __fspath__(self) -> str:
        return self.path


def is_paths(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | list | tuple)


@contextmanager
def rereadable(data: Any) -> Iterator[Any]:
    """`data`, with standard input and pipes copied to temporary files, and patterns expanded."""
    if not is_paths(data):
        yield data
        return
    given = [data] if isinstance(data, str | os.PathLike) else data
    if not given or not all(isinstance(path, str | os.PathLike) for path in given):
        raise UsageError("Give a path, a list of paths or a data frame.")
    with ExitStack() as stack:
        yield [_kept(path, stack) for pattern in given for path in _expand(pattern)]


def _expand(pattern: Any) -> list[Any]:
    path = os.fsdecode(pattern)
    if path == "-" or os.path.exists(path):
        return [pattern]
    path = os.path.expanduser(path)
    if matches := [path] if os.path.exists(path) else sorted(glob.glob(path.replace("\0", ""))):
        return list(matches)
    folder, name = os.path.split(path)
    try:
        hint = suggestion(name, os.listdir(folder or "."))
    except (OSError, ValueError):
        hint = ""
    raise ScalebackError(f"There is no file {path}.{hint}")


def _kept(given: Any, stack: ExitStack) -> Spooled:
    if isinstance(given, Spooled):
        return given
    path = os.fsdecode(given)
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("Nothing is piped to standard input. Name a file in place of -.")
        with reading("standard input"):
            return Spooled(stack.enter_context(spool(sys.stdin.buffer)), "standard input")
    with reading(path):
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            raise ScalebackError(
                f"{path} is a folder. Name its files, as in {os.path.join(path, '*.csv')}."
            )
        if stat.S_ISREG(mode):
            return Spooled(os.path.abspath(path), path)
        with open(path, "rb") as stream:
            return Spooled(stack.enter_context(spool(stream)), path)


@contextmanager
def open_table(data: Any, options: Options) -> Iterator[Table]:
    with rereadable(data) as kept:
        parts = (
            [_open(file.path, file.name, options) for file in kept]
            if is_paths(kept)
            else [frame_part(kept)]
        )
        yield Table(parts, options)


def _open(path: str, name: str, options: Options) -> Part:
    """Files go by their first bytes, since suffixes often mislead."""
    with reading(name), open(path, "rb") as file:
        start = file.read(8)
    if start.startswith(_WORKBOOK_STARTS):
        from scaleback.data.formats.workbook import open_sheet

        return open_sheet(path, name, options)
    if start.startswith(b"PAR1") and not re.fullmatch(rb"[\t\n\r -~]{5,}", start):
        return Parquet(path, name)
    from scaleback.data.formats.delimited import Delimited

    return Delimited(TextFile(path, name, start.startswith(b"\x1f\x8b"), options.encoding), options)
