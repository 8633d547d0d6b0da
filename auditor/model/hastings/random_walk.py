"""A state-dependent proposal with a separable correction, such as a random walk on the log scale."""

from auditor.ir import graph
from auditor.ir.nodes import CarriedNode
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.model.algebra import Term
from auditor.model.hastings.comparison import (
    EXP_JACOBIAN,
    GENERAL_FORMULA,
    Correction,
    CorrectionComparison,
    Discrepancy,
    classify_discrepancy,
)
from auditor.model.profiles import Profile, add_profiles, are_profiles_close, is_zero_profile, negate_profile
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.updates import Update


def compare_correction(comparison: CorrectionComparison, required: Profile) -> Correction:
    ratio_evaluator, formula = comparison.ratio_evaluator, comparison.get_formula(required)
    candidates = [
        term for term in comparison.non_likelihood_terms if not _is_summed_over_rows(comparison.update, term)
    ]
    # A proposal that follows the gradient of the target has the outcome in its own density.
    if comparison.factors.is_proposal_informed:
        candidates += [term for term in ratio_evaluator.mixed_terms if term not in candidates]
    if matching_terms := ratio_evaluator.find_matching_terms(candidates, required):
        negated_terms = [
            term
            for term in matching_terms
            if are_profiles_close(ratio_evaluator.compute_profile(term), negate_profile(required))
        ]
        if negated_terms and len(matching_terms) == 2 and formula != GENERAL_FORMULA:
            # The density's own log term compensates for a Jacobian with the wrong sign.
            return comparison.build_discrepancy(
                Discrepancy.INVERTED, required, negated_terms, is_certain=False
            )
        return Correction(formula, tuple(matching_terms))
    mixed = [
        term
        for term in ratio_evaluator.mixed_terms
        if comparison.factors.is_proposal_informed or not comparison.factors.is_likelihood(term)
    ]
    if mixed and not is_zero_profile(applied := add_profiles(*map(ratio_evaluator.compute_profile, mixed))):
        return comparison.build_discrepancy(classify_discrepancy(applied, required), required, mixed)
    candidate_terms = [term for term in comparison.non_likelihood_terms if term not in mixed]
    # No correction can be merged into a library density.
    has_library_density = any(
        term.expression.op is Op.DENSITY and comparison.factors.get_density_argument(term) is not None
        for term in candidate_terms
    )
    if has_library_density:
        candidate_terms = [
            term for term in candidate_terms if not _is_summed_over_rows(comparison.update, term)
        ]
    if formula == GENERAL_FORMULA:
        return _check_absent_correction(comparison, required, candidate_terms)
    return _check_absent_jacobian(
        comparison, required, candidate_terms, has_library_density=has_library_density
    )


def _check_absent_correction(
    comparison: CorrectionComparison, required: Profile, candidate_terms: list[Term]
) -> Correction:
    """Check a ratio without the correction. An autoregressive proposal has a stationary distribution, which
    may be the covariate model.
    """
    is_autoregressive = _is_autoregressive(comparison.ratio_evaluator)
    if inverted := comparison.ratio_evaluator.find_matching_terms(candidate_terms, negate_profile(required)):
        return comparison.build_discrepancy(
            Discrepancy.DUPLICATED if is_autoregressive else Discrepancy.INVERTED, required, inverted
        )
    if is_autoregressive and not any(map(comparison.factors.is_covariate_density, candidate_terms)):
        role = comparison.factors.role
        if not (role and role.outcome_fits and candidate_terms):
            return Correction(GENERAL_FORMULA, supplies_factor=True)
        # The outcome model is known, so the other terms are probably the covariate model.
        return comparison.build_discrepancy(Discrepancy.MISSING, required, [], is_certain=False)
    return comparison.build_discrepancy(Discrepancy.MISSING, required, [])


def _check_absent_jacobian(
    comparison: CorrectionComparison,
    required: Profile,
    candidate_terms: list[Term],
    *,
    has_library_density: bool,
) -> Correction:
    """Check a ratio in which no terms sum to the Jacobian, although a hand-written density may include it."""
    formula = comparison.get_formula(required)
    logs = [term for term in candidate_terms if term.expression.op is Op.LOG]
    inverted = comparison.ratio_evaluator.find_matching_terms(candidate_terms, negate_profile(required))
    # If it is the only log term, −log x may belong to the density.
    if inverted and (has_library_density or len(logs) > len(inverted)):
        return comparison.build_discrepancy(Discrepancy.INVERTED, required, inverted)
    if formula != EXP_JACOBIAN and all(term.is_summed for term in candidate_terms):
        # The prior is flat on the scale of the random walk.
        return Correction(formula)
    if not logs:
        return comparison.build_discrepancy(Discrepancy.MISSING, required, [])
    if has_library_density:
        return comparison.build_discrepancy(Discrepancy.MISMATCH, required, logs)
    if any(term.is_summed or graph.contains_op(term.weight, (Op.SIZE, Op.SUM)) for term in logs):
        return Correction(formula)
    if all(map(_has_unshifted_shape_weight, logs)):
        return Correction(formula, tuple(logs))
    evidence = (logs[0].expression.site, "unless it is merged into this term")
    return comparison.build_discrepancy(Discrepancy.MISSING, required, [], evidence, is_certain=False)


def _is_summed_over_rows(update: Update, term: Term) -> bool:
    """Return whether `term` is a sum over rows, as any sum is when the state is a scalar."""
    initial_values = (
        current.initial if isinstance(current, CarriedNode) else current for current in update.currents
    )
    is_scalar = all(initial_value.op is Op.CONSTANT for initial_value in initial_values)
    return term.is_summed and is_scalar and all(draw.event.size is None for draw in update.noise)


def _has_unshifted_shape_weight(term: Term) -> bool:
    """Return whether the weight of a log term is `shape` and not `shape - 1`, as after merging a Jacobian."""
    parts = list(graph.walk_through(term.weight, (Op.ADD, Op.SUB, Op.NEG, Op.MUL)))
    has_parameter = any(part.op not in ELEMENTWISE | {Op.CONSTANT} for part in parts)
    is_shifted = any(
        part.op in (Op.ADD, Op.SUB) and graph.get_numeric_constant(part.args[1]) in (1, -1) for part in parts
    )
    return has_parameter and not is_shifted


def _is_autoregressive(ratio_evaluator: RatioEvaluator) -> bool:
    """Return whether the median proposal is linear in the current value with a slope in (−1, 1)."""
    if ratio_evaluator.is_discrete or any(
        coordinate.redraw for coordinate in ratio_evaluator.proposal.coordinates
    ):
        return False
    medians = [
        ratio_evaluator.propose_at_quantile(ratio_evaluator.build_state(value), 0.5)[0]
        for value in (0.3, 0.8, 5.0)
    ]
    first_slope, second_slope = (medians[1] - medians[0]) / 0.5, (medians[2] - medians[1]) / 4.2
    return abs(first_slope) < 0.9999 and abs(first_slope - second_slope) < 1e-6
