"""Markov chains that start from the target and run the update with seeded random numbers."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from auditor.verifier.errors import Interruption, InvalidTarget
from auditor.verifier.model import LogTerms
from auditor.verifier.outcomes import Transition
from auditor.verifier.product_target import ProductTarget
from auditor.verifier.result import Array
from auditor.verifier.runner import UpdateRunner
from auditor.verifier.targets import ScalarTarget

Target = ScalarTarget | ProductTarget


class CallFailed(Interruption):
    """A call did not return a value of the support."""

    def __init__(self, transition: Transition) -> None:
        self.transition = transition


class Chains:
    def __init__(self, runner: UpdateRunner, target: Target, chain_count: int) -> None:
        self.runner, self.target = runner, target
        # The state of every chain, before the first step and after each step.
        self.states: list[list[Any]] = [target.draw_values(runner.generator, chain_count)]
        self.transitions: list[Transition] = []

    @property
    def step_count(self) -> int:
        return len(self.states) - 1

    def advance_to(self, step_count: int) -> Chains:
        """Run every chain until it has taken `step_count` steps."""
        while self.step_count < step_count:
            outcomes = self.runner.run_unscripted(self.states[-1])
            transitions = list(map(Transition, self.states[-1], outcomes, strict=False))
            for transition in transitions:
                if transition.outcome.problem:
                    raise CallFailed(transition)
            self.transitions += transitions
            self.states.append([outcome.value for outcome in outcomes])
        return self

    def compute_features(self) -> Array:
        """Return an array indexed by (start or end, chain, feature).

        The features are the position of each component, the log covariate density and the log likelihood.
        """
        values = self.states[0] + self.states[-1]
        features = np.column_stack(
            [self.target.compute_positions(values), list(map(self._compute_terms, values))]
        )
        return features.reshape(2, len(self.states[0]), -1)

    def _compute_terms(self, x: Any) -> LogTerms:
        try:
            return self.runner.model.compute_terms(x)
        except InvalidTarget:
            return LogTerms(-inf, 0.0)


def compute_ranks(values: Array) -> Array:
    """Return the mid-rank of each element among all of `values`, scaled to (0, 1)."""
    # Rounded, so that x and exp(log(x)) are tied.
    values = values.astype(np.float32) if np.ptp(values) > 1e-3 * np.abs(values).max() else values
    ordered = np.sort(values, axis=None)
    ranks: Array = (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (
        2 * values.size
    )
    return ranks


def list_moves(target: Target, transitions: Sequence[Transition]) -> list[tuple[Any, Any]]:
    """Return the start and end of each transition that changed the state."""
    return [(x, outcome.value) for x, outcome in transitions if not target.is_same_value(x, outcome.value)]
