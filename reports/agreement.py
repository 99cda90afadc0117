"""A drop in accuracy is how often two models differ, times the net share of those rows that the baseline wins.

Only the second factor needs labels, so unlabelled rows from the same source tell the first.
"""

import zlib
from dataclasses import dataclass

import numpy as np

FALSE_ALARM = 0.002
"""How often `difference` finds one between samples of the same source, at most."""
WORST_ROW = np.array([1, 0, 0, 0])


@dataclass(frozen=True)
class Agreement:
    """On how many unlabelled rows a candidate's answer is the baseline's, and on how many it is not."""

    same: int = 0
    differing: int = 0

    @property
    def rows(self) -> int:
        return self.same + self.differing


def tally(labels: np.ndarray, baseline: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """[4] the rows that the candidate loses, wins, gets wrong in another way, and answers as the baseline does."""
    differ = baseline != candidate
    lost, won = (differ & (baseline == labels)).sum(), (differ & (candidate == labels)).sum()
    return np.array([lost, won, differ.sum() - lost - won, (~differ).sum()])


def accuracy_drops(distinct: np.ndarray, repeats: np.ndarray, unlabelled: Agreement, draws: int) -> np.ndarray:
    """Draws of the true drop in points, as in `Comparison.plausible`, from two tallies.

    Unlabelled rows hold each text once. So they stand beside the distinct rows alone, and can't outweigh a loss on a
    text that recurs: where there are repeats, the one more row on which the candidate is wrong is such a text.
    """
    if repeats.any():
        repeats = repeats + WORST_ROW
    else:
        distinct = distinct + WORST_ROW
    shapes = np.array([*distinct, unlabelled.differing, unlabelled.same, *repeats], "<f8")
    weights = np.random.RandomState(zlib.crc32(shapes.tobytes())).standard_gamma(shapes[:, None], (len(shapes), draws))
    (lost, won, both_wrong, same), (more_differing, more_same), repeated = weights[:4], weights[4:6], weights[6:]
    differing = lost + won + both_wrong
    rate = (differing + more_differing) / (differing + more_differing + same + more_same)
    net_share = np.divide(lost - won, differing, out=np.ones(draws), where=differing > 0)
    total = differing + same
    return 100 * (total * rate * net_share + repeated[0] - repeated[1]) / (total + repeated.sum(0))


@dataclass(frozen=True, kw_only=True, eq=False)
class Profile:
    """What can be known of some rows without their labels."""

    lengths: np.ndarray
    confidences: np.ndarray
    answers: np.ndarray
    """[rows] like the confidences, the baseline's."""
    differing: np.ndarray
    """[candidates, rows] whether each gives another answer."""


def difference(scored: Profile, unlabelled: Profile) -> str:
    """What shows that the unlabelled rows are from another source, if anything does."""
    from scipy.stats import hypergeom, ks_2samp

    size, total = len(unlabelled.answers), len(unlabelled.answers) + len(scored.answers)
    classes = max(scored.answers.max(), unlabelled.answers.max()) + 1
    of_class, scored_of_class = (np.bincount(rows.answers, minlength=classes) for rows in (unlabelled, scored))
    by_class = hypergeom(total, of_class + scored_of_class, size)
    differing = unlabelled.differing.sum(1)
    by_candidate = hypergeom(total, differing + scored.differing.sum(1), size)
    p_values = {
        "their lengths differ": [ks_2samp(scored.lengths, unlabelled.lengths, method="asymp").pvalue],
        "the baseline's confidence differs": [
            ks_2samp(scored.confidences, unlabelled.confidences, method="asymp").pvalue
        ],
        "the shares of the classes differ": np.concatenate([by_class.cdf(of_class), by_class.sf(of_class - 1)]),
        "the models agree more often on them": by_candidate.cdf(differing),
    }
    for sign, values in p_values.items():
        if min(values) <= FALSE_ALARM / len(p_values) / len(values):  # Bonferroni's correction
            return sign
    return ""
