"""Selects the comparison that suits the required correction, log q(x | x′) − log q(x′ | x).

A correction is separable if it is f(x′) − f(x) for some f, as a Jacobian is. It then has the same form as the
target, and only the classification of the terms distinguishes the two.
"""

import math

from auditor.ir import graph
from auditor.model.factors import FactorAnalysis
from auditor.model.hastings import independent, nonseparable, random_walk, rescaled
from auditor.model.hastings.comparison import GENERAL_FORMULA, Correction, CorrectionComparison, Discrepancy
from auditor.model.noise import is_update_result
from auditor.model.profiles import Profile, is_zero_profile
from auditor.model.ratio_evaluation import RatioEvaluator

# A proposal that is reflected only once is slightly asymmetric in its far tails.
_FOLDED_TOLERANCE = 0.02


def analyze_correction(ratio_evaluator: RatioEvaluator, factors: FactorAnalysis) -> Correction:
    comparison = CorrectionComparison(ratio_evaluator, factors)
    if not ratio_evaluator.transitions:
        return comparison.build_unknown_result("no move that it can make could be evaluated")
    coordinates = ratio_evaluator.proposal.coordinates
    # The density of such a proposal is conditional on all draws but one, so it shows only symmetry.
    has_multiple_draws = any(coordinate.has_multiple_draws for coordinate in coordinates)
    transitions = () if has_multiple_draws else ratio_evaluator.transitions
    if irreversible := next((edge for edge in transitions if math.isinf(edge.required_correction)), None):
        return Correction(
            GENERAL_FORMULA, discrepancy=Discrepancy.MISSING, witness=irreversible.irreversibility_message
        )

    if any(coordinate.is_folded for coordinate in coordinates) and is_zero_profile(
        ratio_evaluator.required_correction, _FOLDED_TOLERANCE
    ):
        return _compare_separable_correction(comparison, [0.0] * len(ratio_evaluator.transitions))
    if has_multiple_draws and not is_zero_profile(ratio_evaluator.required_correction):
        return comparison.build_unknown_result("its proposal combines several draws")
    if not ratio_evaluator.is_correction_separable:
        return nonseparable.compare_correction(comparison)
    return _compare_separable_correction(comparison, ratio_evaluator.required_correction)


def _compare_separable_correction(comparison: CorrectionComparison, required: Profile) -> Correction:
    if not comparison.ratio_evaluator.sums_to_zero_over_cycles(0):
        return _check_unexpected_mixed_terms(comparison, required)
    if comparison.update.is_independent and not is_zero_profile(required):
        return independent.compare_correction(comparison, required)
    if scale := rescaled.find_rescaled_density(comparison):
        return rescaled.compare_correction(comparison, required, *scale)
    return Correction() if is_zero_profile(required) else random_walk.compare_correction(comparison, required)


def _check_unexpected_mixed_terms(comparison: CorrectionComparison, required: Profile) -> Correction:
    """Check a ratio with terms in both the current value and the proposal, although the required correction
    is separable.
    """
    mixed = comparison.ratio_evaluator.mixed_terms
    if not mixed or any(map(comparison.has_unknown_function, mixed)):
        return comparison.build_unresolved_result()
    # The result of another update is treated as constant, although it may include the current value's
    # contribution.
    reads_other_update = any(
        is_update_result(part) for part in graph.walk_direct(*(term.expression for term in mixed))
    )
    if reads_other_update or any(term.is_summed or comparison.factors.is_likelihood(term) for term in mixed):
        return comparison.build_unknown_result("its likelihood mixes the current value and the proposal")
    return comparison.build_discrepancy(Discrepancy.MISMATCH, required, mixed)
