"""The null model of a converged chain, and generalised least squares under it.

After its burn-in a converged series is stationary AR(1), with a correlation time that is a bounded fraction
of the run. Arrays are series × chain × iteration throughout.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import fdtrc, stdtr

from auditor.convergence.run import FloatArray, IntArray

# The largest null autocorrelation at a lag of one iteration, or of 1 / LAGS_PER_RUN of a longer run. It
# leaves (1 - 0.45) / (1 + 0.45) × 16, or 6, effective draws in a chain. benchmarks/diagnose_calibration.py
# measures the resulting false alarm rate.
MAX_NULL_AUTOCORRELATION = 0.45
LAGS_PER_RUN = 16
# Real chains have a weak long-range correlation that lag 1 does not show, so independence is never assumed.
_MIN_NULL_AUTOCORRELATION = 0.25
# A long run is reduced to between this many block means and twice as many.
_MIN_BLOCK_COUNT = 20
# Variance below this, in a series scaled to a range of 1, is rounding error.
_NEGLIGIBLE_VARIANCE = 1e-24


@dataclass(frozen=True, eq=False)
class Window:
    """A range of iterations of several series, with the null model's parameters for each series."""

    values: FloatArray
    iterations: IntArray
    # By series: the autocorrelation at lag 1, and a variance that is added to allow for ties.
    autocorrelation: FloatArray
    tie_variance: FloatArray

    @property
    def chain_count(self) -> int:
        return int(self.values.shape[1])

    def __len__(self) -> int:
        return len(self.iterations)

    def select_last(self, point_count: int) -> Self:
        start = max(len(self) - point_count, 0)
        return replace(self, values=self.values[..., start:], iterations=self.iterations[start:])

    def select_from(self, iteration: float) -> Self:
        return self.select_last(int(np.sum(self.iterations >= iteration)))

    def test_common_effects(self, regressors: FloatArray) -> FloatArray:
        """Return two-sided p-values, series × regressor, for each regressor's effect common to all chains."""
        intercept = self._compute_unit_intercept()
        residuals = _project_out(intercept, self._whiten_series(self.values))
        directions = _project_out(intercept, self._whiten_series(regressors[np.newaxis]))
        directions /= np.linalg.norm(directions, axis=2, keepdims=True)
        explained = np.einsum("st,skt->sk", residuals.sum(axis=1), directions) ** 2 / self.chain_count
        degrees_of_freedom = self.chain_count * (len(self) - 1) - 1
        unexplained = np.maximum(_sum_squares(residuals)[:, np.newaxis] - explained, 0)
        residual_variance = unexplained / degrees_of_freedom + self.tie_variance[:, np.newaxis]
        return np.asarray(2 * stdtr(degrees_of_freedom, -np.sqrt(explained / residual_variance)))

    def test_chain_effect(self) -> FloatArray:
        """Return the p-values of an F test that the chains have equal means."""
        intercept, whitened = self._compute_unit_intercept(), self._whiten_series(self.values)
        degrees_of_freedom = self.chain_count * (len(self) - 1)
        residual_variance = (
            _sum_squares(_project_out(intercept, whitened)) / degrees_of_freedom + self.tie_variance
        )
        between_variance = (whitened * intercept).sum(axis=2).var(axis=1, ddof=1)
        return np.asarray(
            fdtrc(self.chain_count - 1, degrees_of_freedom, between_variance / residual_variance)
        )

    def _whiten_series(self, values: FloatArray) -> FloatArray:
        """Apply the Prais-Winsten transformation, which makes AR(1) errors independent."""
        correlations = self.autocorrelation[:, np.newaxis, np.newaxis] ** np.diff(self.iterations)
        innovations = (values[..., 1:] - correlations * values[..., :-1]) / np.sqrt(1 - correlations**2)
        return np.concatenate(
            [np.broadcast_to(values[..., :1], (*innovations.shape[:2], 1)), innovations], axis=2
        )

    def _compute_unit_intercept(self) -> FloatArray:
        intercept = self._whiten_series(np.ones((1, 1, len(self))))
        return np.asarray(intercept / np.linalg.norm(intercept, axis=2, keepdims=True))


