"""Numerical evaluation of nodes. A claim that two values differ rests on a point at which they do."""

import math
import random
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from auditor.ir import graph
from auditor.ir.context import count_visits
from auditor.ir.draws import get_levels, is_simulated
from auditor.ir.nodes import NONE, CallNode, ConstantNode, DensityNode, FitNode, Node
from auditor.ir.operations import BARRIERS, MISSINGNESS, SCALAR_FUNCTIONS, Op, compute_scalar

type Point = Mapping[Node, float]
type PointFunction = Callable[[Point], float]

# The arguments of these operations are never part of the same row's computation.
_LEAVES = (MISSINGNESS - {Op.MISSING_MASK}) | {
    Op.CONSTANT,
    Op.INPUT,
    Op.CARRIED,
    Op.INDEX,
    Op.DRAW,
    Op.INCOMPLETE,
    Op.POSITION_MASK,
    Op.POSITIONS,
}
# On one row, these operations are the identity on their first argument.
_IDENTITIES = frozenset({Op.ROWS, Op.FILL, Op.GATHER, Op.TRANSPOSE, Op.WITHOUT, Op.SUM})
# Matrix functions, as they act on a 1 by 1 matrix.
_MATRIX_FUNCTIONS: Mapping[Hashable, Callable[[float], float]] = {
    "inverse": lambda entry: compute_scalar(Op.DIV, 1, entry),
    "cholesky": lambda entry: compute_scalar(Op.SQRT, entry),
    "eye": lambda _: 1.0,
    "diag": lambda entry: entry,
    "variance": lambda entry: entry,
}
# Unknown values are sampled from this interval, which is valid for a probability, a scale and a logarithm.
_UNKNOWN_RANGE = (0.2, 0.9)
# Each step halves the interval, and 2**-44 is about 6e-14.
_BISECTION_STEPS = 44


def is_close(first: float, second: float, tolerance: float = 1e-6) -> bool:
    """Compare with a `tolerance` that is absolute near 0 and relative for large values."""
    return first == second or abs(first - second) <= tolerance * (1 + min(abs(first), abs(second)))


class Dependence:
    """A memoised test of whether a node varies with `variables`. The `frozen` nodes never vary."""

    def __init__(self, variables: Iterable[Node], frozen: Collection[Node] = ()) -> None:
        self._results = {**dict.fromkeys(frozen, False), **dict.fromkeys(variables, True)}

    def __call__(self, node: Node) -> bool:
        result = self._results.get(node)
        if result is None:
            # A gradient has the form of a Newton step, so a non-linear fit varies with its arguments.
            is_leaf = node.op in _LEAVES or (isinstance(node, FitNode) and node.event.linear)
            result = self._results[node] = not is_leaf and any(map(self, node.args))
        return result


