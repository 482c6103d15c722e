"""Whether a fit works from its features' Gram matrix, and whether it can fit in memory."""

from scaleback.errors import UsageError
from scaleback.options import MAX_FEATURES, Options
from scaleback.rows.source import Source
from scaleback.rows.wide import is_wide, refuse_beyond_memory
from scaleback.terms.features import Features

_WIDEST_SCREENED = 100_000


def goes_wide(table: Source, features: Features, options: Options, alone: bool) -> bool:
    """A batch that is not `alone` leaves only its Gram matrix behind, and so needs one."""
    penalised = alone and bool(options.ridge or options.lasso)
    if not alone and features.width > MAX_FEATURES:
        raise UsageError(f"A fit in batches may have {MAX_FEATURES:,} features. Fit all at once.")
    width, columns, folds = features.width, len(features.columns), options.fold_count
    if columns > _WIDEST_SCREENED and options.outliers != "off":
        raise UsageError(
            f"Rows are screened in up to {_WIDEST_SCREENED:,} columns, and there are {columns:,}. "
            "Use --outliers off."
        )
    wide = penalised and is_wide(table, columns, width)
    # Each fold keeps a summary, and the solver a few more of that size.
    numbers = width * (40 + 8 * folds if wide else width * (4 + folds))
    advice = "Use fewer features, or fewer --folds." if folds > 2 else "Use fewer features."
    refuse_beyond_memory(8 * numbers, f"A fit of {width:,} features", advice)
    return wide
