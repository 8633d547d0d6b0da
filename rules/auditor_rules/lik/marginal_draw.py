from auditor.ir import graph, tables
from auditor.ir.events import Fit
from auditor.ir.nodes import FitNode
from auditor.ir.operations import Op
from auditor.model.direct_draws import DirectDraw
from auditor.model.fault import Evidence, Fault, build_update_fault
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class MarginalDraw(BuiltinRule):
    """A covariate is drawn from its marginal, although its model given the other covariates was fitted.

    Why it is bad: The imputations lose their association with the record's other covariates.

    Use instead: Draw from f(x | z).
    """

    code, name = "LIK007", "marginal-draw"
    message = (
        "`{subject}` is drawn from its marginal, and its fitted model given the other covariates is not used"
    )
    consequence = "Imputed values lose their association with the other covariates."
    advice = "Draw from the fitted conditional model."

    def check_update(self, review: UpdateReview) -> Fault | None:
        update, role = review.update, review.factors.role
        if role is None or not _proposes_from_covariate_model(review):
            return None
        nodes = graph.walk_nodes(
            [update.test, *update.proposals],
            lambda node: node.op in (Op.FIT, Op.CARRIED) or node in update.currents,
        )
        used_fits = {node.event for node in nodes if isinstance(node, FitNode)}
        loop_fits = (
            fit for fit in role.covariate_fits if fit.context.loops and fit.context.loops[-1] in update.loops
        )
        fits = list(filter(_has_predictors, loop_fits))
        if not fits or not used_fits.isdisjoint(fits):
            return None
        evidence = _describe_fit(fits[0])
        return build_update_fault(
            update, "", evidence, subject=review.variable_name, site=update.proposal_site
        )

    def check_direct_draw(self, draw: DirectDraw) -> Fault | None:
        fits = draw.unused_covariate_fits
        if not (any(map(_has_predictors, fits)) and draw.uses_marginal_moments):
            return None
        return Fault(draw.step.draw_site, draw.step.name, evidence=(_describe_fit(fits[0]),))


def _proposes_from_covariate_model(review: UpdateReview) -> bool:
    """Return whether a known independence proposal supplies the covariate factor of the target."""
    update = review.update
    if not (update.is_rejection_sampler or (review.is_metropolis and review.is_balanced)):
        return False
    return (
        bool(update.noise)
        and update.is_independent
        and (review.correction is None or review.correction.supplies_factor)
        and not review.factors.is_proposal_informed
        and not any(graph.contains_op(node, (Op.CALL, Op.OPAQUE, Op.CARRIED)) for node in update.proposals)
    )


def _has_predictors(fit: Fit) -> bool:
    """Return whether `fit` has more than an intercept, and so differs from the marginal distribution."""
    return any(column.op not in (Op.CONSTANT, Op.FILL) for column in tables.flatten_columns(fit.design))


def _describe_fit(fit: Fit) -> Evidence:
    return fit.site, "its model given the other covariates is fitted here"
