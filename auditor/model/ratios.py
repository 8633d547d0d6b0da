"""Normalises an acceptance test to the form `log u < sum(terms)`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from auditor.ir import graph
from auditor.ir.builder import build_operation
from auditor.ir.evaluator import Dependence, Evaluator, is_close
from auditor.ir.nodes import ONE, DrawNode, Node
from auditor.ir.operations import Op
from auditor.model.algebra import Term, TermExpander


@dataclass(frozen=True)
class LogRatio:
    """The test in the form `log u < sum(terms)`."""

    terms: list[Term]
    # A larger uniform draw makes acceptance more likely.
    is_reversed: bool = False
    # The code compares the log of the draw, so the terms are as written.
    is_log_scale: bool = False


def normalize_bernoulli_test(expander: TermExpander, probability: Node, *, accepts_if: bool) -> LogRatio:
    terms = list(
        _expand_acceptance_probability(
            expander, probability if accepts_if else _build_complement(probability)
        )
    )
    return LogRatio(_strip_loss_cap(expander, terms))


def normalize_comparison(expander: TermExpander, low: Node, high: Node, draw: DrawNode) -> LogRatio | None:
    """Return the log ratio of a test that accepts when `low < high`, or None for an unknown form."""
    depends_on_draw = Dependence([draw])
    if (
        depends_on_draw(high)
        and high.op is not Op.SUB
        and low.op is Op.SUB
        and _build_complement(low).op is not Op.SUB
    ):
        # `1 - p < u` accepts as often as `u < p`.
        low, high = high, _build_complement(low)
    for is_log_scale in (True, False):
        if is_log_scale:
            terms = [*expander.expand(Term(high)), *expander.expand(Term(low).negated)]
        else:
            terms = [*_expand_acceptance_probability(expander, high), *expander.expand_log(Term(low).negated)]
        draw_terms = [term for term in terms if depends_on_draw(term.expression)]
        if len(draw_terms) == 1 and (sign := _get_log_uniform_sign(expander.evaluator, draw_terms[0], draw)):
            # An energy may be compared with a temperature times the draw.
            scale = build_operation(Op.DIV, ONE, build_operation(Op.ABS, draw_terms[0].weight))
            ratio_terms = [term.scale_by(scale) for term in terms if term is not draw_terms[0]]
            ratio_terms = _strip_barker_rule(expander, _strip_loss_cap(expander, ratio_terms))
            return LogRatio(ratio_terms, is_reversed=sign > 0, is_log_scale=is_log_scale)
    return None


def _build_complement(probability: Node) -> Node:
    if probability.op is Op.SUB and graph.get_numeric_constant(probability.args[0]) == 1:
        return probability.args[1]
    return build_operation(Op.SUB, ONE, probability)


def _expand_acceptance_probability(expander: TermExpander, probability: Node) -> Iterator[Term]:
    """Yield the terms of the log ratio in `probability`, under the Metropolis rule or Barker's rule."""
    if probability.op is Op.EXPIT and expander.varies(probability):
        return expander.expand(Term(probability.args[0]))
    if probability.op is Op.DIV and probability.args[1].op is Op.ADD:
        numerator, parts = probability.args[0], probability.args[1].args
        is_numerator = [
            part is numerator
            or graph.get_numeric_constant(numerator) == graph.get_numeric_constant(part) is not None
            for part in parts
        ]
        if any(is_numerator):
            probability = build_operation(Op.DIV, numerator, parts[is_numerator[0]])
    return expander.expand_log(Term(probability))


def _strip_loss_cap(expander: TermExpander, terms: list[Term]) -> list[Term]:
    """Rewrite a log ratio of the form `-max(0, loss)`, which equals `min(0, -loss)`, as `-loss`."""
    if (
        len(terms) == 1
        and terms[0].expression.op is Op.MAX
        and expander.evaluator.evaluate_node(terms[0].weight) < 0
    ):
        losses = [arg for arg in terms[0].expression.args if graph.get_numeric_constant(arg) != 0]
        if len(losses) == 1:
            return list(expander.expand(terms[0].with_expression(losses[0])))
    return terms


def _strip_barker_rule(expander: TermExpander, terms: list[Term]) -> list[Term]:
    """Return the terms of the log ratio if `terms` are Barker's rule on the log scale, or else `terms`."""
    # A probability with a data-dependent exponent is a likelihood, not Barker's rule.
    is_single_term = len(terms) == 1 and graph.get_numeric_constant(terms[0].weight) is not None
    if is_single_term and terms[0].expression.op is Op.LOG and terms[0].expression.args[0].op is Op.EXPIT:
        return list(expander.expand(Term(terms[0].expression.args[0].args[0])))
    for term in terms:
        if term.expression.op is not Op.LOGADDEXP or graph.get_numeric_constant(term.weight) != -1:
            continue
        other_expressions = {
            other_term.expression
            for other_term in terms
            if other_term is not term and expander.varies(other_term.expression)
        }
        for numerator, other in (term.expression.args, term.expression.args[::-1]):
            parts = list(expander.expand(Term(numerator)))
            if {
                other_term.expression for other_term in parts if expander.varies(other_term.expression)
            } == other_expressions:
                return [*parts, *expander.expand(Term(other).negated)]
    return terms


def _get_log_uniform_sign(evaluator: Evaluator, term: Term, draw: DrawNode) -> int:
    """Return 1 or -1 if `term` is distributed as that sign times the log of a uniform, and 0 otherwise."""
    distribution = draw.require_signature().build_distribution(*map(graph.require_number, draw.args))
    evaluate_term = evaluator.compile_function(term.expression, Dependence([draw]))
    for tail_probability in (0.25, 0.75):
        draw_value = distribution.loc + distribution.scale * (
            tail_probability if distribution.family.name == "uniform" else -math.log(tail_probability)
        )
        for sign in (1, -1):
            if is_close(evaluate_term({draw: draw_value}), sign * math.log(0.25), 1e-4):
                return sign if evaluator.evaluate_node(term.weight) > 0 else -sign
    return 0
