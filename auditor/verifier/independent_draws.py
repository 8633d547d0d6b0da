"""Finds the draws of vectorised code that belong to other rows and do not affect the result."""

from collections.abc import Sequence
from itertools import accumulate
from random import Random
from typing import Any

from auditor.verifier.runner import UNFINISHED, UpdateRunner
from auditor.verifier.scripting import call_stack
from auditor.verifier.scripting.quantiles import ContinuousDistribution
from auditor.verifier.scripting.script import IndependentDraws

# An effect that shows in a quarter of the trials is missed with probability 0.75 ** 40 = 1e-5.
_TRIAL_COUNT = 40
# Beyond these sizes, the search costs more than the enumeration that it would shorten.
_MAX_DRAWS = 200
_MAX_ROWS = 64


class _SeededSource:
    """A source that is determined by `seed`, except for the independent draws. It records the size of each
    call.
    """

    def __init__(self, seed: int, independent_draws: IndependentDraws | None) -> None:
        self._random, self._independent_draws = Random(seed), independent_draws
        self._seed = seed
        self.sizes: dict[call_stack.Site, int] = {}
        self._site: call_stack.Site = ()
        self._element = 0

    def reset_draws(self) -> None:
        self._random.seed(self._seed)

    def begin_call(self, site: call_stack.Site) -> None:
        self._site, self._element = site, -1

    def _advance_element(self) -> IndependentDraws | None:
        self._element += 1
        self.sizes[self._site] = max(self.sizes.get(self._site, 0), self._element + 1)
        return (
            self._independent_draws
            if (self._site, self._element) in (self._independent_draws or ())
            else None
        )

    def draw_index(self, probabilities: tuple[float, ...]) -> int:
        if independent := self._advance_element():
            return independent.draw_index(probabilities)
        return self._random.choices(range(len(probabilities)), cum_weights=list(accumulate(probabilities)))[0]

    def draw_number(self, distribution: ContinuousDistribution) -> float:
        independent = self._advance_element()
        return (
            independent.draw_number(distribution)
            if independent
            else distribution.transform_score(self._random.gauss())
        )


def find_independent_draws(
    runner: UpdateRunner, starts: Sequence[Any], min_rows: int
) -> IndependentDraws | None:
    """Find one row whose draws alone determine the outcome, and return the draws of the other rows."""
    if runner.is_single_row:
        return None
    pilot = _SeededSource(0, None)
    if runner.run_update(starts[0], pilot, _MAX_DRAWS) is UNFINISHED or not pilot.sizes:
        return None
    row_count = min((size for size in pilot.sizes.values() if size > 1), default=0)
    if row_count < min_rows:
        return None
    for index in range(1, len(starts)):
        runner.run_update(starts[index], pilot, _MAX_DRAWS)
    for row in dict.fromkeys((0, row_count - 1, *range(min(row_count, _MAX_ROWS)))):
        other_draws = {
            (site, element)
            for site, size in pilot.sizes.items()
            for element in range(size)
            if size % row_count == 0 and element * row_count // size != row
        }
        independent_draws = IndependentDraws(frozenset(other_draws))
        if all(
            _is_outcome_unaffected(runner, starts[seed % len(starts)], seed, independent_draws)
            for seed in range(_TRIAL_COUNT)
        ):
            return independent_draws
    return None


def _is_outcome_unaffected(
    runner: UpdateRunner, x: Any, seed: int, independent_draws: IndependentDraws
) -> bool:
    first, second = (
        runner.run_update(x, _SeededSource(seed, independent_draws), _MAX_DRAWS) for _ in range(2)
    )
    return first == second and first is not UNFINISHED
