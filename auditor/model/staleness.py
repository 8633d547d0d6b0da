"""Determines whether a derived value is computed from the current version of a variable, in every row and
iteration.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from auditor.ir import graph
from auditor.ir.builder import substitute_nodes
from auditor.ir.nodes import CarriedNode, ConstantNode, InputNode, Node, StatisticNode
from auditor.ir.operations import ELEMENTWISE, REDUCTIONS, Op
from auditor.model import acceptance_tests, algebra
from auditor.model.variables import ROW_WISE_OPS, VariableAnalysis, is_simulated_with_noise

# The induction over one loop stops, with no fault, after this many substitutions.
_MAX_UNROLL_DEPTH = 8


@dataclass(frozen=True)
class Staleness:
    """How a derived value differs from its definition at the current version."""

    kind: Literal["stale", "rejected", "constant"]
    # The expression that the derived value holds, and the write that it does not reflect.
    derived: Node
    write: Node


@dataclass(frozen=True)
class _ResolvedVersion:
    value: Node
    # The selection that wrote the value, if any.
    write: Node | None = None
    # The proposals that were rejected in favour of the value.
    rejected: frozenset[Node] = frozenset()

    @property
    def serial(self) -> int:
        return (self.write or self.value).order

    def is_older_than(self, current: _ResolvedVersion) -> bool:
        """Return whether this value precedes `current` and is not computed from it."""
        if self.serial >= current.serial:
            return False
        is_later = self.write is None and self.value.order > current.value.order
        return not (
            is_later and current.value.op is not Op.CONSTANT and graph.depends_on(self.value, current.value)
        )


class StalenessAnalysis:
    def __init__(
        self, variables: VariableAnalysis, variable: Node, traversed_ops: frozenset[Op] = ROW_WISE_OPS
    ) -> None:
        self._variables, self._variable, self._traversed_ops = variables, variable, traversed_ops
        self._induction_hypotheses: set[tuple[Node, Node]] = set()
        self._unroll_counts: Counter[object] = Counter()

    def find_staleness(
        self, derived: Node, current: Node, facts: dict[Node, bool], *, is_initial: bool = False
    ) -> Staleness | None:
        """Compare `derived` with `current`, splitting on undetermined conditions until both resolve."""
        derived = self._select_known_branches(derived, facts)
        used, stored, open_tests = self._find_sources(derived, facts)
        if (used == [current] and not stored) or not (used or stored or open_tests):
            return None
        if not used and (parts := self._split_into_caches(derived)):
            # The cases of separate caches add up. Checked together, they would multiply.
            part_results = (
                self.find_staleness(part, current, facts, is_initial=is_initial) for part in parts
            )
            return next(filter(None, part_results), None)
        resolved_current, test = self._resolve_version(current, facts)
        resolved = [self._resolve_version(version, facts) for version in used]
        version_tests = [test, *(entry for _, entry in resolved)]
        test = next(filter(None, (*version_tests, *open_tests)), None)
        if test is not None:
            results = [
                self._check_branch(derived, current, {**facts, test: value}, is_initial)
                for value in (True, False)
            ]
            is_feasible = test in version_tests or (
                self._varies_by_row_or_iteration(test) and not self._may_be_implied(test, derived)
            )
            return next(filter(None, results), None) if is_feasible or all(results) else None
        resolved_versions = [entry for entry, _ in resolved]
        if any(entry.value is resolved_current.value for entry in resolved_versions):
            # A value that also reads an earlier version is an incremental update by their difference.
            cached_values = (
                stored if all(entry.value is resolved_current.value for entry in resolved_versions) else []
            )
            cached_results = (
                self.find_staleness(cached_value, current, facts, is_initial=is_initial)
                for cached_value in cached_values
            )
            return next(filter(None, cached_results), None)
        if any(entry.value in resolved_current.rejected for entry in resolved_versions):
            return Staleness("rejected", derived, current)
        if resolved_current.value.op is Op.CARRIED or any(
            resolved_current.serial < node.order for node in stored
        ):
            values = (resolved_current.value, *stored, *(entry.value for entry in resolved_versions))
            carried = [node for node in values if isinstance(node, CarriedNode) and node.loop]
            return (
                self._check_loop_invariant(derived, resolved_current.value, carried, facts, is_initial)
                if carried
                else None
            )
        if is_initial and self._is_starting_value(resolved_current):
            return None
        is_stale = (resolved_versions or stored) and all(
            entry.is_older_than(resolved_current) for entry in resolved_versions
        )
        return Staleness("stale", derived, resolved_current.write or current) if is_stale else None

    def _check_branch(
        self, derived: Node, current: Node, facts: dict[Node, bool], is_initial: bool
    ) -> Staleness | None:
        """Check one outcome of a condition. In missing rows, a constant fill reflects no imputation of its
        source.
        """
        value = self._select_known_branches(derived, facts)
        is_filled = value is not derived and not is_initial and _is_constant_fill(value)
        if not (
            is_filled and any(self._variables.is_mask(test) and is_true for test, is_true in facts.items())
        ):
            return self.find_staleness(derived, current, facts, is_initial=is_initial)
        is_raw = current is self._variable or self._resolve_version(current, facts)[0].value is self._variable
        return None if is_raw else Staleness("constant", derived, current)

    def _split_into_caches(self, derived: Node) -> list[Node]:
        """Return the stored values that `derived` combines, or nothing if it is not arithmetic on them."""
        variables = self._variables

        def is_boundary(node: Node) -> bool:
            return node.op not in ELEMENTWISE or node.op is Op.WHERE or variables.of(node) is not None

        parts = [] if is_boundary(derived) else filter(is_boundary, graph.walk_nodes([derived], is_boundary))
        caches = [part for part in parts if self._variable in variables.sources(part)]
        return caches if all(part.op in (Op.WHERE, Op.CARRIED) for part in caches) else []

    def _check_loop_invariant(
        self,
        derived: Node,
        current: Node,
        carried: list[CarriedNode],
        facts: dict[Node, bool],
        is_initial: bool,
    ) -> Staleness | None:
        """Check the loop invariant by induction: substitute each loop-carried value with its back-edge value,
        then with its initial value.
        """
        loop = max(carried, key=lambda node: node.order).loop
        if (derived, current) in self._induction_hypotheses or self._unroll_counts[loop] >= _MAX_UNROLL_DEPTH:
            return None
        self._induction_hypotheses.add((derived, current))
        self._unroll_counts[loop] += 1
        invariant_facts = {test: value for test, value in facts.items() if loop and test.order < loop.start}
        parts = list(graph.walk_direct(derived, current))
        carried_nodes = [part for part in parts if isinstance(part, CarriedNode) and part.loop is loop]
        self._variables.budget.record_visits(10 * len(parts))
        for is_first in (False, True):
            values: dict[Node, Node] = {
                carried_node: carried_node.initial if is_first else carried_node.back_edge or carried_node
                for carried_node in carried_nodes
            }
            if staleness := self.find_staleness(
                substitute_nodes(derived, values),
                values.get(current, current),
                invariant_facts,
                is_initial=is_initial or is_first,
            ):
                return staleness
        return None

    def _is_starting_value(self, version: _ResolvedVersion) -> bool:
        """Return whether `version` is only the starting value of a chain."""
        writes = [
            imputation
            for imputation in self._variables.iter_imputations(self._variable)
            if imputation.event.choice is version.write
        ]
        return not version.value.has_fit and not any(imputation.old.op is Op.CARRIED for imputation in writes)

    def _varies_by_row_or_iteration(self, test: Node) -> bool:
        parts = list(graph.walk_direct(test))
        if any(part.op in REDUCTIONS or part.op in (Op.CALL, Op.OPAQUE) for part in parts):
            return False
        if not test.has_missing_mask and any(
            isinstance(part, InputNode) and part.is_document for part in parts
        ):
            return False
        return (
            self._variables.is_mask(test)
            or test.has_draw
            or any(part.op in (Op.INDEX, Op.ITEM, Op.INCOMPLETE) for part in parts)
        )

    def _may_be_implied(self, test: Node, derived: Node) -> bool:
        """Return whether `test` is the mask of a stored derived column, which may equal its source's."""
        if test.op is not Op.MISSING_MASK or test.args[0] in self._variables.sources(derived):
            return False
        return all(imputation.is_constant for imputation in self._variables.iter_imputations(test.args[0]))

    def _select_known_branches(self, value: Node, facts: dict[Node, bool]) -> Node:
        while (
            value.op is Op.WHERE
            and self._variables.of(value) is not self._variable
            and (is_true := algebra.evaluate_condition(value.args[0], facts)) is not None
        ):
            value = value.args[1 if is_true else 2]
        return value

    def _resolve_version(
        self, version: Node, facts: dict[Node, bool]
    ) -> tuple[_ResolvedVersion, Node | None]:
        """Return the value of `version` under `facts`, and the condition that must be determined first, if
        any.
        """
        resolved = _ResolvedVersion(version)
        while (
            resolved.value.op in (Op.WHERE, Op.GATHER)
            and self._variables.of(resolved.value) is self._variable
        ):
            choice = resolved.value
            if choice.op is Op.GATHER:
                resolved = _ResolvedVersion(choice.args[0])
                continue
            if not self._variables.is_version(choice) and not self._variables.is_version_choice(choice):
                break
            is_true = algebra.evaluate_condition(choice.args[0], facts)
            if is_true is None:
                return resolved, _find_undetermined_condition(choice.args[0], facts)
            selected, other = choice.args[1:] if is_true else choice.args[:0:-1]
            is_old = self._variables.is_version(selected)
            is_rejection = is_old and any(
                acceptance_test.condition in facts
                for acceptance_test, _ in acceptance_tests.iter_acceptance_tests(choice.args[0])
            )
            rejected = resolved.rejected | ({other} if is_rejection else set())
            resolved = _ResolvedVersion(selected, None if is_old else choice, rejected)
        return resolved, None

    def _find_sources(
        self, derived: Node, facts: dict[Node, bool]
    ) -> tuple[list[Node], list[Node], list[Node]]:
        """Return the versions that `derived` reads, the cached derived values, and the undetermined
        conditions that select them.
        """
        variables = self._variables
        used: list[Node] = []
        stored: list[Node] = []
        tests: list[Node] = []
        pending, seen = [derived], set()
        while pending:
            node = self._select_known_branches(pending.pop(), facts)
            if node in seen:
                continue
            seen.add(node)
            source_variable = variables.of(node)
            if source_variable is self._variable:
                used.append(node)
            elif source_variable is not None and not self._is_filled_derived_column(node, source_variable):
                continue
            elif node.op is Op.CARRIED:
                stored += [node] * (self._variable in variables.sources(node) or source_variable is not None)
            elif node.op is Op.WHERE and (
                variables.is_version_choice(node) or self._variable not in variables.sources(node.args[0])
            ):
                is_relevant = source_variable or any(
                    self._variable in variables.sources(arm) for arm in node.args[1:]
                )
                tests += filter(
                    None, [_find_undetermined_condition(node.args[0], facts)] if is_relevant else []
                )
            elif node.op is Op.ITEM and not node.args[1].has_draw:
                pending.append(node.args[1])
            elif (
                node.op in self._traversed_ops
                and not is_simulated_with_noise(node)
                and not variables.is_mask(node)
            ):
                pending += node.args
        variables.budget.record_visits(3 * len(seen) + len(facts))
        return used, stored, tests

    def _is_filled_derived_column(self, node: Node, source_variable: Node) -> bool:
        """Return whether the column is derived from the variable and is imputed only by constant fills."""
        variables = self._variables
        derived = source_variable.op in ELEMENTWISE and self._variable in variables.sources(
            *source_variable.args
        )
        return derived and all(
            imputation.is_constant for imputation in variables.iter_imputations(source_variable)
        )


def _find_undetermined_condition(condition: Node, facts: dict[Node, bool]) -> Node | None:
    tests = [
        test
        for test, _ in algebra.iter_atomic_conditions(condition)
        if algebra.evaluate_condition(test, facts) is None
    ]
    return min(tests, key=lambda test: test.order) if tests else None


def _is_constant_fill(value: Node) -> bool:
    return isinstance(value, StatisticNode) or (
        isinstance(value, ConstantNode)
        and graph.get_numeric_constant(value) is not None
        and value.value == value.value
    )
