"""A covariate density on a different scale from the state, which requires its own Jacobian."""

import math

from auditor.ir import graph
from auditor.ir.nodes import DensityNode, Node
from auditor.ir.operations import Op
from auditor.model.algebra import Term
from auditor.model.hastings.comparison import (
    Correction,
    CorrectionComparison,
    Discrepancy,
    classify_discrepancy,
)
from auditor.model.profiles import (
    Profile,
    add_profiles,
    are_profiles_close,
    find_scale_factor,
    is_zero_profile,
    negate_profile,
)
from auditor.model.proposals import State
from auditor.model.ratio_evaluation import RatioEvaluator


def find_rescaled_density(comparison: CorrectionComparison) -> tuple[Term, Profile] | None:
    """Return the only such density, with the log Jacobian that converts it to the scale of the state."""
    ratio_evaluator, densities = comparison.ratio_evaluator, []
    for term in () if ratio_evaluator.is_discrete else comparison.non_likelihood_terms:
        value = comparison.factors.get_density_argument(term)
        if value is None or term in ratio_evaluator.mixed_terms:
            continue
        jacobian = _compute_log_jacobian(ratio_evaluator, value)
        if (
            jacobian
            and _is_common_jacobian(comparison, jacobian)
            and _is_density_of_state(comparison, term, value)
        ):
            densities.append((term, jacobian))
    return densities[0] if len(densities) == 1 else None


def _compute_log_jacobian(ratio_evaluator: RatioEvaluator, value: Node) -> Profile | None:
    """Return log |dv/dx| at the proposal minus that at the current value, or None if it is 0 or undefined."""

    def compute_slope(start: State, end: State) -> float:
        neighbors = (
            ratio_evaluator.proposal.compute_log_density(start, tuple(x + offset for x in end))[1]
            for offset in (1e-5, -1e-5)
        )
        above, below = (ratio_evaluator.evaluate(value, point) for point in neighbors)
        return abs(above - below)

    profile = []
    for transition in ratio_evaluator.transitions:
        end_slope, start_slope = (
            compute_slope(transition.start, transition.end),
            compute_slope(transition.end, transition.start),
        )
        if not (0 < end_slope < math.inf and 0 < start_slope < math.inf):
            return None
        profile.append(math.log(end_slope / start_slope))
    return None if is_zero_profile(profile) else profile


def _is_common_jacobian(comparison: CorrectionComparison, jacobian: Profile) -> bool:
    profiles = comparison.common_jacobians.values()
    return any(
        are_profiles_close(jacobian, profile) or are_profiles_close(jacobian, negate_profile(profile))
        for profile in profiles
    )


def _is_density_of_state(comparison: CorrectionComparison, term: Term, value: Node) -> bool:
    """Return whether `term` is a density of the state, and not of data that the state predicts."""
    varies, proposals = comparison.update.varies, comparison.update.proposals
    if term.is_summed:
        return False
    if comparison.factors.depends_on_covariate_fit(term.value):
        return True
    parts = graph.walk_nodes([value], lambda candidate: candidate in proposals)
    if term.expression.op is Op.DENSITY:
        return not any(part.op in (Op.DRAW, Op.INPUT, Op.ITEM) and not varies(part) for part in parts)
    # A squared residual with the state under an inverse link is a density in the data.
    return not any(part.op in (Op.EXP, Op.EXPIT) and varies(part) and part not in proposals for part in parts)


def compare_correction(
    comparison: CorrectionComparison, required: Profile, density: Term, jacobian: Profile
) -> Correction:
    """Compare the ratio with the sum of the proposal's correction and the density's Jacobian, which may
    cancel.
    """
    ratio_evaluator, expected = comparison.ratio_evaluator, add_profiles(required, jacobian)
    formula = comparison.get_formula(expected)
    others = [term for term in comparison.non_likelihood_terms if term is not density]
    attempted_terms = [
        term for term in others if find_scale_factor(ratio_evaluator.compute_profile(term), jacobian)
    ]
    if not is_zero_profile(expected) and (
        matching_terms := ratio_evaluator.find_matching_terms(others, expected)
    ):
        return Correction(formula, tuple(matching_terms))
    positive_terms, negative_terms = (
        ratio_evaluator.find_matching_terms(others, jacobian),
        ratio_evaluator.find_matching_terms(others, negate_profile(jacobian)),
    )
    attempted_terms = attempted_terms or positive_terms or negative_terms or []
    applied = add_profiles([0.0] * len(expected), *map(ratio_evaluator.compute_profile, attempted_terms))
    has_cancelling_terms = is_zero_profile(expected) and positive_terms and negative_terms
    if are_profiles_close(applied, expected) or has_cancelling_terms:
        return Correction(formula, tuple(attempted_terms))
    if any(graph.get_numeric_constant(term.weight) is None for term in attempted_terms):
        # A weight that is not a constant may have the Jacobian merged into it.
        return Correction(formula)
    evidence = (density.expression.site, "this density is on another scale than the state")
    if is_zero_profile(expected) and are_profiles_close(applied, jacobian):
        # The density's Jacobian is present, so the missing one is that of the proposal.
        return comparison.build_discrepancy(Discrepancy.MISSING, required, [], evidence)
    is_certain = _is_definitely_covariate_model(comparison, density, required)
    if is_certain or attempted_terms or not is_zero_profile(required):
        return comparison.build_discrepancy(
            classify_discrepancy(applied, expected),
            expected,
            attempted_terms,
            evidence,
            is_certain=is_certain,
        )
    if comparison.factors.role:
        return comparison.build_discrepancy(Discrepancy.MISSING, expected, [], evidence, is_certain=False)
    return Correction()


def _is_definitely_covariate_model(
    comparison: CorrectionComparison, density: Term, required: Profile
) -> bool:
    """Return False where `density` could be a likelihood: a normal density of a transformed state under a
    symmetric proposal.
    """
    expression = density.expression
    return comparison.factors.depends_on_covariate_fit(density.value) or (
        isinstance(expression, DensityNode)
        and (not is_zero_profile(required) or expression.signature.family.name != "normal")
    )
