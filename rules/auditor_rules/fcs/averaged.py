from collections.abc import Iterator

from auditor.ir import graph, tables
from auditor.ir.events import Fit
from auditor.ir.nodes import CarriedNode, Node, StatisticNode, SumNode
from auditor.ir.operations import Op
from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor.model.steps import ImputationStep
from auditor.model.variables import VariableAnalysis
from auditor_rules.base import BuiltinRule, register_rule

# By variable, the last step that draws it.
type _StepsByVariable = dict[Node, ImputationStep]


@register_rule
class Averaged(BuiltinRule):
    """Imputed data sets are averaged, instead of their estimates being pooled.

    Why it is bad: The average is a single imputation with too little noise. If no fit reads the average, it
    may be intended as a prediction, and this is a warning.

    Use instead: Analyse each imputed data set, and pool the estimates by Rubin's rules.
    """

    code, name = "FCS006", "averaged"
    message = "the imputations of `{subject}` are averaged into one data set"
    consequence = "Associations are overstated and standard errors are too small."
    advice = "Analyse each data set and pool the estimates by Rubin's rules."

    def check_program(self, program: Program) -> Iterator[Fault | None]:
        steps, fits, variables = program.steps, program.fits, program.variables
        random_steps = {
            step.imputation.variable: step
            for step in steps
            if step.is_final and (step.is_random or step.update)
        }
        fault = _check_fitted_average(fits, random_steps, variables)
        yield fault or _check_returned_average(steps, fits, random_steps, variables)


def _check_fitted_average(
    fits: list[Fit], random_steps: _StepsByVariable, variables: VariableAnalysis
) -> Fault | None:
    for fit in fits:
        for cell in (*tables.flatten_columns(fit.design), fit.response):
            stacked_step = _find_averaged_stack(cell, random_steps, variables)
            for part, step in (
                [(cell, stacked_step)] if stacked_step else _iter_averages(cell, random_steps, variables)
            ):
                is_centring = cell.op is Op.SUB and cell.args[1] is part
                if not is_centring:
                    evidence = ((fit.site, "analysed once here"),)
                    return Fault(part.site or fit.site, step.name, evidence=evidence)
    return None


def _check_returned_average(
    steps: list[ImputationStep], fits: list[Fit], random_steps: _StepsByVariable, variables: VariableAnalysis
) -> Fault | None:
    """Report an average that no fit reads as a warning, because it may be intended as a prediction."""
    for step in steps:
        new, site = step.imputation.new, step.imputation.event.site
        for part, source in _iter_averages(new, random_steps, variables):
            if graph.strip_row_selection(new) is part and not any(fit.order > part.order for fit in fits):
                evidence = ((site, "returned as one imputed data set"),)
                return Fault(part.site or site, source.name, evidence=evidence, is_certain=False)
    return None


def _iter_averages(
    value: Node, random_steps: _StepsByVariable, variables: VariableAnalysis
) -> Iterator[tuple[Node, ImputationStep]]:
    """Yield each node of `value` that averages a variable over loop iterations, with the step that draws the
    variable.
    """
    for part in graph.walk_direct(value):
        operand = _get_averaged_operand(part)
        if operand and graph.strip_row_selection(operand).op is Op.GATHER:
            column = graph.strip_row_selection(graph.strip_row_selection(operand).args[0])
            source_variable = variables.of(column) or _find_imputed_frame(column, random_steps)
            if source_variable in random_steps:
                yield part, random_steps[source_variable]
        elif (addend := _get_accumulated_operand(part)) and addend.op is not Op.SUM:
            sources = variables.sources(addend)
            yield from ((part, step) for variable, step in random_steps.items() if variable in sources)


def _find_imputed_frame(column: Node, random_steps: _StepsByVariable) -> Node | None:
    """Return the data frame that was imputed as a whole, if `column` is one of its imputed columns."""
    data = column.args[2] if column.op is Op.WHERE and column.args[0].op is Op.MISSING_MASK else column
    is_completed = data is not column and column.args[1].has_draw
    return data.args[0] if is_completed and data.op is Op.ITEM and data.args[0] in random_steps else None


def _find_averaged_stack(
    cell: Node, random_steps: _StepsByVariable, variables: VariableAnalysis
) -> ImputationStep | None:
    """Return the step whose variable `cell` averages. A mean that is used as a column must be taken across
    imputed data sets.
    """
    operand = _get_averaged_operand(cell)
    if (
        not operand
        or graph.strip_row_selection(operand).op is Op.GATHER
        or len(cell.args) != 1
        or operand in random_steps
    ):
        return None
    source_variable = variables.of(operand)
    return random_steps.get(source_variable) if source_variable and variables.is_version(operand) else None


def _get_averaged_operand(value: Node) -> Node | None:
    """Return the operand of `value`, if that is a sum, mean or median."""
    is_average = isinstance(value, SumNode) or (
        isinstance(value, StatisticNode) and value.name in ("mean", "median")
    )
    return value.args[0] if is_average else None


def _get_accumulated_operand(value: Node) -> Node | None:
    """Return the value that each iteration adds, if `value` is a running total that starts at 0."""
    for total, addend in (value.args, value.args[::-1]) if value.op is Op.ADD else ():
        if (
            isinstance(total, CarriedNode)
            and total.back_edge is value
            and graph.get_numeric_constant(total.initial) == 0
        ):
            return addend
    return None
