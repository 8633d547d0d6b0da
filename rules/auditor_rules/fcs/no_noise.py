from auditor.ir.events import Loop
from auditor.model.certainty import Answer
from auditor.model.fault import Fault
from auditor.model.multiple_imputation import describe_loop
from auditor.model.steps import ImputationStep
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class NoNoise(BuiltinRule):
    """Several imputations are made with no noise.

    Why it is bad: Conditional means understate the variance of the data and the uncertainty of the estimates.

    Use instead: Add residual noise or use predictive mean matching. Give `IterativeImputer`
    `sample_posterior=True`. Write the draws with `frame.loc[rows, column] = draws`, since
    `frame[column][rows] = draws` does not change the frame.
    """

    code, name = "FCS002", "no-noise"
    message = "the imputations of `{subject}` have no noise: {detail}"
    consequence = "Variances are understated and associations are overstated."
    advice = "Draw each value from its predictive distribution."

    def check_multiple_imputation(self, step: ImputationStep, loop: Loop) -> Fault | None:
        if step.noise and step.imputation.event.is_chained_assignment:
            # The code may be meant for an earlier pandas, in which the write takes effect.
            detail = "in pandas 3, this chained assignment writes the draws to a temporary copy"
            return Fault(step.imputation.event.site, step.name, detail, describe_loop(loop), is_certain=False)
        if step.has_noise is not Answer.NO or not step.fits:
            return None
        detail = (
            "the imputer returns conditional means unless `sample_posterior=True`"
            if step.fits[0].by_imputer
            else "each missing value is set to its fitted value"
        )
        return Fault(step.imputation.event.site, step.name, detail, describe_loop(loop))
