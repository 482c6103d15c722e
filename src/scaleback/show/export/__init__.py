"""A model's equation in other languages, at full precision."""

from scaleback.errors import UsageError
from scaleback.model import Model
from scaleback.options import suggestion
from scaleback.show.export.excel import to_excel
from scaleback.show.export.latex import to_latex
from scaleback.show.export.python import to_python
from scaleback.show.export.sql import to_sql

_WRITERS = {"sql": to_sql, "excel": to_excel, "python": to_python, "latex": to_latex}


def export(model: Model, to: str) -> str:
    if not isinstance(to, str) or to not in _WRITERS:
        known = ", ".join(map(repr, _WRITERS))
        raise UsageError(f"An export is one of {known}, not {to!r}.{suggestion(str(to), _WRITERS)}")
    return _WRITERS[to](model)
