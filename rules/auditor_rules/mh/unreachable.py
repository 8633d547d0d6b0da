import math

from auditor.ir import graph
from auditor.ir.builder import substitute_nodes
from auditor.ir.draws import get_family_name, get_levels
from auditor.ir.evaluator import Evaluator
from auditor.ir.nodes import ONE, ZERO, ConstantNode, DensityNode, DrawNode, Node, StatisticNode
from auditor.ir.notation import format_number
from auditor.ir.operations import Op
from auditor.model import algebra
from auditor.model.algebra import Term
from auditor.model.factors import FactorAnalysis
from auditor.model.fault import Evidence, Fault, build_update_fault
from auditor.model.quadrature import estimate_quantile
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule

# Negative values matter if the covariate model gives them at least this probability.
_MIN_PROBABILITY = 0.01
# The extreme values of a binomial count with more trials are too improbable to matter.
_MAX_TRIAL_COUNT = 20


_UNBOUNDED_FAMILIES = ("normal", "Student t", "Laplace", "logistic", "Cauchy")


@register_rule
class Unreachable(BuiltinRule):
    """The proposal cannot reach part of the support.

    Why it is bad: No correction gives weight to a value that is never proposed.

    Use instead: Use a proposal that can reach every value through some sequence of transitions.
    """

    code, name = "MH011", "unreachable"
    message = "the proposal cannot reach all of the support: {detail}"
    consequence = "Those values never appear, whatever the ratio."
    advice = "Widen the proposal to cover the support."

    def check_update(self, review: UpdateReview) -> Fault | None:
        ratio, factors = review.ratio, review.factors
        if not review.is_metropolis:
            return None
        if (fault := _check_quantile_bounds(ratio, factors)) or not review.is_balanced:
            return fault
        is_scalar = len(ratio.proposal.coordinates) == 1
        if not ratio.is_discrete:
            return _check_direction(ratio) or (_check_negative_support(ratio, factors) if is_scalar else None)
        if not is_scalar or ratio.proposal.coordinates[0].has_multiple_draws:
            return None
        check = _check_missing_level if review.update.is_independent else _check_discrete_increments
        return check(ratio, factors)


def _check_direction(ratio: RatioEvaluator) -> Fault | None:
    """Report a continuous proposal whose increments all have the same sign."""
    transitions = ratio.tail_transitions
    directions = {transition.end > transition.start for transition in transitions}
    if len(directions) != 1 or not any(
        math.isinf(transition.required_correction) for transition in transitions
    ):
        return None
    return _build_fault(ratio, f"every step goes {'up' if directions.pop() else 'down'}")


def _build_fault(ratio: RatioEvaluator, detail: str, *evidence: Evidence) -> Fault:
    return build_update_fault(ratio.update, detail, *evidence, site=ratio.update.proposal_site)


def _check_quantile_bounds(ratio: RatioEvaluator, factors: FactorAnalysis) -> Fault | None:
    """Report a uniform proposal between interior quantiles of the observed values."""
    update = ratio.update
    if (
        factors.role is None
        or len(update.noise) != 1
        or not update.is_independent
        or get_family_name(update.noise[0]) != "uniform"
    ):
        return None
    for bound in update.noise[0].args:
        probability = (
            graph.get_numeric_constant(bound.args[1])
            if isinstance(bound, StatisticNode) and bound.name in ("quantile", "percentile")
            else None
        )
        if (
            probability
            and probability not in (1, 100)
            and factors.role.variable in factors.roles.variables.sources(bound.args[0])
        ):
            return _build_fault(ratio, "it stops at a quantile of the data, which reaches further")
    return None


def _find_proposed_values(ratio: RatioEvaluator, state: float) -> set[float]:
    outcomes = ratio.proposal.coordinates[0].iter_outcomes(ratio.proposal.build_start_point((state,)))
    return {float(value) for value, mass, _ in outcomes if mass > 0}


