"""Expansion of expressions into additive terms, linear coefficients, and three-valued evaluation of
conditions.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from auditor.ir import graph
from auditor.ir.builder import build_constant, build_operation, derive_facts
from auditor.ir.evaluator import Dependence, Evaluator
from auditor.ir.nodes import ONE, TRUE, ZERO, ConstantNode, Node
from auditor.ir.operations import BARRIERS, BOOLEANS, Op

# A smaller constant that is added to a density, or bounds it, only guards against log(0).
_MAX_EPSILON = 1e-6
# A larger bound on a log ratio only guards against overflow: exp(-20) is about 2e-9.
_MIN_OVERFLOW_BOUND = 20
# Bounds the expansion of shared subexpressions, which is exponential in their depth.
_MAX_EXPANDED_NODES = 4000


@dataclass(frozen=True)
class Term:
    """The product `weight * expression`, where `weight` does not depend on the state."""

    expression: Node
    weight: Node = ONE
    # The term is inside a sum over all rows.
    is_summed: bool = False
    # The conditions of the row-dependent branches that selected the term.
    branch_conditions: tuple[Node, ...] = ()

    @property
    def value(self) -> Node:
        return build_product(self.weight, self.expression)

    def scale_by(self, factor: Node) -> Term:
        return replace(self, weight=build_product(factor, self.weight))

    def with_expression(self, core: Node) -> Term:
        return replace(self, expression=core)

    @property
    def negated(self) -> Term:
        return self.scale_by(build_constant(-1))


def build_product(a: Node, b: Node) -> Node:
    return (
        b
        if graph.get_numeric_constant(a) == 1
        else a
        if graph.get_numeric_constant(b) == 1
        else build_operation(Op.MUL, a, b)
    )


class TooManyTermsError(Exception):
    """The expansion exceeded `_MAX_EXPANDED_NODES`."""


class TermExpander:
    """Expands an expression into additive terms. At a branch on row data, it follows the arm that `evaluator`
    selects.
    """

    def __init__(self, evaluator: Evaluator, varies: Dependence, atoms: Collection[Node] = ()) -> None:
        # Nodes in `atoms` are variables and are never expanded.
        self.evaluator, self.varies, self._atoms = evaluator, varies, atoms
        self._remaining_visits = _MAX_EXPANDED_NODES

    def expand(self, term: Term) -> Iterator[Term]:
        node = self._strip_numerical_guards(term.expression, is_log_scale=True)
        op, args = None if node in self._atoms else node.op, node.args
        if op in (Op.ADD, Op.SUB, Op.TABLE):
            for index, arg in enumerate(args):
                yield from self.expand(
                    term.with_expression(arg).negated if op is Op.SUB and index else term.with_expression(arg)
                )
        elif op is Op.NEG:
            yield from self.expand(term.with_expression(args[0]).negated)
        elif op is Op.WHERE and not self.varies(args[0]):
            yield from self.expand(self._select_branch(term, node))
        elif op is Op.MUL and graph.get_numeric_constant(args[0]) == -1:
            yield from self.expand(term.with_expression(args[1]).negated)
        elif not self.varies(node):
            yield term.with_expression(node)
        elif op in (Op.SUM, Op.ROWS, Op.GATHER, Op.FILL):
            yield from self.expand(
                replace(
                    term,
                    expression=args[0],
                    is_summed=term.is_summed or (op is Op.SUM and node.payload in (None, 0)),
                )
            )
        elif op is Op.MUL and not all(map(self.varies, args)):
            fixed, varying = args[::-1] if self.varies(args[0]) else args
            yield from self.expand(term.with_expression(varying).scale_by(fixed))
        elif op is Op.DIV and not self.varies(args[1]):
            yield from self.expand(
                term.with_expression(args[0]).scale_by(build_operation(Op.DIV, ONE, args[1]))
            )
        elif op is Op.LOG:
            yield from self.expand_log(term.with_expression(args[0]))
        elif op is Op.XLOGY and not self.varies(args[0]):
            yield from self.expand_log(term.with_expression(args[1]).scale_by(args[0]))
        else:
            yield term.with_expression(node)

    def expand_log(self, term: Term) -> Iterator[Term]:
        """Yield the additive terms of `weight * log(expression)`."""
        node = self._strip_numerical_guards(term.expression, is_log_scale=False)
        op, args = None if node in self._atoms else node.op, node.args
        if op in (Op.MUL, Op.DIV):
            # An indicator factor restricts the support and contributes no term.
            for index, arg in enumerate(args):
                if arg.op not in BOOLEANS or not self.varies(arg):
                    yield from self.expand_log(
                        term.with_expression(arg).negated
                        if op is Op.DIV and index
                        else term.with_expression(arg)
                    )
        elif op is Op.EXP:
            yield from self.expand(term.with_expression(args[0]))
        elif op is Op.SQRT or (op is Op.POW and not self.varies(args[1])):
            yield from self.expand_log(
                term.with_expression(args[0]).scale_by(args[1] if op is Op.POW else build_constant(0.5))
            )
        elif op is Op.WHERE and not self.varies(args[0]):
            yield from self.expand_log(self._select_branch(term, node))
        elif op in (Op.ROWS, Op.GATHER, Op.FILL):
            yield from self.expand_log(term.with_expression(args[0]))
        else:
            logged = build_operation(Op.LOG, node)
            if logged.op is not Op.CONSTANT:
                logged.site = logged.site or node.site
            yield term.with_expression(logged)

    def _select_branch(self, term: Term, choice: Node) -> Term:
        arm = choice.args[1 if self.evaluator.evaluate_node(choice.args[0]) else 2]
        return replace(term, expression=arm, branch_conditions=(*term.branch_conditions, choice.args[0]))

    def _strip_numerical_guards(self, node: Node, *, is_log_scale: bool) -> Node:
        """Strip `min(1, r)` caps, underflow and overflow bounds, and out-of-support branches from `node`."""
        self._remaining_visits -= 1
        if self._remaining_visits < 0:
            raise TooManyTermsError
        if node in self._atoms:
            return node
        constants = [graph.get_numeric_constant(arg) for arg in node.args]
        if node.op in (Op.MIN, Op.MAX, Op.ADD) and constants.count(None) == 1:
            bound = next(value for value in constants if value is not None)
            is_acceptance_cap = node.op is Op.MIN and bound == (0 if is_log_scale else 1)
            is_numerical_bound = (
                abs(bound) >= _MIN_OVERFLOW_BOUND and node.op is not Op.ADD
                if is_log_scale
                else abs(bound) < _MAX_EPSILON or (node.op is Op.MIN and abs(1 - bound) < _MAX_EPSILON)
            )
            if is_acceptance_cap or is_numerical_bound:
                return self._strip_numerical_guards(
                    node.args[constants.index(None)], is_log_scale=is_log_scale
                )
        if node.op is Op.WHERE and self.varies(node.args[0]) and constants[1:].count(None) == 1:
            return self._strip_numerical_guards(
                node.args[constants.index(None, 1)], is_log_scale=is_log_scale
            )
        return node


def get_squared_operand(node: Node) -> Node | None:
    """Return `x` if `node` is `x**2` or `x * x`."""
    if node.op is Op.POW and graph.get_numeric_constant(node.args[1]) == 2:
        return node.args[0]
    return node.args[0] if node.op is Op.MUL and node.args[0] is node.args[1] else None


def find_multiplier(expression: Node, coefficient: Node) -> Node | None:
    """Return the derivative of `expression` by `coefficient`, or None if `expression` is not linear in it."""
    varies = Dependence(
        [coefficient], [part for part in graph.walk_direct(expression) if part.op in BARRIERS]
    )
    cache: dict[Node, Node | None] = {coefficient: ONE}

    def differentiate(node: Node) -> Node | None:
        if node not in cache:
            cache[node] = differentiate_linear_operation(node) if varies(node) else ZERO
        return cache[node]

    def differentiate_linear_operation(node: Node) -> Node | None:
        op, args = node.op, node.args
        parts = (
            [part for part in map(differentiate, args) if part]
            if op in (Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.DIV)
            else []
        )
        if not parts or len(parts) < len(args):
            return None
        if op in (Op.ADD, Op.SUB):
            return (
                parts[0]
                if parts[1] is ZERO
                else parts[1]
                if parts[0] is ZERO and op is Op.ADD
                else build_operation(Op.NEG, parts[1])
                if parts[0] is ZERO
                else build_operation(op, *parts)
            )
        if op is Op.NEG:
            return build_operation(Op.NEG, parts[0])
        if parts[1] is ZERO:
            return (
                build_product(parts[0], args[1])
                if op is Op.MUL
                else build_operation(Op.DIV, parts[0], args[1])
            )
        return build_product(args[0], parts[1]) if op is Op.MUL and parts[0] is ZERO else None

    return differentiate(expression)


def iter_atomic_conditions(condition: Node, positive: bool = True) -> Iterator[tuple[Node, bool]]:
    """Yield each operand of the `and`, `or` and `not` nodes in `condition`, with its polarity (False under an
    odd number of negations).
    """
    pending, seen = [(condition, positive)], set()
    while pending:
        entry = pending.pop()
        if entry not in seen:
            seen.add(entry)
            node, sign = entry
            if node.op in (Op.AND, Op.OR, Op.NOT):
                pending += [(arg, sign != (node.op is Op.NOT)) for arg in reversed(node.args)]
            else:
                yield entry


def evaluate_condition(condition: Node, facts: dict[Node, bool]) -> bool | None:
    """Return the truth value of `condition` given `facts`, or None if they do not determine it."""
    cache: dict[Node, bool | None] = {}

    def evaluate(part: Node) -> bool | None:
        if part in facts or isinstance(part, ConstantNode):
            return facts.get(part, bool(part.payload))
        if part.op not in (Op.AND, Op.OR, Op.NOT):
            return None
        if part not in cache:
            operand_values, absorbing_value = [evaluate(arg) for arg in part.args], part.op is Op.OR
            if part.op is Op.NOT:
                cache[part] = None if operand_values[0] is None else not operand_values[0]
            else:
                cache[part] = (
                    absorbing_value
                    if absorbing_value in operand_values
                    else None
                    if None in operand_values
                    else not absorbing_value
                )
        return cache[part]

    return evaluate(condition)


def get_implied_facts(condition: Node) -> dict[Node, bool]:
    return {part: value is TRUE for part, value in derive_facts(condition).items()}
