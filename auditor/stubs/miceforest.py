"""The `ImputationKernel` of miceforest."""

from collections.abc import Hashable

from auditor.catalog.signatures import UNIT_UNIFORM
from auditor.interpreter.values import LibraryObject, Value
from auditor.ir import graph, tables
from auditor.ir.builder import build_constant, build_input, build_opaque, build_operation
from auditor.ir.context import allocate_order
from auditor.ir.events import Seeding
from auditor.ir.nodes import NAN, NONE, ONE, ZERO, Node
from auditor.ir.operations import Op
from auditor.stubs import randomness, shapes
from auditor.stubs.arguments import get_column_keys
from auditor.stubs.chained_equations import build_default_design, impute_by_regression
from auditor.stubs.registry import Call, register_stub


@register_stub("miceforest", "ImputationKernel")
def _create_kernel(call: Call) -> Value:
    return LibraryObject(
        "kernel",
        dataset=call.first_node,
        dataset_count=call.get_node(1, "num_datasets", "datasets", "**", default=ONE),
        schema=call.get_node(2, "variable_schema", "**"),
        seeding=randomness.resolve_seeding(
            call.interpreter, call.get_argument(None, "random_state") or build_input()
        ),
        updated_at=allocate_order(),
    )


@register_stub("kernel", "mice")
def _run_iterations(call: Call) -> Value:
    call.interpreter.heap.write(call.receiver, "updated_at", allocate_order())
    return NONE


@register_stub("kernel", "impute_new_data")
def _impute_new_data(call: Call) -> Value:
    imputed = call.receiver.create_empty_copy()
    imputed.slots = {
        **call.receiver.slots,
        "dataset": call.get_node(1, "new_data"),
        "seeding": None,
        "updated_at": allocate_order(),
    }
    return imputed


@register_stub("kernel.", "num_datasets")
@register_stub("kernel", "dataset_count")
def _get_dataset_count(call: Call) -> Value:
    count: Node = call.receiver.slots["dataset_count"]
    return count


@register_stub("kernel", "complete_data")
def _get_imputed_dataset(call: Call) -> Value | None:
    if call.get_constant(3, "inplace"):
        return None
    data, schema = call.receiver.slots["dataset"], call.receiver.slots["schema"]
    predictors = _read_schema(schema)
    for key in predictors or ():
        if not tables.is_closed(data):
            data = tables.assign_column(data, key, tables.select_column(data, key))
    predictors_by_column = {tables.select_column(data, key): keys for key, keys in (predictors or {}).items()}

    def get_design(column: Node) -> Node | None:
        if predictors is None:
            return build_default_design(data if schema is NONE else build_opaque(data), column)
        if column not in predictors_by_column:
            return None
        keys = predictors_by_column[column]
        return build_default_design(data if keys is None else tables.select_columns(data, keys), column)

    return impute_by_regression(call.interpreter, data, _resolve_dataset_seeding(call), get_design=get_design)


def _read_schema(schema: Node) -> dict[Hashable, list[Hashable] | None] | None:
    """Return the predictors of each imputed column, where `None` means all, or `None` if they are unknown."""
    if not tables.is_closed(schema) or not all(
        map(graph.get_string_constant, tables.flatten_columns(schema))
    ):
        return None
    if tables.get_kind(schema) == "vector":
        return dict.fromkeys(name.payload for name in schema.args)
    columns = tables.get_columns(schema)
    if not all(isinstance(key, str) for key in columns):
        return None
    return {key: [name.payload for name in tables.flatten_columns(names)] for key, names in columns.items()}


def _resolve_dataset_seeding(call: Call) -> Seeding | None:
    """Return what determines the draws of the requested data set: the kernel's seed, or else its index."""
    slots, loops = call.receiver.slots, call.interpreter.context.loops
    index = call.get_node(1, "dataset", default=ZERO)
    if not loops or index.op is not Op.CONSTANT or call.get_argument(2, "iteration"):
        return None
    if loops[-1].contains(slots["updated_at"]):
        seeding: Seeding | None = slots["seeding"]
        return seeding
    # A loop that reads the only data set, or that runs over settings, does not expect different ones.
    if slots["dataset_count"] is ONE or loops[-1].iterates_values:
        return None
    return call.interpreter.emit(Seeding, index, True)


@register_stub("miceforest", "ampute_data")
def _ampute_data(call: Call) -> Node:
    """Return the frame with NaN in a random selection of the rows of each of `variables`."""
    data, variables = call.first_node, call.get_argument(1, "variables")

    def ampute_column(column: Node) -> Node:
        draw = randomness.emit_draw(call.interpreter, UNIT_UNIFORM, [], None, shapes.compute_length(column))
        mask = build_operation(Op.LT, draw, call.get_node(2, "perc", default=build_constant(0.1)))
        return call.interpreter.build_selection(mask, NAN, column)

    if variables is None or variables is NONE:
        return tables.map_columns(data, ampute_column) if tables.is_closed(data) else data
    for key in get_column_keys(call, variables):
        data = tables.assign_column(data, key, ampute_column(tables.select_column(data, key)))
    return data
