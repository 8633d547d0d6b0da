from auditor.model.direct_draws import DirectDraw
from auditor.model.fault import Fault
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class CovariateModelAlone(BuiltinRule):
    """A Gibbs sampler draws a missing covariate from its covariate model alone.

    Why it is bad: The full conditional is proportional to f(y | x, z) · f(x | z). Without the first factor
    the covariate's effect is biased towards zero.

    Use instead: Combine both models in the mean and precision, or add an acceptance test on the likelihood.
    """

    code, name = "LIK005", "covariate-model-alone"
    message = "`{subject}` is drawn from its covariate model alone; the outcome never enters"
    consequence = "The outcome model's coefficient for it is biased towards zero."
    advice = "Draw from the product of the covariate model and the likelihood."

    def check_direct_draw(self, draw: DirectDraw) -> Fault | None:
        if not draw.omits_likelihood or draw.is_weighted:
            return None
        return Fault(draw.step.draw_site, draw.step.name, evidence=draw.describe_models())
