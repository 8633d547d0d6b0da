"""Arrays and frames whose columns are known, represented as `TableNode`s."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import islice

from auditor.ir import graph
from auditor.ir.builder import (
    build_constant,
    build_node,
    build_not,
    build_opaque,
    build_operation,
    build_or,
    build_row_selection,
    build_size,
    build_table_node,
    build_where,
    build_without,
    derive_facts,
    replace_args,
    substitute_nodes,
)
from auditor.ir.context import count_step
from auditor.ir.graph import get_row_mask, strip_row_selection
from auditor.ir.nodes import (
    EACH_COLUMN,
    FALSE,
    NAN,
    NONE,
    ONE,
    CarriedNode,
    ConstantNode,
    DrawNode,
    InputNode,
    Layout,
    Node,
    SizeNode,
    TableKind,
    TableNode,
)
from auditor.ir.operations import BOOLEANS, ELEMENTWISE, REDUCTIONS, Op

# A wider array is treated as a block of unknown columns, which bounds the cost of each operation on it.
MAX_COLUMNS = 64
# The condition at the end of a long chain of branches contains all earlier ones, so only this many of its
# nodes are searched. That is enough for a comparison of two short expressions.
_MAX_CONDITION_NODES = 12
# A value of one of these operations is the same for each column.
_COLUMN_INVARIANT = frozenset({Op.CONSTANT, Op.FILL, Op.BLANKING_MASK, Op.POSITION_MASK, Op.INDEX, Op.SIZE})
# The statistic that a fill writes if it may leave cells missing, as `ffill(limit=1)` does.
PARTIAL_FILL = "adjacent value, if any"
# A vector of coefficients is still one after these operations.
COEFFICIENT_PRESERVING = ELEMENTWISE | {Op.DRAW, Op.MATMUL, Op.ROWS}


def build_table(kind: TableKind, columns: Mapping[Hashable, Node], remainder: Node | None = None) -> Node:
    """Return a table of `columns`. `remainder` stands for further columns that are unknown."""
    layout = Layout(kind, tuple(columns), remainder is not None)
    return build_table_node(layout, *columns.values(), *([remainder] if remainder else []))


def build_positional_table(kind: TableKind, columns: Iterable[Node]) -> Node:
    """Return a table whose keys are 0, 1, 2 and so on."""
    return build_table(kind, dict(enumerate(columns)))


def get_kind(value: Node) -> TableKind | None:
    return value.layout.kind if isinstance(value, TableNode) else None


def get_columns(value: Node) -> dict[Hashable, Node]:
    """Return the known columns by key. A value that is not a table has none."""
    return dict(zip(value.layout.keys, value.args, strict=False)) if isinstance(value, TableNode) else {}


def get_remainder(value: Node) -> Node | None:
    """Return the node that stands for the unknown columns: `value` itself, if it is not a table."""
    if not isinstance(value, TableNode):
        return value
    return value.args[-1] if value.layout.is_open else None


def is_closed(value: Node) -> bool:
    """Return whether `value` is a table whose columns are all known."""
    return get_remainder(value) is None


def flatten_columns(value: Node) -> list[Node]:
    """Return the columns of a table at any depth, or `[value]` if it is not a table."""
    return (
        [column for arg in value.args for column in flatten_columns(arg)] if value.op is Op.TABLE else [value]
    )


def convert_kind(value: Node, kind: TableKind) -> Node:
    return build_table(kind, get_columns(value), get_remainder(value)) if value.op is Op.TABLE else value


def map_columns(value: Node, function: Callable[[Node], Node]) -> Node:
    """Apply `function` to each column at any depth, or to `value` if it is not a table."""
    if not isinstance(value, TableNode):
        return function(value)
    return build_table_node(value.layout, *[map_columns(arg, function) for arg in value.args])


def convert_key_to_node(key: Hashable) -> Node:
    return key if isinstance(key, Node) else build_constant(key)


def convert_node_to_key(node: Node) -> Hashable:
    """Return the value of a constant. Any other node is its own key."""
    return node.value if isinstance(node, ConstantNode) else strip_row_selection(node)


def get_key_at(value: Node, position: Hashable) -> Hashable:
    """Return the key of the column at `position`, or `position` if that is not known."""
    if (
        isinstance(value, TableNode)
        and is_closed(value)
        and type(position) is int
        and -len(value.args) <= position < len(value.args)
    ):
        return value.layout.keys[position]
    return position


def build_item(value: Node, key: Node) -> Node:
    """Return `value[key]`, for a `value` of unknown shape."""
    if value.op is Op.ROWS:
        return build_row_selection(build_item(value.args[0], key), value.args[1])
    if value.op is Op.WHERE and value.args[0] is build_node(Op.POSITION_MASK, key):
        return value.args[1]
    position = graph.get_integer_constant(key)
    if position is not None:
        is_position_write = value.op is Op.WHERE and value.args[0].op is Op.POSITION_MASK
        if is_position_write and graph.get_integer_constant(value.args[0].args[0]) is not None:
            return build_item(value.args[2], key)
        if isinstance(value, SizeNode) and value.axis == "shape":
            return build_size(value.args[0], position)
        if position == 0 and _has_one_element(value):
            return value
        if position >= 0 and (start := get_slice_start(value)) is not None:
            return build_item(value.args[0], build_constant(start + position))
    if value.op is Op.FILL and key.op is Op.CONSTANT:
        return value
    return build_node(Op.ITEM, value, key)


def _has_one_element(value: Node) -> bool:
    if isinstance(value, DrawNode):
        return value.event.size is ONE and not value.has_fit
    return graph.is_statistic(value, "rss")


def select_column(value: Node, key: Hashable) -> Node:
    """Return the column `key`. In an unknown table, the selection is pushed down to the source data."""
    results: dict[Node, Node] = {}

    def visit_node(node: Node) -> Node:
        if node not in results:
            count_step()
            results[node] = push_selection(node)
        return results[node]

    def push_selection(node: Node) -> Node:
        op, args = node.op, node.args
        if op is Op.TABLE:
            columns, remainder = get_columns(node), get_remainder(node)
            if key in columns:
                return columns[key]
            if isinstance(key, Node):
                return build_item(node, key)
            # The key may name a dummy variable of a categorical column.
            for name, column in columns.items():
                if strip_row_selection(column).op is Op.LEVELS and (
                    len(columns) == 1 or str(key).startswith(f"{name}_")
                ):
                    return build_operation(Op.EQ, column, build_constant(key))
            return visit_node(remainder) if remainder else build_item(node, build_constant(key))
        if op in _COLUMN_INVARIANT or (op in BOOLEANS and node.has_draw):
            return node
        if op is Op.ROWS:
            return build_row_selection(visit_node(args[0]), args[1])
        if op is Op.WITHOUT:
            return visit_node(args[0])
        if op is Op.ITEM and isinstance(key, str | int) and _resamples_rows(args[1]):
            return build_item(visit_node(args[0]), args[1])
        if op is Op.MISSING_MASK:
            return build_missing_mask(visit_node(args[0]))
        if op is Op.WHERE:
            is_cellwise = args[0].has_columns or (not args[0].has_draw and _tests_own_arm(node))
            return build_operation(
                op, visit_node(args[0]) if is_cellwise else args[0], visit_node(args[1]), visit_node(args[2])
            )
        if op in (Op.STATISTIC, Op.GATHER, Op.FILLED_MASK) or (op in ELEMENTWISE and not node.has_fit):
            return replace_args(node, [visit_node(arg) for arg in args])
        return build_item(node, convert_key_to_node(key))

    result = visit_node(value)
    unselected = strip_row_selection(result)
    if isinstance(key, str) and unselected.op is Op.ITEM:
        unselected.label = unselected.label or key
    return result


def _resamples_rows(key: Node) -> bool:
    return isinstance(key, DrawNode) and (key.event.kind == "choice" or key.event.size is not None)


def _tests_own_arm(choice: Node) -> bool:
    """Return whether the condition of `choice` depends on one of its arms, as in `where(x < 0, 0, x)`."""
    arms = [arm for arm in choice.args[1:] if arm.op is not Op.CONSTANT]
    return any(node in arms for node in islice(graph.walk_direct(choice.args[0]), _MAX_CONDITION_NODES))


def assign_column(value: Node, key: Hashable, column: Node, kind: TableKind = "frame") -> Node:
    """Return `value` with `column` under `key`. `kind` applies if `value` is not yet a table."""
    return build_table(get_kind(value) or kind, {**get_columns(value), key: column}, get_remainder(value))


def select_columns(value: Node, keys: Iterable[Hashable]) -> Node:
    kind = get_kind(value) or "frame"
    columns = {key: select_column(value, key) for key in keys}
    is_named = all(isinstance(key, str) for key in columns)
    return build_table(kind, columns) if is_named else build_positional_table(kind, columns.values())


def drop_columns(value: Node, keys: Iterable[Hashable]) -> Node:
    dropped_keys, remainder = tuple(keys), get_remainder(value)
    columns = {key: column for key, column in get_columns(value).items() if key not in dropped_keys}
    return build_table(
        get_kind(value) or "frame", columns, remainder and build_without(dropped_keys, remainder)
    )


def stack_columns(blocks: Iterable[Node], kind: TableKind = "matrix") -> Node:
    return build_positional_table(kind, [column for block in blocks for column in flatten_columns(block)])


def select_rows(value: Node, mask: Node) -> Node:
    return map_columns(value, lambda column: build_row_selection(column, mask))


def build_transpose(value: Node) -> Node:
    kind = get_kind(value)
    if kind is None:
        return value.args[0] if value.op is Op.TRANSPOSE else build_node(Op.TRANSPOSE, value)
    if kind == "vector" and all(entry.op is Op.CONSTANT or entry.has_fit for entry in value.args):
        return value
    return convert_kind(value, "transposed" if kind in ("matrix", "frame") else "matrix")


def broadcast_function(function: Callable[..., Node], *args: Node) -> Node:
    """Apply the elementwise `function` column by column, broadcasting the `args` that are not tables."""
    operands = [arg for arg in args if isinstance(arg, TableNode)]
    if not operands:
        return function(*args)
    widest = max(operands, key=lambda table: (len(table.args), table.layout.kind == "frame"))
    kind: TableKind = next(
        (table.layout.kind for table in (widest, *operands) if table.layout.kind != "vector"), "vector"
    )
    if all(map(is_closed, operands)):
        keys = widest.layout.keys
        if all(
            set(table.layout.keys) == set(keys) or len(table.args) in (1, len(keys)) for table in operands
        ):
            columns = {
                key: broadcast_function(function, *[_align_column(arg, widest, position) for arg in args])
                for position, key in enumerate(keys)
            }
            return build_table(kind, columns)
        if not all(isinstance(key, str) for table in operands for key in table.layout.keys):
            return build_opaque(*args)
    # Combined with a table of unknown columns, an unknown value is assumed to be such a table too.
    all_keys = dict.fromkeys(key for table in operands for key in table.layout.keys)
    columns = {
        key: broadcast_function(function, *[select_column(arg, key) for arg in args]) for key in all_keys
    }
    remainders = [remainder for arg in args if (remainder := get_remainder(arg))]
    return build_table(kind, columns, function(*remainders) if len(remainders) == len(args) else None)


def _align_column(value: Node, reference: TableNode, position: int) -> Node:
    """Return the part of `value` that broadcasts against column `position` of `reference`."""
    if not isinstance(value, TableNode):
        is_vector = reference.layout.kind == "vector" and is_coefficient_vector(value)
        return build_item(value, build_constant(position)) if is_vector else value
    if set(value.layout.keys) == set(reference.layout.keys):
        return select_column(value, reference.layout.keys[position])
    return value.args[position if len(value.args) > 1 else 0]


def broadcast_operation(op: Op, *args: Node) -> Node:
    """Apply `build_operation` column by column."""
    return broadcast_function(lambda *columns: build_operation(op, *columns), *args)


def is_coefficient_vector(value: Node) -> bool:
    """Return whether `value` is a fit's vector of coefficients, or a draw around it."""

    def is_boundary(node: Node) -> bool:
        return not (node.op in COEFFICIENT_PRESERVING or is_slice(node)) or is_prediction(node)

    return value.has_fit and any(node.op is Op.FIT for node in graph.walk_nodes([value], is_boundary))


