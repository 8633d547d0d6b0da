"""The correction of an independence proposal. If the proposal is the covariate model, both cancel from the
ratio.
"""

from auditor.ir import graph
from auditor.ir.nodes import CarriedNode
from auditor.ir.operations import Op
from auditor.model.algebra import Term
from auditor.model.factors import FactorAnalysis, depends_on_summary, is_summed_over_rows
from auditor.model.hastings.comparison import GENERAL_FORMULA, Correction, CorrectionComparison, Discrepancy
from auditor.model.profiles import Profile, negate_profile
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.updates import Update


def compare_correction(comparison: CorrectionComparison, required: Profile) -> Correction:
    ratio_evaluator, factors, candidate_terms = (
        comparison.ratio_evaluator,
        comparison.factors,
        comparison.non_likelihood_terms,
    )

    def find_terms(profile: Profile) -> list[Term] | None:
        return ratio_evaluator.find_matching_terms(
            candidate_terms, profile
        ) or ratio_evaluator.find_matching_terms(ratio_evaluator.proposal_terms, profile)

    if matching_terms := find_terms(required):
        return Correction(GENERAL_FORMULA, tuple(matching_terms))
    if negated_terms := find_terms(negate_profile(required)):
        # The proposal density has the sign of a target factor. With a separate covariate model, it is an
        # inverted correction.
        other_terms = [term for term in candidate_terms if term not in negated_terms]
        has_model = any(
            map(factors.is_covariate_density, other_terms)
        ) or ratio_evaluator.find_matching_terms(other_terms, negate_profile(required))
        return comparison.build_discrepancy(
            Discrepancy.INVERTED if has_model else Discrepancy.DUPLICATED, required, negated_terms
        )
    return _check_uncorrected_ratio(comparison, required)


def _check_uncorrected_ratio(comparison: CorrectionComparison, required: Profile) -> Correction:
    """Check a ratio without the proposal density, which is correct only if that density is a factor of the
    target.
    """
    ratio_evaluator, factors, update = comparison.ratio_evaluator, comparison.factors, comparison.update
    candidate_terms = comparison.non_likelihood_terms
    models = [
        term
        for term in candidate_terms
        if factors.is_covariate_density(term) and _has_target_sign(ratio_evaluator, term)
    ]
    if discrepancy := _check_fixed_center(comparison, required, has_model=bool(models)):
        return discrepancy
    has_summed_data = any(map(is_summed_over_rows, candidate_terms))
    if factors.role is None and has_summed_data and _is_fitted_to_data(factors):
        # A proposal that is fitted to the data is not a prior, and the ratio already contains the likelihood.
        return comparison.build_discrepancy(
            Discrepancy.MISSING, required, [], is_certain=not all(map(is_summed_over_rows, candidate_terms))
        )
    if not models or (
        factors.is_proposal_informed and not any(map(factors.is_likelihood, ratio_evaluator.proposal_terms))
    ):
        return Correction(GENERAL_FORMULA, supplies_factor=True)
    if attempted_terms := [
        term for term in candidate_terms if term not in models and factors.get_density_argument(term)
    ]:
        return comparison.build_discrepancy(Discrepancy.MISMATCH, required, attempted_terms)
    scores_data = any(
        term.expression.op is Op.DENSITY and not update.varies(term.expression.args[0])
        for term in candidate_terms
    )
    is_certain = factors.role is not None or scores_data or has_summed_data
    return comparison.build_discrepancy(Discrepancy.MISSING, required, [], is_certain=is_certain)


def _check_fixed_center(
    comparison: CorrectionComparison, required: Profile, *, has_model: bool
) -> Correction | None:
    """Check a random-walk proposal that stays centred on the initial state, which makes it an independence
    proposal.
    """
    factors, update, candidate_terms = comparison.factors, comparison.update, comparison.non_likelihood_terms
    if not _is_centered_on_initial_state(factors):
        return None
    evidence = (update.proposal_site, "it stays centred on the starting value")
    if all(
        factors.roles.variables.is_version(current.narrow(CarriedNode).initial) for current in update.currents
    ):
        return comparison.build_discrepancy(Discrepancy.MISSING, required, [], evidence)
    priors = [
        term
        for term in candidate_terms
        if not is_summed_over_rows(term) and not comparison.has_unknown_function(term)
    ]
    if factors.role or not priors:
        return None
    has_other_terms = len(priors) < len(candidate_terms)
    if has_other_terms or not any(_may_depend_on_data(update, term) for term in priors):
        return comparison.build_discrepancy(
            Discrepancy.MISSING, required, [], evidence, is_certain=has_other_terms or has_model
        )
    return None


def _is_centered_on_initial_state(factors: FactorAnalysis) -> bool:
    return all(
        isinstance(current, CarriedNode)
        and current.initial in factors.proposal_inputs
        # An initial state of 0 or 1 equals a standard distribution's parameter by coincidence.
        and graph.get_numeric_constant(current.initial) not in (0, 1)
        for current in factors.update.currents
    )


def _is_fitted_to_data(factors: FactorAnalysis) -> bool:
    parts = factors.proposal_inputs
    has_summary = any(depends_on_summary(part, (Op.SUM, Op.STATISTIC, Op.OPAQUE)) for part in parts)
    return has_summary and not any(part.has_draw for part in parts)


def _has_target_sign(ratio_evaluator: RatioEvaluator, term: Term) -> bool:
    """Return whether `term` adds a log density or subtracts a squared residual."""
    return (ratio_evaluator.evaluator.evaluate_node(term.weight) > 0) == (term.expression.op is Op.DENSITY)


def _may_depend_on_data(update: Update, term: Term) -> bool:
    return any(
        part.op in (Op.DRAW, Op.INPUT) and not update.varies(part) for part in graph.walk_direct(term.value)
    )
