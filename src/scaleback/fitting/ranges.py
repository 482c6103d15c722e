"""The extremes of the columns that a formula uses only inside terms, such as `log(area)`."""

from functools import partial

from scaleback.rows.block import Block, select_columns
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary, summarize
from scaleback.terms.features import Features


def hidden_ranges(features: Features, rows: Source) -> dict[str, list[float]]:
    """Their least and greatest values, by name. Most fits have no such column, and pay nothing."""
    if features.are_columns:
        return {}
    hidden = sorted(set(range(len(features.columns))) - {*features.plain, *features.categories})
    if not hidden:
        return {}
    own = rows.fold(partial(_summarize_columns, hidden), Summary.merge)
    ends = zip(hidden, own.low.tolist(), own.high.tolist(), strict=False)
    return {features.columns[j].name: [low, high] for j, low, high in ends}


def _summarize_columns(columns: list[int], block: Block) -> Summary:
    return summarize(Block(select_columns(block.x, columns), block.rows), diagonal=True)
