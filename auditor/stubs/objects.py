"""Classes and reflection: descriptors, dataclasses, named tuples, enumerations and type tests."""

from dataclasses import replace

from auditor.interpreter import access, classes, iteration
from auditor.interpreter.heap import UNSET
from auditor.interpreter.values import (
    Class,
    Dictionary,
    ExternalName,
    Field,
    Function,
    Instance,
    LibraryObject,
    Partial,
    Sequence,
    Value,
    box_value,
    build_sequence,
    find_class_member,
)
from auditor.ir import tables
from auditor.ir.builder import build_constant, build_input
from auditor.ir.graph import get_string_constant
from auditor.ir.nodes import FALSE, NONE, TRUE, Node
from auditor.ir.operations import Op
from auditor.stubs.registry import Call, register_function, register_stub


@register_stub("builtin", "staticmethod classmethod property")
@register_stub("functools", "cached_property")
def _set_function_role(call: Call) -> Value:
    function = call.get_argument(0, "fget") or NONE
    if isinstance(function, Function):
        function.role = call.name
        function.setter = call.get_argument(1, "fset")
    return function


@register_stub("Function", "setter deleter")
def _add_property_accessor(call: Call) -> Value:
    getter = call.args[0]
    if isinstance(getter, Function) and call.name == "setter":
        return replace(getter, setter=call.get_argument(1))
    return getter


@register_stub("contextlib", "contextmanager asynccontextmanager")
def _create_context_manager(call: Call) -> Value:
    function = call.first_argument
    return replace(function, is_context_manager=True) if isinstance(function, Function) else function


@register_stub("contextlib", "nullcontext closing")
@register_stub("types", "MappingProxyType")
def _return_argument(call: Call) -> Value:
    return call.first_argument


@register_stub("typing", "cast")
def _cast_value(call: Call) -> Value | None:
    return call.get_argument(1, "val")


@register_function("SimpleNamespace")
@register_stub("argparse", "Namespace")
def _create_namespace(call: Call) -> Value:
    namespace = Instance(None)
    items = access.to_mapping(call.interpreter, call.first_argument) | call.keywords
    namespace.slots = {key: box_value(value) for key, value in items.items() if key != "**"}
    return namespace


@register_function("namedtuple")
def _create_named_tuple_class(call: Call) -> Value:
    cells = tables.flatten_columns(call.get_node(1, "field_names"))
    names = " ".join(get_string_constant(cell) or "" for cell in cells).replace(",", " ").split()
    defaults = call.get_argument(None, "defaults")
    values = (defaults.known_values if isinstance(defaults, Sequence) else None) or []
    by_name = dict(zip(reversed(names), reversed(values), strict=False))
    class_ = Class(call.interpreter.syntax, [])
    class_.fields = {name: Field(by_name.get(name)) for name in names}
    return class_


@register_stub("dataclasses", "field")
@register_stub("attrs", "field")
@register_stub("attr", "field ib")
@register_stub("pydantic", "Field")
def _declare_field(call: Call) -> Value:
    default, factory = call.get_argument(0, "default"), call.get_argument(None, "default_factory", "factory")
    return LibraryObject(
        "field", field=Field(default, factory, is_parameter=call.get_node(None, "init") is not FALSE)
    )


@register_stub("dataclasses", "fields")
def _list_fields(call: Call) -> Value | None:
    class_ = call.first_argument.class_ if isinstance(call.first_argument, Instance) else call.first_argument
    if not isinstance(class_, Class):
        return None
    return build_sequence(
        LibraryObject("field info", name=build_constant(name), default=field.default or build_input())
        for name, field in class_.collect_fields().items()
    )


@register_stub("Instance", "_replace")
@register_stub("dataclasses", "replace")
@register_stub("copy", "replace")
@register_stub("attrs", "evolve")
def _replace_fields(call: Call) -> Value | None:
    original = call.first_argument
    if not isinstance(original, Instance):
        return None
    instance = original.create_empty_copy()
    instance.slots = original.slots | {key: box_value(value) for key, value in call.keywords.items()}
    call.interpreter.call_special_method(instance, "__post_init__")
    return instance


@register_stub("Instance", "_asdict")
@register_function("asdict")
def _convert_to_dictionary(call: Call) -> Value:
    return Dictionary(access.to_mapping(call.interpreter, call.first_argument))


@register_stub("dataclasses", "astuple")
def _convert_to_tuple(call: Call) -> Value:
    return build_sequence(access.to_mapping(call.interpreter, call.first_argument).values(), is_tuple=True)


@register_stub("enum", "auto")
def _create_automatic_value(_: Call) -> Value:
    return LibraryObject("auto")


@register_stub("builtin", "sentinel object")
def _create_sentinel(_: Call) -> Value:
    return Instance(None)


