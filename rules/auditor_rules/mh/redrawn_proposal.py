from auditor.model.fault import Fault, build_update_fault
from auditor.model.hastings.comparison import Discrepancy
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class RedrawnProposal(BuiltinRule):
    """A proposal is redrawn until it is valid, with no correction.

    Why it is bad: The result is a truncated proposal, whose normalising constant depends on the current
    value.

    Use instead: Reject an invalid proposal, or correct by the ratio of the two normalising constants.
    """

    code, name = "MH005", "redrawn-proposal"
    message = "the proposal is redrawn until it is valid, which makes it asymmetric: {detail}"
    consequence = "Values near the bound are undersampled."
    advice = "Count an invalid proposal as a rejection."

    def check_update(self, review: UpdateReview) -> Fault | None:
        update, correction = review.update, review.correction
        if correction is None or correction.discrepancy is not Discrepancy.MISSING:
            return None
        redraw = next(
            filter(None, (coordinate.redraw for coordinate in review.ratio.proposal.coordinates)), None
        )
        if redraw is None:
            return None
        evidence = (redraw[0].site, "drawn again until it is valid")
        site = update.noise[-1].event.site
        return build_update_fault(
            update, correction.witness, evidence, site=site, is_certain=correction.is_certain
        )
