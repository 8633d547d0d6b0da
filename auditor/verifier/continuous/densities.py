"""Transition densities: the sum of φ(score) / |slope| over the scores that connect two values."""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from math import exp, inf, log, ulp
from operator import mul
from typing import NamedTuple

import numpy as np

from auditor.catalog.distributions import HALF_LOG_TAU
from auditor.verifier.continuous.probe import Probe
from auditor.verifier.paths.explorer import COARSE_SCAN_PRECISION

# Asymmetric, so that no score proposes the current value and no two scores are opposite.
SCORES = (-37.0, -15.0, -7.4, -4.1, -1.6, 0.003, 1.7, 4.2, 7.5, 15.0, 37.0)
CENTRAL_SCORES = SCORES[3:-3]
# A step that is far wider than the support stays inside it only for scores near zero.
FINE_SCORES = tuple(
    sorted(
        {
            *SCORES,
            *(np.arange(-8, 8, 0.125) + 0.051).tolist(),
            *(side * 1.1 * 10.0**-power for side in (-1, 1) for power in range(2, 7)),
        }
    )
)
ScoreIntervals = list[tuple[float, float]]
COARSE_INTERVALS, FINE_INTERVALS = (
    sorted(pairwise(grid), key=lambda interval: min(map(abs, interval))) for grid in (SCORES, FINE_SCORES)
)
# The step is near the square root of machine epsilon, which balances truncation against rounding.
_DIFFERENCE_STEP, _MIN_INTERVAL_WIDTH = 1e-7, 1e-6
# Five-point differences: where the points start, and their weights in the slope.
_STENCILS = ((-2, (1, -8, 0, 8, -1)), (0, (-25, 48, -36, 16, -3)), (-4, (3, -16, 36, -48, 25)))
_FOURTH_DIFFERENCE = (1, -4, 6, -4, 1)


class TransitionDensity(NamedTuple):
    """The log densities of proposing a value and of moving to it, and a bound on their numerical error."""

    proposal: float
    move: float
    error: float


ZERO_DENSITY = TransitionDensity(-inf, -inf, 0.0)
UNKNOWN_DENSITY = TransitionDensity(-inf, -inf, inf)


class UnresolvedRoot(Exception):
    """The value is too close to a turning point or boundary for its scores to be separated."""


def _predict_secant_slope(min_slope: float, max_slope: float) -> float:
    """Return the secant slope of a curve whose slope changes geometrically. Two turning points reduce it to a
    third at most.
    """
    return (
        (max_slope - min_slope) / log(max_slope / min_slope) if 0 < min_slope < 0.9 * max_slope else min_slope
    )