@register_stub("builtin", "vars")
def _get_attribute_dictionary(call: Call) -> Value:
    return access.get_attribute(call.interpreter, call.first_argument, "__dict__")


@register_stub("builtin", "globals")
def _get_globals(call: Call) -> Value:
    return LibraryObject("globals", scope=call.interpreter.scope.globals)


@register_stub("globals", "__getitem__ get")
def _get_global(call: Call) -> Value | None:
    name = get_string_constant(call.get_node(1))
    return call.receiver.slots["scope"].slots.get(name) if name else None


@register_stub("builtin", "getattr hasattr")
def _get_named_attribute(call: Call) -> Value | None:
    iteration.request_unrolling(call.get_node(1))
    owner, name = call.first_argument, get_string_constant(call.get_node(1))
    if name is None:
        return None
    exists = access.has_attribute(owner, name)
    if call.name == "hasattr":
        return TRUE if exists else None
    if exists is False and len(call.args) > 2 and isinstance(owner, Instance) and owner.class_ is None:
        return call.args[2]
    return access.get_attribute(call.interpreter, owner, name)


@register_stub("builtin", "setattr __setattr__")
def _set_named_attribute(call: Call) -> Value:
    iteration.request_unrolling(call.get_node(1))
    owner, name, value = (
        call.first_argument,
        get_string_constant(call.get_node(1)),
        call.get_argument(2) or NONE,
    )
    if name is None:
        return call.interpreter.report_unsupported(
            "the attribute that `setattr` writes is not known", owner, value
        )
    if call.name == "__setattr__" and isinstance(owner, Instance):
        access.store_slot(call.interpreter, owner, name, value)
    else:
        access.set_attribute(call.interpreter, owner, name, value)
    return NONE


@register_stub("builtin", "delattr")
def _delete_attribute(call: Call) -> Node:
    iteration.request_unrolling(call.get_node(1))
    if isinstance(call.first_argument, Instance):
        call.interpreter.heap.write(call.first_argument, call.get_constant(1), UNSET)
    return NONE


@register_stub("attributes", "__getitem__ get pop update keys values items copy")
def _call_attribute_dictionary(call: Call) -> Value:
    """Call a method of `instance.__dict__`, and write its changes back to the instance."""
    interpreter, instance = call.interpreter, call.receiver.slots["of"]
    attributes = Dictionary(dict(instance.slots))
    name = "get" if call.name == "__getitem__" else call.name
    result = access.call_method(interpreter, attributes, name, call.args[1:], call.keywords)
    if call.name == "pop":
        interpreter.heap.write(instance, call.get_constant(1), UNSET)
    for key, value in attributes.slots.items():
        if instance.slots.get(key) is not value:
            access.store_slot(interpreter, instance, key, value)
    return result


@register_stub("builtin", "isinstance")
def _test_instance(call: Call) -> Node | None:
    return classes.test_instance(call.interpreter, call.first_argument, call.get_argument(1) or NONE)


@register_stub("builtin", "type")
def _get_type(call: Call) -> Value | None:
    return call.first_argument.class_ if isinstance(call.first_argument, Instance) else None


@register_stub("Class", "__subclasses__")
def _list_subclasses(call: Call) -> Value | None:
    return build_sequence(call.first_argument.subclasses) if isinstance(call.first_argument, Class) else None


@register_stub("builtin", "callable")
def _test_callable(call: Call) -> Node | None:
    value = call.first_argument
    if isinstance(value, Function | Partial | Class) or (
        isinstance(value, Instance) and find_class_member(value.class_, "__call__")
    ):
        return TRUE
    return (
        FALSE
        if call.first_node.op in (Op.CONSTANT, Op.TABLE) and not isinstance(value, ExternalName)
        else None
    )


@register_stub("builtin", "super")
def _create_super(call: Call) -> Value | None:
    scope = call.interpreter.scope
    if not (scope.function and scope.receiver):
        return None
    return LibraryObject("super", receiver=scope.receiver, after=scope.function.owner)


@register_stub("Instance", "fit_transform")
def _fit_and_transform(call: Call) -> Value:
    """Run the method that a project's transformer inherits from scikit-learn's `TransformerMixin`."""
    access.call_method(call.interpreter, call.first_argument, "fit", call.args[1:], call.keywords)
    return access.call_method(call.interpreter, call.first_argument, "transform", call.args[1:2])


@register_stub("pandas", "register_dataframe_accessor register_series_accessor")
def _register_accessor(call: Call) -> Value:
    if len(call.args) < 2:
        return Partial(ExternalName(f"pandas.{call.name}"), (call.get_node(0, "name"),))
    call.interpreter.frame_accessors[call.get_constant(0)] = call.args[1]
    return call.args[1]
