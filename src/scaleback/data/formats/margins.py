"""Tell data rows from the rows around and among them: blanks, headers again, totals, notes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from scaleback.core.block import Floats, Indices
from scaleback.data.formats.chunks import Chunk, LateColumn, Lines, Skipped, skip_note
from scaleback.data.formats.headers import Row, is_comment, is_rule
from scaleback.data.formats.layout import Layout
from scaleback.data.formats.totals import Totals
from scaleback.data.values import spelling as sp
from scaleback.errors import ScalebackError

_MOST_FOOTER_ROWS = 100
_REPEATED = "a repeated header"
_TOTALS = (
    "totals?|sums?|summe|gesamt|gesamtsumme|insgesamt|totale|totaal|totalt|somme|suma|итого|всего"
    "|average|avg|mean|median|min|max|minimum|maximum|count|std|stdev|std dev|sd|mittelwert|moyenne"
    "|总和|汇总|共计|平均值?|均值|合計|総計|합계"
)
_ALWAYS_TOTALS = r"(?:sub|grand)[- ]?totals?|zwischensumme|sous-total|[小合总]\s*计"
_TOTAL = re.compile(rf"(?i)(?:{_TOTALS}|{_ALWAYS_TOTALS})\s*(?:\(.*\))?[:：.]?")
_MAYBE_TOTAL = re.compile(r"(?i).*(?:\btotals?\b|[合总]计).*")
_ROW_COUNT = re.compile(r"(?i)\(?\d+ (?:rows?|records?)\b.*")
_NOTE = re.compile(
    r"(?i)[*†©(（]|\[\d|(?:sources?|notes?|quelle|fuente|generated|exported|copyright|end of)\b"
    r"|注|备注|说明|.{0,2}来源|.*[:：]\s*\S"
)


@dataclass
class Margins:
    """Works through one chunk. It looks closely only at the few rows that could be odd."""

    frame: pl.DataFrame
    lines: Lines
    layout: Layout
    place: Callable[[int], str]
    fields: NDArray[np.int64] | None = None
    """How many cells each line had, where that is not the table's width for all of them."""
    dropped: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.columns = self.frame.get_columns()
        self.keep = np.ones(self.frame.height, dtype=bool)
        blank = self._rows_where(self.columns, _is_blank)
        self.keep[blank] = False
        self.blank = ~self.keep
        self.totals = Totals(self.frame, self.layout, self.keep)

    def data(
        self, name: str, blank_columns: frozenset[int], sums_above: Callable[[], Floats] | None
    ) -> Chunk:
        """The data rows. Only a part's last chunk has `sums_above`, its earlier chunks' sums."""
        self._drop_comments()
        self._drop_repeats()
        if self.layout.numeric:
            with np.errstate(all="ignore"):
                self._drop_subtotals()
                self._drop_footers(sums_above)
        self._refuse_other_tables()
        self._refuse_ragged(blank_columns)
        frame, lines = self.frame, self.lines
        if not self.keep.all():
            frame, lines = frame.filter(pl.Series(self.keep)), np.asarray(lines)[self.keep]
        for position in blank_columns:
            if not _is_blank(frame.to_series(position)).all():
                raise LateColumn(name, position)
        kinds: dict[str, list[int]] = {}
        for row, what in sorted(self.dropped.items()):
            kinds.setdefault(what, []).append(row)
        skipped = (Skipped(what, int(self.lines[at[0]]), len(at)) for what, at in kinds.items())
        return Chunk(frame, lines, tuple(skipped))

    def _drop(self, row: int, what: str) -> None:
        if self.keep[row]:
            self.keep[row], self.dropped[int(row)] = False, what

    def _rows_where(
        self, columns: Sequence[pl.Series], test: Callable[[pl.Series], pl.Series]
    ) -> Indices:
        """The kept rows where every column passes. Number columns go first, being quickest."""
        rows = None
        for column in sorted(columns, key=lambda column: column.dtype == pl.String):
            passes = test(column if rows is None else column.gather(rows))
            if not passes.any():
                return np.empty(0, dtype=np.intp)
            found = passes.arg_true().to_numpy().astype(np.intp)
            rows = found if rows is None else rows[found]
        return np.empty(0, dtype=np.intp) if rows is None else rows[self.keep[rows]]

    def _cells(self, row: int) -> tuple[str, ...]:
        values = self.frame.row(int(row))[: None if self.fields is None else self.fields[row]]
        return tuple(
            sp.number_name(v)
            if isinstance(v, float)
            else str("" if v is None else v).strip(sp.PADDING)
            for v in values
        )

    def _drop_comments(self) -> None:
        first = self.columns[0]
        if first.dtype != pl.String:
            return
        for row in self._rows_where([first], lambda c: c.str.contains(r"^\s*(#|//|```|---|===)")):
            cells = self._cells(row)
            is_whole_line = len(cells) != self.layout.width or not any(cells[1:])
            is_remark = cells[0] == "#" or (is_comment(cells) and is_whole_line)
            is_struck_out = 0 in self.layout.numeric and re.match(r"#\s*-?\d", cells[0])
            if is_rule(cells) or is_struck_out or (is_remark and len(self.columns) > 1):
                self._drop(row, "a comment")

    def _drop_repeats(self) -> None:
        """Rows from above the data, met again where tables were pasted together."""
        for above in self.layout.above[-20:]:
            if len(above) == self.layout.width - 1 and self.fields is not None:
                above = (*above, "")
            padded = (above + ("",) * self.layout.width)[: self.layout.width]
            names = dict(zip(self.frame.columns, padded, strict=True))
            for row in self._rows_where(self.columns, lambda c: _equals(c, names[c.name])):  # noqa: B023
                self._drop(row, _REPEATED)

    def _label_column(self) -> pl.Series | None:
        at = next(at for at in range(self.layout.width + 1) if at not in self.layout.blank)
        return self.columns[at] if self.frame.dtypes[at : at + 1] == [pl.String] else None

    def _drop_subtotals(self) -> None:
        labels = self._label_column()
        if labels is None:
            return
        pattern = rf"(?i)^\s*(?:{_ALWAYS_TOTALS})[:：]?\s*$"
        for row in self._rows_where([labels], lambda column: column.str.contains(pattern)):
            self._drop(row, "a totals row")
        # "Total" may also be a level, as in "total loss", so these rows must add others up.
        rows = self._rows_where([labels], lambda c: c.str.contains(r"(?i)\btotal\b|\bsumme\b"))
        if len(rows) == 1 and _TOTAL.fullmatch(labels[int(rows[0])].strip()):
            are_totals = self.totals.dwarfs_the_rest(rows[0])
        else:
            are_totals = len(rows) > 0 and self.totals.add_up_groups(rows)
        for row in rows if are_totals else ():
            self._drop(row, "a totals row")

    def _drop_footers(self, sums_above: Callable[[], Floats] | None) -> None:
        """Below the last table, and below each one that another was pasted after."""
        seams = sorted(row for row, what in self.dropped.items() if what == _REPEATED)
        stops = seams if sums_above is None else [*seams, self.frame.height]
        for start, stop in zip([0, *seams], stops, strict=False):
            rows = start + np.flatnonzero(self.keep[start:stop])
            for row in rows[:0:-1][:_MOST_FOOTER_ROWS]:
                cells = self._cells(row)
                if self._is_labelled_total(row, cells):
                    self._drop(row, "a totals row")
                elif self._is_footnote(row, cells):
                    self._drop(row, "a footnote")
                elif self._is_bare_total(row, start, None) or (
                    stop == self.frame.height and self._is_bare_total(row, 0, sums_above)
                ):
                    self._drop(row, "a totals row")
                else:
                    break

    def _is_labelled_total(self, row: int, cells: tuple[str, ...]) -> bool:
        labels = [(at, c) for at, c in enumerate(cells) if sp.spelling_of(c).form == sp.WORD]
        if not labels or len(labels) > 2 or not _TOTAL.fullmatch(labels[0][1]):
            return False
        at, label = labels[0]
        if at in self.layout.numeric:
            return True
        # "Max" may be someone's name, and "Average" a grade, which the column would have before.
        above = self.columns[at].filter(pl.Series(self.keep)).head(int(self.keep[:row].sum()))
        is_plainly_total = label.lower() not in (
            "min",
            "max",
            "sd",
            "count",
        ) or self._follows_total(row)
        return is_plainly_total and len(labels) == 1 and not _equals(above, label).any()

    def _follows_total(self, row: int) -> bool:
        around = [self._cells(at) for at in (row - 1, row + 1) if 0 <= at < self.frame.height]
        return bool(self.blank[row - 1]) or any(
            map(_TOTAL.fullmatch, (c for r in around for c in r))
        )

    def _is_footnote(self, row: int, cells: tuple[str, ...]) -> bool:
        filled = [(at, cell) for at, cell in enumerate(cells) if cell]
        if not filled:
            return False
        forms = {at: sp.spelling_of(sp.tidy(cell)).form for at, cell in filled}
        (first, text), numeric = filled[0], self.layout.numeric
        numbers = sum(forms.get(at) in sp.NUMBER_FORMS for at in numeric)
        is_short = len(cells) < self.layout.width
        if len(filled) == 1 and _ROW_COUNT.fullmatch(text):
            return True
        if forms[first] != sp.WORD or re.search(r"\d[,;\t|]\d.*[,;\t|]\d", text):
            return False
        if is_comment(cells) or _NOTE.match(text) or text.endswith((":", "：")):
            stands_out = first in numeric or is_short or self.blank[row - 1] or not numbers
            return bool(stands_out and numbers <= 1) or len(cells) != self.layout.width
        if numbers:
            return (
                len(cells) != self.layout.width and 2 * numbers < len(numeric) and first in numeric
            )
        if len(cells) > self.layout.width or self.blank[row - 1]:
            return True
        is_sentence = len(text.split()) > 3 or (len(text) > 8 and not text.isascii())
        if len(filled) == 1 and len(self.columns) > 1:
            return first in numeric or is_sentence or (is_short and " " in text)
        return is_sentence and (is_short or first in numeric)

    def _is_bare_total(self, row: int, start: int, sums_above: Callable[[], Floats] | None) -> bool:
        cells, previous = self._cells(row), self._cells(np.flatnonzero(self.keep[:row])[-1])
        has_label = any(map(_MAYBE_TOTAL.fullmatch, cells))
        has_gap = any(above and not cell for above, cell in zip(previous, cells, strict=False))
        return self.totals.ends_with_total(range(start, row + 1), has_label, has_gap, sums_above)

    def _refuse_other_tables(self) -> None:
        """Another header over columns in another order would put numbers under wrong names."""
        numeric = [self.columns[at] for at in self.layout.numeric]
        if len(numeric) < 2 or any(column.dtype != pl.String for column in numeric):
            return
        names = {name.casefold() for name in self.layout.header or () if name}
        for row in self._rows_where(numeric, _is_wordy)[:1000]:
            cells = self._cells(row)
            words = {cell.casefold() for cell in cells if cell}
            is_set_apart = self.blank[row - 1] and len(words) == sum(map(bool, cells))
            if len(words & names) > 1 or (is_set_apart and self.keep[row + 1 :].any()):
                raise ScalebackError(
                    f"Another table seems to start at {self.place(int(self.lines[row]))}, with "
                    f"the header {', '.join(cells)[:80]!r}. Save each table as a file of its own."
                )

    def _refuse_ragged(self, blank_columns: frozenset[int]) -> None:
        if self.fields is None:
            return
        width = self.layout.width
        needed = max(set(range(width)) - blank_columns, default=0) + 1
        odd = np.flatnonzero(self.keep & ((self.fields < needed) | (self.fields > width)))
        if len(odd):
            row, count = odd[0], self.fields[odd[0]]
            is_cut = count < needed and not self.keep[row + 1 :].any()
            raise ScalebackError(
                f"The file is {'truncated or ' * bool(is_cut)}ragged: "
                f"{self.place(int(self.lines[row]))} has {count} cell{'s' * int(count != 1)} where "
                f"the table has {needed}. Mend that line, put cells that hold the delimiter in "
                "quotes, or name the delimiter with --delimiter."
            )


