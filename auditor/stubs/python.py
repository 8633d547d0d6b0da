"""Built-in functions and the standard library."""

from contextlib import suppress
from typing import Any

from auditor.interpreter import access, iteration, loops, text_cells
from auditor.interpreter.column_sampling import MAX_NAMED_COLUMNS
from auditor.interpreter.interpreter import RAISED
from auditor.interpreter.values import (
    Array,
    ColumnView,
    Dictionary,
    Element,
    ExternalName,
    Function,
    LibraryObject,
    Partial,
    Sequence,
    Slice,
    Value,
    box_value,
    unpack_tuple,
)
from auditor.ir import graph, tables
from auditor.ir.builder import build_call, build_constant, reduce_terms
from auditor.ir.events import Loop, Use
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import EACH_COLUMN, NONE, ONE, TRUE, ZERO, ConstantNode, DrawNode, Node
from auditor.ir.operations import Op
from auditor.stubs import shapes
from auditor.stubs.registry import Call, register_function, register_stub


@register_stub("builtin", "range xrange")
@register_function("prange trange range count")
def _create_range(call: Call) -> Value | None:
    if call.name == "count" and call.args and graph.get_integer_constant(call.first_node) is None:
        return None
    bounds = [graph.get_integer_constant(call.get_node(index)) for index in range(len(call.args))]
    if call.name == "count" or not 0 < len(bounds) <= 3 or None in bounds or bounds[2:] == [0]:
        return iteration.create_iterable(iteration.Iteration(symbolic=iteration.build_counter(None)))
    values = range(*bounds)  # type: ignore[arg-type]
    count = len(values[: 2**40])
    known = (
        [Element(build_constant(value)) for value in values]
        if count <= iteration.MAX_UNROLLED_RANGE
        else None
    )
    return iteration.create_iterable(
        iteration.Iteration(
            known,
            iteration.build_counter(count) if count > 1 else None,
            indices=values if count <= MAX_NAMED_COLUMNS else None,
        )
    )


@register_stub("builtin", "zip")
def _zip_iterables(call: Call) -> Value:
    if "*" in call.keywords:
        return tables.build_transpose(call.interpreter.to_node(call.keywords["*"]))
    return iteration.create_iterable(
        iteration.zip_iterations(
            [iteration.get_iteration(call.interpreter, part) for part in call.args], call.interpreter
        )
    )


@register_stub("builtin", "enumerate")
def _enumerate_iterable(call: Call) -> Value:
    inner, start = (
        iteration.get_iteration(call.interpreter, call.first_argument),
        call.get_constant(1, "start") or 0,
    )
    known = (
        None
        if inner.known is None
        else [Element(build_constant(start + index)) for index in range(len(inner.known))]
    )
    counter = iteration.Iteration(known, iteration.build_counter(None if known is None else len(known)))
    return iteration.create_iterable(iteration.zip_iterations([counter, inner], call.interpreter))


@register_stub("builtin", "len")
def _get_length(call: Call) -> Node:
    value = call.first_argument
    if length := call.interpreter.call_special_method(value, "__len__"):
        return call.interpreter.to_node(length)
    if isinstance(value, Sequence | Dictionary | LibraryObject):
        elements = (
            value.elements
            if isinstance(value, Sequence)
            else iteration.get_iteration(call.interpreter, value).known
        )
        if elements is not None and not any(
            element.loop or element.value is EACH_COLUMN for element in elements
        ):
            return reduce_terms(
                [ZERO, *(ONE if element.guard is TRUE else element.guard for element in elements)]
            )
    return shapes.compute_length(call.first_node)


