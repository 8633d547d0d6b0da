from auditor.ir.evaluator import is_close
from auditor.ir.nodes import Node
from auditor.ir.notation import format_number
from auditor.ir.operations import Op
from auditor.model.fault import Fault, build_update_fault
from auditor.model.profiles import is_zero_profile
from auditor.model.proposals import CoordinateProposal
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule

# A bound on which fewer proposals land is a numerical guard.
_MIN_PROBABILITY = 0.01
# The distance from the bound of the state from which proposals are evaluated.
_OFFSET = 1e-3


@register_rule
class ClippedProposal(BuiltinRule):
    """A proposal is clipped to a bound.

    Why it is bad: Clipping puts a point mass on the bound, and the reverse transition has no such mass.

    Use instead: Reject proposals outside the range, or reflect a symmetric increment.
    """

    code, name = "MH004", "clipped-proposal"
    message = "the proposal is clipped: {detail}"
    consequence = "The chain has excess mass on the bound."
    advice = "Reject values outside the range, or reflect a symmetric increment."

    def check_update(self, review: UpdateReview) -> Fault | None:
        if not (review.is_metropolis and review.is_balanced):
            return None
        for coordinate in review.ratio.proposal.coordinates:
            for bound in coordinate.clip_bounds:
                if detail := _describe_point_mass(review.ratio, coordinate, bound):
                    site = coordinate.value.site or coordinate.move.proposed.site
                    return build_update_fault(review.update, detail, site=site)
        return None


def _describe_point_mass(ratio: RatioEvaluator, coordinate: CoordinateProposal, bound: Node) -> str | None:
    value = ratio.evaluator.evaluate_node(bound)
    name = f"the bound {format_number(value)}" if bound.op is Op.CONSTANT else "a bound"
    if coordinate.is_discrete:
        # A clipped increment of 1 proposes the current value, which is symmetric.
        required = ratio.required_correction
        is_corrected = is_zero_profile(required) or ratio.find_matching_terms(ratio.proposal_terms, required)
        return None if is_corrected else f"{name} is proposed more often than it is left"
    masses = (_compute_mass_at_bound(ratio, coordinate, value, offset) for offset in (_OFFSET, -_OFFSET))
    mass = next(filter(None, masses), None)
    return f"near {name}, {mass:.0%} of proposals equal it exactly" if mass else None


def _compute_mass_at_bound(
    ratio: RatioEvaluator, coordinate: CoordinateProposal, bound: float, offset: float
) -> float:
    """Return the probability that a proposal from `bound + offset` equals `bound`, or 0 if the clip is only a
    numerical guard.
    """
    point = ratio.proposal.build_start_point(ratio.build_state(bound + offset)) | {
        coordinate.move.current: bound + offset
    }
    try:
        mass = coordinate.compute_probability(
            point, lambda draws: is_close(coordinate.evaluate(coordinate.value, draws), bound, 1e-12)
        )
        interior_mass = coordinate.compute_probability(
            point, lambda draws: (coordinate.evaluate(coordinate.value, draws) - bound) * offset > 0
        )
    except ArithmeticError, ValueError:
        return 0.0
    is_guard = ratio.update.is_independent and mass > 0.5
    can_accept = ratio.can_accept(point | dict.fromkeys(ratio.update.proposals, bound))
    return mass if min(mass, interior_mass) > _MIN_PROBABILITY and can_accept and not is_guard else 0.0
