"""Where scores lie inside the bins of a released histogram, which the counts don't say. This is post-processing."""

import numpy as np
from scipy.special import expit, ndtri

from hushfit.table_model.encoding import Floats
from hushfit.table_model.score_histogram import ScoreHistogram

_POINTS_IN_A_BIN = 100
# Signs of a lump: a bin's log slope far from either neighbour's, or below their mean, as rows with one score make it,
# or a tenth of its made-up rows in a small part of its width.
_STEEPEST_STEP = 0.3
_DEEPEST_DIP = 0.1
_NARROWEST_TENTH = 0.03


def guessed_chances(histogram: ScoreHistogram, rows: Floats) -> Floats:
    """Evenly spaced quantiles of the probabilities in each bin, a line for each, as guessed from the bins' `rows`.

    Against the normal quantile of their rank, most scores lie on a gentle curve, so a straight line between two cuts
    is a close guess. Where the counts or the made-up rows show lumps, and in the two open bins at the ends, the guess
    is the made-up rows instead. A lump can hide from both, so no interval may rest on this.
    """
    levels = (np.arange(_POINTS_IN_A_BIN) + 0.5) / _POINTS_IN_A_BIN
    scores = np.quantile(histogram.inside, levels, axis=1).T
    cuts = np.array(histogram.cuts)
    if len(cuts) > 1 and np.diff(cuts).all():
        rows = rows + 1  # An empty bin would have no slope.
        ranks = np.append(0, np.cumsum(rows)) / rows.sum()
        at_cuts = ndtri(ranks[1:-1])
        lines = np.interp(ndtri(ranks[:-1, None] + np.diff(ranks)[:, None] * levels), at_cuts, cuts)
        smooth = np.pad(_are_smooth(histogram, rows[1:-1], np.diff(cuts) / np.diff(at_cuts)), 1)
        scores = np.where(smooth[:, None], lines, scores)
    return expit(scores).clip(1e-12, 1 - 1e-12)


def _are_smooth(histogram: ScoreHistogram, rows: Floats, slopes: Floats) -> np.ndarray:
    """Which of the bins between two cuts show no sign of a lump, beyond what noise and sampling account for."""
    if len(rows) < 2:
        return np.zeros(len(rows), bool)
    variances = (2 * histogram.deviation**2 + rows * histogram.rows_per_unit) / rows**2
    steps = np.diff(np.log(slopes))
    is_gentle = steps**2 < _STEEPEST_STEP**2 + 2 * (variances[1:] + variances[:-1])
    smooth = np.append(True, is_gentle) & np.append(is_gentle, True)
    dip_variances = variances[1:-1] + (variances[2:] + variances[:-2]) / 4
    smooth[1:-1] &= np.diff(steps) / 2 < np.sqrt(_DEEPEST_DIP**2 + dip_variances)
    tenths = np.diff(histogram.inside[1:-1]).min(axis=1) / np.diff(histogram.cuts)
    return smooth & (tenths > _NARROWEST_TENTH)
