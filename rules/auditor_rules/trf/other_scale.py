import math
from collections.abc import Iterator

from auditor.ir import coefficients, graph
from auditor.ir.builder import substitute_nodes
from auditor.ir.evaluator import Dependence, Evaluator, is_close
from auditor.ir.events import Fit
from auditor.ir.nodes import ZERO, DrawNode, Node
from auditor.ir.operations import ELEMENTWISE, REDUCTIONS, Op
from auditor.model.definitions import DefinitionAnalysis, find_data_columns, is_evaluable
from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor.model.steps import ImputationStep
from auditor_rules.base import BuiltinRule, register_rule

# Large enough that the outcome, and not the covariate model, determines the mean of a conjugate draw.
_DOMINANT_COEFFICIENT = 1e6


@register_rule
class OtherScale(BuiltinRule):
    """Coefficients fitted on one scale are applied on another.

    Why it is bad: The linear predictor is wrong for every record.

    Use instead: Transform the predictors in the same way for fitting and for predicting.
    """

    code, name = "TRF004", "other-scale"
    message = "`{subject}` is {detail}"
    consequence = "Every prediction from these coefficients is wrong."
    advice = "Apply the transform that the fit used, with the same constants."

    def check_program(self, program: Program) -> Iterator[Fault | None]:
        """Fire if a coefficient multiplies its column in other units, or with a log added or omitted.

        A conjugate draw is checked with very large coefficients on the covariate. Its mean must then be the
        value at which the fitted model reproduces the outcome.
        """
        for mismatch in program.term_mismatches:
            if mismatch.is_change_of_scale:
                yield mismatch.build_fault(program.definitions)
        if not any(mismatch.second.verb == "applied" for mismatch in program.term_mismatches):
            yield from (_check_conjugate_draw(step, program.definitions) for step in program.steps)


def _check_conjugate_draw(step: ImputationStep, definitions: DefinitionAnalysis) -> Fault | None:
    role = step.roles.get_role(step.imputation.variable)
    centre = _get_draw_mean(step) if not step.update and len(step.noise) == 1 else None
    if centre is None:
        return None
    centre = definitions.expand_new_value(centre)
    parts = list(graph.walk_nodes([centre], lambda node: node.op not in ELEMENTWISE))
    coefficient_columns = {
        part: column
        for part in parts
        if (column := coefficients.locate_coefficient(part)) and column[0] in role.outcome_fits
    }
    fits = {fit for fit, _ in coefficient_columns.values()}
    if len(fits) != 1 or any(part.op in (Op.CALL, Op.OPAQUE, Op.MATMUL, Op.TABLE) for part in parts):
        return None
    (fit,) = fits
    # Coefficients that are perturbed one by one cannot be separated from their noise.
    is_perturbed = any(item.args[0].op is Op.FIT for item in coefficient_columns) and any(
        isinstance(part, DrawNode) and part.event.size is not None and part.order > fit.order
        for part in parts
    )
    if (
        not fit.linear
        or is_perturbed
        or {index for _, index in coefficient_columns.values()} != set(range(len(fit.design.args)))
    ):
        return None
    return _compare_mean_with_fit(
        step, fit, centre, {item: index for item, (_, index) in coefficient_columns.items()}, definitions
    )


def _get_draw_mean(step: ImputationStep) -> Node | None:
    (draw,) = step.noise
    if not draw.event.signature or draw.event.signature.family.name != "normal":
        return None
    return substitute_nodes(step.imputation.new, {draw: draw.args[0] if draw.args else ZERO})


def _compare_mean_with_fit(
    step: ImputationStep,
    fit: Fit,
    centre: Node,
    coefficient_columns: dict[Node, int],
    definitions: DefinitionAnalysis,
) -> Fault | None:
    variable = definitions.get_variable_definition(step.imputation.variable)
    columns, response = (
        [definitions.get_definition(cell) for cell in fit.design.args],
        definitions.get_definition(fit.response),
    )
    variable_columns = [column for column in columns if variable in find_data_columns(column)]
    if (
        not variable_columns
        or not all(map(is_evaluable, columns))
        or not set(graph.walk_direct(centre)) >= find_data_columns(response)
    ):
        return None
    coefficient_values = [
        (0.4 + 0.13 * index) * (_DOMINANT_COEFFICIENT if column in variable_columns else 1)
        for index, column in enumerate(columns)
    ]
    evaluator = Evaluator(4, {item: coefficient_values[index] for item, index in coefficient_columns.items()})
    varies = Dependence([variable], [part for part in graph.walk_direct(*columns) if part.op in REDUCTIONS])

    def predict(value: float) -> float:
        return sum(
            coefficient * evaluator.compile_function(column, varies)({variable: value})
            for coefficient, column in zip(coefficient_values, columns, strict=True)
        )

    draw_mean, outcome = evaluator.evaluate_node(centre), evaluator.evaluate_node(response)
    slope = predict(2) - predict(1)
    if not (math.isfinite(draw_mean) and slope and is_close(predict(3) - predict(2), slope)):
        return None
    if abs(predict(draw_mean) - outcome) < 1e-2 or all(column is variable for column in variable_columns):
        return None
    index = next(
        index for index, column in enumerate(columns) if column in variable_columns and column is not variable
    )
    formula = definitions.format_term(columns[index])
    detail = f"fitted as {formula}, but the closed-form draw does not solve the fitted model for it"
    evidence = ((fit.design.args[index].site or fit.site, f"fitted as {formula}"),)
    return Fault(step.noise[0].event.site, definitions.format_term(variable), detail, evidence)
