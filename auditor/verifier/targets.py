"""The normalised target distribution of one record, on a finite support or on a grid over an interval."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from math import exp, inf, log, sqrt
from typing import Any

import numpy as np

from auditor.verifier import markov
from auditor.verifier.errors import InvalidTarget
from auditor.verifier.formatting import format_value
from auditor.verifier.model import RecordModel
from auditor.verifier.result import Array, Row
from auditor.verifier.support import FiniteSupport, Interval

# An event this improbable occurs less than once in 1,000 runs of a million draws, and is ignored.
NEGLIGIBLE_PROBABILITY = 1e-9
ZERO_TARGET_MESSAGE = (
    "The target is zero everywhere: `covariate` or `likelihood` is -inf at every value tried."
)
# Powers of ten at which to search for mass: dense at the magnitudes of ordinary data, sparse elsewhere.
_SEARCH_EXPONENTS = (
    -60,
    -30,
    -20,
    -14,
    -10,
    -7,
    -5,
    *np.arange(-4, 4, 0.25).tolist(),
    4,
    5,
    6,
    7,
    9,
    12,
    20,
    30,
)
_TAIL_PROBABILITIES = np.array([1e-7, 1e-5, 1e-3, 0.012])
# Ends the refinement of a target that is noisy or has very many discontinuities.
_MAX_GRID_POINTS = 6_000
_BIN_EDGES = np.array([0, 0.002, 0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.98, 0.998, 1])


class FiniteTarget:
    def __init__(self, model: RecordModel, levels: FiniteSupport) -> None:
        self.levels = levels
        self.terms = [model.compute_terms(value) for value in levels.values]
        totals = np.array([terms.total for terms in self.terms])
        if totals.max() == -inf:
            raise InvalidTarget(ZERO_TARGET_MESSAGE)
        self.probabilities = markov.normalize_log_weights(totals)
        self.typical_value = levels.values[int(totals.argmax())]

    def build_rows(self, actual: Array | None) -> tuple[Row, ...]:
        fractions = [None] * len(self.probabilities) if actual is None else actual.tolist()
        columns = zip(self.levels.values, self.terms, self.probabilities.tolist(), fractions, strict=True)
        return tuple(Row(value, *terms, expected, fraction) for value, terms, expected, fraction in columns)

    def draw_values(self, generator: np.random.Generator, count: int) -> list[Any]:
        return [
            self.levels.values[index]
            for index in generator.choice(len(self.probabilities), count, p=self.probabilities)
        ]

    def stratify_starts(self, fractions: Array) -> tuple[list[Any], Array]:
        """Return a start and an importance weight for each of the evenly spaced `fractions`."""
        counts = np.ceil(self.probabilities * len(fractions) * (self.probabilities > NEGLIGIBLE_PROBABILITY))
        allocation = counts / counts.sum()
        if (excess := counts.sum() - len(fractions)) < counts.max() / 2:
            counts[counts.argmax()] -= excess
            allocation = counts / len(fractions)
        indices = np.searchsorted(np.cumsum(allocation), fractions, "right").clip(
            max=np.flatnonzero(allocation)[-1]
        )
        return [self.levels.values[index] for index in indices], self.probabilities[indices] / allocation[
            indices
        ]

    def compute_positions(self, values: Sequence[Any]) -> Any:
        return self.assign_bins(values)

    def assign_bins(self, values: Sequence[Any]) -> Any:
        return np.array([self.levels.find_index(value) for value in values])

    def compute_cdf(self, values: Sequence[Any]) -> Any:
        return (np.cumsum(self.probabilities) - self.probabilities / 2)[self.assign_bins(values)]

    def is_same_value(self, first: Any, second: Any) -> bool:
        return bool(first == second)


class ContinuousTarget:
    """A target whose log density is interpolated linearly on an adaptively refined grid.

    The grid only positions probes and starts chains. Pointwise comparisons call the user's functions.
    """

    # The probabilities of the bins of `assign_bins`.
    probabilities = np.diff(_BIN_EDGES)

    def __init__(self, model: RecordModel, interval: Interval) -> None:
        self.model, self.interval = model, interval
        self._log_densities: dict[float, float] = {}
        self._errors: dict[float, InvalidTarget] = {}
        self._add_points(self._generate_search_points(np.array(_SEARCH_EXPONENTS), 32))
        if max(self._log_densities.values()) == -inf:
            self._add_points(self._generate_search_points(np.arange(-4, 7, 0.004), 2_000))
        if max(self._log_densities.values()) == -inf:
            raise (
                self._errors[min(self._errors, key=lambda x: abs(x - 1))]
                if self._errors
                else InvalidTarget(ZERO_TARGET_MESSAGE)
            )
        self.refine_grid(0.3)
        self._validate_distribution()

    def compute_log_density(self, x: float) -> float:
        """Return the log density, normalised on the grid, or -inf where the user's functions fail."""
        return self._compute_log_target(x) - self._log_total

    def compute_quantile(self, probability: Any) -> Any:
        cell = self._find_cell(probability)
        fraction = np.clip((probability - self._cumulative[cell]) / self._masses[cell], 0, 1)
        log_increment = self._log_increments[cell]
        return (
            self._points[cell]
            + np.diff(self._points)[cell] * np.log1p(fraction * np.expm1(log_increment)) / log_increment
        )

    def search_distant_modes(self) -> None:
        """Extend the grid to find narrow modes far from the median. Only a pass requires this."""
        distances = self._interquartile_range * np.geomspace(0.5, 500, 200)
        points = np.r_[self.typical_value - distances, self.typical_value + distances].tolist()
        self._add_points(
            x for x in points if self.interval.low < x < self.interval.high and x not in self._log_densities
        )
        self.refine_grid(0.3)

    def select_probe_values(self, bulk_count: int) -> list[float]:
        """Return ascending values: `bulk_count` evenly spaced quantiles, and quantiles in both tails."""
        fractions = np.r_[
            _TAIL_PROBABILITIES, (np.arange(bulk_count) + 0.47) / bulk_count, 1 - _TAIL_PROBABILITIES
        ]
        low, high = self.interval.low, self.interval.high
        values = sorted(set(self.compute_quantile(fractions).tolist()))
        return [
            x for x in values if min(x - low, high - x) > 1e-9 * abs(x) and self.compute_log_density(x) > -inf
        ]

    def draw_values(self, generator: np.random.Generator, count: int) -> list[float]:
        self.search_distant_modes()
        self.refine_grid(0.004)
        values: list[float] = []
        while len(values) < count:
            values += [
                x
                for x in self.compute_quantile(generator.random(count)).tolist()
                if self.compute_log_density(x) > -inf
            ]
        return values[:count]

    def stratify_starts(self, fractions: Array) -> tuple[list[float], Array]:
        """Return the quantiles at `fractions`, and weights that correct the interpolation error."""
        starts, cell = self.compute_quantile(fractions), self._find_cell(fractions)
        log_increment, width = self._log_increments[cell], np.diff(self._points)[cell]
        relative_density = (
            np.exp(log_increment * (starts - self._points[cell]) / width)
            * log_increment
            / np.expm1(log_increment)
        )
        expected = np.exp([self.compute_log_density(x) for x in starts.tolist()])
        return starts.tolist(), expected * width / (self._masses[cell] * relative_density)

    def compute_cdf(self, values: Sequence[float]) -> Any:
        return np.interp(values, self._points, self._cumulative)

    def compute_positions(self, values: Sequence[float]) -> Any:
        return np.array(values)

    def assign_bins(self, values: Sequence[float]) -> Any:
        return np.searchsorted(self.compute_quantile(_BIN_EDGES[1:-1]), values)

    def build_rows(self, actual: Array) -> tuple[Row, ...]:
        midpoints = self.compute_quantile((_BIN_EDGES[1:] + _BIN_EDGES[:-1]) / 2).tolist()
        columns = zip(midpoints, self.probabilities.tolist(), actual.tolist(), strict=True)
        return tuple(
            Row(x, *self.model.compute_terms(x), expected, fraction) for x, expected, fraction in columns
        )

    def compute_local_scale(self, x: float) -> float:
        """Return the interquartile range, or the distance from `x` to a bound if that is smaller."""
        return min(self._interquartile_range, x - self.interval.low, self.interval.high - x)

    def estimate_local_mass(self, x: float) -> float:
        """Estimate the probability of a neighbourhood of `x`."""
        radius = min(
            max(self._interquartile_range, abs(x - self.typical_value)),
            x - self.interval.low,
            self.interval.high - x,
        )
        return exp(min(0.0, self.compute_log_density(x) + log(radius))) if radius > 0 else 0.0

    def is_same_value(self, first: float, second: float) -> bool:
        """Return whether the values are equal up to rounding error, as x and exp(log(x)) are."""
        return abs(first - second) <= 1e-14 * abs(first) + 1e-11 * self.compute_local_scale(first)

    @cached_property
    def typical_value(self) -> float:
        return float(self.compute_quantile(0.5))

    @cached_property
    def _interquartile_range(self) -> float:
        return float(self.compute_quantile(0.75) - self.compute_quantile(0.25))

    def refine_grid(self, max_error: float) -> None:
        """Bisect cells until the mass-weighted interpolation error of each is below `max_error` percent."""
        while True:
            self._rebuild_grid()
            x, log_densities = self._points, self._grid_log_densities
            widths = np.diff(x)
            slopes = np.diff(log_densities) / widths
            slope_changes = np.nan_to_num(
                np.abs(np.diff(slopes, prepend=slopes[0], append=slopes[-1])), nan=inf, posinf=inf
            )
            error = np.maximum(slope_changes[1:], slope_changes[:-1]) * widths / 2
            highest = np.maximum(log_densities[1:], log_densities[:-1])
            mass_bound = np.exp(highest - self._log_total) * widths
            is_peak = np.r_[
                False,
                (log_densities[1:-1] > log_densities[2:]) & (log_densities[1:-1] >= log_densities[:-2]),
                False,
            ]
            # A narrow mode may hide beside any local maximum, however low that is.
            may_hide_mode = (
                (is_peak[1:] | is_peak[:-1])
                & (error > 4)
                & (error < inf)
                & (highest + 4 * error > self._log_total - 30)
            )
            is_inaccurate = (np.minimum(error, 10) * mass_bound > max_error / 100) | (
                (error > 4) & (mass_bound > NEGLIGIBLE_PROBABILITY)
            )
            cells = np.flatnonzero(
                (may_hide_mode | is_inaccurate) & (widths > 1e-13 * np.abs(x[1:])) & (widths > 1e-70)
            )
            if not len(cells) or len(x) > _MAX_GRID_POINTS:
                return
            self._add_points([self._compute_midpoint(*x[cell : cell + 2].tolist()) for cell in cells])

    def _find_cell(self, probability: Any) -> Any:
        return np.searchsorted(self._cumulative[1:-1], probability)

    def _compute_midpoint(self, left: float, right: float) -> float:
        for origin in (self.interval.low, self.interval.high, 0.0):
            near, far = sorted((left - origin, right - origin), key=abs)
            if near * far > 0 and abs(far) > 8 * abs(near):
                return origin + far * sqrt(near / far)
        return (left + right) / 2

    def _generate_search_points(self, exponents: Array, count: int) -> Iterator[float]:
        low, high = self.interval.low, self.interval.high
        distances = 10**exponents
        if high - low < inf:
            offsets = (high - low) * distances[distances < 1 / count]
            points = [low + offsets, high - offsets, np.linspace(low, high, count)]
        else:
            points = [low + distances, high - distances]
            if low < 0 < high:
                points += [distances[exponents > -8], -distances[exponents > -8]]
        return (x for x in np.concatenate(points).tolist() if low < x < high)

    def _compute_log_target(self, x: float) -> float:
        try:
            return self.model.compute_terms(x).total
        except InvalidTarget as error:
            self._errors[x] = error
            return -inf

    def _add_points(self, points: Iterable[float]) -> None:
        self._log_densities.update({x: self._compute_log_target(x) for x in points})

    def _rebuild_grid(self) -> None:
        self._points, self._grid_log_densities = np.array(sorted(self._log_densities.items())).T
        max_log = self._grid_log_densities.max()
        logs = np.maximum(self._grid_log_densities - max_log, -1e6)
        log_increments = np.diff(logs)
        log_increments[np.abs(log_increments) < 1e-9] = 1e-9
        heights = (
            np.exp(np.maximum(logs[1:], logs[:-1]))
            * -np.expm1(-np.abs(log_increments))
            / np.abs(log_increments)
        )
        masses = heights * np.diff(self._points)
        self._log_increments = np.clip(log_increments, -30, 30)
        self._log_total = float(max_log + log(masses.sum()))
        self._masses = masses / masses.sum()
        self._cumulative = np.r_[0, np.cumsum(self._masses)]

    def _validate_distribution(self) -> None:
        """Raise `InvalidTarget` if the target is improper, or undefined next to non-negligible mass."""
        low, high = self.interval.low, self.interval.high
        for pair in pairwise(self._points.tolist()):
            for invalid, valid in (pair, pair[::-1]):
                is_at_bound = min(invalid - low, high - invalid) <= 1e-12 * max(
                    abs(invalid), self._interquartile_range
                )
                log_density = self._log_densities[valid] - self._log_total
                if (
                    invalid in self._errors
                    and not is_at_bound
                    and log_density + log(self._interquartile_range) > log(1e-6)
                ):
                    raise self._errors[invalid]
        for bound, mass in ((low, self._masses[0]), (high, self._masses[-1])):
            if abs(bound) == inf and mass > 1e-4:
                raise InvalidTarget(
                    f"The target is not a distribution: it does not fall off towards {format_value(bound)}."
                )


ScalarTarget = FiniteTarget | ContinuousTarget
