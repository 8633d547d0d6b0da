"""The probability that each of several independent draws is the largest, as in the Gumbel-max trick."""

from collections.abc import Callable, Sequence
from math import log, prod
from typing import NamedTuple

import numpy as np

# The tanh-sinh rule on (0, 1), which handles power singularities at both ends.
_STEP = 1 / 32
_NODES = np.arange(-3.2, 3.21, _STEP)
_BELOW, _ABOVE = (1 / (1 + np.exp(side * np.pi * np.sinh(_NODES))) for side in (-1, 1))
_QUADRATURE_RULE = list(
    zip(_BELOW.tolist(), _ABOVE.tolist(), _STEP * np.pi * np.cosh(_NODES) * _BELOW * _ABOVE, strict=True)
)
_CACHE_KEY_QUANTILES = ((0.001, 0.999), (0.3, 0.7), (0.8, 0.2))
_TEST_QUANTILES = (0.01, 0.2, 0.5, 0.8, 0.99)
_MAX_CACHE_SIZE = 1_000
_cache: dict[tuple[float, ...], list[float] | None] = {}


class Candidate(NamedTuple):
    # Takes the lower and upper tail probabilities.
    quantile: Callable[[float, float], float]
    cdf: Callable[[float], float]


def compute_argmax_probabilities(candidates: Sequence[Candidate]) -> list[float] | None:
    """Return each candidate's probability of being the largest, or `None` if the quadrature is inaccurate."""
    key = tuple(
        candidate.quantile(*tail_probabilities)
        for candidate in candidates
        for tail_probabilities in _CACHE_KEY_QUANTILES
    )
    if key not in _cache:
        if len(_cache) > _MAX_CACHE_SIZE:
            _cache.clear()
        probabilities = [
            _integrate_max_probability(candidate, [other for other in candidates if other is not candidate])
            for candidate in candidates
        ]
        _cache[key] = probabilities if abs(sum(probabilities) - 1) < 1e-11 else None
    return _cache[key]


def _integrate_max_probability(candidate: Candidate, others: Sequence[Candidate]) -> float:
    nodes = ((candidate.quantile(below, above), weight) for below, above, weight in _QUADRATURE_RULE)
    return float(sum(weight * prod(other.cdf(value) for other in others) for value, weight in nodes))


def compute_pairwise_probability(first: Candidate, second: Candidate, *, largest: bool) -> float | None:
    """Return the probability that `first` is the extreme one, if that event is independent of the extreme
    value.

    This holds where one tail probability is a power of the other, as for Gumbel or exponential keys.
    """
    dominant = (max if largest else min)(first, second, key=lambda candidate: candidate.quantile(0.5, 0.5))
    probabilities = []
    for below in _TEST_QUANTILES:
        value = dominant.quantile(below, 1 - below)
        tails = [
            candidate.cdf(value) if largest else 1 - candidate.cdf(value) for candidate in (first, second)
        ]
        if not (min(tails) > 0 and max(tails) < 1):
            return None
        probabilities.append(log(tails[0]) / log(prod(tails)))
    return (
        probabilities[2] if max(probabilities) - min(probabilities) < 1e-12 and probabilities[2] < 1 else None
    )
