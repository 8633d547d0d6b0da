"""The definition of a derived term as a function of the data, independent of the version that it is computed
from.
"""

from auditor.ir import graph
from auditor.ir.builder import build_statistic, replace_args
from auditor.ir.draws import is_simulated
from auditor.ir.evaluator import Dependence
from auditor.ir.nodes import ONE, CarriedNode, Node, StatisticNode
from auditor.ir.notation import format_expression
from auditor.ir.operations import BARRIERS, ELEMENTWISE, Op
from auditor.model import algebra
from auditor.model.variables import VariableAnalysis

_OPS_WITH_CONSTANTS = (Op.ADD, Op.SUB, Op.DIV, Op.MUL, Op.LT, Op.LE, Op.MAX, Op.MIN)


class DefinitionAnalysis:
    def __init__(self, variables: VariableAnalysis) -> None:
        self.variables = variables
        self._cache: dict[Node, Node] = {}

    def get_definition(self, value: Node) -> Node:
        """Return `value` with each version replaced by its variable, and stored columns by their formulas."""
        if value not in self._cache:
            self._cache[value] = value
            self._cache[value] = self._build_definition(value)
        return self._cache[value]

    def _build_definition(self, value: Node) -> Node:
        variables = self.variables
        if source_variable := variables.of(value):
            return self.get_variable_definition(source_variable)
        if value.op in (Op.ROWS, Op.GATHER, Op.FILL):
            return self.get_definition(value.args[0])
        if isinstance(value, CarriedNode) and variables.sources(value):
            return self.get_definition(self.find_formulas(value)[0])
        if value.op is Op.WHERE and variables.is_version_choice(value) and variables.sources(value):
            return self.get_definition(self.find_formulas(value)[0])
        if (
            value.op in (Op.STATISTIC, Op.SUM)
            and value.args
            and (versions := variables.sources(value.args[0]))
        ):
            inner = value.args[0]
            is_observed_only = any(
                variables.is_mask(test) and not is_true
                for test, is_true in algebra.get_implied_facts(graph.get_row_mask(inner)).items()
            )
            includes_imputed = not is_observed_only and any(
                version is not variable
                for variable, variable_versions in versions.items()
                for version in variable_versions
            )
            statistic = build_statistic(
                f"{value.payload or 'sum'} of completed" if includes_imputed else str(value.payload or "sum"),
                self.get_definition(inner),
                *value.args[1:],
            )
            statistic.site = statistic.site or value.site
            return statistic
        return (
            replace_args(value, [self.get_definition(arg) for arg in value.args])
            if value.op in ELEMENTWISE | {Op.CALL}
            and (
                variables.sources(value)
                or any(part.op in (Op.STATISTIC, Op.SUM) for part in graph.walk_direct(value))
            )
            else value
        )

    def expand_new_value(self, value: Node) -> Node:
        """Return the expression of a variable's new value in terms of the data."""
        return (
            replace_args(value, [self.get_definition(arg) for arg in value.args])
            if value.op in ELEMENTWISE
            else value
        )

    def get_variable_definition(self, variable: Node) -> Node:
        """Return `variable` as a function of the data, if it is imputed on a transformed scale."""
        return (
            replace_args(variable, [self.get_definition(arg) for arg in variable.args])
            if variable.op in ELEMENTWISE and not variable.has_draw
            else variable
        )

    def find_formulas(self, stored: Node) -> list[Node]:
        """Return the expressions that are assigned to the column `stored`, the latest first."""
        formulas, pending, seen = [], [stored], set()
        while pending:
            value = pending.pop()
            if value in seen:
                continue
            seen.add(value)
            if isinstance(value, CarriedNode) and not self.variables.of(value):
                pending += filter(None, (value.initial, value.back_edge))
            elif (
                value.op is Op.WHERE
                and not self.variables.of(value)
                and self.variables.is_version_choice(value)
            ):
                pending += value.args[1:]
            elif self.variables.sources(value):
                formulas.append(value)
        return sorted(formulas, key=lambda value: -value.order) or [stored]

    def format_term(self, value: Node) -> str:
        names = {
            self.get_variable_definition(imputation.variable): self.variables.name(imputation.variable)
            for imputation in self.variables.imputations
        }
        data = find_data_columns(value)
        return format_expression(
            value, lambda part: names.get(part) or (_get_column_name(part) if part in data else None)
        )


