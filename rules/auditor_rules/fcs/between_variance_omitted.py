from collections.abc import Iterator, Mapping

from auditor.ir import graph
from auditor.ir.nodes import CallNode, ConstantNode, Node, SizeNode, StatisticNode
from auditor.ir.operations import Op
from auditor.model.fault import Fault
from auditor.model.multiple_imputation import describe_loop
from auditor.model.program import Program
from auditor_rules.base import BuiltinRule, register_rule

# The power of a standard error that each statistic of a library's fit is.
_STATISTIC_POWERS = frozendict(bse=1, stderr=1, sem=1, cov_params=2, cov=2, hess_inv=2)
# These calls select entries, so they keep the power of their argument.
_SELECTING_CALLS = ("diag", ".diagonal", "numpy.diagonal")


@register_rule
class BetweenVarianceOmitted(BuiltinRule):
    """The pooled variance omits the between-imputation variance.

    Why it is bad: The mean of the variances within the data sets treats the imputed values as observed, so
    standard errors are too small and intervals too narrow.

    Use instead: Use Rubin's total variance, mean(U) + (1 + 1/m)·var(Q), for estimates Q with variances U, or
    call `auditor.pool`.
    """

    code, name = "FCS007", "between-variance-omitted"
    message = "the pooled standard error is computed from the within-imputation variance alone"
    consequence = "Standard errors are too small, because they ignore the uncertainty of the imputations."
    advice = "Add (1 + 1/m) times the variance of the estimates between the data sets."

    def check_program(self, program: Program) -> Iterator[Fault]:
        """Fire if a standard error is computed from averaged sampling errors, with no variance added."""
        for loop, steps in program.multiple_imputations.items():
            dependents = graph.find_dependents([step.imputation.event.choice for step in steps])
            powers = _find_sampling_errors(dependents)
            if any(_may_add_variance(node, powers) for node in dependents):
                continue
            averages = [
                node
                for node in powers
                if node.order > loop.end and (node.op is Op.SUM or graph.is_statistic(node, "mean"))
            ]
            pooled = (node for node in (*averages, *graph.find_dependents(averages)) if powers.get(node) == 1)
            if site := next((node.site for node in pooled if node.site), None):
                yield Fault(site, evidence=describe_loop(loop))


def _find_sampling_errors(nodes: list[Node]) -> dict[Node, float]:
    """Map each of `nodes` that is a power of a standard error to that power: 2 for a variance."""
    powers: dict[Node, float] = {}
    for node in nodes:
        power = next((powers[arg] for arg in node.args if arg in powers), None)
        if power is None:
            power = _get_initial_power(node)
        elif node.op is Op.SQRT:
            power /= 2
        elif node.op is Op.POW:
            power *= graph.get_numeric_constant(node.args[1]) or 0
        elif node.op is Op.MUL:
            power = sum(powers.get(arg, 0) for arg in node.args)
        elif node.op in (Op.DRAW, Op.FIT) or (
            node.op is Op.CALL and not graph.is_call_to(node, *_SELECTING_CALLS)
        ):
            power = None
        if power and not node.has_fit:
            powers[node] = power
    return powers


def _get_initial_power(node: Node) -> float | None:
    match node:
        case StatisticNode(name=name) if name == "sem" or node.args[0].op is Op.FIT:
            return _STATISTIC_POWERS.get(name)
        case CallNode(function="inverse") if any(
            graph.is_statistic(part, "gram") for part in graph.walk_direct(node)
        ):
            return 2
        # The variance and the standard error of a mean.
        case Node(Op.DIV, (Node(Op.POW, (StatisticNode(name="std"), _)), SizeNode() | ConstantNode())):
            return 2
        case Node(Op.DIV, (StatisticNode(name="std"), Node(Op.SQRT))):
            return 1
    return None


def _may_add_variance(node: Node, powers: Mapping[Node, float]) -> bool:
    if node.op in (Op.CALL, Op.OPAQUE):
        is_known = graph.is_call_to(node, *_SELECTING_CALLS, "cholesky", "inverse", "text")
        return not is_known and any(arg in powers for arg in node.args)
    return node.op is Op.ADD and any(powers.get(arg) == 2 for arg in node.args)
