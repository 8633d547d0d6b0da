import math
from collections.abc import Iterator

from auditor.ir import coefficients, graph, tables
from auditor.ir.builder import build_input, build_operation, substitute_nodes
from auditor.ir.draws import get_family_name
from auditor.ir.evaluator import Dependence, Evaluator, is_close
from auditor.ir.events import Event, Fit, Overwrite, Record, Selection
from auditor.ir.nodes import NONE, ONE, DrawNode, FitNode, Node
from auditor.ir.notation import format_number
from auditor.ir.operations import BARRIERS, ELEMENTWISE, REDUCTIONS, ROUNDINGS, Op
from auditor.model.definitions import (
    DefinitionAnalysis,
    classify_nonlinearity,
    find_data_columns,
    is_evaluable,
)
from auditor.model.factors import find_fit_set
from auditor.model.fault import Fault
from auditor.model.linear_predictors import iter_linear_predictors
from auditor.model.program import Program
from auditor.model.steps import ImputationStep
from auditor_rules.base import BuiltinRule, register_rule

_AFFINE_OPS = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.NEG)


@register_rule
class BackTransform(BuiltinRule):
    """A back-transform is not the inverse of the transform.

    Why it is bad: Every imputed value is shifted or scaled relative to the observed ones.

    Use instead: Pair `log` with `exp`, `log1p` with `expm1` and `log10` with `10**`, and undo any centring
    and scaling.
    """

    code, name = "TRF002", "back-transform"
    message = "`{subject}` is not back-transformed by the inverse of its transform: {detail}"
    consequence = "Imputed and observed values are on different scales."
    advice = "Apply the exact inverse of the transform."

    def check_program(self, program: Program) -> Iterator[Fault | None]:
        yield from (_check_transformed_draw(step, program.definitions) for step in program.steps)
        faults = list(_iter_column_faults(program.events, program.definitions))
        yield from faults
        if not faults:
            writes = (event for event in program.events if isinstance(event, Selection))
            yield from (_check_write_back(write, program.definitions) for write in writes)
            yield from (
                _check_rescaling(step, program.definitions) for step in program.steps if step.is_final
            )


def _check_rescaling(step: ImputationStep, definitions: DefinitionAnalysis) -> Fault | None:
    """Check an imputed column that is shifted or scaled again by the statistics that standardised it."""
    variable, version = step.imputation.variable, step.imputation.event.choice
    scale = definitions.get_variable_definition(variable)
    statistics = {node for node in graph.walk_through(variable, _AFFINE_OPS) if node.op is Op.STATISTIC}
    if (
        not statistics
        or len(find_data_columns(scale)) != 1
        or not is_evaluable(scale)
        or classify_nonlinearity(scale)
    ):
        return None
    stages, attempts = {version}, []
    for node in graph.find_dependents([version]):
        constants = [arg for arg in node.args if arg not in stages]
        if (
            node.op in _AFFINE_OPS
            and len(constants) < len(node.args)
            and not any(map(find_data_columns, constants))
        ):
            stages.add(node)
            if not statistics.isdisjoint(graph.walk_direct(*constants)) or any(
                arg in attempts for arg in node.args
            ):
                attempts.append(node)
    errors = [
        _describe_round_trip_error(definitions.get_definition(node), scale, definitions) for node in attempts
    ]
    site = next((node.site for node in reversed(attempts) if node.site), None)
    if not site or not all(errors):
        return None
    name = next(iter(find_data_columns(scale))).label or step.name
    return Fault(site, name, errors[-1] or "", ((variable.site, "transformed here"),), values=(variable,))


def _check_write_back(write: Selection, definitions: DefinitionAnalysis) -> Fault | None:
    """Check a column that was imputed on another scale and is written to the missing rows of the original."""
    variables, (mask, new, old) = definitions.variables, write.choice.args
    sources = variables.sources(new) if variables.is_mask(mask) else {}
    if len(sources) != 1:
        return None
    ((variable, versions),) = sources.items()
    scale, data = definitions.get_variable_definition(variable), definitions.get_definition(old)
    is_imputed = variable not in versions and all(map(variables.is_version, versions))
    if not is_imputed or scale is data or not find_data_columns(scale) == find_data_columns(data) == {data}:
        return None
    # A correct inverse may be followed by rounding, clipping or a deliberate shift.
    parts = graph.walk_nodes([new], lambda node: node.op not in ELEMENTWISE or node in versions)
    stages = [definitions.get_definition(part) for part in parts if variable in variables.sources(part)]
    if not all(is_evaluable(stage) and find_data_columns(stage) == {data} for stage in stages):
        return None
    errors = [_describe_round_trip_error(stage, scale, definitions) for stage in stages]
    if not all(errors):
        return None
    evidence = ((variable.site, "transformed here"),)
    return Fault(
        write.site, data.label or variables.name(variable), errors[0] or "", evidence, values=(variable,)
    )


