"""What a table calls its rows: an identifier column, a column of unique names, or an index."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from scaleback.tables.formats.chunks import Chunk, Request, Table
from scaleback.tables.formats.names import names_an_identifier
from scaleback.tables.values import spelling as sp
from scaleback.tables.values.cells import NO_GAPS

_SAMPLE_ROWS = 200


def row_names(
    table: Table, unused: list[int], ranges: list[range], rows: Sequence[int]
) -> list[str | None]:
    """`ranges` are the rows of each chunk. Only the chunks that hold one of `rows` are parsed."""
    names: dict[int, str] = {}
    wanted = {at: own for at, span in enumerate(ranges) if (own := [r for r in rows if r in span])}
    pieces = ((number, piece) for number, part in enumerate(table.parts) for piece in part.pieces())
    request = Request(unused, frozenset(unused), NO_GAPS)
    for at, (number, piece) in enumerate(islice(pieces, max(wanted, default=-1) + 1)):
        if at in wanted and (unused or table.in_memory):
            part, picked = table.parts[number], np.array(wanted[at]) - ranges[at].start
            chunk, _ = table.read(number, piece, request._replace(columns=()))
            if at == min(wanted):
                unused = _identifier(table, number, chunk, request)
            cells = table.cells(number, chunk.take(picked), request._replace(columns=unused))
            found = [own.text_at(row) for own in cells.values() for row in range(len(picked))]
            names.update(zip(wanted[at], found or part.index_labels(picked), strict=False))
    return [names.get(row) or None for row in rows]


def _identifier(table: Table, number: int, chunk: Chunk, request: Request) -> list[int]:
    """The column that names the rows, if there is one."""
    by_name = [i for i in request.columns if names_an_identifier(table.names[i])]
    if found := by_name or [i for i in request.columns if i in table.unnamed]:
        return found[:1]
    sample = chunk.take(np.arange(min(len(chunk.lines), _SAMPLE_ROWS)))
    return [
        index
        for index, cells in table.cells(number, sample, request).items()
        if len(cells.texts) == cells.size and sp.spelling_of(cells.text_at(0)).form == sp.WORD
    ][:1]
