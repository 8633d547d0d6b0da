"""Constructors of nodes. They intern each node and simplify it to a normal form."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

from auditor.ir.context import allocate_order, count_step, count_visits, get_context
from auditor.ir.graph import get_numeric_constant, get_row_mask, strip_row_selection
from auditor.ir.nodes import (
    CONSTANT_ORDER,
    FALSE,
    NODE_CLASSES,
    ONE,
    SHARED_CONSTANTS,
    TRUE,
    ZERO,
    CarriedNode,
    ConstantNode,
    DrawNode,
    FitNode,
    InputNode,
    Layout,
    MissingMarker,
    Node,
    OpaqueNode,
    OpaqueSource,
    TableNode,
)
from auditor.ir.operations import BOOLEANS, COMPARISONS, ELEMENTWISE, SCALAR_FUNCTIONS, Op, compute_scalar

if TYPE_CHECKING:
    from auditor.catalog.signatures import Signature
    from auditor.ir.events import Draw, Fit, Loop

# A condition can double in size at each branch, so a longer conjunction is not simplified.
_MAX_CONJUNCTS = 40
# Larger integers are not folded, since converting a result to `float` could overflow.
_MAX_FOLDED_INTEGER = 1e300
# Floats represent all integers below this bound exactly.
_MAX_EXACT_INTEGER = 2**53
# These record what has already happened, so substitution leaves their arguments unchanged.
_NOT_SUBSTITUTED = frozenset({Op.DRAW, Op.INCOMPLETE, Op.BLANKING_MASK})


def _intern_node(op: Op, args: tuple[Node, ...], payload: Hashable = None) -> Node:
    context = get_context()
    # The type keeps payloads such as 1 and True apart.
    key = (op, args, payload, type(payload))
    node = context.nodes.get(key)
    if node is None:
        node = context.nodes[key] = NODE_CLASSES.get(op, Node)(op, args, payload, context.allocate_order())
    return node


def build_node(op: Op, *args: Node) -> Node:
    """Return the node of an operation that has no payload, without simplifying it."""
    return _intern_node(op, args)


def build_constant(value: Hashable) -> Node:
    key = (math.nan, float) if value != value else (value, type(value))
    constants = get_context().constants
    node = constants.get(key)
    if node is None:
        node = constants[key] = SHARED_CONSTANTS.get(key) or ConstantNode(
            Op.CONSTANT, (), value, CONSTANT_ORDER
        )
    return node


def build_input(label: str | None = None, *, is_frame: bool = False) -> Node:
    """Return a new unknown value. `is_frame` says that it is a whole frame, read from a file."""
    node = InputNode(Op.INPUT, (), "frame" if is_frame else None, allocate_order())
    node.label = label
    return node


def build_document() -> Node:
    """Return the unknown content of a settings file that could not be read."""
    return InputNode(Op.INPUT, (), "document", allocate_order())


def build_opaque(*dependencies: Node, callee: str | None = None, may_draw: bool = True) -> Node:
    """Return a new value that was not understood."""
    args = tuple(map(strip_row_selection, dependencies))
    return OpaqueNode(Op.OPAQUE, args, OpaqueSource(callee, may_draw), allocate_order())


def build_carried(loop: Loop | None, initial: Node) -> CarriedNode:
    return CarriedNode(loop, initial, allocate_order())


def build_call(function: Hashable, *args: Node) -> Node:
    return _intern_node(Op.CALL, args, function)


def build_elementwise_call(function: Hashable, *args: Node) -> Node:
    """Return a call of an unknown function that acts on each row, so that a row selection moves outward."""
    return _build_simplified(Op.CALL, args, function)


def build_index(loop: Loop, mask: Node) -> Node:
    return _intern_node(Op.INDEX, (mask,), loop)


def build_gather(loop: Loop, element: Node) -> Node:
    return _intern_node(Op.GATHER, (element,), loop)


def build_draw(event: Draw, *parameters: Node) -> DrawNode:
    return _intern_node(Op.DRAW, parameters, event).narrow(DrawNode)


def build_density(signature: Signature, point: Node, *parameters: Node) -> Node:
    return _build_simplified(Op.DENSITY, (point, *parameters), signature)


def build_incomplete(marker: MissingMarker, complete: Node, mask: Node) -> Node:
    return _intern_node(Op.INCOMPLETE, (complete, mask), marker)


def build_positions(mask: Node, length: int | None = None) -> Node:
    return _intern_node(Op.POSITIONS, (mask,), length)


def build_table_node(layout: Layout, *columns: Node) -> TableNode:
    return _intern_node(Op.TABLE, columns, layout).narrow(TableNode)


def build_without(keys: tuple[Hashable, ...], table: Node) -> Node:
    return _build_simplified(Op.WITHOUT, (table,), keys)


def build_fill(value: Node, length: Node, identity: Hashable = None) -> Node:
    """Return a constant array. Arrays of different `identity` stay distinct."""
    return _intern_node(Op.FILL, (value, length), identity)


def build_sum(term: Node, axis: Hashable = None) -> Node:
    return _intern_node(Op.SUM, (term,), axis)


def build_statistic(name: str, *args: Node) -> Node:
    return _intern_node(Op.STATISTIC, args, name)


def build_size(selection: Node, axis: Hashable = None) -> Node:
    return _intern_node(Op.SIZE, (selection,), axis)


def build_fit(event: Fit, design: Node, response: Node) -> FitNode:
    return _intern_node(Op.FIT, (design, response), event).narrow(FitNode)


def build_row_selection(value: Node, mask: Node) -> Node:
    """Return `value[mask]`. Successive selections become one."""
    if mask is TRUE or value.op is Op.CONSTANT:
        return value
    return build_node(Op.ROWS, strip_row_selection(value), build_and(get_row_mask(value), mask))


def build_operation(op: Op, *args: Node) -> Node:
    """Return a simplified elementwise operation. A row selection moves outward: `x[m]**2` is `(x**2)[m]`."""
    return _build_simplified(op, args, None)


def _build_simplified(op: Op, args: tuple[Node, ...], payload: Hashable) -> Node:
    is_constant = True
    for arg in args:
        if arg.op is Op.ROWS:
            unselected = _build_simplified(op, tuple(map(strip_row_selection, args)), payload)
            return build_row_selection(unselected, arg.args[1])
        is_constant = is_constant and arg.op is Op.CONSTANT
    if op in _LOGICAL_BUILDERS:
        # A draw that is used as a condition is true when it is not 0.
        operands = [
            build_not(build_node(Op.EQ, arg, ZERO))
            if arg.op is Op.DRAW and (op is not Op.WHERE or index == 0)
            else arg
            for index, arg in enumerate(args)
        ]
        return _LOGICAL_BUILDERS[op](*operands)
    if (
        is_constant
        and op in SCALAR_FUNCTIONS
        and (folded := _fold_constants(op, [arg.payload for arg in args]))
    ):
        return folded
    if op in COMPARISONS and (simplified := _simplify_comparison(op, args)):
        return simplified
    return _intern_node(op, args, payload)


def _simplify_comparison(op: Op, args: tuple[Node, ...]) -> Node | None:
    if any(map(_counts_blanked_rows, args)) and any(get_numeric_constant(arg) == 0 for arg in args):
        # Data that the code made incomplete has at least one missing value.
        return build_constant(compute_scalar(op, *(1 if _counts_blanked_rows(arg) else 0 for arg in args)))
    if ZERO in args and (mask := next(filter(None, map(_get_accepted_mask, args)), None)):
        # A batch of candidates is represented by one, so "any is accepted" is "this one is accepted".
        results = (compute_scalar(op, *(0 if arg is ZERO else count for arg in args)) for count in (1, 0))
        return build_where(mask, *(build_constant(bool(result)) for result in results))
    if {arg.op for arg in args} == {Op.WHERE, Op.CONSTANT}:
        choice = next(arg for arg in args if arg.op is Op.WHERE)
        if all(arm.op is Op.CONSTANT for arm in choice.args[1:]):
            # A flag that was set on each branch stands for the branch's condition.
            arms = (
                build_operation(op, *(arm if arg is choice else arg for arg in args))
                for arm in choice.args[1:]
            )
            return build_where(choice.args[0], *arms)
    if op is Op.EQ and args[0].op in BOOLEANS and get_numeric_constant(args[1]) in (0, 1):
        return args[0] if get_numeric_constant(args[1]) else build_not(args[0])
    return None


def _counts_blanked_rows(node: Node) -> bool:
    is_count = node.op in (Op.SUM, Op.SIZE) or node.payload == "mean"
    return is_count and bool(node.args) and node.args[0].op is Op.BLANKING_MASK


def _get_accepted_mask(node: Node) -> Node | None:
    """Return the mask that `node` counts, if a random test on a fitted model selects its entries."""
    mask = node.args[0] if node.op is Op.SIZE else FALSE
    return mask if mask.op in BOOLEANS and mask.has_draw and mask.has_fit else None


def _fold_constants(op: Op, values: list[Hashable]) -> Node | None:
    if op is Op.EQ:
        return build_constant(values[0] == values[1])
    numbers = [
        value
        for value in values
        if isinstance(value, float) or (isinstance(value, int) and abs(value) < _MAX_FOLDED_INTEGER)
    ]
    if len(numbers) < len(values):
        return None
    result = compute_scalar(op, *numbers)
    is_integer_power = op is Op.POW and all(type(number) is int for number in numbers)
    return build_constant(
        int(result) if is_integer_power and 1 <= abs(result) < _MAX_EXACT_INTEGER else result
    )


def build_not(condition: Node) -> Node:
    if isinstance(condition, ConstantNode):
        return FALSE if condition.value else TRUE
    return condition.args[0] if condition.op is Op.NOT else build_node(Op.NOT, condition)


def split_conjuncts(condition: Node) -> list[Node]:
    """Return the conditions whose conjunction is `condition`, applying De Morgan's law."""
    conjuncts, pending = [], [condition]
    while pending:
        part = pending.pop()
        if part.op is Op.AND:
            pending += part.args[::-1]
        elif part.op is Op.NOT and part.args[0].op is Op.OR:
            pending += map(build_not, part.args[0].args[::-1])
        elif part is not TRUE:
            conjuncts.append(part)
    return conjuncts


