"""The entry point: parse, run a command, and turn its outcome into an exit status."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from scaleback.cli.arguments import build_parser, join_negative_values
from scaleback.errors import ScalebackError, UsageError


def main(arguments: Sequence[str] | None = None) -> int:
    """0 is an answer, 1 no usable answer, 2 a wrong call."""
    try:
        words = join_negative_values(list(sys.argv[1:] if arguments is None else arguments))
        parsed = build_parser().parse_args(words)
        from scaleback.cli import commands

        getattr(commands, parsed.command)(parsed)
        sys.stdout.flush()
    except SystemExit as done:  # --help and --version
        return int(done.code or 0)
    except ScalebackError as error:
        return _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        return _fail(f"{error.filename or 'Input or output failed'}: {error.strerror or error}.", 1)
    except MemoryError:
        return _fail("Out of memory. Use fewer features or a lower --degree.", 1)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"scaleback: {message}", file=sys.stderr)
    return status


def run() -> NoReturn:
    """`main` as a whole process."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Unwind on a polite kill too, so that no half-written file stays behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make many objects and no garbage: collecting, then or at exit, only costs time.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)
