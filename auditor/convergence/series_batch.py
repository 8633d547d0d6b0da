"""Series that are tested together, the result of one test on them, and the start of their settled window."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from auditor.convergence.ar1_null_model import Window, compute_mean_spacing, fit_null_model
from auditor.convergence.evidence import ConvergenceTest, Evidence, Verdict
from auditor.convergence.run import BoolArray, FloatArray, IntArray

# Before this iteration, the default run length of R's mice, chains still depend on their starting values.
MIN_BURN_IN = 5
# The fewest points that leave a residual after fitting a line.
MIN_POINT_COUNT = 3
# Consecutive steps share a value, which gives their sizes about this correlation in white noise.
_STEP_SIZE_AUTOCORRELATION = 0.2
# An iteration is typical if the chains' mean and mean square are within this many standard errors. The limit
# of the mean square is higher because its distribution is skewed.
_MAX_MEAN_Z_SCORE, _MAX_MEAN_SQUARE_Z_SCORE = 2.5, 3


@dataclass(frozen=True, eq=False)
class SeriesBatch:
    """Series that share their chains and iterations. `values` is series × chain × iteration."""

    values: FloatArray
    chains: tuple[str, ...]
    iterations: IntArray

    @cached_property
    def scaled(self) -> FloatArray:
        """Each series scaled to a range of 1, so that no test depends on units or overflows."""
        shifted = self.values - self.values[:, :1, -1:]
        value_range = np.ptp(shifted, axis=(1, 2), keepdims=True)
        return np.asarray(shifted / np.where(value_range > 0, value_range, 1))

    @cached_property
    def window(self) -> Window:
        return fit_null_model(self.scaled, self.iterations)

    @cached_property
    def last_half(self) -> Window:
        window = self.window.select_from(self.interpolate_iteration(1 / 2))
        return window if len(window) >= MIN_POINT_COUNT else self.window.select_last(MIN_POINT_COUNT)

    @cached_property
    def step_sizes(self) -> Window:
        """The square root of each absolute step, which is close to normal even for heavy tails."""
        window = fit_null_model(np.sqrt(np.abs(np.diff(self.scaled, axis=2))), self.iterations[1:])
        autocorrelation = _STEP_SIZE_AUTOCORRELATION ** (1 / compute_mean_spacing(window.iterations))
        return replace(window, autocorrelation=np.full_like(window.autocorrelation, autocorrelation))

    @property
    def exceeds_burn_in(self) -> bool:
        return bool(np.sum(self.iterations >= MIN_BURN_IN) >= MIN_POINT_COUNT)

    def interpolate_iteration(self, fraction: float) -> float:
        """Return the iteration at `fraction` of the run."""
        return float(self.iterations[0] + fraction * np.ptp(self.iterations))

    def get_values_from(self, series: int, iteration: int) -> FloatArray:
        return np.asarray(self.values[series][:, self.iterations >= iteration])


@dataclass(frozen=True, eq=False)
class BatchTestResult:
    """A test's p-value for each series. `describe_series` builds the message for the series at an index."""

    test: ConvergenceTest
    verdict: Verdict
    p_values: FloatArray
    describe_series: Callable[[int], str]
    is_dominant: BoolArray | None = None

    def build_evidence(self, series: int, summary: str) -> Evidence:
        is_dominant = self.is_dominant is not None and bool(self.is_dominant[series])
        p_value, message = float(self.p_values[series]), self.describe_series(series)
        return Evidence(self.test, self.verdict, summary, p_value, message, is_dominant)


def find_settled_iterations(batch: SeriesBatch) -> IntArray:
    """Return, for each series, the first iteration from which the chains are typical of the last half."""
    is_late = batch.iterations >= max(batch.last_half.iterations[0], MIN_BURN_IN)
    reference = batch.scaled[..., is_late]
    spread = np.sqrt(reference.var(axis=(1, 2), ddof=1) + batch.window.tie_variance)
    z_scores = (batch.scaled - reference.mean(axis=(1, 2), keepdims=True)) / spread[:, np.newaxis, np.newaxis]
    chain_count = len(batch.chains)
    is_centred = np.abs(z_scores.mean(axis=1)) < _MAX_MEAN_Z_SCORE / np.sqrt(chain_count)
    is_concentrated = (z_scores**2).mean(axis=1) < 1 + _MAX_MEAN_SQUARE_Z_SCORE * np.sqrt(2 / chain_count)
    is_typical = (is_centred & is_concentrated) | is_late
    # Two consecutive iterations are required, because a chain may cross its final level during the burn-in.
    return np.asarray(batch.iterations[(is_typical[:, :-1] & is_typical[:, 1:]).argmax(axis=1)])
