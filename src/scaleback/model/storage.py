"""Saved models and scalings: JSON that mirrors the result's own fields. docs/format.md has it."""

import dataclasses
import hashlib
import json
import math
import types
import typing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.files import PathLike, replacing
from scaleback.model.model import Model
from scaleback.model.scaling import Scaling
from scaleback.rows.devices import Floats

FORMAT_VERSION = 1
_KINDS = {"scaleback model": Model, "scaleback scaling": Scaling}


def save(result: Model | Scaling, path: PathLike) -> None:
    content = _encode(result)
    kind = next(name for name, cls in _KINDS.items() if isinstance(result, cls))
    document = {"format": kind, "format_version": FORMAT_VERSION, "sha256": _digest(content)}
    text = json.dumps(document | {"content": content}, allow_nan=False, ensure_ascii=False)
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def load(path: PathLike) -> Any:
    """Open a saved `Model` or `Scaling`."""
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise ScalebackError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise _damaged(path, "it is not complete JSON") from None
    if not isinstance(document, dict) or str(document.get("format")) not in _KINDS:
        raise ScalebackError(f"{path} is not a saved model or scaling. Make one with --save.")
    version = document.get("format_version")
    if type(version) is int and version > FORMAT_VERSION:
        raise ScalebackError(
            f"{path} has format version {version}, newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade scaleback."
        )
    try:
        if version != FORMAT_VERSION or document["sha256"] != _digest(document["content"]):
            raise _damaged(path, "it has changed since it was saved")
        return _decode(_KINDS[document["format"]], document["content"])
    except (KeyError, TypeError, AttributeError, RecursionError):
        raise _damaged(path, "a part of it is missing") from None


def _damaged(path: PathLike, cause: str) -> ScalebackError:
    return ScalebackError(f"{path} is damaged: {cause}. Restore it, or fit and --save again.")


def _digest(content: Any) -> str:
    """Blind to layout, to the order of keys, and to whether 2 is written `2` or `2.0`."""
    values = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _fields(cls: Any) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [f.name for f in dataclasses.fields(cls) if f.metadata.get("saved", True)]
    return list(getattr(cls, "_fields", ()))


def _encode(value: Any) -> Any:
    if names := _fields(type(value)):
        return {name: _encode(getattr(value, name)) for name in names}
    if isinstance(value, np.ndarray):
        return np.where(np.isfinite(value), value, np.array(None)).tolist()
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # only as a spelling of "missing"
    return value.item() if isinstance(value, np.generic) else value


def _decode(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        return _decode(arguments[0], value)
    if kind == Floats:
        return np.array(value, dtype=np.float64)
    if origin in (list, tuple):
        return origin(_decode(arguments[0], item) for item in value)
    if names := _fields(kind):
        hints = _hints(kind)
        return kind(**{name: _decode(hints[name], value[name]) for name in names if name in value})
    return value


_hints = cache(typing.get_type_hints)
