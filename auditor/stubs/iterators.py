"""`itertools`, `functools` and `operator`."""

import itertools
import math
from dataclasses import replace

from auditor.interpreter import access, arguments, expressions, iteration, loops
from auditor.interpreter.iteration import create_iterable
from auditor.interpreter.values import (
    Dictionary,
    Element,
    ExternalName,
    Function,
    LibraryMethod,
    Partial,
    Sequence,
    Slice,
    Value,
    box_value,
    build_sequence,
    unpack_tuple,
)
from auditor.ir import tables
from auditor.ir.builder import build_and
from auditor.ir.graph import get_integer_constant, get_string_constant
from auditor.ir.nodes import NONE
from auditor.stubs.registry import Call, register_stub

# The libcst class of each function of `operator`.
_BINARY_OPERATORS = {
    "add": "Add",
    "sub": "Subtract",
    "mul": "Multiply",
    "truediv": "Divide",
    "matmul": "MatrixMultiply",
    "and_": "BitAnd",
    "or_": "BitOr",
}


def _get_known_elements(call: Call, value: Value | None) -> list[Element] | None:
    return iteration.get_iteration(call.interpreter, value).known if value else None


def _build_tuple(elements: tuple[Element, ...]) -> Element:
    values = build_sequence([element.value for element in elements], is_tuple=True)
    return Element(values, build_and(*(element.guard for element in elements)))


@register_stub("itertools", "product")
def _create_product(call: Call) -> Value | None:
    count = call.get_constant(None, "repeat") or 1
    if (
        not (call.args and type(count) is int and 0 < count <= iteration.MAX_UNROLLED_RANGE)
        or "*" in call.keywords
    ):
        return None
    factors = call.args * count
    known = [elements for factor in factors if (elements := _get_known_elements(call, factor)) is not None]
    is_short = len(known) == len(factors) and math.prod(map(len, known)) <= tables.MAX_COLUMNS
    product = list(map(_build_tuple, itertools.product(*known))) if is_short else None
    return create_iterable(
        iteration.nest_iterations(factors, lambda values: build_sequence(values, is_tuple=True), product)
    )


@register_stub("itertools", "combinations permutations combinations_with_replacement pairwise batched")
def _create_combinations(call: Call) -> Value | None:
    elements, size = _get_known_elements(call, call.get_argument(0)), call.get_constant(1, "r", "n")
    if elements is None or not (call.name == "pairwise" or (type(size) is int and 0 < size <= len(elements))):
        return None
    groups = getattr(itertools, call.name)(elements, *[size] * (call.name != "pairwise"))
    tuples = tuple(map(_build_tuple, itertools.islice(groups, tables.MAX_COLUMNS + 1)))
    return Sequence(tuples) if len(tuples) <= tables.MAX_COLUMNS else None


@register_stub("itertools", "chain from_iterable")
def _chain_iterables(call: Call) -> Value | None:
    interpreter, result = call.interpreter, Sequence()
    iterables = call.get_argument(None, "*") or build_sequence(call.args)

    def append_all(iterable: Value) -> None:
        loops.run_loop(
            interpreter, iterable, lambda value: access.append_element(interpreter, result, value), result
        )

    loops.run_loop(
        interpreter, call.first_argument if call.name == "from_iterable" else iterables, append_all, result
    )
    return result


@register_stub("itertools", "repeat")
def _repeat_value(call: Call) -> Value:
    count = get_integer_constant(call.get_node(1, "times"))
    return create_iterable(iteration.repeat_value(box_value(call.first_argument), count))


@register_stub("itertools", "cycle")
def _cycle_iterable(call: Call) -> Value:
    return create_iterable(iteration.repeat_iterable(call.first_argument, None))


@register_stub("itertools", "islice")
def _slice_iterable(call: Call) -> Value:
    source = call.first_argument
    if isinstance(source, Sequence):
        start, stop = (
            (NONE, call.get_node(1)) if len(call.args) == 2 else (call.get_node(1), call.get_node(2))
        )
        return access.get_item(call.interpreter, source, Slice(start, stop, call.get_node(3)))
    return create_iterable(replace(iteration.get_iteration(call.interpreter, source)))


@register_stub("itertools", "compress")
def _compress_iterable(call: Call) -> Value | None:
    elements, flags = (_get_known_elements(call, call.get_argument(index)) for index in range(2))
    if elements is None or flags is None:
        return None
    return access.filter_elements(call.interpreter, elements, [flag.value for flag in flags])