def _check_discrete_increments(ratio: RatioEvaluator, factors: FactorAnalysis) -> Fault | None:
    update, coordinate = ratio.update, ratio.proposal.coordinates[0]
    increments = {value - 5 for value in _find_proposed_values(ratio, 5.0)} - {0.0}
    parts = graph.walk_direct(coordinate.value)
    if not increments or any(
        part.op in (Op.MOD, Op.NEG, Op.NOT) or (part.op is Op.SUB and part.args[1] in update.currents)
        for part in parts
    ):
        return None
    is_simple_walk = (
        not coordinate.is_folded
        and not coordinate.clip_bounds
        and all(component.weight.op is Op.CONSTANT for component in coordinate.components)
    )
    # A flip decreases one state and increases the other, so two start states are checked.
    if (
        is_simple_walk
        and len({increment > 0 for increment in increments | _find_proposed_values(ratio, 0.0) - {0.0}}) == 1
    ):
        return _build_fault(ratio, f"every step goes {'up' if min(increments) > 0 else 'down'}")
    stride = math.gcd(*map(int, increments)) if all(increment.is_integer() for increment in increments) else 1
    return (
        _build_fault(ratio, f"every step is a multiple of {stride}")
        if stride > 1 and _is_count_state(ratio, factors)
        else None
    )


def _check_missing_level(ratio: RatioEvaluator, factors: FactorAnalysis) -> Fault | None:
    proposed_values = _find_proposed_values(ratio, 1.0)
    if any(component.noise for component in ratio.proposal.coordinates[0].components):
        missing_levels = (
            [0.0] if min(proposed_values) > 0 and _get_state_families(ratio) & {"Poisson", "binomial"} else []
        )
    else:
        missing_levels = [
            level for level in _find_support_levels(ratio, factors) if level not in proposed_values
        ]
    return (
        _build_fault(ratio, f"{format_number(missing_levels[0])} is never proposed")
        if missing_levels
        else None
    )


def _get_state_families(ratio: RatioEvaluator) -> set[str]:
    densities = (term.expression for term in ratio.terms if isinstance(term.expression, DensityNode))
    return {
        density.signature.family.name for density in densities if density.args[0] in ratio.update.proposals
    }


def _is_count_state(ratio: RatioEvaluator, factors: FactorAnalysis) -> bool:
    """Return whether the state is known to take every integer in a range."""
    parts = graph.walk_direct(ratio.update.test)
    has_count_term = any(
        part.op is Op.LGAMMA or (part.op is Op.ITEM and part.args[1] in ratio.update.proposals)
        for part in parts
    )
    return has_count_term or bool(
        factors.role
        or _find_support_levels(ratio, factors)
        or _get_state_families(ratio) & {"Poisson", "binomial"}
    )


def _find_support_levels(ratio: RatioEvaluator, factors: FactorAnalysis) -> list[float]:
    """Return the levels that the data takes, or that the target distinguishes."""
    update = ratio.update
    if factors.role and (levels := get_levels(factors.role.variable)):
        return [ratio.evaluator.evaluate_node(level) for level in levels]
    if trial_count := _find_trial_count(ratio):
        return list(range(trial_count + 1))
    tests = (
        part
        for part in graph.walk_direct(update.test)
        if part.op is Op.EQ and part.args[0] in update.proposals
    )
    tested = sorted(
        {number for test in tests if (number := graph.get_numeric_constant(test.args[1])) is not None}
    )
    return [*tested, len(tested)] if len(tested) > 1 and tested == list(range(len(tested))) else []


def _find_trial_count(ratio: RatioEvaluator) -> int | None:
    """Return n, if the target has a binomial density or coefficient of the proposal with n trials."""
    proposals = ratio.update.proposals
    for part in graph.walk_direct(ratio.update.test):
        count = None
        if isinstance(part, DensityNode) and part.signature.family.name == "binomial":
            count = graph.get_integer_constant(part.args[1]) if part.args[0] in proposals else None
        elif part.op is Op.LGAMMA:
            # The argument is n - x + 1.
            first, second = (
                graph.get_numeric_constant(substitute_nodes(part.args[0], dict.fromkeys(proposals, level)))
                for level in (ZERO, ONE)
            )
            count = int(second) if second and first == second + 1 and second % 1 == 0 else None
        if count and 0 < count <= _MAX_TRIAL_COUNT:
            return count
    return None


