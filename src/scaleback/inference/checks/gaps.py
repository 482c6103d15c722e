"""Whether the rows that gaps cost are like those that were fitted."""

import numpy as np

from scaleback.inference.checks.wording import amount, named
from scaleback.inference.evidence import Evidence
from scaleback.inference.findings import Check


def dropped_rows_differ(fit: Evidence) -> list[Check]:
    classes = fit.family.classes
    if not np.ndim(fit.lost_sums) or fit.lost_rows < 0.01 * fit.rows or len(classes or "") > 2:
        return []
    weight, total, squares = fit.lost_sums
    means, counts = total / weight, weight * weight / squares
    spread = np.full(len(means), fit.target_deviation)
    if classes:  # a few cases of a rare class are no proof
        spread = np.fmax(spread, np.sqrt(means * (1 - means)))
    apart = (means - fit.target_mean) / spread
    scores = np.nan_to_num(apart / np.sqrt(1 / counts + 1 / fit.rows)) * np.sign(apart[-1])
    if not (scores[-1] > 3 and abs(apart[-1]) > 0.15 and counts[-1] > 4.5):
        return []
    own = scores[:-2]
    worst = [j for j in np.argsort(-own)[:3] if own[j] >= min(3, own.max())]
    names = tuple(fit.features.columns[j].name for j in worst)
    if classes:
        contrast = (
            f"{fit.target} is {classes[1]} in {100 * means[-1]:.3g}% of them, against "
            f"{100 * fit.target_mean:.3g}% of the rest"
        )
    else:
        contrast = (
            f"their {fit.target} averages {amount(means[-1])}, against "
            f"{amount(fit.target_mean)} in the rest"
        )
    message = (
        f"The rows dropped for gaps, chiefly in {named(names)}, are not like the others: "
        f"{contrast}. The model may be wrong for such rows. --missing fill keeps them."
    )
    return [Check("dropped_rows_differ", names, message)]
