from collections.abc import Iterator

from auditor.findings import Edit
from auditor.fixes import passives
from auditor.ir import graph, tables
from auditor.ir.nodes import TRUE, FitNode
from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor.model.steps import ImputationStep
from auditor.model.variables import VariableAnalysis
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class StaleDerivedValue(BuiltinRule):
    """A derived value is read after its source was imputed again.

    Why it is bad: A derived column, flag, design matrix or cached predictor is valid only for the values
    that it was computed from. Whatever is fitted or drawn from the old one does not describe the imputed
    data.

    Use instead: Refresh it after every write to any of its sources and before its next read, in the order
    of its dependencies.
    """

    code, name = "PAS001", "stale-read"
    message = "`{subject}` is read after its source `{detail}` was imputed, and is not refreshed in between"
    consequence = "What is fitted or drawn here rests on values that the data no longer holds."
    advice = "Recompute it after every write to `{detail}` and before this read."
    lists_subjects = True

    def check_program(self, program: Program) -> Iterator[Fault]:
        """Fire in either of these cases:

        - A fit, a draw of another variable or a summary reads a value that, in some row or iteration, is
          computed from an older version of a variable than the current one.
        - Every iteration of a cycle draws a variable from a fit to its constant starting values.
        """
        for read in program.stale_reads:
            if read.staleness.kind == "stale":
                yield read.build_fault(read.read_site)
        reported = {read.variable for read in program.stale_reads}
        for step in program.steps:
            if step.imputation.variable not in reported:
                yield from _check_fit_before_cycle(step, program.variables)

    def build_patch(self, program: Program, fault: Fault) -> tuple[Edit, ...]:
        return passives.build_refresh_patch(program, fault)


def _check_fit_before_cycle(step: ImputationStep, variables: VariableAnalysis) -> Iterator[Fault]:
    variable, cycle = step.imputation.variable, step.cycle
    if cycle is None or step.update or not step.noise:
        return
    fills = {write.event.choice for write in variables.iter_imputations(variable) if write.is_constant}
    for estimate in (node for node in step.dependencies if isinstance(node, FitNode)):
        fit = estimate.event
        columns = map(graph.strip_row_selection, (*tables.flatten_columns(fit.design), fit.response))
        if fit.rows is TRUE and fit.order < cycle.start and not fills.isdisjoint(columns):
            evidence = (
                (fit.site, "computed once, here"),
                (step.imputation.event.site, f"its source `{step.name}` is overwritten here"),
            )
            yield Fault(step.draw_site, estimate.label or "the fit", step.name, evidence, values=(variable,))
