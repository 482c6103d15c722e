"""Read a table for a fit or a scaling: survey it, judge its columns, and make a `Dataset`."""

from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from scaleback.errors import ScalebackError, UsageError
from scaleback.options import Options
from scaleback.rows.devices import to_host
from scaleback.tables.dataset import Dataset, Progress, no_names
from scaleback.tables.formats.chunks import Table
from scaleback.tables.formats.frames import is_dask
from scaleback.tables.formats.names import Finder, made_up_names
from scaleback.tables.formats.opening import is_paths, open_table
from scaleback.tables.intake.blocks import BadCells, FilePasses, FramePasses, Passes, Plan, Values
from scaleback.tables.intake.roles import Choice, Judge, choose, labels_of
from scaleback.tables.intake.row_names import row_names
from scaleback.tables.intake.scanning import Scan, scan_until_sure
from scaleback.tables.values import survey as sv
from scaleback.tables.values.cells import Gaps
from scaleback.tables.values.notation import Notation, is_numeric, marks_shown
from scaleback.tables.vectors import Given, given_beside, vector_of
from scaleback.terms.column import Column


@contextmanager
def read(
    data: Any, options: Options, y: Any, for_fit: bool, progress: Progress | None
) -> Iterator[Dataset]:
    if y is not None and options.target is not None:
        raise UsageError("Give the target either as y or by name, not both.")
    given = given_beside(data, y, options)
    with ExitStack() as stack:
        passes: Passes
        if is_dask(data) or (options.cluster and is_paths(data)):
            from scaleback.tables.cluster.remote import open_remote

            table, passes, options, given = stack.enter_context(open_remote(data, options, given))
        else:
            table = stack.enter_context(open_table(data, options))
            if table.in_memory:
                passes = FramePasses(table)
            else:
                passes = stack.enter_context(closing(FilePasses(table, progress)))
        dataset = _dataset(table, passes, options, given, for_fit)
        if is_dask(data):
            from scaleback.tables.cluster.lazy import held_for

            dataset = stack.enter_context(held_for(options, dataset))
        yield dataset


def _names(table: Table, options: Options, wants_target: bool) -> Sequence[str]:
    """Without a header the target is `y`, wherever it stands. A scaling calls the last so too."""
    if table.named or (not wants_target and (table.in_memory or table.width == 1)):
        return table.names
    names = made_up_names(table.width, table.width - 1)
    if not wants_target or options.target is None:
        return names
    finder = Finder(names)
    is_a_name = finder.named(str(options.target)) is not None
    return names if is_a_name else made_up_names(table.width, finder.find(options.target, "target"))


def _dataset(
    table: Table, passes: Passes, options: Options, given: Given, for_fit: bool
) -> Dataset:
    wants_target = for_fit and "y" not in given
    names = table.names if "y" in given else _names(table, options, wants_target)
    index_columns = table.parts[0].index_columns
    choice = choose(names, table.unnamed, options, wants_target)
    gaps = Gaps.of(options.missing_value)
    scan, request = scan_until_sure(passes.scan, choice.questions(options), gaps, options.decimal)
    count = scan.ranges[-1].stop
    if not count:
        raise table.no_rows()
    locate = scan.locator(table, names)
    notation = Notation(
        options.decimal, table.delimiter, marks_shown(scan.surveys.values()), locate
    )
    judge = Judge(choice, options, notation, scan.notes(table))

    columns: dict[int, Column] = {}
    vectors = {field: vector_of(field, own, count, options) for field, own in given.items()}
    beside: dict[str, int | Values] = {field: to_host(own[2]) for field, own in vectors.items()}
    target, labels, _ = vectors.get("y", (None, (), None))
    if (at := choice.target) is not None:
        columns[at] = target = judge.target(at, names[at], scan.surveys[at])
        beside["y"], labels = at, labels_of(target, scan.surveys[at])
        _check_default_target(choice, table.unnamed - index_columns, scan, options)
    if (at := choice.weights) is not None:
        beside["weights"], columns[at] = at, judge.weights(names[at], scan.surveys[at])

    features, reasons = [], dict(choice.left_out)
    for index, verdict in judge.features(scan.surveys, numbers_only=not for_fit).items():
        if isinstance(verdict, str):
            reasons[index] = verdict
        else:
            columns[index] = verdict._replace(heading=_heading(table, index))
            features.append(index)
    ignored = {names[index]: reasons[index] for index in sorted(reasons.keys() - index_columns)}
    if not features:
        raise _nothing_to_use(ignored, for_fit)
    source, bad = passes.source(Plan(columns, features, beside), request, scan)
    is_local = isinstance(passes, FramePasses | FilePasses)
    return Dataset(
        source,
        tuple(columns[index] for index in features),
        target,
        labels,
        None if choice.weights is None else names[choice.weights],
        table.named,
        tuple(names),
        ignored,
        bad.rows,
        scan.skipped_rows,
        (*judge.notes, *_notes_on_bad_cells(bad, names, notation)),
        locate,
        partial(row_names, table, sorted(reasons), scan.ranges) if is_local else no_names,
    )


def _heading(table: Table, index: int) -> str | None:
    """The table's own spelling of a tidied name, unless an earlier column has it too."""
    own = table.header
    differs = own and own[index].strip() and own[index] != table.names[index]
    return own[index] if own and differs and own.index(own[index]) == index else None


def _nothing_to_use(ignored: dict[str, str], for_fit: bool) -> ScalebackError:
    message = "No column is left to be a feature" if for_fit else "No column of numbers to scale"
    if not ignored:
        return ScalebackError(
            f"{message}: the table has no others. If it should, give its --delimiter."
        )
    reasons = "; ".join(f"{name!r} is {reason}" for name, reason in list(ignored.items())[:6])
    return ScalebackError(f"{message}: {reasons}. Choose columns with --features or --categorical.")


def _check_default_target(choice: Choice, unnamed: Set[int], scan: Scan, options: Options) -> None:
    """Stray cells right of a table don't make its target, but a full column there might."""
    assert choice.target is not None
    for index in unnamed if options.target is None else ():
        survey = scan.surveys.get(index)
        is_full = survey and is_numeric(survey) and 2 * survey.count(*sv.FILLED) > survey.rows
        if index > choice.target and is_full:
            raise ScalebackError(
                f"The target is ambiguous, since the last column has no name. Choose it with "
                f"--target {index + 1}, or choose another, such as {choice.names[choice.target]!r}."
            )


def _notes_on_bad_cells(bad: BadCells, names: Sequence[str], notation: Notation) -> list[str]:
    notes = []
    for index in sorted(bad.counts)[:8]:
        name, count, examples = names[index], bad.counts[index], bad.examples[index]
        shown = ", ".join(notation.quote(name, sv.Example(*example)) for example in examples)
        more = f" and {count - len(examples):,} more" if count > len(examples) else ""
        cells = "a bad cell" if count == 1 else f"{count:,} bad cells"
        notes.append(f"Column {name!r} has {cells}, read as missing: {shown}{more}.")
    if len(bad.counts) > 8:
        notes.append(f"{len(bad.counts) - 8:,} more columns have bad cells.")
    return notes
