"""Tests for poor mixing: high autocorrelation, and chains that differ in level or in variance.

The effect-size conditions below only suppress alarms. They separate poor mixing from a burn-in or an outlier,
and benchmarks/diagnose_calibration.py measures the false alarm rate that results.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtr

from auditor.convergence import ar1_null_model, evidence
from auditor.convergence.ar1_null_model import Window
from auditor.convergence.evidence import Verdict
from auditor.convergence.series_batch import MIN_BURN_IN, MIN_POINT_COUNT, BatchTestResult, SeriesBatch
from auditor.convergence.stationarity_tests import MIN_CHANGE_POINT_ITERATIONS

# An outlier causes two long steps, and the median of this many steps ignores up to three.
_MIN_STEP_COUNT = 7
# A chain's variance is unequal if its typical step is this multiple of the median chain's, or of the lowest.
_MIN_RATIO_TO_MEDIAN, _MIN_RATIO_TO_LOWEST = 5, 20
# Autocorrelation inflates the variance of a mean by (1 + ρ) / (1 − ρ): 2.6 at the null limit, rounded up.
_MEAN_VARIANCE_INFLATION = 3
# Summaries of a few cells have heavy tails, so the t distribution of a chain's last points is capped here.
_MAX_DEGREES_OF_FREEDOM = 10
# Autocorrelation is attributed to the burn-in if, in the last half, the variance between chains is below this
# fraction of the whole run's, or the autocorrelation is below this fraction of its limit.
_MERGED_VARIANCE_FRACTION, _DECAYED_AUTOCORRELATION_FRACTION = 0.1, 0.8


def run_tests(batch: SeriesBatch) -> Iterator[BatchTestResult]:
    """Run every test for which `batch` has enough iterations and chains."""
    if len(batch.iterations) < MIN_POINT_COUNT:
        return
    yield from _test_autocorrelation(batch)
    if len(batch.chains) == 1:
        return
    yield _test_separation(batch)
    if batch.exceeds_burn_in and len(batch.iterations) >= MIN_CHANGE_POINT_ITERATIONS:
        yield _test_late_separation(batch)
        if len(batch.step_sizes) >= 2 * _MIN_STEP_COUNT:
            yield _test_unequal_variance(batch)


def _test_unequal_variance(batch: SeriesBatch) -> BatchTestResult:
    """Test whether one chain has much larger or smaller steps than the others in the last third."""
    window = batch.step_sizes.select_last(max(len(batch.step_sizes) // 3, _MIN_STEP_COUNT))
    steps = np.median(window.values, axis=2) ** 2
    median, lowest, highest = np.median(steps, axis=1), steps.min(axis=1), steps.max(axis=1)
    is_unequal = (lowest > 0) & (
        (highest > _MIN_RATIO_TO_MEDIAN * median) | (highest > _MIN_RATIO_TO_LOWEST * lowest)
    )

    def describe_steps(series: int) -> str:
        lowest_chain, highest_chain = (
            batch.chains[steps[series].argmin()],
            batch.chains[steps[series].argmax()],
        )
        scale = np.ptp(batch.values[series])
        return (
            f"differs in variability from iteration {window.iterations[0]} on: a typical step is "
            f"{lowest[series] * scale:.3g} in chain {lowest_chain} and "
            f"{highest[series] * scale:.3g} in chain {highest_chain}"
        )

    p_values = np.where(is_unequal, window.test_chain_effect(), 1)
    return BatchTestResult(evidence.UNEQUAL_VARIANCE, Verdict.SEPARATED, p_values, describe_steps)


def _test_separation(batch: SeriesBatch) -> BatchTestResult:
    """Test the last half, for a late difference, and the last four fifths, for a small constant one."""
    lengths = {max(length, MIN_BURN_IN) for length in (len(batch.last_half), len(batch.window) * 4 // 5)}
    windows = [batch.window.select_last(length) for length in sorted(lengths)]
    p_values = np.array([window.test_chain_effect() for window in windows])

    def describe_series(series: int) -> str:
        return _describe_separation(batch, series, windows[p_values[:, series].argmin()].iterations[0])

    corrected_p_values = p_values.min(axis=0) * len(windows)
    return BatchTestResult(evidence.SEPARATION, Verdict.SEPARATED, corrected_p_values, describe_series)


def _test_late_separation(batch: SeriesBatch) -> BatchTestResult:
    """Test whether all the last points of one chain lie outside the distribution of the other chains."""
    window = batch.last_half
    other_count = window.chain_count - 1
    means, mean_squares = window.values.mean(axis=2), (window.values**2).mean(axis=2)
    other_means = (means.sum(axis=1, keepdims=True) - means) / other_count
    other_mean_squares = (mean_squares.sum(axis=1, keepdims=True) - mean_squares) / other_count
    other_variances = np.maximum(other_mean_squares - other_means**2, 0) + window.tie_variance[:, np.newaxis]
    # Two block means suffice, because each covers at least two iterations.
    tail = window.select_last(MIN_POINT_COUNT if len(batch.window) == len(batch.iterations) else 2)
    offsets = tail.values - other_means[..., np.newaxis]
    smallest_offsets = np.maximum(offsets.min(axis=2), -offsets.max(axis=2))
    t_statistics = (smallest_offsets / np.sqrt(other_variances)).max(axis=1)
    degrees_of_freedom = min(other_count * len(window) / _MEAN_VARIANCE_INFLATION, _MAX_DEGREES_OF_FREEDOM)
    return BatchTestResult(
        evidence.LATE_SEPARATION,
        Verdict.SEPARATED,
        2 * stdtr(degrees_of_freedom, -t_statistics),
        lambda series: _describe_separation(batch, series, tail.iterations[0]),
    )


def _test_autocorrelation(batch: SeriesBatch) -> Iterator[BatchTestResult]:
    """Test the autocorrelation of the chains' deviations from their mean.

    The verdict is "slow" if it remains after centring each chain, and "separated" otherwise.
    """
    window = batch.window.select_last(len(batch.window) - 1)
    if len(window) < MIN_POINT_COUNT:
        return
    lag = ar1_null_model.compute_mean_spacing(window.iterations)
    limit = max(
        ar1_null_model.compute_autocorrelation_limit(batch.window.iterations) ** lag,
        ar1_null_model.MAX_NULL_AUTOCORRELATION,
    )
    whole, late = _AutocorrelationEstimate(window, limit), _AutocorrelationEstimate(batch.last_half, limit)
    is_burn_in = (late.variances < _MERGED_VARIANCE_FRACTION * whole.variances) | (
        late.values < _DECAYED_AUTOCORRELATION_FRACTION * limit
    )
    p_values = np.where(is_burn_in, np.maximum(late.p_values, whole.p_values), whole.p_values)
    within_chains = ar1_null_model.estimate_within_chain_autocorrelation(window.values)
    is_slow = (within_chains > limit) | (window.chain_count == 1)

    def describe_autocorrelation(series: int) -> str:
        return (
            f"mixes slowly: autocorrelation {whole.values[series]:.2f} at lag {lag:.3g}, "
            f"where the limit for a run of this length is {limit:.2f}"
        )

    test = evidence.AUTOCORRELATION
    yield BatchTestResult(test, Verdict.SLOW, np.where(is_slow, p_values, 1), describe_autocorrelation)
    yield BatchTestResult(
        test,
        Verdict.SEPARATED,
        np.where(is_slow, 1, p_values),
        lambda series: _describe_separation(batch, series, batch.last_half.iterations[0]),
    )


class _AutocorrelationEstimate:
    """The lag-1 autocorrelation of the chain deviations, and its one-sided p-value against `limit`."""

    def __init__(self, window: Window, limit: float) -> None:
        deviations = ar1_null_model.compute_chain_deviations(window.values)
        pair_count = ar1_null_model.count_lagged_pairs(deviations)
        self.values = ar1_null_model.compute_pooled_autocorrelation(deviations)
        self.variances = deviations.var(axis=(1, 2)) + window.tie_variance
        unexplained = np.maximum(1 - self.values**2, 0) + window.tie_variance / self.variances
        self.p_values = stdtr(pair_count, (limit - self.values) * np.sqrt(pair_count / unexplained))


def _describe_separation(batch: SeriesBatch, series: int, start: int) -> str:
    values = batch.get_values_from(series, start)
    means = values.mean(axis=1)
    low, high = means.argmin(), means.argmax()
    disjoint = ", and their ranges are disjoint" if values[low].max() < values[high].min() else ""
    return (
        f"averages {means[low]:.4g} in chain {batch.chains[low]} and {means[high]:.4g} in chain "
        f"{batch.chains[high]} from iteration {start} on: a gap of {means[high] - means[low]:.3g}{disjoint}"
    )
