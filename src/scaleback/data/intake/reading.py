"""Read a table for a fit or a scaling: survey it, judge its columns, and make a `Dataset`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from scaleback.core.features import Column
from scaleback.data.dataset import Dataset, Progress, array_index
from scaleback.data.formats.chunks import LateColumn, Table
from scaleback.data.formats.frames import is_a, is_dask
from scaleback.data.formats.names import Finder, made_up_names
from scaleback.data.formats.opening import is_paths, open_table
from scaleback.data.intake.blocks import BadCells, FilePasses, FramePasses, Passes, Plan, Values
from scaleback.data.intake.roles import (
    USUAL_QUESTIONS,
    Choice,
    Judge,
    choose,
    is_ref,
    labels_of,
)
from scaleback.data.intake.scanning import Scan, scan_until_sure
from scaleback.data.values import survey as sv
from scaleback.data.values.cells import NO_GAPS, Cells, Gaps
from scaleback.data.values.columns import numpy_cells, pandas_cells, polars_cells
from scaleback.data.values.notation import Notation, is_numeric, marks_shown
from scaleback.errors import ScalebackError, UsageError
from scaleback.options import Options


@contextmanager
def read(
    data: Any, options: Options, y: Any, for_fit: bool, progress: Progress | None
) -> Iterator[Dataset]:
    if y is not None and options.target is not None:
        raise UsageError("Give the target either as y or by name, not both.")
    with ExitStack() as stack:
        passes: Passes
        if is_dask(data) or (options.cluster and is_paths(data)):
            from scaleback.data.cluster.remote import open_remote

            table, passes, options, y = stack.enter_context(open_remote(data, options, y))
        else:
            table = stack.enter_context(open_table(data, options))
            if table.in_memory:
                passes = FramePasses(table)
            else:
                passes = stack.enter_context(closing(FilePasses(table, progress)))
        while True:
            try:
                dataset = _dataset(table, passes, options, y, for_fit)
                break
            except LateColumn as late:
                table.reveal(late)
        yield dataset


def _names(table: Table, options: Options, wants_target: bool) -> Sequence[str]:
    """Without a header the target is `y`, wherever it stands. A scaling calls the last so too."""
    if table.named or (not wants_target and (table.in_memory or table.width == 1)):
        return table.names
    names = made_up_names(table.width, table.width - 1)
    if (
        wants_target
        and options.target is not None
        and Finder(names).named(str(options.target)) is None
    ):
        return made_up_names(table.width, Finder(names).find(options.target, "target"))
    return names


def _dataset(table: Table, passes: Passes, options: Options, y: Any, for_fit: bool) -> Dataset:
    wants_target = for_fit and y is None
    names = table.names if y is not None else _names(table, options, wants_target)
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
    target, labels = None, ()
    target_values: int | Values | None = choice.target
    if choice.target is not None:
        survey = scan.surveys[choice.target]
        columns[choice.target] = target = judge.target(choice.target, names[choice.target], survey)
        labels = labels_of(target, survey)
        _check_default_target(choice, scan, options)
    elif y is not None:
        target, labels, target_values = _target_apart(y, count, gaps, judge)
    weights: int | Values | None = choice.weights
    if choice.weights is not None:
        columns[choice.weights] = judge.weights(names[choice.weights], scan.surveys[choice.weights])
    elif options.weights is not None and not is_ref(options.weights):
        cells = _cells_of(options.weights, "weights", count, NO_GAPS)
        weights = cells.read(judge.weights("weights", cells.survey(USUAL_QUESTIONS)))[0]

    features, reasons = [], dict(choice.left_out)
    for index in choice.features:
        verdict = judge.feature(index, scan.surveys[index], numbers_only=not for_fit)
        if isinstance(verdict, str):
            reasons[index] = verdict
        else:
            columns[index] = verdict
            features.append(index)
    ignored = {names[index]: reasons[index] for index in sorted(reasons)}
    if not features:
        raise _nothing_to_use(ignored, for_fit)
    source, bad = passes.source(Plan(columns, features, target_values, weights), request, scan)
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
        (*judge.notes, *_notes_on_bad_cells(bad, names, notation)),
        locate,
    )


def _nothing_to_use(ignored: dict[str, str], for_fit: bool) -> ScalebackError:
    message = "No column is left to be a feature" if for_fit else "No column of numbers to scale"
    if not ignored:
        return ScalebackError(
            f"{message}: the table has no others. If it should, give its --delimiter."
        )
    reasons = "; ".join(f"{name!r} is {reason}" for name, reason in list(ignored.items())[:6])
    return ScalebackError(f"{message}: {reasons}. Choose columns with --features or --categorical.")


def _check_default_target(choice: Choice, scan: Scan, options: Options) -> None:
    """Stray cells right of a table don't make its target, but a full column there might."""
    assert choice.target is not None
    for index in choice.unnamed if options.target is None else ():
        survey = scan.surveys.get(index)
        is_full = survey and is_numeric(survey) and 2 * survey.count(*sv.FILLED) > survey.rows
        if index > choice.target and is_full:
            raise ScalebackError(
                f"The target is ambiguous, since the last column has no name. Choose it with "
                f"--target {index + 1}, or choose another, such as {choice.names[choice.target]!r}."
            )


def _target_apart(
    y: Any, count: int, gaps: Gaps, judge: Judge
) -> tuple[Column, tuple[Any, ...], Values]:
    own_name = getattr(y, "name", None)
    name = own_name if isinstance(own_name, str) and own_name.strip() else "y"
    cells = _cells_of(y, "y", count, gaps)
    survey = cells.survey(USUAL_QUESTIONS)
    notation = judge.notation._replace(delimiter=None, locate=array_index)
    target = Judge(judge.choice, judge.options, notation, judge.notes).target(None, name, survey)
    return target, labels_of(target, survey), cells.read(target)[0]


def _cells_of(values: Any, what: str, count: int, gaps: Gaps) -> Cells:
    if is_a(values, "pandas", "Series"):
        array = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
        cells = pandas_cells(array, gaps)
    elif is_a(values, "polars", "Series"):
        cells = polars_cells(values, gaps)
    else:
        try:
            array = np.asarray(values)
            if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
                array = np.asarray(values, dtype=object)  # keeps a NaN among labels a NaN
        except (ValueError, TypeError, RuntimeError) as error:
            raise ScalebackError(f"{what} must be one column of values: {error}") from error
        if array.ndim != 1 and array.shape[1:] != (1,):
            raise ScalebackError(
                f"{what} must be one column of values, not of shape {array.shape}."
            )
        cells = numpy_cells(array.reshape(-1), gaps)
    if cells.size != count:
        raise ScalebackError(f"The table has {count:,} rows, but {what} has {cells.size:,} values.")
    return cells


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