def find_data_columns(value: Node) -> frozenset[Node]:
    """Return the data columns that `value` is computed from."""
    parts = graph.walk_nodes(
        [value], lambda candidate: candidate.op not in ELEMENTWISE | {Op.CALL} or _is_data_column(candidate)
    )
    return frozenset(part for part in parts if _is_data_column(part))


def _is_data_column(value: Node) -> bool:
    if value.op in ELEMENTWISE:
        return is_simulated(value) and (
            value.args[1].op is Op.DRAW
            or (value.args[1].op is Op.MUL and any(arg.op is Op.CONSTANT for arg in value.args[1].args))
        )
    return (
        value.op in (Op.INCOMPLETE, Op.INPUT, Op.ITEM, Op.DRAW, Op.CARRIED, Op.OPAQUE) and not value.has_fit
    )


def is_evaluable(value: Node) -> bool:
    return not any(
        part.op in (Op.CALL, Op.OPAQUE, Op.TABLE, Op.MATMUL, Op.CARRIED) or part.has_fit
        for part in graph.walk_nodes(
            [value], lambda candidate: candidate.op not in ELEMENTWISE or _is_data_column(candidate)
        )
    )


def classify_nonlinearity(value: Node) -> frozenset[str]:
    """Return the kinds of nonlinearity in `value`: step, log, power or exp."""
    kinds = {
        Op.LT: "step",
        Op.LE: "step",
        Op.MIN: "step",
        Op.MAX: "step",
        Op.ABS: "step",
        Op.FLOOR: "step",
        Op.FLOORDIV: "step",
        Op.LOG: "log",
        Op.SQRT: "power",
        Op.EXP: "exp",
        Op.EXPIT: "exp",
    }
    data = find_data_columns(value)
    varies = Dependence(
        data, [part for part in graph.walk_direct(value) if part.op in BARRIERS and part not in data]
    )
    nonlinearities = set()
    for part in graph.walk_nodes([value], lambda candidate: candidate in data or not varies(candidate)):
        if part not in data and varies(part):
            is_power = (
                (part.op is Op.MUL and all(map(varies, part.args)))
                or (part.op is Op.DIV and varies(part.args[1]))
                or part.op is Op.POW
            )
            nonlinearities.add("power" if is_power else kinds.get(part.op, ""))
    return frozenset(nonlinearities - {""} if "step" not in nonlinearities else {"step"})


def has_recomputed_constants(term: Node) -> bool:
    """Return whether `term` uses a statistic of the imputed data, which varies between imputed data sets."""
    return any(
        isinstance(part, StatisticNode) and str(part.name).endswith("of completed")
        for part in graph.walk_direct(term)
    )


def has_constants(term: Node) -> bool:
    """Return whether `term` centres, scales or thresholds its data."""
    nodes = list(graph.walk_through(term, ELEMENTWISE))
    # The 1 in `log1p` is part of the function.
    offsets = {
        node.args[0]
        for node in nodes
        if node.op is Op.LOG and node.args[0].op is Op.ADD and ONE in node.args[0].args
    }
    operations = (node for node in nodes if node.op in _OPS_WITH_CONSTANTS and node not in offsets)
    has_knots = any(
        isinstance(node, StatisticNode) and node.name.startswith("knots") for node in graph.walk_direct(term)
    )
    return has_knots or any(not find_data_columns(arg) for operation in operations for arg in operation.args)


def _get_column_name(column: Node) -> str:
    key = graph.get_string_constant(column.args[1]) if column.op is Op.ITEM else None
    return column.label or key or "x"
