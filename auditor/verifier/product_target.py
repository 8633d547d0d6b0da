"""The target distribution of a vector that has a continuous component.

The continuous components are mapped to unconstrained coordinates. An ensemble of Markov chains locates the
mass, which is enough to position probes. Independent draws for the statistical method come from rejection
sampling, with a proposal that is fitted to the ensemble and refined by importance sampling.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from math import inf, isfinite, lgamma, log, pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from auditor.verifier.errors import InvalidTarget
from auditor.verifier.model import RecordModel
from auditor.verifier.result import Array
from auditor.verifier.support import Interval, Product
from auditor.verifier.targets import ZERO_TARGET_MESSAGE, ContinuousTarget

State = tuple[Any, ...]
Indices = NDArray[np.intp]

# Coordinate ascent starts from each of these points, so that modes of either sign are found.
_INITIAL_COORDINATES = (0.7, -0.9)
_MAX_INITIAL_COMBINATIONS = 12
_RANDOM_SEARCH_POINTS = 5_000
# The ensemble runs in blocks of iterations until its density and spread stop growing.
_BLOCK_LENGTH, _MAX_BLOCKS = 15, 30
# A typical point lies about dimension / 2 below the mode in log density. This margin is far beyond that.
_NEGLIGIBLE_LOG_DENSITY = 15
# The proposal has Student t tails, which dominate those of most targets.
_DEGREES_OF_FREEDOM = 5
_KERNEL_COUNT, _ADAPTATION_ROUNDS, _BATCH_SIZE = 100, 4, 3_000
# The rejection bound omits this much mass, a tenth of the smallest error that the statistical method detects.
_MAX_TRUNCATED_MASS = 1e-3
_MIN_ACCEPTANCE_RATE = 0.02


class _Sample(NamedTuple):
    """For each point, the index of its combination of finite levels, and its unconstrained coordinates."""

    combinations: Indices
    coordinates: Array

    def select_points(self, indices: Any) -> _Sample:
        return _Sample(self.combinations[indices], self.coordinates[indices])


def _constrain_coordinates(interval: Interval, coordinates: Array) -> tuple[Array, Array]:
    """Map real numbers into `interval`, and return the values and the log Jacobians."""
    low, high = interval.low, interval.high
    if isfinite(low) and isfinite(high):
        log_jacobians = -np.logaddexp(0, coordinates) - np.logaddexp(0, -coordinates)
        return low + (high - low) / (1 + np.exp(-coordinates)), log_jacobians
    if isfinite(low) or isfinite(high):
        return (low + np.exp(coordinates) if isfinite(low) else high - np.exp(coordinates)), coordinates
    return coordinates, np.zeros_like(coordinates)


def _unconstrain_values(interval: Interval, values: Any) -> Any:
    if isfinite(interval.low) and isfinite(interval.high):
        return np.log(values - interval.low) - np.log(interval.high - values)
    if isfinite(interval.low) or isfinite(interval.high):
        return np.log(values - interval.low if isfinite(interval.low) else interval.high - values)
    return values


class _StudentMixture:
    """A proposal for one combination of levels: a fitted t, a wider t, and a kernel at each of `centres`."""

    def __init__(self, mean: Array, covariance: Array, centres: Array) -> None:
        dimension = len(mean)
        self._cholesky = np.linalg.cholesky(covariance)
        bandwidth = max(len(centres), 1) ** (-1 / (dimension + 4))
        # Kernels capture curved and multimodal shapes, but only in few dimensions.
        kernel_weight = 1 / dimension if len(centres) else 0.0
        self._means = np.vstack([mean, mean, centres])
        self._scales = np.r_[0.9, 2.5, np.full(len(centres), 0.7 * bandwidth)]
        weights = np.r_[0.6, 0.05, np.full(len(centres), kernel_weight / max(len(centres), 1))]
        self._weights = weights / weights.sum()

    def draw_points(self, generator: np.random.Generator, count: int) -> Array:
        components = generator.choice(len(self._weights), count, p=self._weights)
        radii = np.sqrt(_DEGREES_OF_FREEDOM / generator.chisquare(_DEGREES_OF_FREEDOM, count))
        steps = generator.standard_normal((count, len(self._cholesky))) @ self._cholesky.T
        points: Array = self._means[components] + (self._scales[components] * radii)[:, None] * steps
        return points

    def compute_log_densities(self, points: Array) -> Array:
        dimension, degrees = len(self._cholesky), _DEGREES_OF_FREEDOM
        whitened, means = (
            np.linalg.solve(self._cholesky, (a - self._means[0]).T).T for a in (points, self._means)
        )
        distances = (whitened**2).sum(axis=1)[:, None] - 2 * whitened @ means.T + (means**2).sum(axis=1)
        kernels = (1 + distances / self._scales**2 / degrees) ** (-(degrees + dimension) / 2)
        constant = lgamma((degrees + dimension) / 2) - lgamma(degrees / 2) - dimension / 2 * log(degrees * pi)
        log_densities: Array = np.log(kernels @ (self._weights / self._scales**dimension))
        return log_densities + constant - float(np.log(np.diag(self._cholesky)).sum())


class ProductTarget:
    def __init__(self, model: RecordModel, support: Product, generator: np.random.Generator) -> None:
        self.model, self.support, self._generator = model, support, generator
        self._level_combinations = support.list_level_combinations()
        self._dimension = len(support.intervals)
        self._last_error: InvalidTarget | None = None
        self._ensemble, log_densities = self._run_ensemble(self._initialize_ensemble())
        self.ensemble_states = self._build_states(self._ensemble)[0]
        self.typical_value = self.ensemble_states[int(log_densities.argmax())]
        # The spread of each continuous component.
        self.scales = {
            index: float(np.subtract(*np.quantile([x[index] for x in self.ensemble_states], [0.75, 0.25])))
            for index in support.intervals
        }
        self.conditionals = {
            index: self.build_conditional(self.typical_value, index) for index in support.intervals
        }

    def compute_log_density(self, x: State) -> float:
        """Return the unnormalised log density, or -inf where the user's functions fail."""
        try:
            return self.model.compute_terms_with_record(x, self.model.build_record(x)).total
        except InvalidTarget as error:
            self._last_error = error
            return -inf

    def build_conditional(self, x: State, index: int) -> ContinuousTarget:
        """Return the distribution of the continuous component `index` given the others in `x`."""
        model = RecordModel(partial(self._compute_conditional, x, index), lambda *_: 0.0, {}, {})
        return ContinuousTarget(model, self.support.intervals[index])

    def is_same_value(self, first: State, second: State) -> bool:
        return all(
            abs(a - b) <= 1e-14 * abs(a) + 1e-11 * self.scales[index] if index in self.scales else a == b
            for index, (a, b) in enumerate(zip(first, second, strict=True))
        )

    def compute_positions(self, values: Sequence[State]) -> Array:
        """Return a numeric matrix with one column for each component. A level is replaced by its index."""
        columns = [
            list(map(self.support.levels[index].find_index, column))
            if index in self.support.levels
            else column
            for index, column in enumerate(zip(*values, strict=True))
        ]
        return np.array(columns, dtype=float).T

    def select_probe_values(self, count: int) -> list[State]:
        """Return states from the bulk, from the tails, and with improbable levels, interleaved."""
        generator = self._generator
        combinations, coordinates = self._ensemble.select_points(
            generator.integers(len(self.ensemble_states), size=2 * count)
        )
        centre = np.median(self._ensemble.coordinates, axis=0)
        coordinates = centre + (coordinates - centre) * np.resize([1, 1, 1.5, 1, 2.2], 2 * count)[:, None]
        combinations[3::5] = generator.integers(len(self._level_combinations), size=len(combinations[3::5]))
        states = self._build_states(_Sample(combinations, coordinates))[0]
        threshold = self.compute_log_density(self.typical_value) - _NEGLIGIBLE_LOG_DENSITY - self._dimension
        return [x for x in states if x and self.compute_log_density(x) > threshold][:count]

    def draw_values(self, generator: np.random.Generator, count: int) -> list[State]:
        """Return independent draws from the target."""
        samples: list[tuple[_Sample, Array]] = []
        accepted: list[int] = []
        while len(accepted) < count:
            size = max(_BATCH_SIZE, count, sum(len(weights) for _, weights in samples) // 2)
            samples.append(self._draw_weighted(self._proposal, size))
            log_weights = np.concatenate([weights for _, weights in samples])
            weights = np.exp(log_weights - log_weights.max())
            bound = _find_rejection_bound(weights)
            if weights.mean() < _MIN_ACCEPTANCE_RATE * bound:
                raise InvalidTarget("The target is too irregular to be sampled for the statistical method.")
            accepted = np.flatnonzero(generator.random(len(weights)) * bound < weights).tolist()
        pooled = _Sample(*map(np.concatenate, zip(*(sample for sample, _ in samples), strict=True)))
        return self._build_states(pooled.select_points(generator.permutation(accepted)[:count]))[0]

    @cached_property
    def _proposal(self) -> tuple[Array, list[_StudentMixture]]:
        """The probability of each combination of levels, and the proposal for its coordinates."""
        sample = self._ensemble
        for _ in range(_ADAPTATION_ROUNDS):
            sample, log_weights = self._draw_weighted(self._fit_proposal(sample), _BATCH_SIZE)
            weights = np.exp(log_weights - log_weights.max())
            # Truncation keeps one large weight from collapsing the next fit.
            weights = np.minimum(weights, weights.mean() * sqrt(_BATCH_SIZE))
            sample = sample.select_points(
                self._generator.choice(_BATCH_SIZE, _BATCH_SIZE, p=weights / weights.sum())
            )
        return self._fit_proposal(sample)

    def _fit_proposal(self, sample: _Sample) -> tuple[Array, list[_StudentMixture]]:
        combination_count = len(self._level_combinations)
        overall = np.atleast_2d(np.cov(sample.coordinates.T))
        overall += 1e-10 * np.diag(np.diag(overall))
        mixtures = []
        for combination in range(combination_count):
            points = sample.coordinates[sample.combinations == combination]
            if len(np.unique(points[:, 0])) < 5 * self._dimension:
                mixtures.append(_StudentMixture(sample.coordinates.mean(axis=0), overall, points))
            else:
                covariance = np.atleast_2d(np.cov(points.T)) + 1e-6 * overall
                centres = self._generator.permutation(points)[:_KERNEL_COUNT]
                mixtures.append(_StudentMixture(points.mean(axis=0), covariance, centres))
        frequencies = np.bincount(sample.combinations, minlength=combination_count) / len(sample.combinations)
        return 0.9 * frequencies + 0.1 / combination_count, mixtures

    def _draw_weighted(
        self, proposal: tuple[Array, list[_StudentMixture]], count: int
    ) -> tuple[_Sample, Array]:
        """Draw from `proposal`, and return the sample with its log importance weights."""
        probabilities, mixtures = proposal
        combinations = self._generator.choice(len(mixtures), count, p=probabilities)
        coordinates, log_proposals = np.empty((count, self._dimension)), np.log(probabilities[combinations])
        for combination in np.unique(combinations).tolist():
            mask = combinations == combination
            coordinates[mask] = mixtures[combination].draw_points(self._generator, int(mask.sum()))
            log_proposals[mask] += mixtures[combination].compute_log_densities(coordinates[mask])
        sample = _Sample(combinations, coordinates)
        return sample, self._evaluate_sample(sample) - log_proposals

    def _compute_conditional(self, x: State, index: int, value: float, _: object) -> float:
        state = (*x[:index], value, *x[index + 1 :])
        return self.model.compute_terms_with_record(state, self.model.build_record(state)).total

    def _build_states(self, sample: _Sample) -> tuple[list[State], Array]:
        """Return the states and their log Jacobians. A point that rounds to a bound gives an empty state."""
        columns: dict[int, list[Any]] = {}
        log_jacobians, is_inside = np.zeros(len(sample.combinations)), np.ones(len(sample.combinations), bool)
        for (index, interval), coordinates in zip(
            self.support.intervals.items(), sample.coordinates.T, strict=True
        ):
            values, log_jacobian = _constrain_coordinates(interval, coordinates)
            columns[index] = values.tolist()
            log_jacobians += log_jacobian
            is_inside &= (interval.low < values) & (values < interval.high)
        for offset, index in enumerate(self.support.levels):
            columns[index] = [self._level_combinations[row][offset] for row in sample.combinations.tolist()]
        states = zip(*(columns[index] for index in sorted(columns)), strict=True)
        return [
            x if inside else () for x, inside in zip(states, is_inside.tolist(), strict=True)
        ], log_jacobians

    def _evaluate_sample(self, sample: _Sample) -> Array:
        states, log_jacobians = self._build_states(sample)
        return np.array([self.compute_log_density(x) if x else -inf for x in states]) + log_jacobians

    def _initialize_ensemble(self) -> _Sample:
        """Scatter walkers around the end points of coordinate ascent from several starts."""
        combinations = self._generator.permutation(len(self._level_combinations))[:_MAX_INITIAL_COMBINATIONS]
        count = max(len(combinations), len(_INITIAL_COORDINATES))
        starts = _Sample(
            np.resize(combinations, count),
            np.resize(_INITIAL_COORDINATES, count)[:, None] * np.linspace(1, 1.5, self._dimension),
        )
        walker_count = 40 + 6 * self._dimension
        clusters = self._scatter_walkers(starts, walker_count // count + 1)
        if not clusters:
            shape = (_RANDOM_SEARCH_POINTS, self._dimension)
            magnitudes = self._generator.choice([-1, 1], shape) * 10 ** self._generator.uniform(-1, 3, shape)
            starts = _Sample(
                self._generator.integers(len(self._level_combinations), size=shape[0]), magnitudes
            )
            best = int(self._evaluate_sample(starts).argmax())
            clusters = self._scatter_walkers(starts.select_points([best]), walker_count)
        if not clusters:
            raise self._last_error or InvalidTarget(ZERO_TARGET_MESSAGE)
        walkers = _Sample(*map(np.concatenate, zip(*clusters, strict=True)))
        return walkers.select_points(np.resize(np.arange(len(walkers.combinations)), 2 * (walker_count // 2)))

    def _scatter_walkers(self, starts: _Sample, count: int) -> list[_Sample]:
        clusters = []
        for combination, x in zip(starts.combinations.tolist(), self._build_states(starts)[0], strict=True):
            columns: dict[int, Array] = {}
            for index in 2 * list(self.support.intervals) if x else ():
                try:
                    conditional = self.build_conditional(x, index)
                except InvalidTarget as error:  # The other components may still be far from the mass.
                    self._last_error = error
                    continue
                x = (*x[:index], float(conditional.compute_quantile(0.53)), *x[index + 1 :])
                values = conditional.compute_quantile(self._generator.uniform(0.02, 0.98, count))
                columns[index] = _unconstrain_values(self.support.intervals[index], values)
            with suppress(KeyError):
                coordinates = np.column_stack([columns[index] for index in self.support.intervals])
                clusters.append(_Sample(np.full(count, combination), coordinates))
        return clusters

    def _run_ensemble(self, walkers: _Sample) -> tuple[_Sample, Array]:
        """Run differential-evolution Metropolis to equilibrium, and return the states of its last block."""
        log_densities = self._evaluate_sample(walkers)
        if log_densities.max() == -inf:
            raise self._last_error or InvalidTarget(ZERO_TARGET_MESSAGE)
        previous_mean, previous_spread = -inf, np.zeros(self._dimension)
        for block in range(_MAX_BLOCKS):
            history = []
            for _ in range(_BLOCK_LENGTH):
                self._move_walkers(walkers, log_densities)
                history.append(
                    (walkers.combinations.copy(), walkers.coordinates.copy(), log_densities.copy())
                )
            is_kept = log_densities > log_densities.max() - _NEGLIGIBLE_LOG_DENSITY - self._dimension
            mean, spread = log_densities.mean(), walkers.coordinates.std(axis=0)
            if is_kept.all() and mean < previous_mean + 0.5 and np.all(spread < 1.15 * previous_spread):
                break
            previous_mean, previous_spread = mean, spread
            # Replacing stragglers too early would collapse the ensemble before it has found its shape.
            if block or log_densities.min() == -inf:
                indices = np.arange(len(is_kept))
                indices[~is_kept] = self._generator.choice(indices[is_kept], int((~is_kept).sum()))
                walkers, log_densities = walkers.select_points(indices), log_densities[indices]
        combinations, coordinates, log_densities = map(np.concatenate, zip(*history[::3], strict=True))
        is_kept = log_densities > log_densities.max() - _NEGLIGIBLE_LOG_DENSITY - self._dimension
        return _Sample(combinations, coordinates).select_points(is_kept), log_densities[is_kept]

    def _move_walkers(self, walkers: _Sample, log_densities: Array) -> None:
        """Update each half of the ensemble in place, using differences between walkers of the other half."""
        generator, count = self._generator, len(log_densities) // 2
        halves = generator.permutation(2 * count).reshape(2, count)
        for moving, fixed in (halves, halves[::-1]):
            first, second = walkers.coordinates[generator.choice(fixed, (2, count))]
            # The optimal factor for a normal target is 2.38 / sqrt(2 d). A factor of 1 jumps between modes.
            factors = generator.choice(
                [1.68 / sqrt(self._dimension), 0.3 / sqrt(self._dimension), 1], count, p=[0.6, 0.3, 0.1]
            )
            jitter = 1e-3 * np.abs(first - second) * generator.standard_normal(first.shape)
            combinations = np.where(
                generator.random(count) < 0.3,
                generator.integers(len(self._level_combinations), size=count),
                walkers.combinations[moving],
            )
            proposals = _Sample(
                combinations, walkers.coordinates[moving] + factors[:, None] * (first - second) + jitter
            )
            proposed = self._evaluate_sample(proposals)
            is_accepted = proposed - log_densities[moving] > -generator.exponential(size=count)
            accepted = moving[is_accepted]
            walkers.combinations[accepted], walkers.coordinates[accepted] = proposals.select_points(
                is_accepted
            )
            log_densities[accepted] = proposed[is_accepted]


def _find_rejection_bound(weights: Array) -> float:
    """Return the smallest weight above which at most `_MAX_TRUNCATED_MASS` of the total is cut off."""
    descending = np.sort(weights)[::-1]
    excess = np.cumsum(descending) - descending * np.arange(1, len(descending) + 1)
    return float(descending[np.searchsorted(excess, _MAX_TRUNCATED_MASS * weights.sum(), "right") - 1])
