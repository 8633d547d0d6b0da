"""Loops that redraw the noise. Every attempt must behave like the first, up to a retry limit."""

from itertools import pairwise
from math import ceil, log
from typing import NamedTuple

import numpy as np

from auditor.catalog.distributions import compute_normal_cdf
from auditor.verifier.continuous.probe import History, Probe
from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.paths.scan import ContinuousDependence
from auditor.verifier.paths.validation import MAX_ITERATIONS
from auditor.verifier.runner import UNFINISHED, Outcome
from auditor.verifier.scripting.script import Noise
from auditor.verifier.targets import NEGLIGIBLE_PROBABILITY
lazy from auditor.verifier.continuous.quadrature import integrate_probability

# Scores that cover all but 1e-10 of the noise distribution. The offset avoids a zero step.
_GRID = (np.arange(-6.5, 6.6, 0.5) + 0.003).tolist()


class RetryLimit(NamedTuple):
    """A limit on attempts, the probability of reaching it, and the outcome of one call that did."""

    attempt_count: int
    probability: float
    outcome: Outcome


class MultipleNoiseDraws(UnsupportedUpdate):
    def __init__(self) -> None:
        super().__init__("its new value depends on several continuous draws")


def _repeat_history(history: History, count: int) -> History:
    return History(history.scores * count, history.choices * count)


def require_identical_attempts(probe: Probe, x: float, failure_count: int) -> None:
    history = _repeat_history(probe.retries[x], failure_count)
    for score in (-1.6, 0.003, 1.7):
        if not probe.evaluate_after_history(history, x, score).is_close(probe.evaluate_score(x, score)):
            raise MultipleNoiseDraws


def find_retry_limit(probe: Probe, x: float, retry: float) -> RetryLimit | None:
    """Force failed attempts, each of probability `retry`, until more are negligible, and return any limit
    reached.
    """
    failure_count = min(
        ceil(log(NEGLIGIBLE_PROBABILITY) / log(min(max(retry, 1e-3), 1 - 1e-9))), MAX_ITERATIONS
    )
    history = _repeat_history(probe.retries[x], failure_count)
    probe.explorer.noise = Noise(probe.noise, history.scores)
    script, outcome = probe.explorer.run_path(x, history.choices)
    for draw, probabilities in script.route.forks:
        if probabilities is None and draw not in probe.explorer.scans:
            raise ContinuousDependence(draw)
    attempt_count = len(script.noise_draws)
    if outcome is UNFINISHED:
        require_identical_attempts(probe, x, failure_count)
        return None
    if attempt_count < 2:
        raise MultipleNoiseDraws
    if attempt_count > 2:
        require_identical_attempts(probe, x, attempt_count - 2)
    return RetryLimit(attempt_count, retry**attempt_count, outcome)


def compute_retry_probability(probe: Probe, x: float) -> tuple[float, float]:
    """Return the probability of redrawing from `x`, and its error."""
    probabilities = {probe.evaluate_score(x, score).retry_probability for score in _GRID}
    if len(probabilities) > 4:
        return integrate_probability(probe, x, lambda fan: fan.retry_probability)
    steps = [(0.0, probe.evaluate_score(x, _GRID[0]).retry_probability)]
    brackets = list(pairwise(_GRID))[::-1]
    while brackets:
        low, high = brackets.pop()
        above = probe.evaluate_score(x, high).retry_probability
        if probe.evaluate_score(x, low).retry_probability == above:
            continue
        if len(steps) > 12:
            raise UnsupportedUpdate("its probability of redrawing is too irregular to be measured")
        if compute_normal_cdf(high) - compute_normal_cdf(low) < 1e-11:
            steps.append((compute_normal_cdf(high), above))
        else:
            brackets += [((low + high) / 2, high), (low, (low + high) / 2)]
    return sum(
        (end - start) * probability for (start, probability), (end, _) in pairwise([*steps, (1.0, 0.0)])
    ), 1e-9