def _is_blank(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.is_null()
    return (column.str.strip_chars(sp.PADDING) == "").fill_null(True)


def _is_wordy(column: pl.Series) -> pl.Series:
    text = column.str.strip_chars(sp.PADDING)
    return text.str.contains(r"^\p{L}") & ~text.str.to_lowercase().is_in(list(sp.GAPS))


def _equals(column: pl.Series, text: str) -> pl.Series:
    if not text:
        return _is_blank(column)
    if column.dtype == pl.String:
        return column.str.contains(rf"(?i)^[\s\x{{feff}}]*{pl.escape_regex(text[:200])}\s*$")
    is_number = column.dtype.is_numeric() and text.isascii() and text.isdigit()
    return column == float(text) if is_number else column.clear().is_null()


def notes_on_top(layout: Layout, rows: Sequence[Row], place: Callable[[int], str]) -> list[str]:
    """Sentences on the filled rows above the data, other than the header."""
    header = layout.start if layout.header_row is None else layout.header_row
    filled = [at for at in range(layout.start) if "".join(rows[at]).strip(sp.PADDING + "-:=")]
    kinds = {
        "a title or comment": [at for at in filled if at < header],
        "a second header row": [at for at in filled if at > header],
    }
    return [skip_note(what, place(at[0]), len(at)) for what, at in kinds.items() if at]