class Evaluator:
    """One seeded assignment of values to everything unknown: data, parameters and unknown functions.

    An array is evaluated as one row, so a sum that varies with a variable equals its term. `facts` fixes
    the values of some nodes. With `simulated_data`, code that simulates data is evaluated too; otherwise
    its columns are unknown values.
    """

    def __init__(self, seed: int, facts: Point | None = None, *, simulated_data: bool = False) -> None:
        self._random = random.Random(seed)
        self._values: dict[Node, float] = dict(facts or {})
        self._unknowns: dict[Hashable, float] = {}
        self._simulated_data = simulated_data

    def evaluate_node(self, node: Node) -> float:
        value = self._values.get(node)
        if value is None:
            count_visits(1)
            value = self._values[node] = self._compute_value(node)
        return value

    def compile_function(self, root: Node, varies: Dependence) -> PointFunction:
        """Return `root` as a function of a point. Variables that a point omits keep their fixed values."""
        plans: dict[tuple[Node, ...], tuple[dict[Node, float], list[Node]]] = {}

        def evaluate_at(point: Point) -> float:
            variables = tuple(point)
            fixed_values, steps = plans.get(variables) or plans.setdefault(
                variables, self._plan_steps(root, varies, point)
            )
            count_visits(len(steps))
            values = {**fixed_values, **point}
            for step in steps:
                args = [values[arg] for arg in step.args]
                function = SCALAR_FUNCTIONS.get(step.op)
                try:
                    values[step] = function(*args) if function else self._apply_operation(step, args, varies)
                except ArithmeticError, ValueError:
                    values[step] = math.nan
            return values[root]

        return evaluate_at

    def _plan_steps(
        self, root: Node, varies: Dependence, point: Point
    ) -> tuple[dict[Node, float], list[Node]]:
        """Return the values that do not depend on `point`, and the other nodes in topological order."""
        fixed_values: dict[Node, float] = {}
        steps: dict[Node, None] = {}

        def visit_node(node: Node) -> None:
            if node in point or node in fixed_values or node in steps:
                return
            if node.op not in _LEAVES and varies(node) and any(map(varies, node.args)):
                for arg in node.args:
                    visit_node(arg)
                steps[node] = None
            else:
                fixed_values[node] = self.evaluate_node(node)

        visit_node(root)
        return fixed_values, list(steps)

    def _sample_unknown(self, key: Hashable) -> float:
        if key not in self._unknowns:
            self._unknowns[key] = self._random.uniform(*_UNKNOWN_RANGE)
        return self._unknowns[key]

    def _compute_value(self, node: Node) -> float:
        op = node.op
        if isinstance(node, ConstantNode):
            # A string or other object gets a number far from those of unknown values, so it equals none.
            return (
                node.value if isinstance(node.value, int | float) else 1000 * self._sample_unknown(node.value)
            )
        if op in MISSINGNESS or op in (Op.POSITION_MASK, Op.POSITIONS):
            return float(op is Op.POSITION_MASK)
        if op is Op.SIZE:
            # An integer large enough to keep degrees of freedom such as `n - p` positive.
            return 20 + round(20 * self._sample_unknown(node))
        if levels := get_levels(node):
            return self.evaluate_node(self._random.choice(levels))
        if (
            op in _LEAVES
            or op in BARRIERS
            or op is Op.OPAQUE
            or (not self._simulated_data and is_simulated(node))
        ):
            return self._sample_unknown(node)
        return self._apply_operation(node, [self.evaluate_node(arg) for arg in node.args], None)

    def _apply_operation(self, node: Node, args: list[float], varies: Dependence | None) -> float:
        op = node.op
        if op in SCALAR_FUNCTIONS:
            return compute_scalar(op, *args)
        if op is Op.WHERE:
            return args[1] if args[0] else args[2]
        if isinstance(node, DensityNode):
            try:
                return float(node.signature.build_distribution(*args[1:]).log_density(args[0]))
            except ArithmeticError, ValueError, TypeError:
                return math.nan
        if op is Op.MISSING_MASK:
            return math.isnan(args[0])
        if op in _IDENTITIES or graph.is_statistic(node, "any", "all", "mean"):
            return args[0]
        if op is Op.ITEM:
            return (
                args[0] if varies and varies(node.args[0]) else self._sample_unknown((node.args[0], args[1]))
            )
        if op in (Op.MATMUL, Op.FIT):
            return args[0] * args[1]
        if op is Op.TABLE:
            return sum(args)
        if isinstance(node, CallNode) and node.function in _MATRIX_FUNCTIONS:
            return _MATRIX_FUNCTIONS[node.function](args[0])
        # An unknown function is a smooth, non-linear function of each argument, within `_UNKNOWN_RANGE`.
        angle = sum(
            arg * self._sample_unknown((op, node.payload, index))
            for index, arg in enumerate(args)
            if node.args[index] is not NONE
        )
        return 0.55 + 0.3 * compute_scalar(Op.SIN, angle)


def bisect_boundary(predicate: Callable[[float], bool], low: float, high: float) -> float:
    """Return a point at which `predicate` changes, given that it differs at `low` and `high`."""
    result_at_low = predicate(low)
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        low, high = (middle, high) if predicate(middle) == result_at_low else (low, middle)
    return (low + high) / 2
