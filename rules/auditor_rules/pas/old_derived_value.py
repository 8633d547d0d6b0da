from auditor.ir import graph
from auditor.ir.builder import substitute_nodes
from auditor.ir.nodes import Node
from auditor.ir.notation import format_expression
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.model.factors import FactorAnalysis
from auditor.model.fault import Fault, build_update_fault
from auditor.model.review import UpdateReview
from auditor.model.updates import Update
from auditor.model.variables import is_simulated_with_noise
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class OldDerivedValue(BuiltinRule):
    """A proposal is scored with a value derived from the current one.

    Why it is bad: The likelihood reads the proposal in one term and the current value in another, so the
    ratio is not one of target densities.

    Use instead: Derive every term from the proposal before scoring it.
    """

    code, name = "PAS002", "old-derived-value"
    message = "the proposal is scored with `{detail}`, which is still computed from the current value"
    consequence = "The chain does not target the outcome model's posterior."
    advice = "Recompute `{detail}` from the proposal before scoring it."

    def check_update(self, review: UpdateReview) -> Fault | None:
        if review.is_annealing:
            return None
        return _check_stored_column(review) or (
            _check_mixed_versions(review) if review.is_metropolis else None
        )


def _check_stored_column(review: UpdateReview) -> Fault | None:
    """Report a likelihood that reads the variable only through a stored derived value."""
    likelihood, variables = review.likelihood, review.factors.roles.variables
    reads = likelihood.nodes_at_current_value if likelihood.is_absent else []
    for node in graph.walk_direct(*reads):
        if node.op is Op.CARRIED and not variables.of(node) and likelihood.is_at_current_value(node):
            return build_update_fault(
                review.update, node.label or "a derived value", (reads[-1].site, "read here")
            )
    return None


def _check_mixed_versions(review: UpdateReview) -> Fault | None:
    """Report a likelihood with the proposal in one term and a function of the current value in another."""
    update, factors = review.update, review.factors
    role, variables = factors.role, factors.roles.variables
    if role is None:
        return None
    cached_values = {cache.current for cache in update.caches}
    # The drift of a Langevin proposal belongs to its Hastings correction.
    inputs = (
        [] if update.is_independent else [*update.proposals, *map(update.simplify, factors.proposal_inputs)]
    )
    drift = set(graph.walk_direct(*inputs)) - set(update.currents)
    for term in review.likelihood.terms:
        for part in _find_sibling_addends(term.expression, update):
            derived = _find_derived_value(part, role.variable, factors) if part not in drift else None
            if (
                derived
                and cached_values.isdisjoint(graph.walk_direct(part))
                and not _is_incremental_update(term.expression, update)
            ):
                name = derived.label or format_expression(derived, variables.get_version_name)
                evidence = (
                    (derived.site, "computed from the current value"),
                    (term.expression.site, "scored beside the proposal here"),
                )
                return build_update_fault(update, name, *evidence)
    return None


def _find_sibling_addends(expression: Node, update: Update) -> list[Node]:
    parts = graph.walk_nodes(
        [expression], lambda candidate: not update.uses_proposal(candidate) or candidate in update.proposals
    )
    sums = (
        part
        for part in parts
        if part.op in (Op.ADD, Op.SUB, Op.TABLE)
        and update.uses_proposal(part)
        and part not in update.proposals
    )
    return [arg for total in sums for arg in total.args if not update.uses_proposal(arg)]


def _find_derived_value(value: Node, variable: Node, factors: FactorAnalysis) -> Node | None:
    """Return the outermost node of `value` that is computed from `variable` and from no coefficient."""
    variables = factors.roles.variables
    if variable not in variables.sources(value):
        return None
    parts = graph.walk_nodes(
        [value],
        lambda candidate: (
            candidate.op not in ELEMENTWISE
            or variables.of(candidate) is not None
            or is_simulated_with_noise(candidate)
        ),
    )
    derived = (part for part in parts if not part.has_fit and not variables.of(part))
    return next((part for part in derived if variable in variables.sources(part)), None)


def _is_incremental_update(expression: Node, update: Update) -> bool:
    """Return whether the old contribution is subtracted, as in `eta + b * (proposed - current)`."""
    to_current = dict(zip(update.proposals, update.currents, strict=False))
    for part in graph.walk_direct(expression):
        is_difference = part.op is Op.SUB and update.uses_proposal(part.args[0])
        if is_difference and substitute_nodes(part.args[0], to_current) is part.args[1]:
            return True
        adds_step = part.op is Op.ADD and any(draw in part.args for draw in update.noise)
        if adds_step and part not in update.proposals:
            return True
    return False
