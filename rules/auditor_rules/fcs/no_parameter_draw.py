from auditor.ir import graph
from auditor.ir.events import Fit, Loop
from auditor.ir.nodes import CarriedNode, DrawNode, FitNode, Node, StatisticNode
from auditor.ir.operations import Op
from auditor.model.fault import Fault
from auditor.model.multiple_imputation import describe_loop
from auditor.model.steps import ImputationStep
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class NoParameterDraw(BuiltinRule):
    """Several imputations are made with no parameter draw.

    Why it is bad: The imputations ignore the uncertainty of the imputation model, so intervals are too
    narrow.

    Use instead: Draw the parameters from their posterior, or refit on a bootstrap sample, for each
    imputation.
    """

    code, name = "FCS001", "no-parameter-draw"
    message = "every imputation of `{subject}` uses the estimates as if they were known"
    consequence = "The between-imputation variance is too small, so intervals are too narrow."
    advice = "Draw the parameters, or bootstrap the fit, for each imputation."

    def check_multiple_imputation(self, step: ImputationStep, loop: Loop) -> Fault | None:
        if not (step.noise or (step.is_matching and step.fits)) or step.blocker:
            return None
        noise = {
            *step.noise,
            *((*step.update.noise, step.update.acceptance_test.draw) if step.update else ()),
        }
        fits = [node.event for node in step.dependencies if isinstance(node, FitNode)]
        reductions = (node for node in step.dependencies if node.op in (Op.STATISTIC, Op.SUM))
        variable, variables = step.imputation.variable, step.roles.variables
        summaries = [node for node in reductions if variable in variables.sources(node.args[0])]
        is_estimated = fits or (summaries and all(draw.event.signature for draw in noise))
        if not is_estimated or _is_bootstrapped(fits, summaries) or _draws_parameters(step, loop, noise):
            return None
        estimate = ((fits or summaries)[0].site, "estimated here, and used as if known")
        return Fault(step.draw_site, step.name, evidence=(estimate, *describe_loop(loop)))


def _is_bootstrapped(fits: list[Fit], summaries: list[Node]) -> bool:
    summed = graph.walk_nodes(arg for summary in summaries for arg in summary.args)
    return any(fit.resampled for fit in fits) or any(
        part.op is Op.ITEM and part.args[1].has_draw for part in summed
    )


def _draws_parameters(step: ImputationStep, loop: Loop, noise: set[DrawNode]) -> bool:
    draws = (part for part in step.dependencies if isinstance(part, DrawNode) and part not in noise)
    parameter_draws = (
        draw
        for draw in draws
        if draw in loop.parameter_draws or loop.contains(draw.order) or _is_in_earlier_loop(draw, loop)
    )
    # Drawing the residual variance alone leaves the coefficients fixed.
    in_current_iteration = any(not _is_variance_draw(draw) for draw in parameter_draws)
    carried = (
        part
        for part in step.dependencies
        if isinstance(part, CarriedNode) and not step.roles.variables.sources(part)
    )
    in_earlier_iteration = any(part.back_edge and part.back_edge.has_draw for part in carried)
    is_posterior_draw = any(draw.has_fit and any(arg.op is Op.FIT for arg in draw.args) for draw in noise)
    # A Bayesian estimator's predictive variance includes that of the coefficients, as in `IterativeImputer`.
    is_predictive = any(
        isinstance(part, StatisticNode) and part.name == "predictive" for part in step.dependencies
    )
    return in_current_iteration or in_earlier_iteration or is_posterior_draw or is_predictive


def _is_in_earlier_loop(draw: DrawNode, loop: Loop) -> bool:
    """Return whether a loop before `loop` repeated `draw`, so that each data set may have its own value."""
    return draw.has_fit and any(0 < other.end < loop.start for other in draw.event.context.loops)


def _is_variance_draw(draw: DrawNode) -> bool:
    signature = draw.event.signature
    return signature is not None and signature.family.name in ("gamma", "inverse gamma")
