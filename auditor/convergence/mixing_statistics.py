"""The standard mixing statistics, for many series at once. Arrays are series × chain × iteration."""

import numpy as np
from scipy.special import ndtri

from auditor.convergence.run import FloatArray


def compute_rhat_and_ess(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the rank-normalised split R-hat and the bulk effective sample size (Vehtari et al., 2021).

    R-hat is the larger of its bulk and folded forms, and needs two chains. Both need four iterations.
    """
    series_count, chain_count, length = values.shape
    undefined = np.full(series_count, np.nan)
    if length < 4:
        return undefined, undefined
    halves = np.concatenate([values[..., : length // 2], values[..., -(length // 2) :]], axis=1)
    pooled = halves.reshape(series_count, -1)
    scores = _compute_normal_scores(pooled).reshape(halves.shape)
    if chain_count < 2:
        return undefined, _compute_ess(scores)
    folded = np.abs(pooled - np.median(pooled, axis=1, keepdims=True))
    folded_scores = _compute_normal_scores(folded).reshape(halves.shape)
    return np.fmax(_compute_scale_reduction(scores), _compute_scale_reduction(folded_scores)), _compute_ess(
        scores
    )


def _compute_ess(values: FloatArray) -> FloatArray:
    """Return the effective sample size by Geyer's initial monotone sequence, or NaN for a constant series."""
    series_count, chain_count, length = values.shape
    chain_means = values.mean(axis=2, keepdims=True)
    # Zero padding to twice the length avoids circular correlation. A power of 2 is the fastest size.
    fft_length = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(values - chain_means, fft_length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    autocovariances = np.fft.irfft(power, fft_length)[:, :length] / length
    is_varying = np.ptp(values, axis=(1, 2)) > 0
    within = autocovariances[:, :1] * length / (length - 1)
    total = autocovariances[:, :1] + chain_means.var(axis=1, ddof=1)
    correlations = 1 - (within - autocovariances) / np.where(is_varying[:, np.newaxis], total, 1)
    correlations[:, 0] = 1

    # Sums of consecutive lags, up to the first that is not positive. The last lags have too few terms.
    pair_count = max((length - 3) // 2, 0) + 1
    pairs = correlations[:, : 2 * pair_count].reshape(series_count, pair_count, 2).sum(axis=2)
    is_summed = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    pair_sum = (np.minimum.accumulate(pairs[:, :-1], axis=1) * is_summed).sum(axis=1)
    rows, last_pair = np.arange(series_count), is_summed.sum(axis=1)
    last_even = correlations[rows, 2 * last_pair]
    remainder = np.where(pairs[rows, last_pair] >= 0, last_even, np.maximum(last_even, 0))
    draw_count = chain_count * length
    # The lower bound is that of Stan and ArviZ.
    correlation_time = np.maximum(2 * pair_sum - 1 + remainder, 1 / np.log10(draw_count))
    return np.asarray(np.where(is_varying, draw_count / correlation_time, np.nan))


def compute_autocorrelation(values: FloatArray) -> FloatArray:
    """Return the lag-1 autocorrelation within a chain, averaged over the chains that are not constant."""
    centred = values - values.mean(axis=2, keepdims=True)
    is_varying = np.ptp(values, axis=2) > 0
    lagged = np.einsum("sct,sct->sc", centred[..., 1:], centred[..., :-1])
    variation = np.einsum("sct,sct->sc", centred, centred)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.where(is_varying, lagged / variation, 0).sum(axis=1) / is_varying.sum(axis=1))


def _compute_normal_scores(rows: FloatArray) -> FloatArray:
    """Return Blom's scores of each row, with ties sharing their mean rank.

    `scipy.stats.rankdata` is not used, because importing it takes longer than computing all the verdicts.
    """
    row_length = rows.shape[1]
    order = np.argsort(rows, axis=1)
    ordered = np.take_along_axis(rows, order, axis=1)
    starts_tie = np.ones(rows.shape, dtype=bool)
    starts_tie[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(starts_tie)
    lengths = np.diff(starts, append=rows.size)
    # Mean ranks are whole or half numbers, so one table holds every score.
    score_table = ndtri((np.arange(2, 2 * row_length + 1) / 2 - 3 / 8) / (row_length + 1 / 4))
    sorted_scores = np.repeat(score_table[2 * (starts % row_length) + lengths - 1], lengths).reshape(
        rows.shape
    )
    scores = np.empty_like(rows)
    np.put_along_axis(scores, order, sorted_scores, axis=1)
    return scores


def _compute_scale_reduction(values: FloatArray) -> FloatArray:
    length = values.shape[2]
    between = values.mean(axis=2).var(axis=1, ddof=1)
    within = values.var(axis=2, ddof=1).mean(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.sqrt(between / within + (length - 1) / length))
