"""Checks that a step depends on earlier steps only through the state, and that discrete steps
are invariant.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from auditor.verifier.caller import create_generator
from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.formatting import format_value
from auditor.verifier.product_target import State
from auditor.verifier.result import Explanation
from auditor.verifier.steps.branches import Branch, Kernel, list_branches
from auditor.verifier.steps.execution import Executor
from auditor.verifier.steps.kernels import StepKernel
from auditor.verifier.steps.space import StateSpace
from auditor.verifier.steps.structure import Structure

# Well above the error that root finding leaves in a reproduced state.
_PROBABILITY_TOLERANCE = 1e-5
_MAX_DISCRETE_STATES = 200


def find_stale_state(
    executor: Executor,
    structure: Structure,
    first: int,
    last: int,
    starts: Sequence[State],
    generator: np.random.Generator,
) -> Explanation | None:
    """Compare the steps from `first` to `last` after earlier moves with the same steps in a new call."""
    space, steps, selectors = executor.space, structure.steps, structure.reference.selectors
    earlier = StepKernel(executor, structure, 0, first - 1)
    isolated = StepKernel(executor, structure, first, last)
    continued = StepKernel(executor, structure, 0, last, owned=isolated)
    gates = {step.gate for step in steps}

    def compare_histories(trial: tuple[State, int]) -> Explanation | bool:
        start, rng = trial[0], create_generator([trial[1], 2])
        values = {
            draw: float(rng.random() if draw in selectors else rng.standard_normal())
            for step in steps[: last + 1]
            for draw in step.draws
            # Half of the tests are passed by default, so that both moves and rejections precede the step.
            if draw not in gates or (step not in isolated.steps and rng.random() < 0.5)
        }
        state = earlier.run_from(start, values).state
        if state is None or not np.isfinite(space.compute_log_density(state)):
            return False
        actual, expected = list_branches(continued, start, values), list_branches(isolated, state, values)
        if not all(branch.run.state for branch in (*actual, *expected)):
            return False
        if _compute_distance(space, actual, expected) <= _PROBABILITY_TOLERANCE:
            return True
        _require_comparable(space, structure, first, state, actual, expected)
        message = (
            f"Step {first + 1} behaves differently at x = "
            f"{format_value(space.unwrap_state(state))} when earlier "
            "steps of the same call led there. It uses a value that was not refreshed or restored, such as a "
            "cached density, a passive or the old value of another component."
        )
        return Explanation("stale-state", message)

    trials = zip(starts, generator.integers(2**32, size=len(starts)).tolist(), strict=True)
    results = executor.runner.map_tasks(compare_histories, trials)
    if not any(results):
        raise UnsupportedUpdate("the state that one of its steps passes to the next could not be checked")
    return next((result for result in results if isinstance(result, Explanation)), None)


def _compute_distance(space: StateSpace, first: Sequence[Branch], second: Sequence[Branch]) -> float:
    """Return the largest difference in the probability of a state."""
    return max(
        abs(
            sum(
                sign * b.probability
                for sign, side in ((1, first), (-1, second))
                for b in side
                if b.run.state and space.is_close(b.run.state, state)
            )
        )
        for branch in (*first, *second)
        if (state := branch.run.state)
    )


def _require_comparable(
    space: StateSpace,
    structure: Structure,
    first: int,
    state: State,
    actual: Sequence[Branch],
    expected: Sequence[Branch],
) -> None:
    """Raise if the difference may come from an auxiliary draw that several steps share, which
    can be correct.
    """
    selectors = structure.reference.selectors
    moves = [
        [b.run.state for b in side if b.run.state and not space.is_close(b.run.state, state)]
        for side in (actual, expected)
    ]
    has_same_proposals = not all(moves) or all(any(space.is_close(a, b) for b in moves[1]) for a in moves[0])
    if structure.steps[first].gate and has_same_proposals:
        return
    for step in structure.steps[:first]:
        noise_count = sum(draw not in selectors for draw in step.draws)
        if noise_count > max(len(step.components), 1) or (
            noise_count and len(step.draws) > noise_count + bool(step.gate)
        ):
            raise UnsupportedUpdate("its steps share an auxiliary draw")


def changes_conditional(kernel: Kernel, start: State, tolerance: float) -> bool:
    """Return whether a kernel without noise changes the target on the states that it connects
    with `start`.
    """
    space = kernel.executor.space
    inflows: dict[State, float] = defaultdict(float)
    weights = {start: 1.0}
    states, log_base = [start], space.compute_log_density(start)
    for state in states:
        if len(states) > _MAX_DISCRETE_STATES:
            return False
        for branch in list_branches(kernel, state, {}):
            if (end := branch.run.state) is None:
                return False
            end = tuple(x if index in space.levels else start[index] for index, x in enumerate(end))
            inflows[end] += weights[state] * branch.probability
            if end not in weights:
                weights[end] = float(np.exp(space.compute_log_density(end) - log_base))
                states.append(end)
    return sum(abs(inflows[state] - weight) for state, weight in weights.items()) > 2 * tolerance * sum(
        weights.values()
    )
