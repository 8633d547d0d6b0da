import math

from auditor.findings import Edit
from auditor.fixes import hastings
from auditor.ir.evaluator import is_close
from auditor.ir.notation import format_number
from auditor.model.fault import Fault, build_update_fault
from auditor.model.hastings.comparison import Discrepancy
from auditor.model.program import Program
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class HastingsMissing(BuiltinRule):
    """The Hastings ratio or Jacobian is missing.

    Why it is bad: An asymmetric proposal with no correction leaves another distribution invariant. Where a
    Jacobian could be merged into a hand-written density's own log term, this is a warning.

    Use instead: Add log q(x | x′) − log q(x′ | x) to the log ratio.
    """

    code, name = "MH001", "hastings-missing"
    message = "the ratio lacks the correction for its proposal: {detail}"
    consequence = "The chain converges to a distribution other than the target."
    advice = "Add the correction to the log ratio."

    def check_update(self, review: UpdateReview) -> Fault | None:
        """Fire on a Metropolis-Hastings update, whose log ratio is 0 for x′ = x, in any of these cases:

        - The increment is a sum of symmetric draws with a non-zero mean, and no term has both x and x′.
        - The proposal can make a transition but not its reverse, and no term has both x and x′.
        - log q(x | x′) − log q(x′ | x), derived from the code of the proposal, is not 0, no terms of the
          ratio supply it, and the proposal does not replace a factor that the ratio omits.
        """
        if not (review.is_metropolis and review.is_balanced):
            return None
        ratio = review.ratio
        if drift := _find_uncorrected_drift(ratio):
            detail = f"its increment has mean {format_number(drift)}, and no term corrects for that"
            return build_update_fault(review.update, detail)
        if blocked := next(
            (edge for edge in ratio.tail_transitions if math.isinf(edge.required_correction)), None
        ):
            return build_update_fault(review.update, blocked.irreversibility_message)
        return review.report_discrepancy(Discrepancy.MISSING)

    def build_patch(self, program: Program, fault: Fault) -> tuple[Edit, ...]:
        return hastings.build_addition_patch(program, fault)


def _find_uncorrected_drift(ratio: RatioEvaluator) -> float | None:
    if ratio.is_discrete or ratio.reads_both_states:
        return None
    point = ratio.proposal.build_start_point(ratio.build_state(0.5))
    drifts = (
        coordinate.compute_drift(point)
        for coordinate in ratio.proposal.coordinates
        if coordinate.has_multiple_draws
    )
    return next((drift for drift in drifts if not is_close(drift, 0, 1e-9)), None)
