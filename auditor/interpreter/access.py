"""Reads and writes of attributes, dictionary keys and list elements."""

from collections.abc import Hashable, Mapping
from collections.abc import Sequence as Items
from dataclasses import replace

from auditor.interpreter import imports, indexing, iteration, text_cells
from auditor.interpreter.interpreter import Interpreter, RecordWrite
from auditor.interpreter.values import (
    Array,
    Class,
    ColumnView,
    Conditional,
    Dictionary,
    Element,
    ExternalName,
    Function,
    HeapObject,
    Instance,
    LibraryMethod,
    LibraryObject,
    Partial,
    Sequence,
    Slice,
    Value,
    box_value,
    find_class_member,
    is_project_callable,
)
from auditor.ir import graph, tables
from auditor.ir.builder import (
    build_and,
    build_call,
    build_constant,
    build_opaque,
    build_operation,
    reduce_terms,
    substitute_nodes,
)
from auditor.ir.events import Loop, Overwrite, Use
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import EACH_COLUMN, FALSE, NONE, TRUE, ConstantNode, IndexNode, Node
from auditor.ir.operations import BOOLEANS, Op


def attach_label(interpreter: Interpreter, name: Hashable, value: Value) -> Value:
    if isinstance(name, str) and isinstance(value, Array):
        content = strip_row_selection(interpreter.to_node(value))
        if content.op is not Op.CONSTANT:
            content.label = content.label or name
    return value


def store_slot(interpreter: Interpreter, owner: HeapObject, key: Hashable, value: Value) -> None:
    old = owner.slots.get(key)
    new = attach_label(interpreter, key, box_value(value))
    if isinstance(old, Array) and isinstance(new, Array):
        interpreter.emit(
            Overwrite,
            strip_row_selection(interpreter.to_node(old)),
            strip_row_selection(interpreter.to_node(new)),
        )
    _note_record_write(interpreter, owner, key)
    interpreter.heap.write(owner, key, new)


def _note_record_write(interpreter: Interpreter, owner: HeapObject, key: Hashable) -> None:
    """If `owner` is the record at a loop's index, note the write for `mask_record_writes`."""
    for loop in interpreter.context.loops:
        if owner in loop.record_masks:
            writes = interpreter.record_writes.setdefault(loop, {})
            initial = writes[owner, key].initial if (owner, key) in writes else _get_field(owner, key)

            writes[owner, key] = RecordWrite(initial, interpreter.site, interpreter.context.calls)


def _get_field(record: HeapObject, key: Hashable) -> Value | None:
    if isinstance(record, Sequence):
        return record.elements[key].value if isinstance(key, int) else None
    return record.slots.get(key)


def mask_record_writes(interpreter: Interpreter, loop: Loop) -> None:
    """Restrict what an iteration of `loop` wrote to its records to the rows that the loop visits."""
    for (record, key), write in interpreter.record_writes.pop(loop, {}).items():
        mask, final = loop.record_masks[record], _get_field(record, key)
        if mask is TRUE or not (isinstance(write.initial, Node | Array) and isinstance(final, Node | Array)):
            continue
        saved, interpreter.site_override = interpreter.site_override, write.site
        with interpreter.override_context(calls=write.calls):
            new, old = (strip_row_selection(interpreter.to_node(value)) for value in (final, write.initial))
            merged = interpreter.build_selection(mask, new, old, masked_write=True)
            (set_item if isinstance(record, Sequence) else _store_field)(
                interpreter, record, build_constant(key), merged
            )
        interpreter.site_override = saved
    interpreter.record_writes.pop(loop, None)


def _store_field(interpreter: Interpreter, record: Value, key: Value, value: Value) -> None:
    assert isinstance(record, HeapObject)
    store_slot(interpreter, record, indexing.to_dictionary_key(interpreter, key), value)


