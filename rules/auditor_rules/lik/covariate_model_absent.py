import math

from auditor.ir import graph
from auditor.ir.events import Fit
from auditor.ir.nodes import TRUE, FitNode
from auditor.ir.operations import Op
from auditor.model.algebra import Term
from auditor.model.direct_draws import DirectDraw
from auditor.model.factors import FactorAnalysis
from auditor.model.fault import Fault, build_update_fault
from auditor.model.hastings.comparison import Correction
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.review import UpdateReview
from auditor.model.roles import VariableRole
from auditor_rules.base import BuiltinRule, register_rule

_FIT_EVIDENCE = "its covariate model is fitted here"


@register_rule
class CovariateModelAbsent(BuiltinRule):
    """The covariate model is absent from the target.

    Why it is bad: A random-walk proposal supplies no density of its own, so the chain samples the likelihood
    under a flat model.

    Use instead: Add log f(x | z) to the target, or propose from it.
    """

    code, name = "LIK004", "covariate-model-absent"
    message = "the target for `{subject}` contains the likelihood but no covariate model"
    consequence = "Imputations are overdispersed and ignore the other covariates."
    advice = "Add log f(x | z) to the target."

    def check_update(self, review: UpdateReview) -> Fault | None:
        role, correction = review.factors.role, review.correction
        if role is None or correction is None or correction.unknown_reason or correction.supplies_factor:
            return None
        unused_fit = _find_unused_fit(review.factors, role)
        if not unused_fit and not _has_only_likelihood(review, role, correction):
            return None
        evidence = (
            (fit.site, _FIT_EVIDENCE) for fit in ([unused_fit] if unused_fit else role.covariate_fits[:1])
        )
        return build_update_fault(review.update, "", *evidence, subject=review.variable_name)

    def check_direct_draw(self, draw: DirectDraw) -> Fault | None:
        if not draw.unused_covariate_fits or draw.uses_marginal_moments:
            return None
        evidence = ((draw.unused_covariate_fits[0].site, _FIT_EVIDENCE),)
        return Fault(draw.step.draw_site, draw.step.name, evidence=evidence)


def _has_only_likelihood(review: UpdateReview, role: VariableRole, correction: Correction) -> bool:
    """Return whether every term of the target is likelihood, and a flat covariate model is not plausible."""
    update, factors, roles = review.update, review.factors, review.factors.roles
    target = [
        term
        for term in review.ratio.terms
        if update.uses_proposal(term.expression) and term not in correction.terms
    ]
    if not review.likelihood.terms or any(_may_be_covariate_model(term, factors) for term in target):
        return False
    parameter_draws = set(roles.find_covariate_parameter_draws(role))
    if parameter_draws and parameter_draws.isdisjoint(graph.walk_direct(update.test, *update.proposals)):
        return True
    if role.is_inferred_without_fit and (
        parameter_draws
        or not all(roles.depends_on_outcomes(role, term.value, *term.branch_conditions) for term in target)
    ):
        return False
    # A bounded support makes a flat covariate model a proper one.
    return bool(role.covariate_fits) or not _has_bounded_support(review.ratio)


def _find_unused_fit(factors: FactorAnalysis, role: VariableRole) -> Fit | None:
    """Return a covariate model that is fitted in every cycle and that the update does not depend on."""
    update, variables = factors.update, factors.roles.variables
    fits = [fit for fit in role.covariate_fits if update.loops and update.loops[0] in fit.context.loops]
    if not fits or update.is_independent or any(fit.rows is not TRUE for fit in fits):
        return None
    parts = graph.find_reachable(
        [update.source_test, *update.proposals],
        lambda candidate: () if variables.is_version(candidate) else graph.get_inputs(candidate),
    )
    dependencies = {part for part in parts if not variables.is_version(part)}
    # A covariate model may also be written out from the variable's own summaries.
    uses_drawn_moments = not dependencies.isdisjoint(factors.roles.find_covariate_parameter_draws(role))
    is_used = any(isinstance(node, FitNode) and node.event in role.covariate_fits for node in dependencies)
    return None if is_used or uses_drawn_moments else fits[0]


def _may_be_covariate_model(term: Term, factors: FactorAnalysis) -> bool:
    if (
        not factors.is_likelihood(term)
        or factors.depends_on_covariate_fit(term.value)
        or term.expression.op in (Op.CALL, Op.OPAQUE)
        or factors.depends_on_drawn_moments(term.value)
    ):
        return True
    # A term that could not be expanded may contain both factors.
    parts = (
        graph.walk_direct(term.expression)
        if term.expression.op in (Op.LOG, Op.LOGADDEXP, Op.WHERE)
        else [term.expression]
    )
    return any(part.op is Op.DENSITY and part.args[0] in factors.update.proposals for part in parts)


def _has_bounded_support(ratio: RatioEvaluator) -> bool:
    if (
        ratio.is_discrete
        or ratio.update.is_independent
        or any(coordinate.is_folded for coordinate in ratio.proposal.coordinates)
    ):
        return True
    distant_points = (ratio.build_point(0.5, end) for end in (25.0, 1e6))
    return any(
        math.isfinite(ratio.evaluate_sum(point)) and not ratio.can_accept(point) for point in distant_points
    )