@register_stub("builtin", "list tuple set frozenset sorted reversed iter")
@register_function("tqdm deque")
def _create_sequence(call: Call) -> Value:
    interpreter, value = call.interpreter, call.first_argument
    is_set = call.name.endswith("set")
    if not call.args:
        return access.remove_duplicates(Sequence()) if is_set else Sequence()
    is_array = isinstance(value, Node | Array | ColumnView) and not tables.is_closed(call.first_node)
    if is_array and not (
        interpreter.assumptions.listed_columns and tables.get_kind(call.first_node) == "frame"
    ):
        return (
            build_call("sorted", strip_row_selection(call.first_node))
            if call.name == "sorted"
            else call.first_node
        )
    if (
        call.name in ("list", "tuple")
        and isinstance(value, LibraryObject)
        and iteration.get_iteration(interpreter, value).has_side_effects
    ):
        result = Sequence()
        loops.run_loop(
            interpreter, value, lambda item: access.append_element(interpreter, result, item), result
        )
        return result
    if call.name in ("tqdm", "iter") or (
        isinstance(value, LibraryObject) and iteration.get_iteration(interpreter, value).known is None
    ):
        return value
    if isinstance(value, Sequence):
        interpreter.emit(Use, value.created_at)
    elements = list(shapes.copy_elements(call, tuple(iteration.get_elements(interpreter, value))))
    if call.name == "sorted":
        sort_elements(call, elements)
    result = Sequence(
        tuple(elements[::-1] if call.name == "reversed" else elements), is_tuple=call.name == "tuple"
    )
    return access.remove_duplicates(result) if is_set else result


def sort_elements(call: Call, elements: list[Element]) -> None:
    """Sort `elements` in place if their sort keys are constants. Otherwise their order stays as it is."""
    interpreter, function = call.interpreter, call.get_argument(None, "key")
    if any(element.loop for element in elements):
        return
    keys = {
        element: interpreter.to_node(
            interpreter.call(function, [element.value]) if function else unpack_tuple(element.value)[0]
        )
        for element in elements
    }
    constants: dict[Element, Any] = {
        element: key.value for element, key in keys.items() if isinstance(key, ConstantNode)
    }
    if len(constants) == len(keys):
        with suppress(TypeError):
            elements[:] = sorted(
                elements, key=constants.__getitem__, reverse=bool(call.get_constant(None, "reverse"))
            )


@register_stub("builtin", "map")
def _map_iterables(call: Call) -> Value:
    interpreter, result = call.interpreter, Sequence()

    def visit(element: Value) -> None:
        args = [element] if len(call.args) == 2 else unpack_tuple(element)
        access.append_element(interpreter, result, interpreter.call(call.first_argument, args))

    source = call.args[1] if len(call.args) == 2 else _zip_iterables(call.with_arguments(*call.args[1:]))
    loops.run_loop(interpreter, source, visit, result)
    return result


@register_stub("builtin", "filter")
def _filter_iterable(call: Call) -> Value:
    result = Sequence()

    def visit(element: Value) -> None:
        kept = (
            element if call.first_argument is NONE else call.interpreter.call(call.first_argument, [element])
        )
        call.interpreter.run_branches(
            call.interpreter.to_condition(kept),
            lambda: access.append_element(call.interpreter, result, element),
            lambda: None,
        )

    loops.run_loop(call.interpreter, call.get_argument(1) or Sequence(), visit, result)
    return result


@register_stub("builtin", "next")
def _get_next_element(call: Call) -> Value | None:
    if result := call.interpreter.call_special_method(call.first_argument, "__next__"):
        return result
    source = iteration.get_iteration(call.interpreter, call.first_argument)
    if source.known:
        return source.known[0].value
    return source.symbolic(Loop(call.interpreter.site)).value if source.symbolic else call.get_argument(1)


@register_stub("builtin", "dict frozendict")
@register_function("OrderedDict")
def _create_dictionary(call: Call) -> Value | None:
    result = Dictionary(is_literal=bool(call.keywords) and not call.args and "**" not in call.keywords)
    if isinstance(call.first_argument, Dictionary):
        result.slots.update(call.first_argument.slots)
    elif call.args:
        if isinstance(call.first_argument, Node | Array | ColumnView):
            return call.first_node
        for element in iteration.get_elements(call.interpreter, call.first_argument):
            key, value = loops.unpack_value(call.interpreter, element.value, 2) or (NONE, NONE)
            access.set_item(call.interpreter, result, key, value)
    result.slots.update(
        {
            key: access.attach_label(call.interpreter, key, box_value(value))
            for key, value in call.keywords.items()
            if key != "**"
        }
    )
    return result


