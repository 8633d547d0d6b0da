from auditor.ir import graph, tables
from auditor.ir.evaluator import Evaluator, is_close
from auditor.ir.nodes import DrawNode, Node
from auditor.ir.operations import Op
from auditor.model import algebra
from auditor.model.algebra import Term
from auditor.model.direct_draws import DirectDraw
from auditor.model.fault import Fault, build_update_fault
from auditor.model.likelihood import is_data_term
from auditor.model.review import UpdateReview
from auditor.model.roles import RoleAnalysis, VariableRole
from auditor.model.steps import ImputationStep
from auditor.model.updates import Update
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class LikelihoodAtCurrent(BuiltinRule):
    """The likelihood is evaluated at the current value, not at the candidate.

    Why it is bad: It is then the same for every candidate, so it selects nothing.

    Use instead: Pass the candidate to the likelihood.
    """

    code, name = "LIK002", "likelihood-at-current"
    message = "the likelihood is evaluated at the current `{subject}`, never at the candidate"
    consequence = "Accepted values follow the covariate model alone."
    advice = "Evaluate the likelihood at the candidate."

    def check_update(self, review: UpdateReview) -> Fault | None:
        likelihood = review.likelihood
        if review.is_metropolis and not likelihood.required_role:
            return _check_cancelled_term(review)
        if review.is_annealing or not likelihood.is_absent or not likelihood.nodes_at_current_value:
            return None
        evidence = (likelihood.nodes_at_current_value[-1].site, "computed from the current value")
        return build_update_fault(review.update, "", evidence, subject=review.variable_name)

    def check_direct_draw(self, draw: DirectDraw) -> Fault | None:
        if not draw.is_full_conditional:
            return None
        step, role, roles = draw.step, draw.role, draw.step.roles
        return _check_level_weights(step, role, roles) or _check_resampling_weights(step, role, roles)


def _check_cancelled_term(review: UpdateReview) -> Fault | None:
    """Report a term in the current value and the data that is on both sides of the ratio, and so cancels."""
    update, ratio = review.update, review.ratio
    nodes = graph.walk_nodes([update.test], lambda node: not update.uses_proposal(node))
    proposal_sites = {node.site for node in nodes if update.uses_proposal(node)}
    weights: dict[Node, list[float]] = {}
    for term in ratio.log_ratio.terms:
        if not update.uses_proposal(term.expression) and _scores_data_at_current_value(update, term):
            weights.setdefault(term.expression, []).append(ratio.evaluator.evaluate_node(term.weight))
    for expression, values in weights.items():
        # If the same code also scores the proposal, this term belongs to a coordinate that does not move.
        sites = {
            node.site for node in graph.walk_direct(expression) if node.op in (Op.DENSITY, Op.SUM, Op.POW)
        }
        if len(values) == 2 and is_close(values[0], -values[1]) and proposal_sites.isdisjoint(sites - {None}):
            evidence = (expression.site, "computed from the current value on both sides of the ratio")
            return build_update_fault(update, "", evidence, is_certain=expression.op is Op.DENSITY)
    return None


def _scores_data_at_current_value(update: Update, term: Term) -> bool:
    if update.varies(term.expression):
        return is_data_term(update, term)
    # A sum that has no counterpart in the proposal counts as a parameter, so its summand is examined.
    factors = graph.walk_through(term.expression, (Op.MUL, Op.DIV, Op.NEG))
    summands = (graph.strip_row_selection(node.args[0]) for node in factors if node.op is Op.SUM)
    return any(
        update.uses_current(summand) and is_data_term(update, Term(summand, is_summed=True))
        for summand in summands
    )


def _check_level_weights(step: ImputationStep, role: VariableRole, roles: RoleAnalysis) -> Fault | None:
    """Report weights whose likelihood factor is the same for every level."""
    for draw in step.noise:
        cells = list(tables.get_columns(draw.args[1]).values()) if draw.event.kind == "choice" else []
        if (
            len(cells) < 2
            or not roles.depends_on_columns(cells[0], role.outcomes)
            or role.variable not in roles.variables.sources(*cells)
        ):
            continue
        facts = algebra.get_implied_facts(step.imputation.condition)
        evaluators = [
            Evaluator(0, {**facts, **dict.fromkeys(role.outcomes, value)}) for value in (0.0, 1.0, 0.4)
        ]
        odds = [
            [evaluator.evaluate_node(cell) / (evaluator.evaluate_node(cells[0]) or 1) for cell in cells]
            for evaluator in evaluators
        ]
        if all(odds[0]) and all(
            is_close(a, b, 1e-9) for other in odds[1:] for a, b in zip(odds[0], other, strict=True)
        ):
            return Fault(draw.event.site, step.name)
    return None


def _check_resampling_weights(step: ImputationStep, role: VariableRole, roles: RoleAnalysis) -> Fault | None:
    """Report resampling weights that depend on the current value and on no candidate."""
    new = graph.strip_row_selection(step.imputation.new)
    is_selection = new.op is Op.ITEM or (isinstance(new, DrawNode) and new.event.kind == "choice")
    if not is_selection or not roles.depends_on_columns(new.args[1], role.outcomes, role.variable):
        return None
    candidates = [part for part in graph.walk_through(new.args[0], (Op.ITEM, Op.ROWS)) if part in step.noise]
    scored = set(
        graph.walk_nodes(
            [new.args[1]], lambda candidate: roles.variables.is_version(candidate) or candidate.op is Op.FIT
        )
    )
    reads_current = any(
        roles.variables.of(part) is role.variable for part in graph.walk_direct(new.args[1]) if part in scored
    )
    if not candidates or not reads_current or not scored.isdisjoint(candidates):
        return None
    return Fault(step.draw_site, step.name)
