"""Tests for drift: a trend, a shift in level or variance, and movement that the chains have in common.

The effect-size conditions below only suppress alarms. They separate drift from a burn-in or an outlier, and
benchmarks/diagnose_calibration.py measures the false alarm rate that results.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc, stdtr

from auditor.convergence import evidence
from auditor.convergence.ar1_null_model import Window
from auditor.convergence.evidence import Verdict
from auditor.convergence.run import BoolArray, FloatArray, IntArray
from auditor.convergence.series_batch import MIN_BURN_IN, MIN_POINT_COUNT, BatchTestResult, SeriesBatch

# A change point needs a burn-in and two segments, each of the minimum length.
MIN_CHANGE_POINT_ITERATIONS = 3 * MIN_POINT_COUNT
# A change point within this fraction of the run is the end of the burn-in.
_BURN_IN_FRACTION = 1 / 3
# A trend is sustained if the last half keeps this fraction of its slope, and is significant at this level.
_SUSTAINED_SLOPE_FRACTION, _SUSTAINED_SLOPE_ALPHA = 0.75, 0.05
# A shift is abrupt if less than this fraction of it occurs before the change point. For a linear trend it is
# a quarter to a half, and for a decaying burn-in more.
_MAX_PRECEDING_FRACTION = 1 / 3
# A variance shift must at least double or halve the typical step.
_MIN_STEP_RATIO = 2
# Autocorrelation inflates a sample variance's own variance by (1 + ρ²) / (1 − ρ²): 1.5 at the null limit.
_VARIANCE_INFLATION = 1.5
# The variance of a median relative to that of a mean: π / 2 for normal values, rounded up.
_MEDIAN_VARIANCE_RATIO = 2
# Summaries of a few cells have heavy tails, so the t distribution of one iteration is capped here.
_MAX_JUMP_DEGREES_OF_FREEDOM = 15


def run_tests(batch: SeriesBatch) -> Iterator[BatchTestResult]:
    """Run every test for which `batch` has enough iterations and chains."""
    if not batch.exceeds_burn_in:
        return
    yield _test_trend(batch)
    if len(batch.iterations) >= MIN_CHANGE_POINT_ITERATIONS:
        yield _test_level_shift(batch)
        yield _test_variance_shift(batch)
        if len(batch.chains) > 1:
            yield from _test_cross_correlation(batch)


def _test_trend(batch: SeriesBatch) -> BatchTestResult:
    late = batch.last_half.select_from(MIN_BURN_IN)
    extended_start = min(max(batch.interpolate_iteration(1 / 4), MIN_BURN_IN), late.iterations[0])
    late_slopes, late_p_values = _fit_common_slope(late)
    slopes, extended_p_values = _fit_common_slope(batch.window.select_from(extended_start))
    # The longer window has more power, but is used only if the trend has not decayed as a burn-in does.
    is_sustained = (late_slopes * np.sign(slopes) > _SUSTAINED_SLOPE_FRACTION * np.abs(slopes)) & (
        late_p_values < _SUSTAINED_SLOPE_ALPHA
    )

    def describe_trend(series: int) -> str:
        means = batch.get_values_from(series, late.iterations[0]).mean(axis=0)
        iterations = batch.iterations[-len(means) :]
        slope = np.polyfit(iterations - iterations[0], means, 1)[0]
        return (
            f"still {'rises' if slope > 0 else 'falls'} by {abs(slope):.3g} an iteration "
            f"over iterations {iterations[0]} to {iterations[-1]}"
        )

    p_values = np.where(is_sustained, np.minimum(extended_p_values, late_p_values), late_p_values)
    chain_range = np.ptp(late.values.mean(axis=2), axis=1)
    exceeds_chain_range = np.abs(late_slopes) * np.ptp(late.iterations) > chain_range
    return BatchTestResult(evidence.TREND, Verdict.DRIFTING, p_values, describe_trend, exceeds_chain_range)


def _fit_common_slope(window: Window) -> tuple[FloatArray, FloatArray]:
    """Return the slope that the chains of each series share, and its p-value."""
    time = window.iterations - window.iterations.mean()
    slopes = window.values.mean(axis=1) @ time / (time @ time)
    return slopes, window.test_common_effects(time[np.newaxis])[:, 0]


def _test_cross_correlation(batch: SeriesBatch) -> Iterator[BatchTestResult]:
    """Test for oscillation and for a final jump common to the chains, on values not averaged in blocks."""
    start = max(batch.last_half.iterations[0], MIN_BURN_IN)
    values = batch.scaled[..., batch.iterations >= start]
    _, chain_count, length = values.shape
    centred = values - values.mean(axis=2, keepdims=True)
    effective_length = (length - 1) / _VARIANCE_INFLATION
    degrees_of_freedom = (chain_count - 1) * effective_length
    variance = centred.var(axis=1, ddof=1).mean(axis=1) * length / (length - 1) + batch.window.tie_variance
    f_statistics = chain_count * centred.mean(axis=1).var(axis=1, ddof=1) / variance
    oscillation_p_values = fdtrc(effective_length, degrees_of_freedom, f_statistics)
    # The median is robust to an outlier in one chain.
    jumps = np.median(values[..., -1] - values[..., :-1].mean(axis=2), axis=1)
    t_statistics = np.abs(jumps) / np.sqrt(_MEDIAN_VARIANCE_RATIO * variance / chain_count)
    jump_p_values = 2 * stdtr(min(degrees_of_freedom, _MAX_JUMP_DEGREES_OF_FREEDOM), -t_statistics)

    def describe_oscillation(_: int) -> str:
        return f"is correlated across chains from iteration {start} on, unlike independent, settled chains"

    def describe_jump(series: int) -> str:
        late = batch.get_values_from(series, start)
        before, after = late[:, :-1].mean(), late[:, -1].mean()
        return f"switches level in the last iteration, from {before:.4g} to {after:.4g}"

    # The factor 2 is the Bonferroni correction for the two tests.
    test = evidence.CROSS_CORRELATION
    yield BatchTestResult(test, Verdict.DRIFTING, 2 * oscillation_p_values, describe_oscillation)
    yield BatchTestResult(test, Verdict.DRIFTING, 2 * jump_p_values, describe_jump)


@dataclass(frozen=True, eq=False)
class _ChangePoint:
    """The most significant common change point of each series. The means are series × chain."""

    p_values: FloatArray
    iterations: IntArray
    means_before: FloatArray
    means_after: FloatArray
    is_abrupt: BoolArray


def _find_change_point(window: Window) -> _ChangePoint:
    indices = np.arange(len(window))
    candidates = indices[MIN_POINT_COUNT:-1]
    p_values = window.test_common_effects((indices >= candidates[:, np.newaxis]).astype(float))
    split = candidates[p_values.argmin(axis=1)]

    def compute_means(start: IntArray | int, stop: IntArray | int) -> FloatArray:
        mask = (indices >= np.reshape(start, (-1, 1, 1))) & (indices < np.reshape(stop, (-1, 1, 1)))
        return np.asarray((window.values * mask).sum(axis=2) / mask.sum(axis=2))

    before, after = compute_means(0, split), compute_means(split, len(window))
    shift = (after - before).mean(axis=1)
    preceding_shift = (compute_means(split // 2, split) - compute_means(0, split // 2)).mean(axis=1)
    return _ChangePoint(
        p_values=np.minimum(p_values.min(axis=1) * len(candidates), 1),
        iterations=window.iterations[split],
        means_before=before,
        means_after=after,
        is_abrupt=preceding_shift * np.sign(shift) < _MAX_PRECEDING_FRACTION * np.abs(shift),
    )


def _test_level_shift(batch: SeriesBatch) -> BatchTestResult:
    # The first sixth of the run, or at least two points, is omitted as burn-in.
    window = batch.window.select_last(len(batch.window) - max(2, len(batch.window) // 6))
    change = _find_change_point(window)
    shifts = change.means_after - change.means_before
    # An outlier in one chain shifts the mean over chains, but not their median.
    is_common = np.abs(np.median(shifts, axis=1)) > np.abs(shifts.mean(axis=1)) / 2
    is_late = change.iterations > batch.interpolate_iteration(_BURN_IN_FRACTION) + 1

    def describe_shift(series: int) -> str:
        after = batch.get_values_from(series, change.iterations[series])
        before = batch.get_values_from(series, window.iterations[0])[:, : -after.shape[1]]
        return (
            f"switches level near iteration {change.iterations[series]}, "
            f"from {before.mean():.4g} to {after.mean():.4g}"
        )

    p_values = np.where(is_common & change.is_abrupt & is_late, change.p_values, 1)
    return BatchTestResult(evidence.LEVEL_SHIFT, Verdict.DRIFTING, p_values, describe_shift)


def _test_variance_shift(batch: SeriesBatch) -> BatchTestResult:
    # The first sixth of the run is omitted as burn-in.
    change = _find_change_point(batch.step_sizes.select_last(len(batch.step_sizes) * 5 // 6))
    before, after = (np.median(means, axis=1) ** 2 for means in (change.means_before, change.means_after))
    is_late = change.iterations > batch.interpolate_iteration(_BURN_IN_FRACTION) + 1
    is_increase = (after > _MIN_STEP_RATIO * before) & is_late
    # Steps shrink as a burn-in ends, so a decrease counts only if it is abrupt and in the last half.
    is_in_last_half = change.iterations >= batch.interpolate_iteration(1 / 2)
    is_decrease = (before > _MIN_STEP_RATIO * after) & change.is_abrupt & is_in_last_half

    def describe_shift(series: int) -> str:
        scale = np.ptp(batch.values[series])
        return (
            f"changes in variability near iteration {change.iterations[series]}: a typical step "
            f"goes from {before[series] * scale:.3g} to {after[series] * scale:.3g}"
        )

    p_values = np.where(is_increase | is_decrease, change.p_values, 1)
    return BatchTestResult(evidence.VARIANCE_SHIFT, Verdict.DRIFTING, p_values, describe_shift)
