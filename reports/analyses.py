"""Measures from the papers' analyses."""

import numpy as np

from reports.errors import InputError

CALIBRATION_BINS = 10


def difficulty_inversion_score(confidence: np.ndarray, hard: np.ndarray) -> float:
    """The share of (easy, hard) pairs in which the hard example is not the more confident (Li et al. 2020, eq. 1-3).

    This is what the paper's prose and Figure 2 mean; its printed equations always give 1. A tie is no inversion, so
    compute confidences in float64. NaN where all examples are of one kind.
    """
    hard = np.asarray(hard, bool)
    of_easy, of_hard = np.sort(confidence[~hard]), confidence[hard]
    if not len(of_easy) or not len(of_hard):
        return float("nan")
    return 1 - float(np.searchsorted(of_easy, of_hard, side="left").sum()) / (len(of_easy) * len(of_hard))


def auroc(confidence: np.ndarray, hard: np.ndarray) -> float:
    """Of the confidence, for telling easy examples from hard ones: DIS, with a tie counted as half an inversion."""
    return (difficulty_inversion_score(confidence, hard) + 1 - difficulty_inversion_score(-confidence, hard)) / 2


def calibration_error(confidence: np.ndarray, wrong: np.ndarray) -> float:
    """The gap between confidence and accuracy within equal bins of confidence, weighted by their examples."""
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - ~np.asarray(wrong, bool))).sum() / len(confidence))


def elue_score(points: list[tuple[float, float]], reference: list[tuple[float, float]]) -> float:
    """The mean height of (FLOPs, score) points above a reference curve, interpolated linearly (Liu et al. 2022)."""
    (flops, scores), (curve_flops, curve_scores) = np.transpose(points), np.transpose(sorted(reference))
    low, high = curve_flops[0], curve_flops[-1]
    if len(outside := flops[(flops < low) | (flops > high)]):
        raise InputError(f"{outside[0]:g} FLOPs is outside the reference curve, which spans {low:g} to {high:g}.")
    return float(np.mean(scores - np.interp(flops, curve_flops, curve_scores)))