def _bind_member(interpreter: Interpreter, member: Value, owner: Value) -> Value:
    if isinstance(member, Instance):
        return (
            interpreter.call_special_method(
                member, "__get__", owner if isinstance(owner, Instance) else NONE, NONE
            )
            or member
        )
    if not isinstance(member, Function) or member.role == "staticmethod":
        return member
    if member.role == "classmethod":
        return Partial(member, ((owner.class_ or owner) if isinstance(owner, Instance) else owner,))
    if not isinstance(owner, Instance):
        return member
    return (
        interpreter.call(member, [owner])
        if member.role in ("property", "cached_property")
        else Partial(member, (owner,))
    )


def get_attribute(interpreter: Interpreter, owner: Value, name: str) -> Value:
    match owner:
        case ExternalName() | LibraryObject(kind="module"):
            return imports.get_module_member(interpreter, owner, name)
        case LibraryObject(kind="super"):
            return _get_inherited_attribute(interpreter, owner.slots["receiver"], owner.slots["after"], name)
        case Conditional():
            return _get_conditional_attribute(interpreter, owner, name)
        case Function():
            return (
                owner.get_name()
                if name == "__name__"
                else owner.attributes.get(name) or LibraryMethod(owner, name)
            )
        case Instance() | Class():
            return _get_object_attribute(interpreter, owner, name)
    return interpreter.stubs.get_attribute(interpreter, owner, name)


def _get_conditional_attribute(interpreter: Interpreter, owner: Conditional, name: str) -> Value:
    """Return the attribute of both alternatives. If only one has it, the other would raise."""
    options = [
        option for option in (owner.if_true, owner.if_false) if has_attribute(option, name) is not False
    ]
    if len(options) == 1:
        return get_attribute(interpreter, options[0], name)
    return interpreter.run_alternatives(owner, lambda option: get_attribute(interpreter, option, name))


def _get_inherited_attribute(
    interpreter: Interpreter, receiver: Value, after: Class | None, name: str
) -> Value:
    class_ = receiver.class_ if isinstance(receiver, Instance) else receiver
    if member := find_class_member(class_ if isinstance(class_, Class) else None, name, after):
        return _bind_member(interpreter, member, receiver)
    if name == "__setattr__":
        return Partial(ExternalName("builtins.object.__setattr__"), (receiver,))
    return interpreter.get_symbol((receiver, name), name)


def _get_object_attribute(interpreter: Interpreter, owner: Instance | Class, name: str) -> Value:
    class_ = owner.class_ if isinstance(owner, Instance) else owner
    member = find_class_member(class_, name)
    if isinstance(owner, Instance) and name in owner.slots and not _is_data_descriptor(member):
        stored: Value = owner.slots[name]
        return stored
    if member:
        value = _bind_member(interpreter, member, owner)
        if isinstance(member, Function) and member.role == "cached_property" and isinstance(owner, Instance):
            value = box_value(value)
            store_slot(interpreter, owner, name, value)
        return value
    if name == "__dict__":
        return LibraryObject("attributes", of=owner)
    if name == "__class__" and class_:
        return class_
    if name in ("_replace", "_asdict", "__subclasses__") or (
        name == "fit_transform" and find_class_member(class_, "transform")
    ):
        return LibraryMethod(owner, name)
    if fallback := interpreter.call_special_method(owner, "__getattr__", build_constant(name)):
        return fallback
    # The attribute was set by unseen code, so it is older than any running loop or branch.
    unknown = owner.slots[name] = Array(interpreter.get_symbol((owner, name), name))
    unknown.created_at = owner.created_at
    return unknown


def _is_data_descriptor(member: Value | None) -> bool:
    return isinstance(member, Instance) and find_class_member(member.class_, "__set__") is not None


def has_attribute(owner: Value, name: str) -> bool | None:
    """Return whether `owner` has the attribute `name` at this point, or `None` for a library's object."""
    if isinstance(owner, Conditional):
        results = {has_attribute(option, name) for option in (owner.if_true, owner.if_false)}
        return results.pop() if len(results) == 1 else None
    if not isinstance(owner, Instance):
        return None
    return name in owner.slots or find_class_member(owner.class_, name) is not None


