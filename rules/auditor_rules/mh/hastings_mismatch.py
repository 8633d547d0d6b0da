from auditor.model.fault import Fault
from auditor.model.hastings.comparison import Discrepancy
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class HastingsMismatch(BuiltinRule):
    """The Hastings ratio is not that of the proposal which was drawn.

    Why it is bad: A density with other parameters than the draw corrects for a different proposal.

    Use instead: Compute the parameters of the draw and of the density with one function.
    """

    code, name = "MH003", "hastings-mismatch"
    message = "the correction does not match the proposal: {detail}"
    consequence = "The chain converges to a distribution other than the target."
    advice = "Evaluate the proposal density with the parameters of the draw."

    def check_update(self, review: UpdateReview) -> Fault | None:
        """Fire if the ratio has a correction that is neither the required one nor its negative."""
        return review.report_discrepancy(Discrepancy.MISMATCH)