def build_and(*conditions: Node) -> Node:
    undecided = [condition for condition in conditions if condition is not TRUE]
    if not undecided:
        return TRUE
    if len(undecided) == 1 and undecided[0].op not in (Op.CONSTANT, Op.NOT):
        return undecided[0]
    conjunctions = get_context().conjunctions
    if conditions not in conjunctions:
        conjunctions[conditions] = _simplify_conjunction(conditions)
    return conjunctions[conditions]


def _simplify_conjunction(conditions: tuple[Node, ...]) -> Node:
    parts = dict.fromkeys(part for condition in conditions for part in split_conjuncts(condition))
    if len(parts) > _MAX_CONJUNCTS:
        return build_call("all", *parts)
    result = TRUE
    for part in parts:
        if part.op is Op.NOT and part.args[0].op is Op.AND and any(arg in parts for arg in part.args[0].args):
            # Given `a`, `not (a and b)` is `not b`.
            part = build_not(build_and(*(arg for arg in part.args[0].args if arg not in parts)))
        if isinstance(part, ConstantNode):
            if not part.value:
                return FALSE
        elif part.op is Op.NOT and part.args[0] in parts:
            return FALSE
        else:
            result = part if result is TRUE else build_node(Op.AND, result, part)
    return result


def build_or(first: Node, second: Node) -> Node:
    if first is FALSE or second is FALSE:
        return second if first is FALSE else first
    neither = build_and(build_not(first), build_not(second))
    return build_node(Op.OR, first, second) if neither.op is Op.AND else build_not(neither)