@register_stub("collections", "defaultdict")
def _create_default_dictionary(call: Call) -> Value | None:
    result = _create_dictionary(call.with_arguments(*call.args[1:]))
    if isinstance(result, Dictionary):
        result.default_factory, result.is_literal = call.get_argument(0), False
    return result


@register_stub("builtin", "fromkeys")
def _create_dictionary_from_keys(call: Call) -> Value:
    interpreter, result, value = call.interpreter, Dictionary(), box_value(call.get_argument(1) or NONE)
    loops.run_loop(
        interpreter, call.first_argument, lambda key: access.set_item(interpreter, result, key, value), result
    )
    return result


@register_stub("sys", "exit")
@register_stub("builtin", "exit quit")
@register_stub("argument parser", "error exit")
def _exit_program(call: Call) -> Value:
    call.interpreter.heap.write(call.interpreter.scope, RAISED, TRUE)
    return NONE


@register_function("partial")
def _create_partial(call: Call) -> Value:
    return Partial(call.first_argument, tuple(call.args[1:]), call.keywords)


@register_function("jit njit vmap vectorize delayed")
def _unwrap_function(call: Call) -> Value:
    """Return the wrapped function: these wrappers do not change what it computes for one record."""
    if call.name in ("vmap", "vectorize") and isinstance(call.first_argument, Function):
        call.interpreter.vectorized_functions.add(call.first_argument.syntax)
    return (
        call.first_argument
        if isinstance(call.first_argument, Function | Partial)
        else ExternalName(f"functools.{call.name}")
    )


@register_function("Parallel")
def _create_parallel(_: Call) -> Value:
    return ExternalName("builtins.list")


@register_stub("builtin", "int")
@register_function("int32 int64 int8 intp")
def _convert_to_integer(call: Call) -> Node:
    if not call.args:
        return ZERO
    if text_cells.is_text_cell(call.first_node):
        return text_cells.parse_text_cell(call.first_node)
    if (text := graph.get_string_constant(call.first_node)) is not None:
        with suppress(ValueError):
            return build_constant(int(text))
    value = graph.get_numeric_constant(call.first_node)
    if value is not None and abs(value) < 2**63:
        return build_constant(int(value))
    draws = (
        part
        for part in graph.walk_nodes(
            [call.first_node], lambda node: node.op not in (Op.ADD, Op.SUB, Op.MUL, Op.DIV)
        )
        if isinstance(part, DrawNode)
    )
    is_real = any(draw.event.signature and not draw.event.signature.family.discrete for draw in draws)
    call.interpreter.integer_values.add(call.first_node)
    return tables.broadcast_operation(Op.TRUNC, call.first_node) if is_real else call.first_node


@register_stub("builtin", "slice")
def _create_slice(call: Call) -> Value:
    start, stop = (NONE, call.first_node) if len(call.args) == 1 else (call.get_node(0), call.get_node(1))
    return Slice(start, stop, call.get_node(2))


@register_stub("builtin", "bool")
def _convert_to_boolean(call: Call) -> Node:
    return call.interpreter.to_condition(call.first_argument)


@register_stub("builtin", "abs pow")
def _apply_arithmetic(call: Call) -> Node | None:
    arity = 1 if call.name == "abs" else 2
    return (
        tables.broadcast_operation(Op(call.name), *map(call.interpreter.to_node, call.args))
        if len(call.args) == arity
        else None
    )


@register_stub("builtin", "print")
def _ignore_print(_: Call) -> Node:
    return NONE
