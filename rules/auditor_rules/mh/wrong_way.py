from contextlib import suppress

from auditor.ir import graph
from auditor.ir.nodes import Node
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.model import algebra
from auditor.model.algebra import Term
from auditor.model.fault import Fault, build_update_fault
from auditor.model.proposals import UnknownProposalError
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule

_UNKNOWN_OPS = (Op.CALL, Op.OPAQUE)


@register_rule
class WrongWay(BuiltinRule):
    """The acceptance test is reversed.

    Why it is bad: The chain rejects proposals that it should accept, or moves towards low density.

    Use instead: Accept when log u < log target(proposed) − log target(current).
    """

    code, name = "MH008", "wrong-way"
    message = "the acceptance test is reversed: {detail}"
    consequence = "The chain does not sample the target."
    advice = "Accept when log u is below the proposed log density minus the current one."

    def check_update(self, review: UpdateReview) -> Fault | None:
        ratio = review.ratio
        is_imputing_by_rejection = review.update.is_rejection_sampler and review.factors.role
        if ratio.log_ratio.is_reversed and (review.is_balanced or is_imputing_by_rejection):
            return build_update_fault(review.update, "a larger uniform draw makes acceptance more likely")
        if not (review.is_metropolis and review.is_balanced):
            return None
        correction = review.correction
        return _check_inverted_ratio(ratio, (*correction.terms, *ratio.mixed_terms) if correction else ())


def _check_inverted_ratio(ratio: RatioEvaluator, correction: tuple[Term, ...] = ()) -> Fault | None:
    """Report a ratio of current over proposed density: every term that should be concave is convex."""
    update = ratio.update
    proposal_terms = (
        term for term in ratio.terms if update.uses_proposal(term.expression) and term not in correction
    )
    target = [term for term in proposal_terms if not update.uses_current(term.expression)]
    curved_terms = [term for term in target if _is_concave(term.expression) or _is_convex(term.expression)]
    if not curved_terms or any(
        (ratio.evaluator.evaluate_node(term.weight) > 0) == _is_concave(term.expression)
        for term in curved_terms
    ):
        return None
    # The curvature of a square or a density does not depend on its argument.
    parts = graph.walk_direct(*(term.expression for term in target if term not in curved_terms))
    has_unknown_function = any(part.op in _UNKNOWN_OPS and update.varies(part) for part in parts)
    # A weight that the caller gives may have either sign.
    has_unknown_sign = all(
        any(part.op in (*_UNKNOWN_OPS, Op.INPUT) for part in graph.walk_through(term.weight, ELEMENTWISE))
        for term in curved_terms
    )
    if (
        has_unknown_function
        or has_unknown_sign
        or any(term.expression.op is Op.POW and term not in curved_terms for term in target)
    ):
        return None
    if _decreases_in_tails(ratio, target):
        return None
    evidence = (curved_terms[0].expression.site, "a better fit here lowers the ratio")
    return build_update_fault(update, "the ratio is current over proposed", evidence)


def _is_concave(expression: Node) -> bool:
    return expression.op is Op.DENSITY or (
        expression.op is Op.LOG and expression.args[0].op in (Op.EXPIT, Op.NDTR)
    )


def _is_convex(expression: Node) -> bool:
    return bool(algebra.get_squared_operand(expression)) or expression.op in (Op.EXP, Op.LOGADDEXP, Op.ABS)


def _decreases_in_tails(ratio: RatioEvaluator, target: list[Term]) -> bool:
    """Return whether `target` decreases in one tail and increases in neither, as a log density does."""
    tail_values = [
        [ratio.evaluate_sum(ratio.build_point(0.5, side * distance), target) for distance in (100.0, 200.0)]
        for side in ((1,) if _stays_positive(ratio) else (1, -1))
    ]
    return any(further < near for near, further in tail_values) and not any(
        further > near for near, further in tail_values
    )


def _stays_positive(ratio: RatioEvaluator) -> bool:
    """Return whether the lower tail of the proposal from a small positive state is known to be positive."""
    with suppress(UnknownProposalError):
        return not ratio.is_discrete and all(
            value > 0 for value in ratio.propose_at_quantile(ratio.build_state(1e-4), 1e-6)
        )
    return False
