"""A quasi-Monte Carlo test for an update with few draws: one step from the target, averaged over a lattice.

A start and its draws form one point of the unit cube, and both branches of each acceptance test are taken
with their probabilities. The integrand is then smooth, so a lattice converges faster than random points.
Randomly shifted copies of the lattice are independent and unbiased, and give the standard error.
"""

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, count
from math import prod, sqrt
from typing import Any

import numpy as np

from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.result import Array
from auditor.verifier.runner import UpdateRunner
from auditor.verifier.scripting.script import (
    MIN_FRACTION,
    DrawInterval,
    DrawKey,
    Fork,
    Noise,
    ReplayScript,
    Route,
    Script,
)
from auditor.verifier.targets import NEGLIGIBLE_PROBABILITY, FiniteTarget, ScalarTarget

# Six tests, each at level 0.01 in the first stage and 4e-6 in the second. The critical values are those of
# Student's t for the number of copies.
FALSE_ALARM_RATE = 2e-6
_COSINE_FREQUENCIES = np.pi * np.arange(1, 7)
_FIRST_COPIES, _FIRST_CALLS, _FIRST_CRITICAL_VALUE = 8, 18_000, 3.5
_SECOND_COPIES, _SECOND_CALLS, _SECOND_CRITICAL_VALUE = 16, 60_000, 7.1
# Korobov lattices: a prime number of points, and its generating multiplier.
_MULTIPLIERS = {127: 57, 251: 54, 509: 125, 1021: 223, 2039: 697, 4093: 1905}
# Beyond about six draws, a lattice of this size is no more accurate than random points.
_DIMENSIONS, _MAX_DRAWS, _MAX_TESTS = 12, 6, 4
_PILOT_POINTS, _REPLAY_INTERVAL = 32, 64


class _LatticeNotApplicable(UnsupportedUpdate):
    """The test would exceed its budget, or scripted draws do not reproduce the update."""


class _LatticeRoute(Route):
    """A route whose first `horizon` binary forks follow `prefix`.

    Every other choice consumes a coordinate.
    """

    def __init__(self, prefix: Sequence[float], test_count: int, coordinates: Iterator[float]) -> None:
        super().__init__(prefix, 0, test_count, None)
        self._coordinates = coordinates

    def choose_option(self, draw: DrawKey, probabilities: tuple[float, ...]) -> int:
        depth = len(self.forks)
        if len(probabilities) == 2 and depth < self.horizon:
            self.forks.append(Fork(draw, probabilities))
            self.choices.append(self.prefix[depth] if depth < len(self.prefix) else 0)
            return int(self.choices[-1])
        return bisect(list(accumulate(probabilities[:-1])), next(self._coordinates))

    def choose_fraction(self, cell: DrawInterval, inverse: Callable[[float], float]) -> float:
        return min(max(next(self._coordinates), MIN_FRACTION), 1 - MIN_FRACTION)


class _StepIntegrator:
    def __init__(self, runner: UpdateRunner, target: ScalarTarget) -> None:
        self.runner, self.target = runner, target
        self._test_count = _MAX_TESTS + 1
        self._random_coordinates = iter(runner.generator.random, None)
        starts = target.draw_values(runner.generator, _PILOT_POINTS)
        pilots = [
            self._run_point(x, [], runner.generator.integers(2, size=self._test_count).tolist())
            for x in starts
        ]
        if np.mean([len(script.draws) for script, _ in pilots]) > _MAX_DRAWS:
            raise _LatticeNotApplicable
        if any(len(script.route.forks) > _MAX_TESTS for script, _ in pilots):
            self._test_count = 0
        self._calls_per_point = np.mean(
            [len(list(self._enumerate_outcomes(x, [], replay=True))) for x in starts]
        )

    def estimate_changes(self, copies: int, calls: int) -> tuple[Array, Array]:
        """Return the mean change in each cosine of the target's CDF, and its standard error."""
        calls = min(calls, (self.runner.max_calls - self.runner.run_count) // 2)
        size = max(
            (size for size in _MULTIPLIERS if copies * size * self._calls_per_point <= calls), default=0
        )
        if not size:
            raise _LatticeNotApplicable
        means = np.array([self._compute_mean_change(size) for _ in range(copies)])
        # The second term allows for a rare, large change that has not been observed.
        return means.mean(axis=0), np.hypot(means.std(axis=0, ddof=1) / sqrt(copies), 2 / (copies * size))

    def _compute_mean_change(self, size: int) -> Any:
        strides = [pow(_MULTIPLIERS[size], power, size) for power in range(_DIMENSIONS)]
        cube = (np.outer(np.arange(size), strides) / size + self.runner.generator.random(_DIMENSIONS)) % 1
        # The tent transform makes the integrand periodic, which speeds up convergence.
        folded = np.abs(2 * cube - 1)
        starts, weights = self.target.stratify_starts(
            (cube if isinstance(self.target, FiniteTarget) else folded)[:, 0]
        )
        points = folded[:, 1:].tolist()
        moves = [
            (x, value, weight * probability)
            for index, x, weight, point in zip(count(), starts, weights.tolist(), points, strict=False)
            if weight
            for value, probability in self._enumerate_outcomes(x, point, replay=index % _REPLAY_INTERVAL == 0)
        ]
        *ends, masses = zip(*moves, strict=True)
        before, after = (
            np.cos(np.outer(self.target.compute_cdf(values), _COSINE_FREQUENCIES)) for values in ends
        )
        return np.array(masses) @ (after - before) / size

    def _enumerate_outcomes(self, x: Any, point: list[float], *, replay: bool) -> Iterator[tuple[Any, float]]:
        prefixes: list[Sequence[float]] = [()]
        for prefix in prefixes:
            script, outcome = self._run_point(x, point, prefix)
            forks, choices = script.route.forks, script.route.choices
            prefixes += [(*choices[:depth], 1) for depth in range(len(prefix), len(forks))]
            probability = prod(
                probabilities[int(choice)]
                for (_, probabilities), choice in zip(forks, choices, strict=True)
                if probabilities
            )
            if outcome.problem and probability > NEGLIGIBLE_PROBABILITY:
                raise _LatticeNotApplicable
            if replay and (values := script.select_replay_values(0.5)) is not None:
                replayed = self.runner.run_update(x, ReplayScript(values))
                if replayed.problem or not self.target.is_same_value(outcome.value, replayed.value):
                    raise _LatticeNotApplicable
            yield x if outcome.problem else outcome.value, probability

    def _run_point(self, x: Any, point: list[float], prefix: Sequence[float]) -> tuple[Script, Any]:
        route = _LatticeRoute(prefix, self._test_count, chain(point, self._random_coordinates))
        script = Script(route, Noise(), is_symbolic=bool(self._test_count), independent_draws=None)
        return script, self.runner.run_update(x, script)


def detect_one_step_shift(runner: UpdateRunner, target: ScalarTarget, tolerance: float) -> float:
    """Return a significant lower bound on the total variation by which one step moves the target, or 0."""
    try:
        integrator = _StepIntegrator(runner, target)
        changes, errors = integrator.estimate_changes(_FIRST_COPIES, _FIRST_CALLS)
        if np.all(np.abs(changes) < _FIRST_CRITICAL_VALUE * errors):
            return 0.0
        changes, errors = integrator.estimate_changes(_SECOND_COPIES, _SECOND_CALLS)
    except UnsupportedUpdate:
        return 0.0
    # A cosine has a range of 2.
    is_significant = np.abs(changes) > 2 * tolerance + _SECOND_CRITICAL_VALUE * errors
    return float(np.abs(changes[is_significant]).max(initial=0) / 2)
