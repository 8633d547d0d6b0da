"""scikit-learn's imputers and scalers."""

from functools import partial

from auditor.interpreter import indexing
from auditor.interpreter.values import LibraryObject, Value
from auditor.ir import tables
from auditor.ir.builder import (
    build_call,
    build_constant,
    build_elementwise_call,
    build_input,
    build_operation,
    build_statistic,
)
from auditor.ir.events import Seeding
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import FALSE, NONE, ONE, ZERO, Node
from auditor.ir.operations import Op
from auditor.stubs import missing_values, randomness, reductions, shapes
from auditor.stubs.chained_equations import impute_by_regression
from auditor.stubs.registry import Call, register_function, register_stub

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_NONLINEAR_SCALERS = ("PowerTransformer", "QuantileTransformer")
IMPUTER_NAMES = ("SimpleImputer", "Imputer", "KNNImputer", "IterativeImputer")


@register_function(" ".join((*_SCALERS, *IMPUTER_NAMES, *_NONLINEAR_SCALERS, "FunctionTransformer")))
def _create_transformer(call: Call) -> Value:
    if call.name == "IterativeImputer":
        # The event shows that a loop which creates imputers repeats one experiment.
        randomness.resolve_seeding(call.interpreter, call.get_argument(None, "random_state"))
    positional = ("func", "inverse_func") if call.name == "FunctionTransformer" else ("feature_range",)
    return LibraryObject(
        "transformer",
        name=call.name,
        options={**dict(zip(positional, call.args, strict=False)), **call.keywords},
        has_frame_output=False,
        creation_loops=call.interpreter.context.loops,
    )


@register_stub("transformer", "set_output")
def _enable_frame_output(call: Call) -> Value:
    call.interpreter.heap.write(call.receiver, "has_frame_output", True)
    return call.receiver


@register_stub("transformer", "set_params")
def _set_options(call: Call) -> Value:
    for name, value in call.keywords.items():
        call.interpreter.heap.write(call.receiver, name, value)
    return call.receiver


def _get_options(call: Call) -> Call:
    """Return the call of the receiver's constructor, with the options that have been set since."""
    slots = call.receiver.slots
    attributes = {str(name): value for name, value in slots.items() if isinstance(value, Value)}
    return Call(call.interpreter, slots["name"], [], slots["options"] | attributes)


@register_stub("transformer", "get_feature_names_out")
@register_stub("transformer.", "feature_names_in_")
def _get_feature_names(call: Call) -> Value | None:
    reference = call.receiver.slots.get("reference", NONE)
    if tables.get_kind(reference) != "frame" or _get_options(call).get_constant(None, "add_indicator"):
        return None
    return call.interpreter.get_attribute(reference, "columns")


@register_stub("transformer", "fit transform fit_transform inverse_transform")
def _apply_transformer(call: Call) -> Value | None:
    interpreter, slots, data = call.interpreter, call.receiver.slots, call.get_node(1, "X")
    options, is_inverse = _get_options(call), call.name == "inverse_transform"
    if options.name in IMPUTER_NAMES:
        if is_inverse:
            return None
        data = missing_values.convert_sentinel(interpreter, data, options.get_node(None, "missing_values"))
    if call.name.startswith("fit"):
        interpreter.heap.write(call.receiver, "reference", data)
    if call.name == "fit":
        return call.receiver
    reference = slots.get("reference") or build_input()
    if options.name == "FunctionTransformer":
        function = options.get_argument(None, "inverse_func" if is_inverse else "func") or NONE
        return data if function is NONE else interpreter.call(function, [data])
    if options.name in _NONLINEAR_SCALERS:
        result = tables.map_columns(
            data, partial(_transform_nonlinearly, options.name, is_inverse=is_inverse)
        )
    elif options.name in _SCALERS:
        result = _scale_columns(options, data, reference, is_inverse=is_inverse)
    else:
        result = _impute_columns(call, options, data, reference)
    if not slots["has_frame_output"] or is_inverse:
        return shapes.drop_column_names(result)
    keys = tables.build_positional_table("vector", map(tables.convert_key_to_node, tables.get_columns(data)))
    return indexing.rename_columns(interpreter, result, keys) if tables.is_closed(data) else result


def _transform_nonlinearly(name: str, column: Node, *, is_inverse: bool) -> Node:
    """Apply a fitted monotone function, whose form is unknown. It keeps missing values missing."""
    return build_elementwise_call(f"{name}.{'inverse_' * is_inverse}transform", column)


