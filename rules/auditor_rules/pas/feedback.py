from collections.abc import Iterator

from auditor.ir import graph, tables
from auditor.ir.events import Fit
from auditor.ir.nodes import CarriedNode, Node
from auditor.ir.notation import format_expression
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor.model.stale_reads import get_report_site
from auditor.model.steps import ImputationStep
from auditor.model.variables import VariableAnalysis
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class Feedback(BuiltinRule):
    """A derived variable predicts its own source.

    Why it is bad: Each imputation mostly copies the previous one, so chains mix slowly and stay near their
    starting values.

    Use instead: Omit the derived variable from the models for its sources.
    """

    code, name = "PAS005", "feedback"
    message = "`{subject}` is derived from `{detail}` and is also a predictor in the model that imputes it"
    consequence = "Imputations reproduce their previous values and stay near their starting values."
    advice = "Remove `{subject}` from the predictors of `{detail}`."

    def check_program(self, program: Program) -> Iterator[Fault]:
        for step in program.steps:
            for fit in step.fits:
                for column in tables.flatten_columns(fit.design):
                    if _is_function_of(column, step.imputation.variable, program.variables):
                        yield _build_fault(step, fit, column)


def _is_function_of(cell: Node, variable: Node, variables: VariableAnalysis) -> bool:
    parts = graph.walk_nodes(
        [cell], lambda node: node.op not in ELEMENTWISE or variables.of(node) is not None
    )
    is_resolved = not any(
        part.op in (Op.CALL, Op.OPAQUE, Op.TABLE, Op.MATMUL) and not variables.of(part) for part in parts
    )
    return is_resolved and not variables.of(cell) and variable in variables.sources(cell)


def _build_fault(step: ImputationStep, fit: Fit, cell: Node) -> Fault:
    variables, variable = step.roles.variables, step.imputation.variable
    name = cell.label or format_expression(cell, variables.get_version_name)
    definition_site = (cell.back_edge or cell).site if isinstance(cell, CarriedNode) else cell.site
    evidence = ((definition_site, "defined here"), (step.imputation.event.site, "its source is imputed here"))
    return Fault(get_report_site(fit), name, variables.name(variable), evidence, values=(variable,))