def is_prediction(value: Node) -> bool:
    """Return whether `value` is a product of data of unknown width, which has one value for each row."""
    return value.op is Op.MATMUL and (
        value.args[0].op in (Op.TABLE, Op.INPUT, Op.OPAQUE, Op.WHERE) or is_column_block(value.args[0])
    )


def is_loaded_frame(value: Node) -> bool:
    """Return whether `value` is a whole frame that was read from a file, possibly filled since."""
    while value.op in (Op.WHERE, Op.ROWS, Op.WITHOUT, Op.CARRIED):
        value = (
            value.initial if isinstance(value, CarriedNode) else value.args[2 if value.op is Op.WHERE else 0]
        )
    return isinstance(value, InputNode) and value.is_frame


def is_loaded_column(value: Node) -> bool:
    """Return whether `value` is one column of a file, as it was read."""
    return value.op is Op.ITEM and isinstance(value.args[0], InputNode) and value.args[0].is_frame


def is_column_block(column: Node) -> bool:
    """Return whether an entry of a design matrix stands for an unknown number of columns."""
    column = strip_row_selection(column)
    key = column.args[1] if column.op is Op.ITEM else NONE
    is_sliced = key is EACH_COLUMN or graph.is_call_to(key, "slice")
    has_unknown_key = (
        key.op is not Op.CONSTANT
        and not key.has_draw
        and (column.args[0].op is Op.TABLE or is_loaded_frame(column.args[0]))
    )
    return is_sliced or has_unknown_key or column.op is Op.WITHOUT or is_loaded_frame(column)


