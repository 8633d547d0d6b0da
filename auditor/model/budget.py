"""A deterministic limit on the work of one analysis, counted in visited nodes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

# Imputation scripts visit thousands of nodes, and deeply branching numerical code millions.
_MAX_NODE_VISITS = 1_000_000


class BudgetExceededError(Exception):
    """The analysis visited more than `_MAX_NODE_VISITS` nodes, and its result is unknown."""


class Budget:
    def __init__(self) -> None:
        self._remaining_visits = math.inf

    @contextmanager
    def enforce_limit(self) -> Iterator[None]:
        self._remaining_visits = _MAX_NODE_VISITS
        try:
            yield
        finally:
            self._remaining_visits = math.inf

    def record_visits(self, visit_count: int) -> None:
        self._remaining_visits -= visit_count
        if self._remaining_visits < 0:
            raise BudgetExceededError