@register_stub("itertools", "starmap")
def _map_argument_tuples(call: Call) -> Value:
    interpreter, result = call.interpreter, Sequence()

    def visit(element: Value) -> None:
        task = arguments.bind_unpacked_arguments(interpreter, call.first_argument, element)
        access.append_element(interpreter, result, interpreter.call(task, []))

    loops.run_loop(interpreter, call.get_argument(1) or Sequence(), visit, result)
    return result


@register_stub("functools", "reduce")
def _reduce_iterable(call: Call) -> Value | None:
    interpreter, iterable, initial = call.interpreter, call.get_argument(1), call.get_argument(2, "initial")
    if initial is None and (elements := _get_known_elements(call, iterable)):
        initial, iterable = elements[0].value, Sequence(tuple(elements[1:]))
    if initial is None or iterable is None:
        return None
    state = Dictionary({0: box_value(initial)})

    def visit(element: Value) -> None:
        access.store_slot(
            interpreter, state, 0, interpreter.call(call.first_argument, [state.slots[0], element])
        )

    loops.run_loop(interpreter, iterable, visit)
    result: Value = state.slots[0]
    return result


@register_stub("functools", "wraps")
def _create_wraps_decorator(call: Call) -> Value:
    return Partial(ExternalName("functools.update_wrapper"), (), {"wrapped": call.first_argument})


@register_stub("functools", "update_wrapper")
def _update_wrapper(call: Call) -> Value:
    wrapper, wrapped = call.first_argument, call.get_argument(1, "wrapped")
    if isinstance(wrapper, Function) and isinstance(wrapped, Function):
        wrapper.attributes |= wrapped.attributes | {"__name__": wrapped.get_name(), "__wrapped__": wrapped}
    return wrapper


@register_stub("functools", "lru_cache cache")
def _memoize_function(call: Call) -> Value:
    function = call.first_argument
    return (
        replace(function, cache=Dictionary())
        if isinstance(function, Function)
        else ExternalName("functools.cache")
    )


@register_stub("Function", "cache_clear")
def _clear_cache(call: Call) -> Value:
    cache = call.first_argument.cache if isinstance(call.first_argument, Function) else None
    return access.call_method(call.interpreter, cache, "clear") if cache else NONE


@register_stub("functools", "singledispatch singledispatchmethod")
def _create_dispatcher(call: Call) -> Value:
    function = call.first_argument
    if isinstance(function, Function):
        return replace(function, implementations={})
    return function


@register_stub("Function", "register")
def _register_implementation(call: Call) -> Value | None:
    dispatcher, implementation = call.first_argument, call.args[-1]
    if not isinstance(dispatcher, Function) or dispatcher.implementations is None:
        return None
    if not isinstance(implementation, Function):
        return Partial(LibraryMethod(dispatcher, "register"), tuple(call.args[1:]))
    parameters = implementation.syntax.params.params[bool(implementation.owner) :]
    annotation = parameters[0].annotation if parameters else None
    for class_ in call.args[1:-1] or (
        [call.interpreter.evaluate(annotation.annotation)] if annotation else []
    ):
        dispatcher.implementations[class_] = implementation
    return implementation


@register_stub("operator", " ".join(_BINARY_OPERATORS))
def _apply_operator(call: Call) -> Value | None:
    if len(call.args) != 2:
        return None
    return expressions.apply_binary_operator(call.interpreter, _BINARY_OPERATORS[call.name], *call.args)


@register_stub("operator", "itemgetter attrgetter methodcaller")
def _create_getter(call: Call) -> Value:
    keys = build_sequence(call.args, is_tuple=True)
    return Partial(ExternalName(f"operator.apply_{call.name}"), (keys,), call.keywords)


@register_stub("operator", "apply_itemgetter apply_attrgetter apply_methodcaller")
def _apply_getter(call: Call) -> Value | None:
    interpreter, keys, target = call.interpreter, unpack_tuple(call.args[0]), call.get_argument(1) or NONE
    names = [get_string_constant(interpreter.to_node(key)) for key in keys]
    if call.name == "apply_itemgetter":
        values = [access.get_item(interpreter, target, key) for key in keys]
    elif call.name == "apply_attrgetter" and all(names):
        values = [access.get_attribute(interpreter, target, name) for name in names if name]
    elif call.name == "apply_methodcaller" and names and names[0]:
        return access.call_method(interpreter, target, names[0], keys[1:], call.keywords)
    else:
        return None
    return values[0] if len(values) == 1 else build_sequence(values, is_tuple=True)