def get_slice_start(value: Node) -> int | None:
    """Return `start` if `value` is `vector[start:]`."""
    key = value.args[1].payload if value.op is Op.ITEM else None
    return key.start if isinstance(key, range) else None


def is_slice(value: Node) -> bool:
    return get_slice_start(value) is not None


def select_entry(vector: Node, position: int) -> Node:
    """Return `vector[position]`, whether or not the shape of `vector` is known."""
    if vector.op is Op.TABLE:
        return select_column(vector, get_key_at(vector, position))
    return build_item(vector, build_constant(position))


def build_missing_mask(value: Node) -> Node:
    """Return the mask of the cells in which `value` is NaN or `None`."""
    if value.op is Op.TABLE:
        return map_columns(value, build_missing_mask)
    if value.op is Op.ROWS:
        return build_row_selection(build_missing_mask(value.args[0]), get_row_mask(value))
    mask = _infer_missing_mask(value, {})
    # The mask of filled data is empty, but a distinct node lets a rule see that it was taken too late.
    return build_node(Op.FILLED_MASK, value) if mask is FALSE and _was_filled(value) else mask


def _was_filled(value: Node) -> bool:
    while value.op is Op.WHERE:
        if value.args[0].has_missing_mask:
            return True
        value = value.args[2]
    return isinstance(value, CarriedNode) and _was_filled(value.initial)


