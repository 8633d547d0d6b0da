"""Finds the likelihood in an update's log ratio, for each group of rows."""

import math
from functools import cached_property

from auditor.ir import graph
from auditor.ir.builder import substitute_nodes
from auditor.ir.evaluator import is_close
from auditor.ir.nodes import Node
from auditor.ir.operations import BARRIERS, ELEMENTWISE, Op
from auditor.model.algebra import Term
from auditor.model.axes import Axis, infer_axis
from auditor.model.factors import FactorAnalysis
from auditor.model.fault import Evidence
from auditor.model.groups import RowGroup, find_row_groups
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.roles import VariableRole
from auditor.model.updates import Update

# Proposed values that cover probabilities, small counts and measurements on large scales.
_PROBE_VALUES = (0.0, 0.31, 0.77, 1.0, 2.0, 30.0, 200.0)


class LikelihoodAnalysis:
    def __init__(self, ratio: RatioEvaluator, factors: FactorAnalysis) -> None:
        self._ratio, self._factors, self._update = ratio, factors, factors.update

    @cached_property
    def terms(self) -> list[Term]:
        """The terms that depend on both the proposal and an outcome."""
        return _find_likelihood_terms(self._ratio, self._factors)

    @property
    def required_role(self) -> VariableRole | None:
        """The role of the imputed variable, if the ratio must contain the likelihood of its outcomes."""
        role = self._factors.role
        is_supplied = self._factors.is_proposal_informed and self._update.is_independent
        return role if role and role.outcomes and not is_supplied else None

    @cached_property
    def row_groups(self) -> list[RowGroup]:
        update, role = self._update, self.required_role
        roots = [update.test, *update.accept_conditions]
        return find_row_groups(roots, role, self._factors.roles, update.varies, update.facts) if role else []

    @cached_property
    def groups_without_likelihood(self) -> list[RowGroup]:
        return [group for group in self.row_groups if _lacks_likelihood(group, self._update, self._factors)]

    @cached_property
    def is_absent(self) -> bool:
        """Whether a fit identifies the outcome, and in no row does its likelihood vary with the proposal."""
        role = self.required_role
        if role is None or role.is_inferred_without_fit or self.groups_without_likelihood != self.row_groups:
            return False
        return not any(
            term.expression.op is Op.CALL or graph.contains_op(term.expression, {Op.OPAQUE})
            for term in self._ratio.terms
        )

    @cached_property
    def nodes_at_current_value(self) -> list[Node]:
        """The nodes of the test that combine an outcome with the current value, outermost first."""
        update = self._update
        nodes = graph.walk_nodes(
            [update.source_test], lambda node: node in update.proposals or node.op in BARRIERS - {Op.SUM}
        )
        return [
            node
            for node in nodes
            if node.op in ELEMENTWISE
            and self.is_at_current_value(node)
            and self._factors.depends_on_outcome(node)
        ]

    def is_at_current_value(self, node: Node) -> bool:
        """Return whether `node` depends on the imputed variable and not on the proposal."""
        role, variables = self._factors.role, self._factors.roles.variables
        return (
            role is not None
            and role.variable in variables.sources(node)
            and not self._update.uses_proposal(node)
        )


def describe_outcome_fit(role: VariableRole) -> tuple[Evidence, ...]:
    return tuple((fit.site, "the outcome model is fitted here") for fit in role.outcome_fits[:1])


def is_data_term(update: Update, term: Term) -> bool:
    """Return whether `term` scores data given the state, without relying on a fit to identify the data."""
    expression = term.expression
    if expression.op is Op.DENSITY:
        return not update.varies(expression.args[0])
    nodes = graph.walk_nodes(
        [expression], lambda node: not update.varies(node) or node in (*update.currents, *update.proposals)
    )
    operands = (node for node in nodes if not update.varies(node))
    is_reduction = term.is_summed or graph.contains_op(expression, (Op.MATMUL, Op.SUM))
    return is_reduction and any(infer_axis(node) in (Axis.ROWS, Axis.UNKNOWN) for node in operands)


def _find_likelihood_terms(ratio: RatioEvaluator, factors: FactorAnalysis) -> list[Term]:
    return [
        term
        for term in ratio.terms
        if ratio.update.uses_proposal(term.expression) and factors.is_likelihood(term)
    ]


def _lacks_likelihood(group: RowGroup, update: Update, factors: FactorAnalysis) -> bool:
    evaluator = update.create_evaluator(1, group)
    log_ratio = update.normalize_ratio(evaluator)
    if log_ratio is None:
        return False
    ratio = RatioEvaluator(update, evaluator, log_ratio)
    gates = (
        update.simplify(substitute_nodes(gate, update.assume_outcome(False)))
        for gate in update.accept_conditions
    )
    is_always_accepted = any(
        not update.varies(gate) and gate.op is not Op.CONSTANT and evaluator.evaluate_node(gate)
        for gate in gates
    )
    return is_always_accepted or not _varies_with_proposal(ratio, _find_likelihood_terms(ratio, factors))


def _varies_with_proposal(ratio: RatioEvaluator, terms: list[Term]) -> bool:
    """Return whether the sum of `terms` varies with the proposed value."""
    update = ratio.update
    parts = graph.walk_direct(*(term.expression for term in terms))
    if any(part.op in (Op.LT, Op.LE) and update.uses_proposal(part) for part in parts):
        return True
    points = ({**dict.fromkeys(update.noise, end), **ratio.build_point(1.0, end)} for end in _PROBE_VALUES)
    values = [value for point in points if not math.isnan(value := ratio.evaluate_sum(point, terms))]
    return not values or not all(is_close(value, values[0], 1e-9) for value in values)