def _check_transformed_draw(step: ImputationStep, definitions: DefinitionAnalysis) -> Fault | None:
    """Check a value that is drawn on the scale of its fit and transformed before it is written."""
    new, variable = _get_linear_draw(step), step.imputation.variable
    if new is None:
        return None
    (fit,) = step.fits
    fit_predictors = (
        predictor
        for predictor in iter_linear_predictors(step, definitions)
        if predictor.fit is fit and graph.depends_on(new, predictor.value)
    )
    inner = _find_value_on_fitted_scale(
        new,
        [
            predictor.value
            for predictor in fit_predictors
            if len(predictor.multipliers) + 1 >= len(fit.design.args)
        ],
        fit,
    )
    scale, placeholder = definitions.get_definition(fit.response), build_input()
    if (
        inner is None
        or find_data_columns(scale) != {definitions.get_variable_definition(variable)}
        or not is_evaluable(scale)
    ):
        return None
    is_exponentiated = isinstance(inner, DrawNode) and get_family_name(inner) == "log-normal"
    back_transform = definitions.get_definition(
        substitute_nodes(
            new, {inner: build_operation(Op.EXP, placeholder) if is_exponentiated else placeholder}
        )
    )
    parts = graph.walk_direct(back_transform, scale)
    # A threshold has no inverse, and a smearing factor changes the value on purpose.
    is_inexact = any(
        part.op in {Op.LT, Op.LE, *ROUNDINGS} or (part.op is Op.STATISTIC and part.args[0].has_fit)
        for part in parts
    )
    if is_inexact or find_data_columns(back_transform) != {placeholder} or not is_evaluable(back_transform):
        return None
    detail = _describe_round_trip_error(
        substitute_nodes(back_transform, {placeholder: scale}), scale, definitions
    )
    evidence = ((fit.response.site or fit.site, "transformed here"),)
    site, name = new.site or step.imputation.event.site, definitions.variables.name(variable)
    return Fault(site, name, detail, evidence, values=(variable,)) if detail else None


def _get_linear_draw(step: ImputationStep) -> Node | None:
    """Return the new value before rounding or clipping, if it comes from one linear fit and no acceptance
    test reweights it.
    """
    new, update = step.imputation.new, step.update
    if len(step.fits) != 1 or not step.fits[0].linear or step.is_matching:
        return None
    if update:
        new = (
            update.proposals[0]
            if update.is_independent and len(update.proposals) == 1 and not update.caches
            else NONE
        )
        if step.fits[0] in find_fit_set(substitute_nodes(update.test, {new: ONE})):
            return None
    # The predictors may hold values that were imputed from other fits.
    parts = graph.walk_nodes([new], lambda node: node.op in BARRIERS or step.roles.variables.is_version(node))
    if len({part.event for part in parts if isinstance(part, FitNode)}) != 1:
        return None
    while new.op in ROUNDINGS or (new.op in (Op.MIN, Op.MAX) and sum(arg.has_fit for arg in new.args) == 1):
        new = next(arg for arg in new.args if arg.has_fit)
    return new


def _find_value_on_fitted_scale(new: Node, linear: list[Node], fit: Fit) -> Node | None:
    for part in graph.walk_through(new, ELEMENTWISE):
        is_normal = (
            isinstance(part, DrawNode) and part.args and get_family_name(part) in ("normal", "log-normal")
        )
        signature = part.narrow(DrawNode).event.signature if is_normal else None
        centre = (
            part.args[0] if signature and signature.location == next(iter(signature.parameters)) else None
        )
        is_mean = (
            len(fit.design.args) == 1
            and centre is not None
            and coefficients.locate_coefficient(centre) is not None
        )
        if part in linear or centre in linear or is_mean:
            return part
    return None


def _iter_column_faults(events: list[Event], definitions: DefinitionAnalysis) -> Iterator[Fault]:
    """Check each column that is transformed, imputed and transformed back."""
    variables = definitions.variables
    for variable in dict.fromkeys(imputation.variable for imputation in variables.imputations):
        scale = definitions.get_variable_definition(variable)
        if len(find_data_columns(scale)) != 1 or not is_evaluable(scale) or scale in find_data_columns(scale):
            continue
        parts = list(
            graph.walk_nodes(
                _iter_stored_values(events),
                lambda candidate: candidate.op not in ELEMENTWISE or variables.is_version(candidate),
            )
        )
        chains = [
            _collect_affine_chain(part, parts)
            for part in parts
            if _is_intended_inverse(part, variable, definitions)
        ]
        # An operation without a source location is internal to a library call, such as the `exp` in `expm1`.
        chains = [
            written for chain in chains if (written := [operation for operation in chain if operation.site])
        ]
        errors = [
            [
                _describe_round_trip_error(definitions.get_definition(operation), scale, definitions)
                for operation in chain
            ]
            for chain in chains
        ]
        attempts = [
            (chain[-1].site, chain_errors[-1])
            for chain, chain_errors in zip(chains, errors, strict=True)
            if not _is_derived_feature(chain, scale, definitions)
        ]
        if attempts and all(map(all, errors)):
            site, detail = attempts[0]
            assert site is not None
            name = next(iter(find_data_columns(scale))).label or variables.name(variable)
            yield Fault(
                site,
                name,
                detail or "",
                ((variable.site, "transformed here"),),
                values=(variable,),
            )


