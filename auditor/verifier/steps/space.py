"""Presents a scalar or a vector target as a space of tuples."""

from collections.abc import Iterable
from math import ulp
from typing import Any

import numpy as np

from auditor.verifier.product_target import ProductTarget, State
from auditor.verifier.targets import ContinuousTarget


class StateSpace:
    def __init__(self, target: ContinuousTarget | ProductTarget) -> None:
        self.target, self.model = target, target.model
        self.is_vector = isinstance(target, ProductTarget)
        if isinstance(target, ProductTarget):
            self.scales, self.conditionals = target.scales, target.conditionals
            self.levels = {index: support.values for index, support in target.support.levels.items()}
        else:
            target.search_distant_modes()
            self.scales = {0: target.compute_local_scale(target.typical_value)}
            self.conditionals, self.levels = {0: target}, {}
        self.typical_state = self.wrap_value(target.typical_value)

    def wrap_value(self, value: Any) -> State:
        return tuple(value) if self.is_vector else (value,)

    def unwrap_state(self, state: State) -> Any:
        return state if self.is_vector else state[0]

    def compute_log_density(self, state: State) -> float:
        return self.target.compute_log_density(self.unwrap_state(state))

    def select_starts(self, count: int, generator: np.random.Generator) -> list[State]:
        """Return about `count` states, in an order in which any prefix covers the bulk and the tails."""
        if isinstance(self.target, ProductTarget):
            return self.target.select_probe_values(count)
        values = generator.permutation(self.target.select_probe_values(max(count - 8, 8)))
        return [(value,) for value in values.tolist()]

    def find_changed(self, first: State, second: State) -> frozenset[int]:
        """Return the components that differ by more than rounding error."""
        return frozenset(
            index
            for index, (a, b) in enumerate(zip(first, second, strict=True))
            if a != b and (index in self.levels or abs(a - b) > 64 * ulp(a) + 1e-13 * self.scales[index])
        )

    def is_close(self, first: State, second: State) -> bool:
        """Return whether two states agree to the precision of root finding."""
        return all(
            index in self.scales
            and abs(first[index] - second[index]) <= 1e-8 * (abs(first[index]) + self.scales[index])
            for index in self.find_changed(first, second)
        )

    def select_continuous(self, components: Iterable[int]) -> list[int]:
        return sorted(index for index in components if index in self.scales)

    def extract_levels(self, state: State) -> State:
        return tuple(state[index] for index in self.levels)


def replace_components(state: State, source: State, components: Iterable[int]) -> State:
    """Return `state` with `components` taken from `source`."""
    result = list(state)
    for index in components:
        result[index] = source[index]
    return tuple(result)
