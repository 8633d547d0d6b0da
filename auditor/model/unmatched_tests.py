"""Comparisons that have the form of an acceptance test, whether or not an update was recognised for them."""

from collections.abc import Iterator

from auditor.ir import graph
from auditor.ir.events import Comparison, Event, Selection
from auditor.ir.nodes import Node
from auditor.ir.operations import Op
from auditor.model import acceptance_tests, algebra
from auditor.model.acceptance_tests import AcceptanceTest

_WRAPPER_OPS = (Op.MIN, Op.MAX, Op.WHERE, Op.ROWS, Op.ITEM)


def iter_ratio_comparisons(events: list[Event]) -> Iterator[tuple[Comparison, AcceptanceTest]]:
    """Yield each comparison of a threshold draw with a ratio or a difference of scores."""
    for event in events:
        if not isinstance(event, Comparison):
            continue
        test = acceptance_tests.match_acceptance_test(event.test)
        if test and (_compares_ratio(test) or _follows_sign_test(test, event, events)):
            yield event, test


def get_compared_value(acceptance_test: AcceptanceTest) -> Node:
    return next(
        side for side in acceptance_test.condition.args if not graph.depends_on(side, acceptance_test.draw)
    )


def _compares_ratio(acceptance_test: AcceptanceTest) -> bool:
    """Return whether the draw is compared with a quotient or a difference of two scores."""
    is_untransformed = acceptance_test.draw in acceptance_test.condition.args
    is_log_scale = not is_untransformed or acceptance_test.draw.require_signature().family.name != "uniform"
    for part in graph.walk_nodes(
        [get_compared_value(acceptance_test)], lambda candidate: candidate.op not in _WRAPPER_OPS
    ):
        pair = part.args[0] if part.op is Op.EXP and not is_log_scale else part
        ratio_ops = (Op.SUB, Op.ADD) if is_log_scale or pair is not part else (Op.DIV,)
        is_normalized = (
            pair.op is Op.DIV and pair.args[1].op is Op.ADD and graph.depends_on(pair.args[1], pair.args[0])
        )
        if pair.op in ratio_ops and not is_normalized and all(map(_is_score, pair.args)):
            return True
    return False


def _follows_sign_test(acceptance_test: AcceptanceTest, event: Event, events: list[Event]) -> bool:
    """Return whether the test is `u < exp(-change / T)`, guarded by a test of the sign of `change`."""
    probability = graph.strip_row_selection(get_compared_value(acceptance_test))
    if probability.op is not Op.EXP:
        return False
    conditions = (selection.choice.args[0] for selection in events if isinstance(selection, Selection))
    guards = [
        event.context.guard,
        *(guard for guard in conditions if graph.depends_on(guard, acceptance_test.condition)),
    ]
    tests = (
        test
        for guard in guards
        for test, _ in algebra.iter_atomic_conditions(guard)
        if test.op in (Op.LT, Op.LE)
    )
    return any(
        all(
            graph.get_numeric_constant(arg) == 0
            or (arg.op is not Op.CONSTANT and graph.depends_on(probability, arg))
            for arg in test.args
        )
        for test in tests
    )


def _is_score(value: Node) -> bool:
    return any(
        part.op in (Op.CALL, Op.OPAQUE, Op.INPUT, Op.CARRIED, Op.DENSITY, Op.SUM)
        for part in graph.walk_direct(value)
    )