def fit_null_model(values: FloatArray, iterations: IntArray) -> Window:
    """Average `values` in blocks, and bound each series' autocorrelation by its estimate and by the null
    limit.

    The estimate omits the first fifth of the run as burn-in.
    """
    block_size = max(len(iterations) // _MIN_BLOCK_COUNT, 1)
    start = len(iterations) % block_size
    blocks = values[..., start:].reshape(*values.shape[:2], -1, block_size).mean(axis=3)
    block_starts = iterations[start::block_size]
    last_half = blocks[..., len(block_starts) // 2 - 1 :]
    tie_rate = np.mean(last_half[..., 1:] == last_half[..., :-1], axis=(1, 2))
    upper_bound = _estimate_autocorrelation_bound(blocks[..., len(block_starts) // 5 :]) ** (
        1 / compute_mean_spacing(block_starts)
    )
    return Window(
        values=blocks,
        iterations=block_starts,
        autocorrelation=np.minimum(upper_bound, compute_autocorrelation_limit(block_starts)),
        # A discrete summary can be constant by chance, which would make its residual variance zero.
        tie_variance=tie_rate**2 / 2 * last_half.var(axis=(1, 2)) + _NEGLIGIBLE_VARIANCE,
    )


def compute_mean_spacing(iterations: IntArray) -> float:
    return float(np.ptp(iterations)) / (len(iterations) - 1)


def compute_autocorrelation_limit(iterations: IntArray) -> float:
    """Return the largest lag-1 autocorrelation that the null model allows in a run of this length."""
    span = compute_mean_spacing(iterations) * len(iterations)
    return float(MAX_NULL_AUTOCORRELATION ** min(1, LAGS_PER_RUN / span))


def compute_chain_deviations(values: FloatArray) -> FloatArray:
    """Subtract each iteration's mean over chains. A single chain is centred on its own mean."""
    return np.asarray(values - values.mean(axis=1 if values.shape[1] > 1 else 2, keepdims=True))


def compute_pooled_autocorrelation(deviations: FloatArray) -> FloatArray:
    """Return the lag-1 autocorrelation about zero, pooled over chains."""
    earlier, later = deviations[..., :-1], deviations[..., 1:]
    variation = (_sum_squares(earlier) + _sum_squares(later)) / 2
    return np.asarray(np.einsum("sct,sct->s", earlier, later) / (variation + _NEGLIGIBLE_VARIANCE))


def count_lagged_pairs(values: FloatArray) -> int:
    """Return the degrees of freedom of the pooled autocorrelation of the chain deviations."""
    return int(max(values.shape[1] - 1, 1) * (values.shape[2] - 1))


def estimate_within_chain_autocorrelation(values: FloatArray) -> FloatArray:
    """Return the lag-1 autocorrelation net of common trends and chain means.

    Centring biases it by about -(1 + 2ρ) / n, which is removed at the null limit of ρ.
    """
    deviations = compute_chain_deviations(values)
    bias = -(1 + 2 * MAX_NULL_AUTOCORRELATION) / values.shape[2]
    return np.asarray(
        compute_pooled_autocorrelation(deviations - deviations.mean(axis=2, keepdims=True)) - bias
    )


def _estimate_autocorrelation_bound(values: FloatArray) -> FloatArray:
    """Return the within-chain autocorrelation plus two standard errors."""
    upper = estimate_within_chain_autocorrelation(values) + 2 / np.sqrt(count_lagged_pairs(values))
    return np.asarray(np.clip(upper, _MIN_NULL_AUTOCORRELATION, 1))


def _project_out(unit_vector: FloatArray, values: FloatArray) -> FloatArray:
    return np.asarray(values - (values * unit_vector).sum(axis=2, keepdims=True) * unit_vector)


def _sum_squares(values: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("sct,sct->s", values, values))
