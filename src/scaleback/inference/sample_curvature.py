"""The Hessian of a penalised fit, which its solver does not keep, from the sample of rows."""

import numpy as np

from scaleback.inference.evidence import Evidence
from scaleback.rows.backends.tiles import Shift, matrix
from scaleback.rows.devices import Floats, Indices, is_sparse

_MOST_SLOPES, _WIDEST = 400, 2000
_TRACE = 1e-6


def sample_curvature(
    fit: Evidence, active: Indices, among: Floats, curvatures: Floats, axes: Floats
) -> Floats | None:
    """In the `active` slopes along each axis of the classes, with the intercepts refitted.

    `among` is their Gram matrix, and `curvatures` the mean curvature along the `axes`. None where
    those two say it all, or where it would take long.
    """
    count, first = len(curvatures), int(fit.intercept)
    size = first + len(active)
    is_dear = count * len(active) > _MOST_SLOPES or fit.features.width > _WIDEST
    if fit.family.least_squares or is_dear or not (len(active) and fit.sample.size):
        return None
    rows, chances = _rooted_rows(fit, active)[:, 1 - first :], fit.row_terms.hessian_weight
    means = chances @ axes if fit.family.shape else np.zeros((len(rows), 1))
    chances = chances.reshape(len(rows), -1)
    found = np.empty((count, size, count, size))
    for a, b in zip(*np.triu_indices(count), strict=True):
        row_weights = chances @ (axes[:, a] * axes[:, b]) - means[:, a] * means[:, b]
        found[a, :, b] = found[b, :, a] = (rows.T * row_weights) @ rows
    if not np.isfinite(found).all():
        return None

    # Stretch the sample to the spread of all the rows. What it lacks, such as a rare level,
    # then has the mean curvature.
    whole = np.eye(size)
    whole[first:, first:] = among + 1e-9 * np.eye(len(active))
    lower = np.linalg.cholesky(whole)
    inverse = np.linalg.inv(lower)
    seen, ways = np.linalg.eigh(inverse @ (rows.T @ rows) @ inverse.T)
    stretch = lower @ (ways / np.sqrt(seen.clip(0) + _TRACE)) @ ways.T @ inverse
    for own in range(count):
        found[own, :, own] += _TRACE * curvatures[own] * whole
    found = (stretch @ found.transpose(0, 2, 1, 3) @ stretch.T).transpose(0, 2, 1, 3)
    slopes = found[:, first:, :, first:].reshape(count * len(active), -1)
    if fit.intercept:
        between = found[:, 0, :, 1:].reshape(count, -1)
        slopes = slopes - between.T @ np.linalg.solve(found[:, 0, :, 0], between)
    is_sound = np.isfinite(slopes).all() and np.linalg.eigvalsh(slopes)[0] > -1e-12
    return slopes if is_sound else None


def _rooted_rows(fit: Evidence, active: Indices) -> Floats:
    """Standardised, after a 1, and times the root of each row's share of the weight."""
    x, weights = fit.x, fit.sample.host_weights()
    pieces = map(fit.features.expand, fit.sample.split(fit.features.rows_at_a_time))
    each = (matrix(piece.x, piece.size, Shift(x.anchor))[:, active] for piece in pieces)
    rows = np.concatenate([own.toarray() if is_sparse(own) else own for own in each])
    rows = np.column_stack([np.ones(len(rows)), (rows - x.offset[active]) / x.size[active]])
    return np.asarray(rows * np.sqrt(weights / weights.sum())[:, None])
