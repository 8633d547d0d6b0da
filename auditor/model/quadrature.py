"""Approximate quantiles, probabilities and roots over a grid that covers a distribution."""

import math
from collections.abc import Callable
from itertools import pairwise

from auditor.catalog.distributions import Distribution, compute_normal_cdf
from auditor.ir.evaluator import bisect_boundary

# Three intervals for each scale unit of a symmetric distribution.
_GRID_INTERVAL_COUNT = 48
# Convergence is superlinear, so a smooth function reaches machine precision sooner.
_MAX_SECANT_ITERATIONS = 10


def build_grid(distribution: Distribution) -> list[float]:
    """Return a grid over nearly all of the mass of `distribution`: 8 scale units each way, 6 standard
    deviations on the log scale, or the first 61 integers.
    """
    low, high = distribution.support
    if distribution.family.discrete:
        return [low + index for index in range(int(min(high - low, 60)) + 1)]
    if distribution.family.name == "log-normal":
        return [
            distribution.loc
            + distribution.scale * math.exp(distribution.shapes[0] * (12 * index / _GRID_INTERVAL_COUNT - 6))
            for index in range(_GRID_INTERVAL_COUNT + 1)
        ]
    radius = distribution.scale * (
        8 + (2 * sum(distribution.shapes) if distribution.family.name == "gamma" else 0)
    )
    low, high = max(low, distribution.loc - radius), min(high, distribution.loc + radius)
    return [
        low
        + (high - low) * (index + (1e-9 if index < _GRID_INTERVAL_COUNT else -1e-9)) / _GRID_INTERVAL_COUNT
        for index in range(_GRID_INTERVAL_COUNT + 1)
    ]


def estimate_quantile(distribution: Distribution, probability: float) -> float:
    """Return the quantile of `distribution` at `probability`, by the midpoint rule."""
    intervals = [
        (a, b, math.exp(distribution.log_density((a + b) / 2)) * (b - a))
        for a, b in pairwise(build_grid(distribution))
    ]
    remaining_mass = probability * sum(mass for *_, mass in intervals)
    for a, b, mass in intervals:
        if remaining_mass < mass:
            return a + (b - a) * remaining_mass / mass
        remaining_mass -= mass
    return math.nan


def _find_boundaries(predicate: Callable[[float], bool], grid: list[float]) -> list[float]:
    """Return a point at which `predicate` changes in each grid interval whose ends disagree."""
    results = [(point, predicate(point)) for point in grid]
    return [bisect_boundary(predicate, a, b) for (a, left), (b, right) in pairwise(results) if left != right]


def find_roots(function: Callable[[float], float], grid: list[float], values: list[float]) -> list[float]:
    """Return a root of `function` in each interval of `grid` over which `values` change sign."""
    cells = pairwise(zip(grid, values, strict=True))
    return [
        _find_root(function, a, value_a, b, value_b)
        for (a, value_a), (b, value_b) in cells
        if (value_a < 0) != (value_b < 0)
    ]


def _find_root(
    function: Callable[[float], float], a: float, value_a: float, b: float, value_b: float
) -> float:
    """Find a root in [`a`, `b`] by the secant method, with bisection as the fallback."""
    previous, last = (a, value_a), (b, value_b)
    for _ in range(_MAX_SECANT_ITERATIONS):
        difference = last[1] - previous[1]
        guess = last[0] - last[1] * (last[0] - previous[0]) / difference if difference else math.nan
        if not a <= guess <= b or math.isinf(difference):
            break
        previous, last = last, (guess, function(guess))
        has_converged = abs(guess - previous[0]) < 1e-13 * (b - a) and abs(last[1]) < 1e-9 * abs(
            value_b - value_a
        )
        if has_converged or not last[1]:
            return guess
    return bisect_boundary(lambda point: function(point) < 0, a, b)


def estimate_probability(distribution: Distribution, predicate: Callable[[float], bool]) -> float:
    """Return the probability that a draw from the continuous `distribution` satisfies `predicate`."""
    grid = build_grid(distribution)
    edges = [grid[0], *_find_boundaries(predicate, grid), grid[-1]]
    return sum(_integrate_density(distribution, a, b) for a, b in pairwise(edges) if predicate((a + b) / 2))


def _integrate_density(distribution: Distribution, low: float, high: float) -> float:
    if distribution.family.name == "normal":
        return compute_normal_cdf((high - distribution.loc) / distribution.scale) - compute_normal_cdf(
            (low - distribution.loc) / distribution.scale
        )
    width = (high - low) / 200
    return (
        sum(math.exp(distribution.log_density(low + (index + 0.5) * width)) for index in range(200)) * width
    )
