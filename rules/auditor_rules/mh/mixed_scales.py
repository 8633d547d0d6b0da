import math
from collections.abc import Iterator

from auditor.ir import graph
from auditor.ir.evaluator import is_close
from auditor.ir.events import Event
from auditor.ir.nodes import Node
from auditor.ir.notation import format_number
from auditor.ir.operations import Op
from auditor.model import algebra, unmatched_tests
from auditor.model.acceptance_tests import AcceptanceTest
from auditor.model.algebra import Term
from auditor.model.fault import Fault, build_update_fault
from auditor.model.program import Program
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.review import UpdateReview
from auditor.model.unmatched_tests import get_compared_value
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class MixedScales(BuiltinRule):
    """Log and linear scales are mixed in the acceptance test.

    Why it is bad: The acceptance probability is no longer min(1, r).

    Use instead: Compare log u with a difference of logs, or u with a ratio of densities.
    """

    code, name = "MH007", "mixed-scales"
    message = "the acceptance test mixes log and linear scales: {detail}"
    consequence = "Proposals are accepted with the wrong probability."
    advice = "Compare log u with the log ratio, or u with the ratio."

    def check_update(self, review: UpdateReview) -> Fault | None:
        if review.update.is_rejection_sampler and not review.factors.role:
            return None
        ratio = review.ratio
        for term in ratio.terms:
            if description := _describe_wrong_scale(ratio, term) or _describe_double_log(ratio, term):
                detail, note = description
                return build_update_fault(review.update, detail, (term.expression.site, note))
        return _check_linear_ratio(ratio, review.identity_values) if review.is_unbalanced else None

    def check_program(self, program: Program) -> Iterator[Fault]:
        for event, acceptance_test in unmatched_tests.iter_ratio_comparisons(program.events):
            if detail := _describe_truncated_uniform(acceptance_test, program.events):
                yield Fault(event.site, detail=detail)


def _describe_wrong_scale(ratio: RatioEvaluator, term: Term) -> tuple[str, str] | None:
    if term.expression.op is Op.LOG and _is_log_scale(term.expression.args[0]):
        return "log densities are used where densities belong", "this is on the log scale"
    if _is_linear_scale(term, ratio) and not term.is_summed:
        return "densities are used where log densities belong", "this is on the linear scale"
    return None


def _describe_double_log(ratio: RatioEvaluator, term: Term) -> tuple[str, str] | None:
    """Describe a hand-written log density, or a difference of two, that is used on the linear scale."""
    inner = (
        term.expression.args[0]
        if term.expression.op is Op.LOG and not ratio.update.is_rejection_sampler
        else None
    )
    if inner is None or inner.op not in (Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.SUM, Op.ABS):
        return None
    inner = inner.args[0] if inner.op is Op.ABS else inner
    values = [
        value
        for point in ratio.iter_transition_points()
        if math.isfinite(value := ratio.evaluate(inner, point))
    ]
    if len(values) > 3 and all(value < 0 for value in values) and _is_gaussian_kernel(inner):
        return "log densities are divided, not subtracted", "this is on the log scale"
    is_nonzero = any(abs(value) > 1e-9 for value in values)
    if len(ratio.terms) == 1 and abs(ratio.evaluate(inner, ratio.identity_point)) < 1e-9 and is_nonzero:
        return (
            "a uniform draw is compared with a difference on the log scale",
            "this is 0, not 1, when the proposal equals the current value",
        )
    return None


def _check_linear_ratio(ratio: RatioEvaluator, identity_values: list[float]) -> Fault | None:
    """Report a linear-scale ratio among log terms, which adds 1 to the identity transition instead of 0."""
    update = ratio.update
    if not ratio.log_ratio.is_log_scale or not all(
        is_close(value, round(value)) for value in identity_values
    ):
        return None
    for term in ratio.terms:
        is_ratio = term.expression.op in (Op.DIV, Op.EXP) or (
            term.expression.op is Op.MUL and update.uses_current(term.expression)
        )
        if is_ratio and is_close(abs(ratio.evaluate(term.value, ratio.identity_point)), 1):
            detail = "a ratio on the linear scale is compared with the log of a uniform draw"
            return build_update_fault(
                update,
                detail,
                (term.expression.site, "this is 1, not 0, when the proposal equals the current value"),
            )
    return None


def _is_log_scale(value: Node) -> bool:
    """Return whether `value` is a sum that contains a log density."""
    return any(
        part.op is Op.DENSITY
        for part in graph.walk_through(value, (Op.ADD, Op.SUB, Op.NEG, Op.ABS, Op.SUM, Op.ROWS))
    )


def _is_gaussian_kernel(exponent: Node) -> bool:
    return any(
        map(
            algebra.get_squared_operand,
            graph.walk_through(exponent, (Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.DIV, Op.SUM)),
        )
    )


def _is_linear_scale(term: Term, ratio: RatioEvaluator) -> bool:
    parts = graph.walk_through(term.expression, (Op.MUL, Op.DIV, Op.ROWS, Op.MIN))
    exponents = [part.args[0] for part in parts if part.op is Op.EXP]
    # A Poisson or survival log likelihood subtracts the exponential of a predictor, which may contain
    # squares.
    is_added = ratio.update.uses_proposal(term.expression) and ratio.evaluator.evaluate_node(term.weight) > 0
    return any(
        _is_log_scale(exponent) or (is_added and _is_gaussian_kernel(exponent)) for exponent in exponents
    )


def _describe_truncated_uniform(acceptance_test: AcceptanceTest, events: list[Event]) -> str | None:
    """Describe a uniform threshold that does not cover (0, 1), for a ratio that is accepted above 1."""
    signature, ratio = acceptance_test.draw.require_signature(), get_compared_value(acceptance_test)
    if signature.family.name != "uniform" or acceptance_test.draw not in acceptance_test.condition.args:
        return None
    low, high = signature.build_distribution(*map(graph.require_number, acceptance_test.draw.args)).support
    tests = (test for event in events for test, _ in algebra.iter_atomic_conditions(event.context.guard))
    if (
        low > 0
        and high == 1
        and any(
            ratio in test.args and any(graph.get_numeric_constant(arg) == 1 for arg in test.args)
            for test in tests
        )
    ):
        return f"the ratio is compared with a uniform that starts at {format_number(low)}, not at 0"
    return None
