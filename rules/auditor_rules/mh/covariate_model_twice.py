from auditor.model.fault import Fault
from auditor.model.hastings.comparison import Discrepancy
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class CovariateModelTwice(BuiltinRule):
    """The proposal's own density is in the ratio as a factor of the target.

    Why it is bad: A factor that is proposed from cancels. Leaving it in the ratio squares it.

    Use instead: Omit the factor that you propose from.
    """

    code, name = "MH006", "covariate-model-twice"
    message = "the density that proposals are drawn from is also in the ratio, so it counts twice"
    consequence = "The chain targets that factor squared, so its values are too concentrated."
    advice = "Remove that factor from the ratio."

    def check_update(self, review: UpdateReview) -> Fault | None:
        """Fire if the ratio has the proposal density with a target's sign, and no other covariate model."""
        return review.report_discrepancy(Discrepancy.DUPLICATED)