def call_method(
    interpreter: Interpreter,
    receiver: Value,
    name: str,
    args: Items[Value] = (),
    keywords: Mapping[str, Value] | None = None,
) -> Value:
    return interpreter.call(get_method(interpreter, receiver, name), args, keywords)


def get_method(interpreter: Interpreter, receiver: Value, name: str) -> Value:
    """Return the attribute `name` in order to call it, so that it cannot be a frame's column."""
    if isinstance(receiver, Node | Array | ColumnView | Sequence | Dictionary):
        return LibraryMethod(receiver, name)
    return get_attribute(interpreter, receiver, name)


def bind_name(interpreter: Interpreter, name: str, value: Value) -> None:
    store_slot(interpreter, interpreter.scope.nonlocal_scopes.get(name, interpreter.scope), name, value)


def _set_instance_attribute(interpreter: Interpreter, owner: Instance, name: str, value: Value) -> None:
    member = find_class_member(owner.class_, name)
    if interpreter.call_special_method(owner, "__setattr__", build_constant(name), value):
        return
    if isinstance(member, Function) and member.setter:
        interpreter.call(member.setter, [owner, value])
    elif not interpreter.call_special_method(member, "__set__", owner, value):
        store_slot(interpreter, owner, name, value)


def set_attribute(interpreter: Interpreter, owner: Value, name: str, value: Value) -> None:
    if (
        isinstance(owner, LibraryObject)
        and "params" in owner.slots
        and name in ("params", "coef_", "intercept_")
    ):
        # Later predictions use the coefficients that are assigned here.
        new = interpreter.to_node(value)
        interpreter.heap.write(
            owner, "params", new if name == "params" else build_opaque(owner.slots["params"], new)
        )
    elif isinstance(owner, Instance):
        _set_instance_attribute(interpreter, owner, name, value)
    elif isinstance(owner, Conditional):
        interpreter.run_alternatives(owner, lambda option: set_attribute(interpreter, option, name, value))
    elif isinstance(owner, Function):
        owner.attributes[name] = box_value(value)
    elif isinstance(owner, LibraryObject) and owner.kind == "module":
        store_slot(interpreter, imports.get_module_scope(interpreter, owner.slots["source"]), name, value)
    elif isinstance(owner, Class | LibraryObject):
        store_slot(interpreter, owner, name, value)
    elif isinstance(owner, Array) and name == "columns":
        interpreter.heap.write(
            owner, "content", indexing.rename_columns(interpreter, interpreter.to_node(owner), value)
        )
    elif isinstance(owner, Array) and name not in ("index", "name", "shape"):
        set_item(interpreter, owner, build_constant(name), value)


def to_mapping(interpreter: Interpreter, value: Value) -> dict[Hashable, Value]:
    if isinstance(value, LibraryObject) and value.kind == "attributes":
        return to_mapping(interpreter, value.slots["of"])
    if isinstance(value, Dictionary | Instance):
        return dict(value.slots)
    return {key: box_value(item) for key, item in tables.get_columns(interpreter.to_node(value)).items()}


def is_known_mapping(interpreter: Interpreter, value: Value) -> bool:
    """Return whether `to_mapping` gives all the items of `value`."""
    is_namespace = isinstance(value, LibraryObject) and value.kind == "attributes"
    return is_namespace or isinstance(value, Dictionary) or tables.is_closed(interpreter.to_node(value))


def filter_elements(interpreter: Interpreter, elements: Items[Element], flags: Items[Value]) -> Sequence:
    """Return the list of the `elements` whose flag is true."""
    guards = (interpreter.resolve_condition(interpreter.to_condition(flag)) for flag in flags)
    guarded = (
        replace(element, guard=build_and(element.guard, guard))
        for element, guard in zip(elements, guards, strict=False)
    )
    return Sequence(tuple(element for element in guarded if element.guard is not FALSE))