def build_where(condition: Node, if_true: Node, if_false: Node) -> Node:
    """Return a conditional value. Nested conditionals between the same two values become one."""
    if isinstance(condition, ConstantNode):
        return if_true if condition.value else if_false
    if if_true is if_false:
        return if_true
    if condition.op is Op.NOT:
        return build_where(condition.args[0], if_false, if_true)
    if any(arm.op is Op.FILL and _is_boolean(arm.args[0]) for arm in (if_true, if_false)):
        return build_where(
            condition, *(arm.args[0] if arm.op is Op.FILL else arm for arm in (if_true, if_false))
        )
    if _is_boolean(if_true) and _is_boolean(if_false):
        if if_true is TRUE or if_true is condition:
            return build_or(condition, if_false)
        return build_or(build_and(condition, if_true), build_and(build_not(condition), if_false))
    for test, inner, other in ((condition, if_true, if_false), (build_not(condition), if_false, if_true)):
        if inner.op is Op.WHERE and other in inner.args[1:]:
            inner_test, inner_true, inner_false = inner.args
            if other is inner_false:
                return build_where(build_and(test, inner_test), inner_true, other)
            return build_where(build_and(test, build_not(inner_test)), inner_false, other)
    return build_node(Op.WHERE, condition, if_true, if_false)