def _infer_missing_mask(value: Node, results: dict[Node, Node]) -> Node:
    if value in results:
        return results[value]
    op, args = value.op, value.args
    if op is Op.INCOMPLETE:
        mask = build_or(args[1], _infer_missing_mask(args[0], results))
    elif op is Op.CONSTANT:
        mask = build_constant(value is NAN or value is NONE)
    elif op is Op.WHERE:
        if_true = FALSE if args[1].has_draw or args[1].has_fit else _infer_missing_mask(args[1], results)
        if_false = _infer_missing_mask(args[2], results)
        arms = ((if_true, args[0]), (if_false, build_not(args[0])))
        mask = build_where(args[0], *(substitute_nodes(arm, derive_facts(test)) for arm, test in arms))
    elif isinstance(value, CarriedNode) and _was_filled(value):
        mask = _infer_missing_mask(value.initial, results)
    elif graph.is_statistic(value, PARTIAL_FILL):
        mask = build_node(Op.MISSING_MASK, value)
    elif op in BOOLEANS or op in REDUCTIONS or op in (Op.DRAW, Op.INDEX, Op.POSITIONS):
        mask = FALSE
    elif (
        op in ELEMENTWISE
        or op in (Op.FILL, Op.GATHER, Op.ROWS, Op.TABLE)
        or (op in (Op.ITEM, Op.CALL) and value.has_draw)
    ):
        mask = FALSE
        for arg in args[:1] if op in (Op.ROWS, Op.ITEM) else args:
            mask = build_or(
                mask, FALSE if arg.has_fit and not arg.args else _infer_missing_mask(arg, results)
            )
    else:
        mask = FALSE if value.has_fit else build_node(Op.MISSING_MASK, value)
    results[value] = mask
    return mask
