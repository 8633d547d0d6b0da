"""Evaluates terms on sampled rows, to find a point at which two differ or to show that they span the same
functions.
"""

import math
import random
from collections.abc import Callable, Iterator
from itertools import pairwise

from auditor.ir import graph
from auditor.ir.builder import build_operation
from auditor.ir.draws import get_levels, is_binary
from auditor.ir.evaluator import Dependence, Evaluator, PointFunction, bisect_boundary
from auditor.ir.nodes import DrawNode, Node
from auditor.ir.notation import format_number
from auditor.ir.operations import REDUCTIONS, ROUNDINGS, Op
from auditor.model.definitions import find_data_columns

Column = list[float]

# More rows than one variable has terms, so that a span is not trivially the whole space.
_ROW_COUNT = 24
# Half-decades from -1e4 to 1e5, between which a threshold is located by bisection.
_BREAKPOINT_SEARCH_GRID = [
    sign * 10 ** (power / 2)
    for sign in (-1, 1)
    for power in (range(8, -5, -1) if sign < 0 else range(-4, 11))
]


class TermSample:
    """Terms evaluated on the same seeded rows, which include both sides of each breakpoint."""

    def __init__(self, terms: list[Node]) -> None:
        self.data = sorted(
            {column for term in terms for column in find_data_columns(term)}, key=lambda column: column.order
        )
        self._evaluator = Evaluator(3, simulated_data=True)
        self._varies = Dependence(
            self.data, [part for part in graph.walk_direct(*terms) if part.op in REDUCTIONS]
        )
        self._random = random.Random(5)
        rows = [self._sample_row() for _ in range(_ROW_COUNT)]
        rows += [row for base in rows[:3] for row in self._iter_rows_near_breakpoints(terms, base)]
        functions = [self._evaluator.compile_function(term, self._varies) for term in terms]
        table = [(row, [function(row) for function in functions]) for row in rows]
        finite_rows = [
            (row, values)
            for row, values in table
            if all(math.isfinite(value) and abs(value) < 1e14 for value in values)
        ]
        self.rows = [row for row, _ in finite_rows]
        self.columns = {
            term: [values[index] for _, values in finite_rows] for index, term in enumerate(terms)
        }

    def _sample_row(self) -> dict[Node, float]:
        def sample_value(column: Node) -> float:
            levels = [
                number
                for level in get_levels(column)
                if (number := graph.get_numeric_constant(level)) is not None
            ]
            if levels or is_binary(column):
                return float(self._random.choice(levels or (0, 1)))
            return self._random.choice(
                (self._random.uniform(0.1, 0.9), self._random.uniform(1, 9), self._random.uniform(10, 60))
            )

        return {column: sample_value(column) for column in self.data}

    def _iter_rows_near_breakpoints(
        self, terms: list[Node], base: dict[Node, float]
    ) -> Iterator[dict[Node, float]]:
        thresholds = [
            part
            for part in graph.walk_direct(*terms)
            if part.op in (Op.LT, Op.LE, Op.MIN, Op.MAX) and self._varies(part)
        ]
        for threshold in thresholds[:16]:
            difference = self._evaluator.compile_function(
                build_operation(Op.SUB, *threshold.args), self._varies
            )
            for column in sorted(find_data_columns(threshold), key=lambda node: node.order)[-1:]:

                def is_above(
                    value: float, difference: PointFunction = difference, column: Node = column
                ) -> bool:
                    return bool(difference({**base, column: value}) > 0)

                for low, high in pairwise(_BREAKPOINT_SEARCH_GRID):
                    if is_above(low) != is_above(high) and all(
                        math.isfinite(difference({**base, column: end})) for end in (low, high)
                    ):
                        location = bisect_boundary(is_above, low, high)
                        if _is_integer_valued(column):
                            yield {**base, column: float(round(location))}
                        yield from (
                            {**base, column: location + side * (abs(location) * fraction + 1e-3)}
                            for side in (1, -1)
                            for fraction in (0.003, 0.3)
                        )

    @property
    def is_usable(self) -> bool:
        return len(self.rows) >= 8

    def describe_difference(
        self, first: Node, second: Node, format_name: Callable[[Node], str]
    ) -> str | None:
        """Describe a sampled row at which `first` and `second` differ, or return None."""
        pairs = list(zip(self.rows, self.columns[first], self.columns[second], strict=True))
        differing = [(row, a, b) for row, a, b in pairs if abs(a - b) > 1e-3 * max(abs(a), abs(b)) + 1e-9]
        if not differing:
            return None
        row, a, b = differing[0]
        row_text = ", ".join(
            f"{format_name(column)} = {format_number(row[column])}"
            for column in self.data
            if column in find_data_columns(first)
        )
        return f"at {row_text} they give {format_number(a)} and {format_number(b)}"

    def get_basis(self, term: Node) -> list[Column]:
        """Return the design columns of `term`: one indicator for each level if it is categorical."""
        values = self.columns[term]
        return (
            [[float(value == level) for value in values] for level in dict.fromkeys(values)]
            if _is_categorical(term)
            else [values]
        )

    def is_in_span(self, terms: list[Node], target: Column) -> bool:
        """Return whether `target` is a linear combination of `terms` and a constant, by Gram-Schmidt
        orthogonalisation.
        """
        columns = [[1.0] * len(target), *(column for term in terms for column in self.get_basis(term))]
        # Each row is scaled to at most 1, so that large values do not dominate the residual.
        weights = [
            1 / max(1.0, *(abs(column[index]) for column in (target, *columns)))
            for index in range(len(target))
        ]
        unit_vectors: list[Column] = []
        for column in (*columns, target):
            scaled = residual = [value * weight for value, weight in zip(column, weights, strict=True)]
            for unit in unit_vectors * 2:
                projection = sum(a * b for a, b in zip(residual, unit, strict=True))
                residual = [a - projection * b for a, b in zip(residual, unit, strict=True)]
            norm = math.hypot(*residual)
            is_independent = norm > (1e-5 if column is target else 1e-11) * math.hypot(*scaled)
            if is_independent:
                unit_vectors.append([value / norm for value in residual])
        return not is_independent


def _is_integer_valued(column: Node) -> bool:
    """Return whether `column` is known to hold integers, on which `>` and `>=` differ."""
    source = column.args[0] if column.op is Op.INCOMPLETE else column
    return source.op in ROUNDINGS or (
        isinstance(source, DrawNode)
        and source.event.signature is not None
        and source.event.signature.family.discrete
    )


def _is_categorical(term: Node) -> bool:
    return term.op is Op.LEVELS or (
        term.op is Op.WHERE and graph.get_string_constant(term.args[1]) is not None
    )
