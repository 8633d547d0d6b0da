"""A correction that is not of the form f(x′) − f(x). No target can supply it, so sums over cycles of
transitions determine it.
"""

from auditor.ir import graph
from auditor.ir.builder import substitute_in_all
from auditor.ir.operations import Op
from auditor.model.algebra import Term
from auditor.model.hastings.comparison import GENERAL_FORMULA, Correction, CorrectionComparison, Discrepancy
from auditor.model.profiles import add_profiles, find_scale_factor, is_zero_profile, negate_profile


def compare_correction(comparison: CorrectionComparison) -> Correction:
    ratio_evaluator, mixed = comparison.ratio_evaluator, comparison.ratio_evaluator.mixed_terms
    if ratio_evaluator.sums_to_zero_over_cycles(1):
        return _check_separable_remainder(comparison)
    if mixed and (any(map(comparison.has_unknown_function, mixed)) or comparison.has_unknown_terms):
        return comparison.build_unresolved_result()
    if ratio_evaluator.sums_to_zero_over_cycles(0):
        return comparison.build_discrepancy(Discrepancy.MISSING, ratio_evaluator.required_correction, [])
    return comparison.build_discrepancy(
        Discrepancy.INVERTED if ratio_evaluator.sums_to_zero_over_cycles(-1) else Discrepancy.MISMATCH,
        ratio_evaluator.required_correction,
        mixed,
    )


def _check_separable_remainder(comparison: CorrectionComparison) -> Correction:
    """Check a reversible update for an omitted part of the correction that depends on one state only."""
    ratio_evaluator, candidate_terms, mixed = (
        comparison.ratio_evaluator,
        comparison.non_likelihood_terms,
        comparison.ratio_evaluator.mixed_terms,
    )
    matching_terms = ratio_evaluator.find_matching_terms(
        candidate_terms + [term for term in mixed if term not in candidate_terms],
        ratio_evaluator.required_correction,
    )
    applied = [*mixed, *_find_normalizing_terms(comparison)]
    if matching_terms is None and mixed and _is_correction_incomplete(comparison, applied):
        return comparison.build_discrepancy(
            Discrepancy.MISMATCH, ratio_evaluator.required_correction, applied
        )
    return Correction(GENERAL_FORMULA, tuple(matching_terms or mixed))


def _is_correction_incomplete(comparison: CorrectionComparison, applied: list[Term]) -> bool:
    ratio_evaluator = comparison.ratio_evaluator
    remainder = add_profiles(
        ratio_evaluator.required_correction,
        *(negate_profile(ratio_evaluator.compute_profile(term)) for term in applied),
    )
    # The remainder may be a Jacobian that is merged into a hand-written target.
    is_jacobian = any(
        find_scale_factor(remainder, jacobian) for jacobian in comparison.common_jacobians.values()
    )
    target = (term for term in comparison.non_likelihood_terms if term not in applied)
    may_be_merged = is_jacobian and not all(map(comparison.factors.get_density_argument, target))
    may_be_hidden = any(term.expression.op is Op.CALL for term in ratio_evaluator.proposal_terms)
    return not (is_zero_profile(remainder) or may_be_merged or may_be_hidden)


def _find_normalizing_terms(comparison: CorrectionComparison) -> list[Term]:
    """Return the terms that depend on one state only and are computed from the proposal's parameters."""
    update = comparison.update
    parameters = [
        update.simplify(arg)
        for draw in update.noise
        for arg in draw.args
        if update.varies(arg) and arg not in update.currents
    ]
    parameter_syntax = {part.site.syntax for part in parameters if part.site}
    reverse_parameters = set(
        substitute_in_all(parameters, dict(zip(update.currents, update.proposals, strict=True)))
    )

    def depends_on_parameter(term: Term) -> bool:
        parts = graph.walk_direct(term.expression)
        return any(
            part in reverse_parameters or (part.site and part.site.syntax in parameter_syntax)
            for part in parts
        )

    mixed = comparison.ratio_evaluator.mixed_terms
    return [
        term for term in comparison.non_likelihood_terms if term not in mixed and depends_on_parameter(term)
    ]
