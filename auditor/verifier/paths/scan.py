"""Locates the thresholds of a draw that the update used as a plain number."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from math import sqrt

from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.paths.graph import Option
from auditor.verifier.scripting.script import MIN_FRACTION, DrawKey

# Three behaviours within this fraction of the distance to 0 or 1 indicate continuous dependence.
_CONTINUUM_WIDTH = 1e-6


class ContinuousDependence(UnsupportedUpdate):
    def __init__(self, draw: DrawKey) -> None:
        super().__init__("what it does varies smoothly with one of its draws")
        self.draw = draw


def scan_thresholds(
    draw: DrawKey,
    observe_behaviour: Callable[[float], Hashable],
    grid: Sequence[float],
    hints: Sequence[float],
    precision: float,
    map_tasks: Callable[[Callable[[float], Hashable], list[float]], Iterable[Hashable]] = map,
) -> list[Option]:
    """Split (0, 1) into intervals on which `observe_behaviour` is constant, by bisection between the points
    of `grid`.
    """
    guesses = sorted(hint * (1 + side * precision / 3) for hint in hints for side in (-1, 1))
    fractions = sorted({MIN_FRACTION, *grid, 1 - MIN_FRACTION})
    points = list(zip(fractions, map_tasks(observe_behaviour, fractions), strict=True))
    # Start from the middle, where continuous dependence is detected soonest.
    brackets = sorted(pairwise(points), key=lambda bracket: -abs(bracket[0][0] - 0.5))
    changes: list[tuple[float, float]] = []
    while brackets:
        (low, left), (high, right) = brackets.pop()
        if left == right:
            continue
        if high - low <= precision * high:
            changes.append((low, high))
            continue
        point = _select_split_point(low, high, guesses)
        middle = (point, observe_behaviour(point))
        if middle[1] not in (left, right) and high - low < _CONTINUUM_WIDTH * min(low, 1 - high):
            raise ContinuousDependence(draw)
        brackets += [((low, left), middle), (middle, (high, right))]
    changes.sort()
    cuts = [0.0, *((low + high) / 2 for low, high in changes), 1.0]
    firsts, lasts = (
        [MIN_FRACTION, *(high for _, high in changes)],
        [*(low for low, _ in changes), 1 - MIN_FRACTION],
    )
    return [Option(b - a, *ends) for (a, b), *ends in zip(pairwise(cuts), firsts, lasts, strict=True)]


def _select_split_point(low: float, high: float, guesses: Sequence[float]) -> float:
    first, last = bisect_right(guesses, low), bisect_left(guesses, high)
    if first < last:
        return guesses[(first + last) // 2]
    return sqrt(low * high) if high > 16 * low else (low + high) / 2