def _is_derived_feature(chain: list[Node], scale: Node, definitions: DefinitionAnalysis) -> bool:
    """Return whether `chain` computes a power or a rational function of the data, and not the data itself."""
    start, scale_parts = chain[0], set(graph.walk_direct(scale))
    exponent = start.args[-1]
    is_power = exponent.op is Op.NEG or (
        exponent.op in (Op.MUL, Op.DIV)
        and any(arg.op is Op.CONSTANT and arg not in scale_parts for arg in exponent.args)
        and any(map(definitions.variables.of, exponent.args))
    )
    is_rational = any(link.op is Op.DIV and link.args[1] in chain for link in chain)
    # The inverse of a logit is also a rational function of an exponential.
    is_logit = any(part.op is Op.LOG and classify_nonlinearity(part.args[0]) for part in scale_parts)
    is_single_log = sum(part.op is Op.LOG for part in scale_parts) == 1 and not is_logit
    return is_single_log and (is_power or is_rational)


def _iter_stored_values(events: list[Event]) -> Iterator[Node]:
    for event in events:
        if isinstance(event, Fit):
            yield from (*tables.flatten_columns(event.design), event.response)
        elif isinstance(event, Record):
            yield from event.values
        elif isinstance(event, Overwrite | Selection):
            yield event.new if isinstance(event, Overwrite) else event.choice


def _is_intended_inverse(part: Node, variable: Node, definitions: DefinitionAnalysis) -> bool:
    """Return whether `part` applies the inverse kind of operation to the imputed column alone."""
    scale = definitions.get_variable_definition(variable)
    if "log" in classify_nonlinearity(scale):
        is_inverse_kind = part.op in (Op.EXP, Op.EXPIT, Op.NDTR) or (
            part.op is Op.POW and part.args[0].op is Op.CONSTANT
        )
    elif graph.contains_op(scale, {Op.SQRT}) and classify_nonlinearity(scale):
        is_inverse_kind = (part.op is Op.POW and part.args[1].op is Op.CONSTANT) or (
            part.op is Op.MUL and part.args[0] is part.args[1]
        )
    else:
        centres = {
            node.args[1]
            for node in graph.walk_direct(variable)
            if node.op is Op.SUB and not find_data_columns(node.args[1])
        }
        is_inverse_kind = (
            part.op is Op.ADD
            and not centres.isdisjoint(part.args)
            and not classify_nonlinearity(definitions.get_definition(part))
        )
    sources = definitions.variables.sources(part) if is_inverse_kind else {}
    if list(sources) != [variable] or variable in sources[variable]:
        return False
    return is_evaluable(definitions.get_definition(part)) and find_data_columns(
        definitions.get_definition(part)
    ) == find_data_columns(scale)


def _collect_affine_chain(start: Node, parts: list[Node]) -> list[Node]:
    """Return `start` and each constant shift or scaling that is subsequently applied to it."""
    chain = [start]
    for operation in chain:
        users = (
            part for part in parts if part.op in _AFFINE_OPS and operation in part.args and part not in chain
        )
        chain += [
            part
            for part in users
            if all(not arg.has_draw or graph.depends_on(arg, start) for arg in part.args)
        ]
    return chain


def _describe_round_trip_error(round_trip: Node, scale: Node, definitions: DefinitionAnalysis) -> str | None:
    """Describe a data value that `round_trip` does not map to itself, or return None if there is none."""
    (data,) = find_data_columns(scale)
    statistics = [part for part in graph.walk_direct(round_trip) if part.op in REDUCTIONS]
    evaluate = Evaluator(2, simulated_data=True).compile_function(round_trip, Dependence([data], statistics))
    results = [
        (start, end) for start in (0.3, 0.7, 2.0, 15.0) if math.isfinite(end := evaluate({data: start}))
    ]
    if not results or any(is_close(start, end, 1e-4) for start, end in results):
        return None
    # A sensitivity analysis shifts the draws on purpose, before a back-transform that is right.
    shifts = {part: scale for part in graph.walk_direct(round_trip) if _is_shift_of(part, scale)}
    unshifted = substitute_nodes(round_trip, shifts)
    if shifts and not _describe_round_trip_error(unshifted, scale, definitions):
        return None
    original, recovered = map(format_number, results[-1])
    formula = definitions.format_term(scale)
    return f"it is modelled as {formula}, and a value of {original} would come back as {recovered}"


def _is_shift_of(part: Node, value: Node) -> bool:
    return (
        part.op in (Op.ADD, Op.SUB) and value in part.args and any(arg.op is Op.CONSTANT for arg in part.args)
    )