def _impute_columns(call: Call, options: Call, data: Node, reference: Node) -> Node:
    if options.name == "IterativeImputer":
        is_random = options.get_node(None, "sample_posterior", "**", default=FALSE) is not FALSE
        return impute_by_regression(
            call.interpreter, data, _resolve_imputer_seeding(call), is_random=is_random
        )
    strategy = options.get_constant(None, "strategy") or "mean"
    if options.name == "KNNImputer":
        value = build_call("nearest neighbours", *map(strip_row_selection, tables.flatten_columns(data)))
    elif strategy == "constant":
        value = options.get_node(None, "fill_value", default=ZERO)
    else:
        is_aligned = tables.get_columns(reference).keys() == tables.get_columns(data).keys()
        value = tables.map_columns(
            reference if is_aligned else data, lambda cell: build_statistic(str(strategy), cell)
        )
    return missing_values.fill_missing(call, data, value)


def _resolve_imputer_seeding(call: Call) -> Seeding | None:
    """Return the seeding of `random_state_`, which an imputer creates at its first fit and then keeps."""
    loops, creation_loops = call.interpreter.context.loops, call.receiver.slots["creation_loops"]
    # An imputer that an earlier loop created is one of a list, and each of those is seeded afresh.
    is_reused = loops[: len(creation_loops)] == creation_loops
    with call.interpreter.override_context(loops=creation_loops if is_reused else loops):
        return randomness.resolve_seeding(
            call.interpreter, _get_options(call).get_argument(None, "random_state")
        )


def _compute_center_and_scale(options: Call, reference: Node) -> tuple[Node, Node]:
    """Return the constants by which a scaler that was fitted to the column `reference` standardises."""

    def compute_statistic(name: str, *arguments: Node) -> Node:
        return reductions.reduce_rows(options.interpreter, name, reference, *arguments)

    if options.name == "MaxAbsScaler":
        return ZERO, reductions.reduce_rows(options.interpreter, "max", build_operation(Op.ABS, reference))
    if options.name == "MinMaxScaler":
        return compute_statistic("min"), compute_statistic("ptp")
    if options.name == "RobustScaler":
        low, high = _get_range_option(options, "quantile_range", 25, 75)
        center = compute_statistic("median")
        scale = build_operation(
            Op.SUB, compute_statistic("percentile", high), compute_statistic("percentile", low)
        )
    else:
        center, scale = compute_statistic("mean"), compute_statistic("std")
    return (
        ZERO if options.get_node(None, "with_mean", "with_centering") is FALSE else center,
        ONE if options.get_node(None, "with_std", "with_scaling") is FALSE else scale,
    )


def _get_range_option(options: Call, name: str, low: int, high: int) -> tuple[Node, Node]:
    bounds = options.get_node(None, name)
    if bounds is NONE:
        return build_constant(low), build_constant(high)
    return tables.select_entry(bounds, 0), tables.select_entry(bounds, 1)


def _scale_columns(options: Call, data: Node, reference: Node, *, is_inverse: bool) -> Node:
    low, high = _get_range_option(options, "feature_range", 0, 1)
    width = build_operation(Op.SUB, high, low)

    def scale_column(column: Node, reference_column: Node) -> Node:
        center, scale = _compute_center_and_scale(options, reference_column)
        steps = [(Op.SUB, Op.ADD, center), (Op.DIV, Op.MUL, scale)]
        if (low, high) != (ZERO, ONE):
            steps += [(Op.MUL, Op.DIV, width), (Op.ADD, Op.SUB, low)]
        for forward, inverse, operand in reversed(steps) if is_inverse else steps:
            column = build_operation(inverse if is_inverse else forward, column, operand)
        return column

    return tables.broadcast_function(
        scale_column, shapes.drop_column_names(data), shapes.drop_column_names(reference)
    )


@register_stub("sklearn", "minmax_scale maxabs_scale robust_scale")
def _scale_by_function(call: Call) -> Node:
    name = next(name for name in _SCALERS if name.lower().startswith(call.name.removesuffix("_scale")))
    keywords = {**dict(zip(["feature_range"], call.args[1:], strict=False)), **call.keywords}
    return _scale_columns(
        Call(call.interpreter, name, [], keywords), call.first_node, call.first_node, is_inverse=False
    )


@register_stub("transformer.", "mean_ center_ scale_ var_ data_min_ data_max_ data_range_ max_abs_")
def _get_scaler_statistic(call: Call) -> Value | None:
    reference, options = call.receiver.slots.get("reference"), _get_options(call)
    # The `scale_` of a `MinMaxScaler` is a multiplier, where that of the others is a divisor.
    if (
        reference is None
        or options.name not in _SCALERS
        or (options.name, call.name) == ("MinMaxScaler", "scale_")
    ):
        return None
    statistic = {"mean_": "mean", "var_": "var", "data_max_": "max"}.get(call.name)

    def compute_attribute(column: Node) -> Node:
        if statistic:
            return reductions.reduce_rows(call.interpreter, statistic, column)
        center, scale = _compute_center_and_scale(options, column)
        return center if call.name in ("center_", "data_min_") else scale

    return tables.convert_kind(
        tables.map_columns(shapes.drop_column_names(reference), compute_attribute), "vector"
    )