def remove_duplicates(sequence: Sequence) -> Sequence:
    """Return the set of the elements of `sequence`. Only equal constants are known to be duplicates."""
    unique = {
        (element.value, element.guard) if isinstance(element.value, ConstantNode) else index: element
        for index, element in enumerate(sequence.elements)
    }
    return Sequence(tuple(unique.values()))


def build_membership_test(interpreter: Interpreter, container: Value, member: Value) -> Node:
    if result := interpreter.call_special_method(container, "__contains__", member):
        return interpreter.to_condition(result)
    target = interpreter.to_node(member)
    if (
        isinstance(container, Node)
        and (text := graph.get_string_constant(container)) is not None
        and (substring := graph.get_string_constant(target)) is not None
    ):
        return build_constant(substring in text)
    is_numeric = not isinstance(container, HeapObject) or isinstance(container, Array)
    if (
        is_numeric
        and isinstance(target, ConstantNode)
        and target.value in tables.get_columns(interpreter.to_node(container))
    ):
        return TRUE
    options = iteration.get_iteration(interpreter, container).known
    if options is None or any(option.value is EACH_COLUMN for option in options):
        return interpreter.to_condition(
            build_call("in", strip_row_selection(target), strip_row_selection(interpreter.to_node(container)))
        )
    if isinstance(container, Dictionary) and isinstance(member, Sequence) and member.is_tuple:
        key = indexing.to_dictionary_key(interpreter, member)
        if isinstance(key, tuple) and not any(isinstance(part, Node) for part in key):
            return build_constant(key in container.slots)
    iteration.request_unrolling(target)
    tests = [
        build_operation(
            Op.AND, option.guard, text_cells.build_equality(target, interpreter.to_node(option.value))
        )
        for option in options
    ]
    return reduce_terms([FALSE, *tests], Op.OR)


def get_item(interpreter: Interpreter, owner: Value, key: Value) -> Value:
    if isinstance(owner, Dictionary):
        return _get_dictionary_item(interpreter, owner, key)
    if isinstance(owner, Sequence):
        return _get_sequence_item(interpreter, owner, key)
    if isinstance(owner, Conditional):
        return interpreter.run_alternatives(owner, lambda option: get_item(interpreter, option, key))
    if isinstance(owner, Class):
        # A member of an enumeration, or a generic alias.
        return (
            _get_dictionary_item(interpreter, Dictionary(dict(owner.members)), key)
            if owner.members
            else owner
        )
    if isinstance(owner, Instance):
        return interpreter.call_special_method(owner, "__getitem__", key) or _get_sequence_item(
            interpreter, Sequence(tuple(iteration.get_elements(interpreter, owner))), key
        )
    if isinstance(owner, LibraryObject | ExternalName):
        return interpreter.stubs.get_item(interpreter, owner, key)
    if isinstance(owner, Array):
        interpreter.emit(Use, owner.created_at)
    return indexing.read_subscript(interpreter, owner, key)


def _get_dictionary_item(interpreter: Interpreter, owner: Dictionary, key: Value) -> Value:
    name = indexing.to_dictionary_key(interpreter, key)
    load_registry(interpreter, owner, name)
    if name not in owner.slots and owner.default_factory:
        store_slot(interpreter, owner, name, interpreter.call(owner.default_factory, []))
    if name in owner.slots:
        item: Value = owner.slots[name]
        if isinstance(item, Array):
            interpreter.source_tables[strip_row_selection(interpreter.to_node(item))] = interpreter.to_node(
                owner
            )
        return item
    symbolic_items = [
        (tables.convert_key_to_node(stored_key), value)
        for stored_key, value in owner.slots.items()
        if isinstance(stored_key, Node) or stored_key == EACH_COLUMN.value
    ]
    if symbolic_items:
        return _specialize_symbolic_item(interpreter, owner, name, *symbolic_items[-1])
    if isinstance(name, Node) and owner.slots:
        return _select_dictionary_item(interpreter, owner, name)
    if owner.is_literal and name == EACH_COLUMN.value:
        interpreter.assumptions.list_columns(key for key in owner.slots if isinstance(key, str))
    elif owner.is_literal and not interpreter.handler_depth:
        interpreter.assumptions.mark_complete([name])
    interpreter.assumptions.record_absent_key(name)
    return interpreter.get_symbol((owner, name))


