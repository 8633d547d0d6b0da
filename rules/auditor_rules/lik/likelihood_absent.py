from collections.abc import Iterator

from auditor.ir import graph
from auditor.ir.events import Density, Event, Record
from auditor.ir.operations import Op
from auditor.model.algebra import Term
from auditor.model.direct_draws import DirectDraw
from auditor.model.fault import Fault, build_update_fault
from auditor.model.likelihood import describe_outcome_fit, is_data_term
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.review import UpdateReview
from auditor.model.roles import VariableRole
from auditor.model.updates import Update
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class LikelihoodAbsent(BuiltinRule):
    """The likelihood is absent from the target, or computed and not used.

    Why it is bad: Imputations then follow the covariate model alone, which biases the covariate's effect
    towards zero.

    Use instead: Weight each candidate by f(y | x, z).
    """

    code, name = "LIK001", "likelihood-absent"
    message = "the outcome's likelihood does not enter the update of `{subject}`"
    consequence = "Imputed values ignore the outcome, which biases its association with them towards zero."
    advice = "Add log f(y | x, z) at the candidate value to the target."

    def check_update(self, review: UpdateReview) -> Fault | None:
        update, factors, likelihood = review.update, review.factors, review.likelihood
        if review.is_annealing:
            return None
        if factors.role is None or not factors.role.outcomes:
            return _check_unused_density(review.ratio, review.events) or _check_unused_sum(review)
        if (role := likelihood.required_role) is None:
            return None
        if role.is_inferred_without_fit:
            is_absent = not factors.roles.depends_on_outcomes(role, update.test, *factors.proposal_inputs)
        elif likelihood.groups_without_likelihood:
            is_absent = likelihood.is_absent and not likelihood.nodes_at_current_value
        else:
            return _check_unused_outcome(review, role)
        evidence = describe_outcome_fit(role)
        return build_update_fault(update, "", *evidence, subject=review.variable_name) if is_absent else None

    def check_direct_draw(self, draw: DirectDraw) -> Fault | None:
        if not (draw.omits_likelihood and draw.is_weighted):
            return None
        return Fault(draw.step.draw_site, draw.step.name, evidence=draw.describe_models())


def _iter_unused_densities(update: Update, events: list[Event]) -> Iterator[Density]:
    """Yield the densities of other data, given the proposal, that the acceptance test does not depend on."""
    scored = set(graph.walk_nodes([update.source_test]))
    for event in events:
        if isinstance(event, Density) and event.order < update.acceptance_test.condition.order:
            density = event.value
            if density not in scored and update.uses_proposal(density) and not update.varies(density.args[0]):
                yield event


def _check_unused_density(ratio: RatioEvaluator, events: list[Event]) -> Fault | None:
    """Report an unused density of the data, if the target has only densities of the state."""
    update = ratio.update
    expressions = [term.expression for term in ratio.terms]
    if not expressions or not all(
        node.op is Op.DENSITY and update.varies(node.args[0]) for node in expressions
    ):
        return None
    event = next(_iter_unused_densities(update, events), None)
    return build_update_fault(update, "", (event.site, "computed here and never used")) if event else None


def _check_unused_sum(review: UpdateReview) -> Fault | None:
    """Report a hand-written sum over the data that is computed at the proposal and never read."""
    update, terms = review.update, review.ratio.terms
    is_unknown = any(graph.contains_op(term.expression, (Op.CALL, Op.OPAQUE, Op.MATMUL)) for term in terms)
    if not review.is_metropolis or is_unknown or any(is_data_term(update, term) for term in terms):
        return None
    stored = (value for event in review.events if isinstance(event, Record) for value in event.values)
    used = set(graph.walk_nodes([update.source_test, *stored, *(cache.proposed for cache in update.caches)]))
    for node in graph.find_dependents(update.proposals):
        if node.op is Op.SUM and node.order < update.acceptance_test.condition.order and node not in used:
            summand = Term(graph.strip_row_selection(node.args[0]), is_summed=True)
            is_density = graph.contains_op(summand.expression, (Op.DENSITY, Op.POW, Op.LOG))
            if is_density and node.site and is_data_term(update, summand):
                return build_update_fault(
                    update, "", (node.site, "computed here and never used"), is_certain=False
                )
    return None


def _check_unused_outcome(review: UpdateReview, role: VariableRole) -> Fault | None:
    """Report one of several outcomes whose density is computed at the proposal and not used."""
    update, roles = review.update, review.factors.roles
    used = [update.test, *review.factors.proposal_inputs]
    absent = {
        outcome
        for outcome in role.outcomes
        if not any(roles.depends_on_columns(value, {outcome}) for value in used)
    }
    for event in _iter_unused_densities(update, review.events) if absent else ():
        if roles.depends_on_columns(event.value.args[0], absent):
            evidence = (event.site, "computed here and never used")
            return build_update_fault(update, "", evidence, subject=review.variable_name)
    return None
