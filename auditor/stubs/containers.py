"""Methods of lists, sets and dictionaries."""

from auditor.interpreter import access, expressions, indexing, iteration
from auditor.interpreter.heap import UNSET
from auditor.interpreter.values import (
    Array,
    Dictionary,
    Element,
    Sequence,
    Value,
    box_value,
    build_sequence,
)
from auditor.ir import graph, tables
from auditor.ir.builder import build_constant
from auditor.ir.events import Loop, Use
from auditor.ir.nodes import NONE, TRUE, ZERO, IndexNode, Node
from auditor.ir.operations import Op
from auditor.stubs import python
from auditor.stubs.registry import Call, register_stub, run_stub


def _get_sequence(call: Call) -> Sequence:
    assert isinstance(call.first_argument, Sequence)
    return call.first_argument


def _get_dictionary(call: Call) -> Dictionary:
    assert isinstance(call.first_argument, Dictionary)
    return call.first_argument


@register_stub("Sequence", "append add")
def _append_element(call: Call) -> Node:
    owner, value = _get_sequence(call), call.get_argument(1) or NONE
    if not (
        call.name == "add"
        and any(element.value is value and element.guard is TRUE for element in owner.elements)
    ):
        access.append_element(call.interpreter, owner, value)
    return NONE


@register_stub("Sequence", "sort reverse")
def _reorder_list(call: Call) -> Node:
    elements = list(_get_sequence(call).elements)
    if call.name == "sort":
        python.sort_elements(call, elements)
    call.interpreter.heap.write(
        _get_sequence(call), "elements", tuple(elements[:: 1 if call.name == "sort" else -1])
    )
    return NONE


@register_stub("Sequence", "union intersection")
def _combine_sets(call: Call) -> Value:
    other = Sequence(tuple(iteration.get_elements(call.interpreter, call.get_argument(1) or Sequence())))
    operator = "BitOr" if call.name == "union" else "BitAnd"
    return expressions.apply_binary_operator(call.interpreter, operator, call.first_argument, other)


@register_stub("method", "append")
def _append_to_unknown(call: Call) -> Node | None:
    if not isinstance(call.first_argument, Array) or call.first_node.op is Op.TABLE:
        return None
    indexing.emit_record(call.interpreter, call.first_argument, call.get_argument(1) or NONE)
    return NONE


@register_stub("Sequence", "extend update insert remove discard pop clear")
def _mutate_list(call: Call) -> Value:
    owner, result = _get_sequence(call), NONE
    elements, index = list(owner.elements), call.get_constant(1)
    if call.name in ("extend", "update"):
        indexing.emit_record(call.interpreter, owner, call.get_argument(1) or NONE)
        elements += iteration.get_elements(call.interpreter, call.get_argument(1) or Sequence())
    elif call.name == "insert":
        elements.insert(index if type(index) is int else 0, Element(box_value(call.get_argument(2) or NONE)))
    elif call.name in ("remove", "discard"):
        iteration.request_unrolling(call.get_node(1))
        elements = [
            element for element in elements if call.interpreter.to_node(element.value) is not call.get_node(1)
        ]
    elif call.name == "pop" and elements:
        index = index if type(index) is int and -len(elements) <= index < len(elements) else -1
        result = elements[index].value if elements[index].loop else elements.pop(index).value  # type: ignore[assignment]
    else:
        elements = []
    call.interpreter.heap.write(owner, "elements", tuple(elements))
    return result


@register_stub("Sequence", "index")
def _find_index(call: Call) -> Node | None:
    options, target = (
        [call.interpreter.to_node(value) for value in _get_sequence(call).known_values or ()],
        call.get_node(1),
    )
    iteration.request_unrolling(target)
    return build_constant(options.index(target)) if target in options else None


register_stub("Sequence", "get_loc")(_find_index)


@register_stub("Sequence", "tolist to_list")
def _copy_list(call: Call) -> Value:
    return Sequence(_get_sequence(call).elements)


@register_stub("Dictionary", "keys values items")
def _get_dictionary_view(call: Call) -> Value:
    def build_item(key: object, value: Value) -> Value:
        name = (
            build_sequence([tables.convert_key_to_node(component) for component in key], is_tuple=True)
            if isinstance(key, tuple)
            else tables.convert_key_to_node(key)
        )
        return (
            name
            if call.name == "keys"
            else value
            if call.name == "values"
            else build_sequence([name, value], is_tuple=True)
        )

    def find_key_loop(key: object) -> Loop | None:
        parts = graph.walk_direct(key) if isinstance(key, Node) else ()
        return next((component.loop for component in parts if isinstance(component, IndexNode)), None)

    owner = _get_dictionary(call)
    call.interpreter.emit(Use, owner.created_at)
    return Sequence(
        tuple(
            Element(box_value(build_item(key, value)), loop=find_key_loop(key))
            for key, value in owner.slots.items()
        )
    )


@register_stub("Dictionary", "get pop setdefault")
def _get_dictionary_value(call: Call) -> Value:
    owner, key, default = _get_dictionary(call), call.get_argument(1) or NONE, call.get_argument(2) or NONE
    name = indexing.to_dictionary_key(call.interpreter, key)
    access.load_registry(call.interpreter, owner, name)
    if call.name == "setdefault" and name not in owner.slots:
        access.set_item(call.interpreter, owner, key, default)
    result = (
        access.get_item(call.interpreter, owner, key)
        if name in owner.slots or isinstance(name, Node)
        else default
    )
    if call.name == "pop":
        call.interpreter.heap.write(owner, name, UNSET)
    return result


@register_stub("Dictionary", "update")
def _update_dictionary(call: Call) -> Node:
    arguments = run_stub("builtin", Call(call.interpreter, "dict", call.args[1:], call.keywords)) or NONE
    _get_dictionary(call).is_literal = False
    for key, value in access.to_mapping(call.interpreter, arguments).items():
        access.store_slot(call.interpreter, _get_dictionary(call), key, value)
    return NONE


@register_stub("Dictionary", "clear")
def _clear_dictionary(call: Call) -> Node:
    for key in list(_get_dictionary(call).slots):
        call.interpreter.heap.write(_get_dictionary(call), key, UNSET)
    return NONE


@register_stub("Sequence", "popleft")
def _pop_first_element(call: Call) -> Value:
    return _mutate_list(Call(call.interpreter, "pop", [call.first_argument, ZERO], {}))


@register_stub("Sequence", "send throw")
def _resume_generator(call: Call) -> Value:
    return call.interpreter.report_unsupported(
        "a value that is sent to a generator is not followed", *call.args
    )


@register_stub("collections", "ChainMap")
def _chain_mappings(call: Call) -> Value | None:
    if not all(isinstance(mapping, Dictionary) for mapping in call.args):
        return None
    layers = [access.to_mapping(call.interpreter, mapping) for mapping in reversed(call.args)]
    return Dictionary({key: value for layer in layers for key, value in layer.items()})
