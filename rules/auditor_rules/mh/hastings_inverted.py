from auditor.findings import Edit
from auditor.fixes import hastings
from auditor.model.fault import Fault
from auditor.model.hastings.comparison import Discrepancy
from auditor.model.program import Program
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class HastingsInverted(BuiltinRule):
    """The Hastings ratio is inverted.

    Why it is bad: It doubles the proposal's bias instead of removing it.

    Use instead: Add the reverse log density and subtract the forward one.
    """

    code, name = "MH002", "hastings-inverted"
    message = "the Hastings correction has the wrong sign: {detail}"
    consequence = "The proposal's bias is doubled, not removed."
    advice = "Add log q(x | x′) and subtract log q(x′ | x)."

    def check_update(self, review: UpdateReview) -> Fault | None:
        """Fire if terms of the ratio sum to minus the required correction at every sampled transition."""
        return review.report_discrepancy(Discrepancy.INVERTED)

    def build_patch(self, program: Program, fault: Fault) -> tuple[Edit, ...]:
        return hastings.build_inversion_patch(program, fault)