def _is_boolean(node: Node) -> bool:
    return node.op in BOOLEANS or node is TRUE or node is FALSE


_LOGICAL_BUILDERS: Mapping[Op, Callable[..., Node]] = {
    Op.AND: build_and,
    Op.OR: build_or,
    Op.NOT: build_not,
    Op.WHERE: build_where,
}


def reduce_terms(terms: Iterable[Node], op: Op = Op.ADD) -> Node:
    """Return the left fold of `op` over `terms`. With no terms, return 1 for `MUL` and otherwise 0."""
    result = None
    for term in terms:
        result = term if result is None else build_operation(op, result, term)
    return result or (ONE if op is Op.MUL else ZERO)


def replace_args(original: Node, args: list[Node]) -> Node:
    """Return the operation and payload of `original` applied to `args`."""
    count_step()
    new_args = tuple(args)
    if new_args == original.args:
        return original
    if original.op is Op.MISSING_MASK and args[0].op is Op.INCOMPLETE:
        return args[0].args[1]
    build = _build_simplified if original.op in ELEMENTWISE else _intern_node
    node = build(original.op, new_args, original.payload)
    if node.op is not Op.CONSTANT:
        node.site = node.site or original.site
    return node


def substitute_nodes(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """Return `root` with `replacements` applied. The arguments of draws stay unchanged."""
    return substitute_in_all([root], replacements)[0]


def substitute_in_all(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Apply `substitute_nodes` to each of `roots`, sharing the work."""
    results = dict(replacements)
    earliest_order = min((node.order for node in replacements), default=math.inf)

    def visit_node(node: Node) -> Node:
        if node not in results:
            is_unaffected = node.order < earliest_order or node.op in _NOT_SUBSTITUTED
            results[node] = (
                node if is_unaffected else replace_args(node, [visit_node(arg) for arg in node.args])
            )
        return results[node]

    substituted = [visit_node(root) for root in roots]
    count_visits(len(results))
    return substituted


def derive_facts(*conditions: Node) -> dict[Node, Node]:
    """Return the replacements by `TRUE` and `FALSE` that are valid when all of `conditions` are true."""
    facts = {}
    for part in split_conjuncts(build_and(*conditions)):
        if part.op is Op.NOT:
            facts[part.args[0]] = FALSE
        elif part.op is not Op.CONSTANT:
            facts[part] = TRUE
    return facts