def load_registry(interpreter: Interpreter, owner: Dictionary, name: Hashable) -> None:
    """If `owner` may be a registry that lacks `name`, interpret the modules that may add to it."""
    if (
        name not in owner.slots
        and isinstance(name, str)
        and all(map(is_project_callable, owner.slots.values()))
    ):
        is_global = any(owner in scope.slots.values() for scope in interpreter.modules.values())
        if is_global:
            imports.load_registrations(interpreter)


def _select_dictionary_item(interpreter: Interpreter, owner: Dictionary, key: Node) -> Value:
    """Return the item of `owner` for a `key` that is not constant."""
    if all(isinstance(value, Node | Array) for value in owner.slots.values()):
        return indexing.select_by_key(
            key, {name: interpreter.to_node(value) for name, value in owner.slots.items()}
        )
    is_registry = all(
        isinstance(value, Function | Partial | Class | Instance) for value in owner.slots.values()
    )
    if not is_registry or len(owner.slots) > iteration.MAX_UNROLLED_RANGE:
        return build_opaque(key, interpreter.to_node(owner))
    *preceding, (_, selected) = owner.slots.items()
    for name, value in reversed(preceding):
        selected = Conditional(build_operation(Op.EQ, key, build_constant(name)), value, selected)
    result: Value = selected
    return result


def _specialize_symbolic_item(
    interpreter: Interpreter, owner: Dictionary, name: Hashable, pattern: Node, value: Value
) -> Value:
    """Return the item for `name`, from the `value` that a loop stored under the symbolic key `pattern`."""
    if not isinstance(value, Array):
        return value
    content = substitute_nodes(interpreter.to_node(value), {pattern: tables.convert_key_to_node(name)})
    # The item is older than any running loop or branch.
    result = owner.slots[name] = Array(
        content if content is not interpreter.to_node(value) else build_opaque(content)
    )
    result.created_at = owner.created_at
    return result


def _get_sequence_item(interpreter: Interpreter, owner: Sequence, key: Value) -> Value:
    elements = owner.elements
    if isinstance(key, Slice):
        interpreter.emit(Use, owner.created_at)
        bounds = key.bounds
        if (
            owner.known_values is not None
            and all(end is None or type(end) is int for end in bounds)
            and bounds[2] != 0
        ):
            return Sequence(elements[slice(*bounds)], is_tuple=owner.is_tuple)
        return (
            Sequence(elements)
            if owner.known_values is None
            else build_opaque(interpreter.to_node(owner), interpreter.to_node(key))
        )
    key_node = interpreter.to_node(key)
    if (
        owner.known_values is not None
        and tables.get_kind(key_node) == "vector"
        and len(key_node.args) == len(elements)
        and not any(map(graph.get_integer_constant, key_node.args))
    ):
        return filter_elements(interpreter, elements, key_node.args)
    constant_index = graph.get_integer_constant(key_node)
    if (
        constant_index is not None
        and -len(elements) <= constant_index < len(elements)
        and (owner.known_values is not None or constant_index in (0, -1))
    ):
        return elements[constant_index].value
    repeated = [item for item in elements if item.loop]
    if not repeated:
        iteration.request_unrolling(key_node)
        if owner.known_values is None:
            return interpreter.stubs.select_random_entry(interpreter, owner, key_node)
        if elements and not isinstance(elements[0].value, Node | Array | Sequence):
            if len(elements) == 2 and key_node.op in BOOLEANS:
                return interpreter.run_branches(
                    key_node, lambda: elements[1].value, lambda: elements[0].value
                )
            return build_opaque(key_node, interpreter.to_node(owner))
        return indexing.read_subscript(interpreter, interpreter.to_node(owner), key)
    element = repeated[-1]
    if (
        element.is_from_previous_iterations
        or not isinstance(element.value, Array)
        or not (element.loop and element.loop.iterates_rows)
    ):
        if (
            element.loop
            and element.loop.iterates_rows
            and isinstance(index := strip_row_selection(key_node), IndexNode)
        ):
            index.loop.iterates_rows = True
            index.loop.indexed_containers.add(element.value)
            index.loop.record_masks[element.value] = index.args[0]
        if (
            not isinstance(element.value, Array)
            or element.is_from_previous_iterations
            or indexing.to_row_mask(key_node) is None
        ):
            return element.value
    return indexing.read_subscript(interpreter, element.value, key)


