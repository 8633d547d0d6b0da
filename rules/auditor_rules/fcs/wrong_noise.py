from collections.abc import Iterator

from auditor.ir import coefficients, graph, tables
from auditor.ir.builder import build_constant, build_operation, reduce_terms, substitute_nodes
from auditor.ir.draws import PARAMETER_FAMILIES, get_family_name
from auditor.ir.nodes import ONE, DrawNode, Node
from auditor.ir.operations import BARRIERS, ELEMENTWISE, Op
from auditor.model.axes import Axis, infer_axis, iter_coefficient_draws
from auditor.model.dimensions import Dimension, infer_dimension
from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor.model.stale_reads import writes_candidate
from auditor.model.steps import ImputationStep
from auditor_rules.base import BuiltinRule, register_rule

# The power of the standard deviation that each scale parameter of a normal draw is.
_PARAMETER_POWERS = frozendict(scale=1, sigma=1, std=1, cov=2)
# What a scale is, by the power of the data's unit in it.
_UNIT_DESCRIPTIONS = frozendict(
    {2: "a variance", 0.5: "the square root of a standard deviation", -1: "its reciprocal", -2: "a precision"}
)


@register_rule
class WrongNoise(BuiltinRule):
    """The imputation noise has the wrong scale, or one draw is shared by all cells.

    Why it is bad: A variance or a standard error in place of a standard deviation, or a Cholesky factor on
    the wrong side, gives the imputations the wrong variance. One draw for all cells shifts them together and
    adds no variance between them.

    Use instead: Draw one value for each missing cell, with the residual standard deviation as its scale.
    Multiply standard normal draws as `L @ z`, where `L` is the lower Cholesky factor of the covariance.
    """

    code, name = "FCS008", "wrong-noise"
    message = "the noise in the imputations of `{subject}` is wrong: {detail}"
    consequence = "The imputed values do not have the variance of their predictive distribution."
    advice = "Draw one value for each cell, scaled by the standard deviation or by the lower Cholesky factor."

    def check_program(self, program: Program) -> Iterator[Fault | None]:
        for step in program.steps:
            if step.is_final and not step.update and not step.is_by_imputer and not writes_candidate(step):
                yield _check_shared_draw(step) or _check_scale(step) or _check_cholesky_side(step)


def _check_shared_draw(step: ImputationStep) -> Fault | None:
    """Report a scalar draw that is the only randomness of a write to several rows."""
    event = step.imputation.event
    is_one_cell = graph.contains_op(step.imputation.condition, (Op.POSITION_MASK, Op.INDEX))
    if is_one_cell or (step.is_matching and step.fits) or step.blocker:
        return None
    nodes = filter(step.is_imputation_draw, graph.walk_through(step.imputation.new, ELEMENTWISE))
    outer_nodes = graph.walk_nodes(
        [step.imputation.new], lambda node: node.op in BARRIERS or node.op is Op.DRAW
    )
    draws = [
        node
        for node in nodes
        if isinstance(node, DrawNode) and get_family_name(node) not in PARAMETER_FAMILIES
    ]
    is_shared = all(
        infer_axis(draw) is Axis.SCALAR and draw.event.context.loops == event.context.loops for draw in draws
    )
    if not draws or not is_shared or not set(step.noise).intersection(outer_nodes) <= set(draws):
        return None
    draw = max(draws, key=lambda draw: draw.order)
    if draw in iter_coefficient_draws(step.imputation.new) or coefficients.locate_coefficient(draw):
        return None
    # A function that is called between the write and the draw may be applied to each cell by unresolved code.
    is_certain = len(draw.event.context.calls) <= len(event.context.calls)
    evidence = ((event.site, "imputed here"),)
    return Fault(draw.event.site, step.name, "one draw is shared by all cells", evidence, is_certain)


def _check_scale(step: ImputationStep) -> Fault | None:
    """Report normal noise whose scale is not in the unit of the data, or varies with the sample size."""
    new = step.imputation.new
    # The mean of a draw may hold other draws, such as random effects.
    draws = [draw for draw in step.noise if draw is new] or step.noise
    dimension = _infer_noise_dimension(new, draws[0]) if len(draws) == 1 else None
    if dimension is None:
        return None
    if dimension.unit in _UNIT_DESCRIPTIONS:
        detail = f"it is scaled by {_UNIT_DESCRIPTIONS[dimension.unit]} in place of the standard deviation"
    elif dimension.unit == 1 and dimension.size:
        detail = (
            f"its standard deviation {'grows' if dimension.size > 0 else 'shrinks'} with the number of rows"
        )
    else:
        return None
    return Fault(step.draw_site, step.name, detail, ((step.imputation.event.site, "imputed here"),))


def _infer_noise_dimension(value: Node, draw: DrawNode) -> Dimension | None:
    """Return the dimension of the standard deviation with which the normal `draw` enters `value`."""
    if get_family_name(draw) not in ("normal", "log-normal"):
        return None
    factors = [
        build_operation(Op.POW, argument, build_constant(1 / _PARAMETER_POWERS[name]))
        for name, argument in zip(draw.require_signature().parameters, draw.args, strict=False)
        if name in _PARAMETER_POWERS
    ]
    if product := _find_outermost_product(value, draw):
        factors.append(substitute_nodes(product, {draw: ONE}))
    return infer_dimension(reduce_terms(factors, Op.MUL))


def _find_outermost_product(value: Node, draw: Node) -> Node | None:
    products = (node for node in graph.walk_through(value, ELEMENTWISE) if node.op in (Op.MUL, Op.DIV))
    return next((node for node in products if draw in graph.walk_through(node, (Op.MUL, Op.DIV))), None)


def _check_cholesky_side(step: ImputationStep) -> Fault | None:
    """Report `z @ L` and `L.T @ z`, whose covariance is `L.T @ L` and not `L @ L.T`."""
    site = next((node.site for node in step.dependencies if node.site and _applies_upper_factor(node)), None)
    detail = "the Cholesky factor is on the wrong side, which gives the covariance `L.T @ L`"
    return Fault(site, step.name, detail, ((step.imputation.event.site, "imputed here"),)) if site else None


def _applies_upper_factor(node: Node) -> bool:
    match node:
        case Node(Op.MATMUL, (Node(Op.TRANSPOSE, (factor,)), noise)) if _is_normal_draw(noise):
            return _is_lower_factor(factor)
        case Node(Op.MATMUL, (noise, factor)):
            return _is_normal_draw(noise) and _is_lower_factor(factor)
        # If `z` has a known length, `z @ L` is expanded to a weighted sum of the rows of `L`.
        case Node(Op.ADD, (Node(Op.MUL | Op.ADD), Node(Op.MUL, (noise, Node(Op.ITEM, (factor, _)))))):
            return _is_normal_draw(noise) and _is_lower_factor(factor)
    return False


def _is_normal_draw(node: Node) -> bool:
    return all(
        isinstance(entry, DrawNode) and get_family_name(entry) == "normal"
        for entry in tables.flatten_columns(node)
    )


def _is_lower_factor(node: Node) -> bool:
    return graph.is_call_to(node, "cholesky")
