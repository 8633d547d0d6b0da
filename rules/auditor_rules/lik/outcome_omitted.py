from auditor.ir import graph, tables
from auditor.ir.events import Fit
from auditor.ir.nodes import Node, WithoutNode
from auditor.ir.operations import Op
from auditor.model.direct_draws import DirectDraw
from auditor.model.factors import find_fit_set
from auditor.model.fault import Fault, build_unknown
from auditor.model.roles import RoleAnalysis, VariableRole
from auditor.model.steps import ImputationStep
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class OutcomeOmitted(BuiltinRule):
    """A chained-equations model omits the analysis outcome.

    Why it is bad: Imputed values are unrelated to the outcome given the other predictors, which attenuates
    the association under study.

    Use instead: Include the outcome in the predictors of every incomplete covariate.
    """

    code, name = "LIK006", "outcome-omitted"
    message = "the model that imputes `{subject}` omits {detail}"
    consequence = "The analysis's coefficient for it is biased towards zero."
    advice = "Add the outcome to the predictors."
    lists_subjects = True

    def check_direct_draw(self, draw: DirectDraw) -> Fault | None:
        return (
            _check_predictors(draw.step, draw.role, draw.step.roles)
            if draw.is_regression_imputation
            else None
        )


def _check_predictors(step: ImputationStep, role: VariableRole, roles: RoleAnalysis) -> Fault | None:
    # An imputation for prediction cannot use the outcome.
    analyses = [fit for fit in _find_analysis_fits(step, role, roles) if not fit.predicts]
    responses = [roles.get_responses(fit) for fit in analyses] or [
        roles.find_declared_outcomes(role.variable)
    ]
    if not (analyses or responses[0]) or not step.fits or not (step.completion or step.cycle):
        return None
    outcomes = [outcome for columns in responses for outcome in columns]
    inclusions = [_is_in_remaining_columns(outcome, step) for outcome in outcomes]
    if any(inclusions):
        return None
    if step.has_unknown_predictors and not (
        outcomes and all(is_included is False for is_included in inclusions)
    ):
        reason = "the predictors of this imputation are not known, so the outcome may be missing from them"
        return build_unknown(step.draw_site, reason)
    values = [
        step.imputation.new,
        *(cell for fit in step.fits for cell in tables.flatten_columns(fit.design)),
    ]
    if any(
        roles.depends_on_columns(value, columns, role.variable) for columns in responses for value in values
    ):
        return None
    named = sorted(responses[-1], key=lambda data: data.order)
    outcome = next((f" `{data.label}`" for data in named if data.label), "")
    evidence = (
        (analyses[-1].site if analyses else None, "the analysis model is fitted here"),
        (step.imputation.event.site, "imputed here"),
    )
    site, detail = step.fits[-1].site, f"the outcome{outcome}"
    return Fault(site, step.name, detail, evidence, values=(role.variable,))


def _find_analysis_fits(step: ImputationStep, role: VariableRole, roles: RoleAnalysis) -> list[Fit]:
    """Return the fits of an outcome on the imputed variable that no imputation depends on."""
    imputation_fits = find_fit_set(*(imputation.new for imputation in roles.variables.imputations))
    later_fits = (
        fit
        for fit in role.outcome_fits
        if fit.order > step.imputation.event.order and fit not in imputation_fits
    )
    return [
        fit
        for fit in later_fits
        if set(roles.variables.sources(*tables.flatten_columns(fit.design))[role.variable]) != {role.variable}
    ]


def _is_in_remaining_columns(outcome: Node, step: ImputationStep) -> bool | None:
    """Return whether a design of all other columns of a data frame includes `outcome`, or None if that is
    unknown.
    """
    column = next((part for part in graph.walk_through(outcome, (Op.WHERE,)) if part.op is Op.ITEM), None)
    blocks = [cell for fit in step.fits for cell in step.find_unknown_columns(fit)]
    if (
        column is None
        or graph.get_string_constant(column.args[1]) is None
        or len(blocks) != 1
        or blocks[0].op is not Op.WITHOUT
    ):
        return None
    layers = list(graph.walk_through(blocks[0], (Op.WITHOUT, Op.WHERE, Op.ROWS)))
    dropped = [key for layer in layers if isinstance(layer, WithoutNode) for key in layer.keys]
    if column.args[0] not in layers or not all(isinstance(key, str) for key in dropped):
        return None
    return column.args[1].payload not in dropped