class ProposalCurve:
    """The new value as a function of the score, from one start along one branch."""

    def __init__(self, probe: Probe, x: float, branch: Hashable) -> None:
        self.probe, self.x, self.branch = probe, x, branch

    def __call__(self, score: float) -> float | None:
        destination = self.probe.evaluate_score(self.x, score).destinations.get(self.branch)
        return destination.value if destination else None

    def evaluate_offset(self, score: float, step: float) -> float | None:
        return self.probe.evaluate_offset(self.x, score, step, self.branch) if step else self(score)

    def estimate_slope(self, score: float, value: float) -> float:
        for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP):
            if (neighbour := self.evaluate_offset(score, step)) is not None:
                return (neighbour - value) / step
        return 0.0

    def find_roots(self, y: float, low: float, high: float) -> Iterator[float]:
        """Yield the scores that give `y`, bisecting until the curve is monotone or too far from `y`."""
        width, first, last = high - low, self(low), self(high)
        ends = [(v, self.estimate_slope(s, v)) for s, v in ((low, first), (high, last)) if v is not None]
        if first is not None and last is not None:
            secant = (last - first) / width
            slopes = [slope if secant >= 0 else -slope for _, slope in ends]
            rounding = 4 * ulp(max(abs(first), abs(last), abs(self.x))) / _DIFFERENCE_STEP
            if (
                min(slopes) >= -rounding
                and _predict_secant_slope(*sorted(slopes)) <= abs(secant) / 0.6 + rounding
            ):
                if (first < y) != (last < y):
                    yield from self._solve_bracket(y, low, first, high, last)
                return
        max_slope = max((abs(slope) for _, slope in ends), default=0.0)
        is_near = any(abs(value - y) <= (1.2 + 2 * width) * width * max_slope for value, _ in ends)
        # Over a wide span, the slope may grow by any amount.
        if first is not None and last is not None:
            may_cross = (first < y) != (last < y)
        else:
            may_cross = any((y - value) * slope * (1 if last is None else -1) >= 0 for value, slope in ends)
        if is_near and width < _MIN_INTERVAL_WIDTH:
            raise UnresolvedRoot
        if is_near or (may_cross and width > 0.2):
            middle = (low + high) / 2
            yield from self.find_roots(y, low, middle)
            yield from self.find_roots(y, middle, high)

    def _solve_bracket(self, y: float, low: float, first: float, high: float, last: float) -> Iterator[float]:
        """Yield the root found by the bracketed secant method, or nothing if the curve is discontinuous at
        `y`.
        """
        (previous_score, previous_value), (score, value) = sorted(
            ((low, first), (high, last)), key=lambda end: -abs(end[1] - y)
        )
        tolerance = 4 * ulp(y) + 1e-12 * min(self.probe.target.compute_local_scale(y), abs(y - self.x))
        earlier_steps = [inf, inf]
        while abs(value - y) > tolerance and high - low > 1e-14:
            guess = (
                score + (y - value) * (score - previous_score) / (value - previous_value)
                if value != previous_value
                else inf
            )
            if not low < guess < high or abs(guess - score) > earlier_steps[-2] / 2:
                guess = (low + high) / 2
            earlier_steps.append(abs(guess - score))
            guess_value = self(guess)
            if guess_value is None:
                yield from self.find_roots(y, low, guess)
                yield from self.find_roots(y, guess, high)
                return
            previous_score, previous_value, score, value = score, value, guess, guess_value
            if (value < y) == (first < y):
                low = score
            else:
                high = score
            if abs(value - y) <= 2 * ulp(self.x) and abs(score - previous_score) < 1e-9:
                break
        if abs(value - y) <= tolerance + 1e-6 * abs(y - self.x):
            yield score

    def compute_slope(self, score: float, value: float) -> tuple[float, float]:
        """Return the absolute slope and its relative error, from the first stencil that spans no kink or
        boundary.
        """
        best = (1.0, inf)
        rounding = 4 * ulp(value)
        # A Laplace quantile has a kink at its median, which a stencil centred there cannot see.
        for step in (1e-3, 2e-5) if abs(score) > 0.003 else (1e-6, 2e-5):
            before, after = self.evaluate_offset(score, -step), self.evaluate_offset(score, step)
            if before is not None and after is not None and after != before:
                error = (abs(before + after - 2 * value) + rounding) / abs(after - before)
                if error < 1e-10:
                    return abs(after - before) / (2 * step), error
            for start, weights in _STENCILS:
                values = [self.evaluate_offset(score, step * offset) for offset in range(start, start + 5)]
                differences = [item - value for item in values if item is not None]
                if len(differences) == len(values) and (
                    difference := abs(sum(map(mul, weights, differences, strict=False))) / 12
                ):
                    error = (
                        abs(sum(map(mul, _FOURTH_DIFFERENCE, differences, strict=False))) + 4 * rounding
                    ) / difference
                    best = min(best, (difference / step, error), key=lambda candidate: candidate[1])
                    if error < 1e-7 or error < 40 * rounding / difference:
                        return best
        return best

    def compute_density(self, score: float, y: float) -> TransitionDensity:
        value, proposal, acceptance = self.probe.evaluate_score(self.x, score).destinations[self.branch]
        slope, error = self.compute_slope(score, value)
        if not proposal * acceptance:
            return UNKNOWN_DENSITY
        log_noise = -score * score / 2 - HALF_LOG_TAU
        # A probability computed as a complement has an absolute error of about two machine epsilons.
        error += 4e-16 / (proposal * acceptance)
        if self.probe.explorer.scans:
            error += COARSE_SCAN_PRECISION / (proposal * acceptance)
        if self.probe.explorer.has_bounded_noise:
            error += 1e-12 * exp(min(-log_noise, 100))
        if value != y:
            error += 100 * abs(value - y) / max(min(self.probe.target.compute_local_scale(y), slope), 1e-300)
        density = log_noise + log(proposal) - log(slope)
        return TransitionDensity(density, density + log(acceptance), error)


def find_preimages(
    probe: Probe, x: float, y: float, intervals: ScoreIntervals = COARSE_INTERVALS
) -> Iterator[tuple[Hashable, float]]:
    """Yield each branch and score that maps `x` to `y`, in approximately decreasing probability."""
    min_squared_score = inf
    for low, high in intervals:
        if min(low * low, high * high) > min_squared_score + 46:  # Less than 1e-10 as likely.
            return
        for branch in probe.evaluate_score(x, low).destinations | probe.evaluate_score(x, high).destinations:
            for score in ProposalCurve(probe, x, branch).find_roots(y, low, high):
                min_squared_score = min(min_squared_score, score * score)
                yield branch, score


def compute_transition_density(
    probe: Probe, x: float, y: float, intervals: ScoreIntervals = COARSE_INTERVALS
) -> TransitionDensity:
    """Return the density of moving from `x` to `y` on the first attempt."""
    try:
        preimages = list(find_preimages(probe, x, y, intervals))
    except UnresolvedRoot:
        return UNKNOWN_DENSITY
    probe.has_multiple_preimages |= len(dict(preimages)) < len(preimages)
    parts = [ProposalCurve(probe, x, branch).compute_density(score, y) for branch, score in preimages]
    if not parts:
        return ZERO_DENSITY
    if len(parts) == 1 and parts[0].move > -inf:
        return parts[0]._replace(error=min(parts[0].error, 10))
    proposals, moves, errors = np.array(parts).T
    move = float(np.logaddexp.reduce(moves))
    if move == -inf:
        return UNKNOWN_DENSITY
    error = float(np.exp(moves - move) @ np.minimum(errors, 10))
    return TransitionDensity(float(np.logaddexp.reduce(proposals)), move, error)
