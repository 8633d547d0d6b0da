"""Checks that the steps together reach every level, and both tails of every continuous component."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from auditor.verifier.formatting import format_list, format_value
from auditor.verifier.product_target import ProductTarget, State
from auditor.verifier.result import Explanation
from auditor.verifier.steps.branches import Kernel, list_branches
from auditor.verifier.steps.execution import HIGHEST_FRACTION, LOWEST_FRACTION, DrawId, Executor
from auditor.verifier.steps.space import replace_components

_SCORES = (-30.0, -8.0, -3.0, -1.0, -0.1, 0.1, 1.0, 3.0, 8.0, 30.0)
# Each zoom divides the spacing of the scores by 3.5, to about 1e-5 in all.
_ZOOM_COUNT = 9
# The tail probability to be reached, which is about the smallest that the grid of a conditional resolves.
_TAIL_PROBABILITY = 1e-6
# Steps that still have their full length after this many are assumed to continue.
_STEADY_STEP_COUNT, _MAX_STEPS = 5, 30
_MAX_NOISE_DRAWS = 24
_MAX_LEVEL_COMBINATIONS = 100


def find_barriers(executor: Executor) -> Iterator[tuple[Explanation, float]]:
    """Yield each bound that a component does not cross, with the conditional probability beyond it."""
    space, map_tasks = executor.space, executor.runner.map_tasks
    start, draws = space.typical_state, executor.known_noise_draws
    if len(draws) > _MAX_NOISE_DRAWS:
        draws = list({draw[:2]: draw for draw in draws}.values())
    # Different seeds give the selectors different values, as for a random sign or a random component.
    trials = list(product(draws, range(3 * len(space.scales) + 9 if executor.has_choices else 1)))
    first_ends = map_tasks(lambda trial: _list_ends(executor, start, trial, _SCORES), trials)

    def find_barrier(direction: tuple[int, int]) -> tuple[Explanation, float] | None:
        index, side = direction
        conditional = space.conditionals[index]
        goal = side * float(conditional.compute_quantile(0.5 + side * (0.5 - _TAIL_PROBABILITY)))
        reaches = [max(side * end[index] for end in ends) for ends in first_ends]
        if not reaches or not side * start[index] < max(reaches) < goal:
            return None
        best = trials[reaches.index(max(reaches))]
        state, longest = start, 0.0
        for step in range(_MAX_STEPS):
            end = _find_furthest_end(executor, state, best, direction, 0)
            if side * (end[index] - state[index]) <= 1e-6 * longest:
                # Before a barrier is reported, every branch is searched closely.
                ends = map_tasks(
                    partial(_find_furthest_end, executor, state, direction=direction, zoom_count=_ZOOM_COUNT),
                    trials,
                )
                end, best = max(zip(ends, trials, strict=True), key=lambda pair: side * pair[0][index])
            length = side * (end[index] - state[index])
            state, longest = replace_components(state, end, [index]), max(longest, length)
            below = float(conditional.compute_cdf([state[index]])[0])
            mass = 1 - below if side > 0 else below
            if side * state[index] >= goal or (step >= _STEADY_STEP_COUNT and length > longest / 2):
                return None
            if length <= 1e-4 * longest and step:
                subject = f"Values of component {index}" if space.is_vector else "Values"
                bound = f"{'above' if side > 0 else 'below'} about {round(state[index], 6) + 0.0:.3g}"
                message = (
                    f"{subject} {bound} are never reached from {format_value(space.unwrap_state(start))}."
                )
                is_at_bound = conditional.compute_local_scale(state[index]) < 1e-3 * space.scales[index]
                if length <= 1e-6 * longest or is_at_bound:
                    return None if is_at_bound else (Explanation("unreachable", message), mass)
        return None

    yield from filter(None, map_tasks(find_barrier, product(space.scales, (-1, 1))))


def _find_furthest_end(
    executor: Executor, start: State, trial: tuple[DrawId, int], direction: tuple[int, int], zoom_count: int
) -> State:
    """Maximise the move in `direction` over a grid of scores, then over finer grids around the best score."""
    index, side = direction
    ends = dict(zip(_SCORES, _list_ends(executor, start, trial, _SCORES), strict=True))
    for _ in range(zoom_count):
        scores = sorted(ends)
        # Among equal ends, which are rejections, those next to a move are the ones to refine.
        moved = [position for position, score in enumerate(scores) if ends[score] != start]
        best = max(moved or [len(scores) // 2], key=lambda position: side * ends[scores[position]][index])
        finer = np.linspace(scores[max(best - 1, 0)], scores[min(best + 1, len(scores) - 1)], 8)[
            1:-1
        ].tolist()
        ends |= zip(finer, _list_ends(executor, start, trial, finer), strict=True)
    return max([start, *ends.values()], key=lambda end: side * end[index])


def _list_ends(
    executor: Executor, start: State, trial: tuple[DrawId, int], scores: Sequence[float]
) -> list[State]:
    """Return the state for each of `scores` of the draw in `trial`, with other noise near 0 and
    tests passed.
    """
    draw, seed = trial

    def get_default(other: DrawId, is_noise: bool) -> float | None:
        if other[2] > executor.last_iteration:
            return executor.accept_proposals(other, is_noise)
        # One of the extremes passes the test of a rejection sampler, which is not known as a gate.
        extreme = (LOWEST_FRACTION, HIGHEST_FRACTION)[seed] if seed < 2 else None
        return 1e-7 if is_noise else executor.accepting_fractions.get(other[0], extreme)

    runs = executor.runner.map_tasks(
        lambda score: executor.run_assignment(start, {draw: score}, get_default, seed), scores
    )
    return [run.state or start for run in runs]


def find_unreached_levels(kernels: Sequence[Kernel], target: ProductTarget) -> Explanation | None:
    """Search from the typical state for every combination of levels that the target's ensemble contains."""
    executor = kernels[0].executor
    space = executor.space
    unreached = dict.fromkeys(map(space.extract_levels, target.ensemble_states))
    reached = {space.extract_levels(space.typical_state)}
    states = [space.typical_state]
    for state in states:
        for kernel, score in product(kernels, (0.3, -0.9, 1.7)):
            if unreached.keys() <= reached or len(states) > _MAX_LEVEL_COMBINATIONS:
                return None
            for branch in list_branches(kernel, state, dict.fromkeys(executor.known_noise_draws, score)):
                if (end := branch.run.state) and space.extract_levels(end) not in reached:
                    reached.add(space.extract_levels(end))
                    states.append(end)
    missing = [levels[0] if len(levels) == 1 else levels for levels in unreached if levels not in reached]
    if not missing:
        return None
    components = f"component{'s' * (len(space.levels) > 1)} {format_list(list(space.levels))}"
    origin = format_value(space.typical_state)
    return Explanation(
        "unreachable", f"In {components}, {format_list(missing, 'or')} is never reached from {origin}."
    )
