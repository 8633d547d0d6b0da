from auditor.ir import graph
from auditor.ir.builder import derive_facts
from auditor.ir.evaluator import Dependence, Evaluator
from auditor.ir.nodes import TRUE, FitNode, Node
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.model import groups
from auditor.model.direct_draws import DirectDraw
from auditor.model.factors import find_fit_set
from auditor.model.fault import Fault, build_update_fault
from auditor.model.likelihood import describe_outcome_fit
from auditor.model.review import UpdateReview
from auditor.model.roles import RoleAnalysis, VariableRole
from auditor.model.steps import ImputationStep
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class LikelihoodLostForGroup(BuiltinRule):
    """The likelihood is lost for one outcome category, censoring status or missingness pattern.

    Why it is bad: Those records are imputed as if their outcome carried no information.

    Use instead: Give every record its contribution: 1 − p for a zero, the survival function for a censored
    time.
    """

    code, name = "LIK003", "likelihood-lost-for-group"
    message = "the likelihood does not depend on the candidate for records where {detail}"
    consequence = "Those records are imputed from the covariate model alone."
    advice = "Add the likelihood contribution of those records."

    def check_update(self, review: UpdateReview) -> Fault | None:
        affected_groups = [] if review.is_annealing else review.likelihood.groups_without_likelihood
        if not affected_groups or affected_groups == review.likelihood.row_groups:
            return None
        return build_update_fault(review.update, groups.describe_groups(affected_groups))

    def check_direct_draw(self, draw: DirectDraw) -> Fault | None:
        if not draw.is_full_conditional or draw.role.is_inferred_without_fit:
            return None
        return _check_full_conditional(draw.step, draw.role, draw.step.roles)


def _check_full_conditional(step: ImputationStep, role: VariableRole, roles: RoleAnalysis) -> Fault | None:
    imputation = step.imputation
    facts = derive_facts(imputation.condition, imputation.event.context.guard)
    known = {part: float(value is TRUE) for part, value in facts.items()}
    row_groups = groups.find_row_groups([imputation.new], role, roles, Dependence([]), known)
    uses_outcome_fit = not find_fit_set(imputation.new).isdisjoint(role.outcome_fits)

    def has_likelihood(group: groups.RowGroup) -> bool:
        parts = _find_live_dependencies(imputation.new, Evaluator(0, known | group), group, role, roles)
        if uses_outcome_fit:
            return any(isinstance(part, FitNode) and part.event in role.outcome_fits for part in parts)
        return not role.outcomes.isdisjoint([*parts, *group])

    affected_groups = [group for group in row_groups if not has_likelihood(group)]
    if not affected_groups or len(affected_groups) == len(row_groups):
        return None
    evidence = describe_outcome_fit(role)
    return Fault(
        step.draw_site,
        step.name,
        groups.describe_groups(affected_groups),
        evidence,
    )


def _find_live_dependencies(
    value: Node, evaluator: Evaluator, group: groups.RowGroup, role: VariableRole, roles: RoleAnalysis
) -> set[Node]:
    """Return the dependencies of `value` for one row group, excluding unselected branches and factors
    multiplied by 0.
    """

    def is_determined(node: Node) -> bool:
        return all(
            part in group or part.op in ELEMENTWISE | {Op.CONSTANT}
            for part in graph.walk_nodes([node], group.__contains__)
        )

    def get_live_operands(node: Node) -> tuple[Node, ...]:
        if roles.variables.is_barrier(node) or node in role.outcomes or roles.variables.is_version(node):
            return ()
        if node.op is Op.WHERE and is_determined(node.args[0]):
            return (node.args[1 if evaluator.evaluate_node(node.args[0]) else 2],)
        factors = {Op.MUL: node.args, Op.POW: node.args[1:], Op.XLOGY: node.args[:1]}.get(node.op, ())
        return (
            ()
            if any(is_determined(arg) and not evaluator.evaluate_node(arg) for arg in factors)
            else node.args
        )

    return set(graph.find_reachable([value], get_live_operands))
