"""Ranks and proper scores of hidden values. `imputed` is imputation × cell, and `truth` is a vector."""

import numpy as np

from auditor.validation.arrays import FloatArray, IntArray


def count_ranks(truth: FloatArray, imputed: FloatArray, rng: np.random.Generator) -> IntArray:
    """Return the histogram of each true value's rank among its imputations, with ties broken at random."""
    ranks = (imputed < truth).sum(axis=0) + rng.integers((imputed == truth).sum(axis=0) + 1)
    return np.bincount(ranks, minlength=len(imputed) + 1)


def compute_scores(truth: FloatArray, imputed: FloatArray, is_categorical: bool) -> FloatArray:
    """Return each cell's CRPS or Brier score, by the estimator that is unbiased for any number of draws.

    Both are E d(X, truth) − E d(X, X′) / 2, for the absolute difference or the 0-1 distance as d.
    """
    count = len(imputed)
    ordered = np.sort(imputed, axis=0)
    positions = np.arange(count)[:, np.newaxis]
    if is_categorical:
        distance = (imputed != truth).mean(axis=0)
        # In sorted order, a draw differs from every draw before the start of its run of equal values.
        is_run_start = np.diff(ordered, axis=0, prepend=np.nan) != 0
        pair_sum = np.maximum.accumulate(positions * is_run_start, axis=0).sum(axis=0)
    else:
        distance = np.abs(imputed - truth).mean(axis=0)
        pair_sum = ((2 * positions - count + 1) * (ordered - truth)).sum(axis=0)
    scores: FloatArray = distance - pair_sum / (count * (count - 1))
    return scores


def compute_marginal_scores(observed: FloatArray, is_categorical: bool) -> FloatArray:
    """Return the score of each value in `observed` under the empirical distribution of the other values."""
    count = len(observed)
    levels, indices, counts = np.unique(observed, return_inverse=True, return_counts=True)
    if is_categorical:
        distance_sums = (count - counts[indices]).astype(float)
    else:
        levels = levels - observed.mean()
        distance_sums = (levels * (2 * counts.cumsum() - count) - 2 * (levels * counts).cumsum())[indices]
    other_pair_sums = distance_sums.sum() / 2 - distance_sums
    scores: FloatArray = (distance_sums - other_pair_sums / (count - 2)) / (count - 1)
    return scores