def _check_negative_support(ratio: RatioEvaluator, factors: FactorAnalysis) -> Fault | None:
    """Report a positive proposal for a covariate model that gives mass to negative values."""
    update, coordinate = ratio.update, ratio.proposal.coordinates[0]
    model = next(
        (term for term in ratio.terms if _has_unbounded_support(term, ratio, factors)),
        None,
    )
    if (
        model is None
        or coordinate.clip_bounds
        or coordinate.redraw
        or coordinate.is_folded
        or len(coordinate.components) > 1
    ):
        return None
    negative = ratio.build_point(0.5, -0.4)
    likelihood = [term for term in ratio.terms if factors.is_likelihood(term)]
    if not math.isfinite(ratio.evaluate_sum(negative, likelihood)) or ratio.is_rejected_by_guard(negative):
        return None
    starts = (0.5,) if update.is_independent else (0.05, 1e-4, 1e-8)
    stays_positive = all(ratio.propose_at_quantile((start,), 1e-6)[0] >= 0 for start in starts)
    is_bounded = not update.is_independent or (
        coordinate.get_distribution(update.noise[-1], {}).support[0] == 0
        and update.noise[-1] is coordinate.value
    )
    if stays_positive and is_bounded and _has_negative_mass(model.expression, factors):
        detail = "it stays above zero, and the covariate model covers both signs"
        return _build_fault(ratio, detail, (model.expression.site, "the covariate model"))
    return None


def _has_unbounded_support(term: Term, ratio: RatioEvaluator, factors: FactorAnalysis) -> bool:
    expression, update = term.expression, ratio.update
    if not update.uses_proposal(expression) or update.uses_current(expression) or factors.is_likelihood(term):
        return False
    if isinstance(expression, DensityNode):
        return (
            expression.args[0] in update.proposals
            and expression.signature.family.name in _UNBOUNDED_FAMILIES
            and ratio.evaluator.evaluate_node(term.weight) > 0
        )
    inner = graph.walk_nodes([expression], lambda candidate: candidate in update.proposals)
    transformed = any(part.op in (Op.LOG, Op.SQRT) and update.varies(part) for part in inner)
    return (
        bool(algebra.get_squared_operand(expression))
        and not transformed
        and factors.depends_on_covariate_fit(term.value)
    )


def _has_negative_mass(model: Node, factors: FactorAnalysis) -> bool:
    """Return whether the model's constant parameters or the simulated data make negative values probable."""
    if isinstance(model, DensityNode) and all(isinstance(arg, ConstantNode) for arg in model.args[1:]):
        return (
            estimate_quantile(
                model.signature.build_distribution(*map(graph.require_number, model.args[1:])),
                _MIN_PROBABILITY,
            )
            < 0
        )
    variable = factors.role.variable if factors.role else model
    return variable.op is Op.INCOMPLETE and any(
        _evaluate_at_quantile(variable.args[0], probability) < 0 for probability in (0.03, 0.97)
    )


def _evaluate_at_quantile(value: Node, probability: float) -> float:
    """Evaluate a simulated column with its latest draw at the quantile for `probability` and the others at
    their medians.
    """
    draws = sorted(
        (part for part in graph.walk_direct(value) if isinstance(part, DrawNode)), key=lambda draw: draw.order
    )
    if not draws or graph.contains_op(value, (Op.INPUT, Op.CALL, Op.ITEM)):
        return math.nan
    facts: dict[Node, float] = {}
    for draw in draws:
        if draw.event.signature and not draw.event.signature.family.discrete:
            distribution = draw.event.signature.build_distribution(
                *map(Evaluator(0, facts, simulated_data=True).evaluate_node, draw.args)
            )
            facts[draw] = estimate_quantile(distribution, probability if draw is draws[-1] else 0.5)
    return Evaluator(0, facts, simulated_data=True).evaluate_node(value)
