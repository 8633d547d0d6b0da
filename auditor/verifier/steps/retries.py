"""Loops that redraw. The density of one attempt is divided by the probability that an attempt succeeds."""

from functools import partial
from itertools import cycle
from math import ceil, log, sqrt

import numpy as np

from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.product_target import State
from auditor.verifier.result import Explanation
from auditor.verifier.scripting.quantiles import compute_normal_quantile
from auditor.verifier.steps.branches import Kernel, list_branches
from auditor.verifier.steps.execution import DrawId, Run, Values

_POINT_COUNT = 400
# Noise beyond this score has probability 2e-8, so a retry that needs more is ignored.
_SCREENING_SCORE = 5.5
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
# Just above the retry limit of 1,000 that rejection samplers commonly use.
_MAX_FORCED_ATTEMPTS = 1_100


def _compute_retry_probability(kernel: Kernel, start: State, values: Values) -> float:
    return sum(
        branch.probability for branch in list_branches(kernel, start, values) if branch.run.retry_count
    )


def _build_screening_points(draws: list[DrawId]) -> list[dict[DrawId, float]]:
    directions = np.vstack(
        [np.eye(len(draws)), np.ones((1, len(draws))), np.resize([1, -1], (1, len(draws)))]
    )
    return [
        dict(zip(draws, (score * direction + 0.01).tolist(), strict=True))
        for score in (_SCREENING_SCORE, -_SCREENING_SCORE, 1.1, -1.1, 0.2)
        for direction in directions
    ]


def may_retry(kernel: Kernel, start: State, draws: list[DrawId]) -> bool:
    compute_probability = partial(_compute_retry_probability, kernel, start)
    return any(kernel.executor.runner.map_tasks(compute_probability, _build_screening_points(draws)))


def is_state_independent(kernel: Kernel, draws: list[DrawId]) -> bool:
    """Return whether an attempt has the same outcomes and probabilities from every start."""
    executor = kernel.executor

    def list_outcomes(start: State) -> list[tuple[State | None, float]]:
        points = _build_screening_points(draws)[::2]
        return [
            (b.run.state, round(b.probability, 9))
            for values in points
            for b in list_branches(kernel, start, values)
        ]

    first, *others = executor.runner.map_tasks(list_outcomes, executor.pilot_starts[:4])
    return all(outcomes == first for outcomes in others)


def estimate_success(kernel: Kernel, start: State, draws: list[DrawId]) -> tuple[float, float]:
    """Return the probability that an attempt from `start` succeeds, and its relative error."""
    if len(draws) > len(_PRIMES):
        raise UnsupportedUpdate("it redraws a proposal that is built from many draws")
    indices = np.arange(_POINT_COUNT) + 0.5
    fractions = np.column_stack([indices / _POINT_COUNT, np.outer(indices, np.sqrt(_PRIMES)) % 1])
    points = [dict(zip(draws, map(compute_normal_quantile, row), strict=False)) for row in fractions.tolist()]
    retries = kernel.executor.runner.map_tasks(
        lambda values: _compute_retry_probability(kernel, start, values), points
    )
    success = max(1 - float(np.mean(retries)), 1e-12)
    # A Kronecker sequence is well within two Monte Carlo standard errors, and a grid within one cell per
    # edge.
    error = 2 / _POINT_COUNT + (2 * float(np.std(retries)) / sqrt(_POINT_COUNT) if len(draws) > 1 else 0.0)
    return success, error / success


def check_attempts(kernel: Kernel, start: State, draws: list[DrawId], tolerance: float) -> Explanation | None:
    """Require that later attempts behave like the first, and report a retry limit that keeps a rejected
    value.
    """
    executor = kernel.executor
    branches = [
        b for values in _build_screening_points(draws)[::-1] for b in list_branches(kernel, start, values)
    ]
    failures = [branch.run for branch in branches if branch.run.retry_count]
    successes = [b.run for b in branches if b.run.state and executor.space.find_changed(start, b.run.state)]
    if not failures:
        return None
    if not successes:
        raise UnsupportedUpdate("no scripted attempt of its retry loop succeeded")

    def run_after_failures(failure: Run, count: int, last: Run) -> Run:
        first_attempt = {draw: value for draw, value in failure.values.items() if draw[2] == 0}
        values = {
            (*draw[:2], index): value for index in range(count) for draw, value in first_attempt.items()
        }
        shifted = {(*draw[:2], count): value for draw, value in last.values.items()}
        return executor.run_assignment(start, last.values | values | shifted, executor.accept_proposals)

    for failure, success in zip(failures[:4], cycle(successes[1::2] or successes), strict=False):
        if executor.last_iteration or run_after_failures(failure, 1, success).outcome != success.outcome:
            raise UnsupportedUpdate("the attempts of its retry loop depend on each other")
    retry = 1 - estimate_success(kernel, start, draws)[0]
    count = min(ceil(log(tolerance) / log(min(max(retry, 1e-3), 1 - 1e-9))), _MAX_FORCED_ATTEMPTS)
    run = run_after_failures(failures[0], count, successes[0])
    if run.retry_count == count and run.outcome == successes[0].outcome:
        return None
    attempt_count = run.retry_count + 1
    if attempt_count > count or run.outcome.problem or executor.space.wrap_value(run.outcome.value) == start:
        raise UnsupportedUpdate("its retry loop has a limit that is often reached")
    other = run_after_failures(failures[-1], count, successes[0])
    if other.outcome == run.outcome and failures[-1].values != failures[0].values:
        raise UnsupportedUpdate("it switches to another method at its retry limit")
    message = (
        f"After {attempt_count:,} attempts, which happens with probability {retry**attempt_count:.2g}, "
        "the update keeps a proposal that it rejected."
    )
    return Explanation("rejected-proposal-kept", message)