def set_item(interpreter: Interpreter, owner: Value, key: Value, value: Value) -> None:
    if isinstance(owner, Dictionary):
        name = indexing.to_dictionary_key(interpreter, key, is_read=False)
        owner.is_literal = False
        if isinstance(name, Node):
            indexing.emit_record(
                interpreter, owner, value, value.created_at if isinstance(value, Array | Dictionary) else None
            )
        store_slot(interpreter, owner, name, value)
    elif isinstance(owner, Sequence):
        _set_sequence_item(interpreter, owner, key, value)
    elif isinstance(owner, LibraryObject) and owner.kind in ("loc", "iloc"):
        indexing.write_subscript(interpreter, owner.slots["of"], key, value, indexer=owner.kind)
    elif isinstance(owner, LibraryObject) and owner.kind == "attributes":
        store_slot(interpreter, owner.slots["of"], indexing.to_dictionary_key(interpreter, key), value)
    elif isinstance(owner, Instance):
        if not interpreter.call_special_method(owner, "__setitem__", key, value):
            interpreter.report_unsupported("item assignment on this object is not modelled", owner)
    elif isinstance(owner, Array | ColumnView):
        indexing.write_subscript(interpreter, owner, key, value)


def _set_sequence_item(interpreter: Interpreter, owner: Sequence, key: Value, value: Value) -> None:
    elements, key_node = list(owner.elements), interpreter.to_node(key)
    constant_index = graph.get_integer_constant(key_node)
    if (
        constant_index is not None
        and owner.known_values is not None
        and -len(elements) <= constant_index < len(elements)
    ):
        _note_record_write(interpreter, owner, constant_index % len(elements))
        elements[constant_index] = Element(box_value(value))
    elif elements and elements[-1].loop:
        if isinstance(elements[-1].value, Array):
            return indexing.write_subscript(interpreter, elements[-1].value, key, value)
        if isinstance(index := strip_row_selection(key_node), IndexNode):
            index.loop.indexed_containers.add(owner)
        elements[-1] = replace(elements[-1], value=box_value(value))
    else:
        iteration.request_unrolling(key_node)
        array = Array(interpreter.to_node(owner))
        indexing.write_subscript(interpreter, array, key, value)
        elements = iteration.get_elements(interpreter, array)
    return interpreter.heap.write(owner, "elements", tuple(elements))


def append_element(
    interpreter: Interpreter, owner: Sequence, value: Value, *, is_shared: bool = True
) -> None:
    created_at = value.created_at if is_shared and isinstance(value, Array | Dictionary | Sequence) else None
    if is_shared and isinstance(value, Array | ColumnView) and value.allocated_at:
        created_at = min(created_at or value.allocated_at, value.allocated_at)
    indexing.emit_record(interpreter, owner, value, created_at)
    if (
        created_at
        and interpreter.context.loops
        and isinstance(value, Dictionary)
        and created_at > interpreter.context.loops[-1].start
    ):
        # A new dict may still hold the old arrays.
        for column in value.slots.values():
            if isinstance(column, Array) and column.created_at <= interpreter.context.loops[-1].start:
                indexing.emit_record(interpreter, owner, column, column.created_at)
    # A list keeps a scalar's value, whatever is later written to its column.
    stored = box_value(interpreter.to_node(value)) if isinstance(value, ColumnView) else box_value(value)
    interpreter.heap.write(owner, "elements", (*owner.elements, Element(stored)))
