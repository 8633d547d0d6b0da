"""Class definitions and instantiation, including dataclasses, named tuples and enumerations."""

from collections.abc import Iterator, Mapping
from collections.abc import Sequence as Items

import libcst as cst

from auditor.interpreter import access, arguments, decorators, imports, indexing
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import (
    Class,
    Dictionary,
    ExternalName,
    Field,
    Function,
    Instance,
    LibraryObject,
    Partial,
    Scope,
    Sequence,
    Value,
    box_value,
    find_class_member,
)
from auditor.ir import tables
from auditor.ir.builder import build_constant, build_input, reduce_terms
from auditor.ir.nodes import FALSE, TRUE, ConstantNode, Node
from auditor.ir.operations import Op

# The names of the library types of which each built-in type is a subclass.
_SUPERTYPES: dict[type, set[str]] = {
    str: {"str", "Sequence", "Iterable"},
    bool: {"bool", "int", "Integral", "Real", "Number"},
    int: {"int", "Integral", "Real", "Number"},
    float: {"float", "Real", "Number"},
    list: {"list", "set", "Sequence", "Iterable"},
    tuple: {"tuple", "Sequence", "Iterable"},
    dict: {"dict", "Mapping", "Iterable"},
}


def run_class_definition(interpreter: Interpreter, statement: cst.ClassDef) -> None:
    name, scope = statement.name.value, interpreter.scope
    if (
        scope is interpreter.importing_scope
        and name not in scope.slots
        and not _may_register(interpreter, statement)
    ):
        # Evaluating its bases now would import their modules, transitively.
        lazy_class = imports.defer_until_read(interpreter, lambda: _define_class(interpreter, statement))
        interpreter.heap.write(scope, name, lazy_class)
    else:
        access.bind_name(interpreter, name, _define_class(interpreter, statement))


def _may_register(interpreter: Interpreter, statement: cst.ClassDef) -> bool:
    """Return whether defining the class may add it to a registry."""
    scope = interpreter.scope
    return (
        decorators.may_register(interpreter, statement)
        or any(keyword.keyword and keyword.keyword.value != "metaclass" for keyword in statement.keywords)
        or any(hook in scope.module.file.code for hook in ("__init_subclass__", "__subclasses__"))
    )


def _define_class(interpreter: Interpreter, statement: cst.ClassDef) -> Value:
    applied = decorators.evaluate_decorators(interpreter, statement)
    class_ = Class(statement, [interpreter.evaluate(base.value) for base in statement.bases])
    keywords = {
        keyword.keyword.value: interpreter.evaluate(keyword.value)
        for keyword in statement.keywords
        if keyword.keyword
    }
    outer, body = interpreter.scope, Scope(interpreter.scope.module, interpreter.scope)
    interpreter.scope, body.class_ = body, class_
    try:
        interpreter.run_block(statement.body.body)
    finally:
        interpreter.scope = outer
    interpreter.syntax = interpreter.statement = statement.name
    class_.slots = body.slots
    _declare_fields(class_, statement)
    if any(base.name.startswith("enum.") for base in _iter_external_bases(class_)):
        _create_enum_members(interpreter, class_)
    class_.slots["__name__"] = build_constant(statement.name.value)
    if isinstance(keywords.pop("metaclass", None), Class):
        interpreter.report_unsupported("the effect of this class's metaclass is not modelled")
    _run_definition_hooks(interpreter, class_, keywords)
    return decorators.apply_decorators(interpreter, applied, class_)


def _run_definition_hooks(interpreter: Interpreter, class_: Class, keywords: dict[str, Value]) -> None:
    for base in class_.bases:
        if isinstance(base, Class):
            base.subclasses.append(class_)
    for name, member in list(class_.slots.items()):
        interpreter.call_special_method(member, "__set_name__", class_, build_constant(name))
    if hook := find_class_member(class_, "__init_subclass__", after=class_):
        interpreter.call(hook, [class_], keywords)


def _iter_external_bases(class_: Class) -> Iterator[ExternalName]:
    return (base for ancestor in class_.mro for base in ancestor.bases if isinstance(base, ExternalName))


def _declare_fields(class_: Class, statement: cst.ClassDef) -> None:
    for line in statement.body.body:
        for part in line.body if isinstance(line, cst.SimpleStatementLine) else [line]:
            if isinstance(part, cst.AnnAssign) and isinstance(part.target, cst.Name):
                annotation = part.annotation.annotation
                origin = annotation.value if isinstance(annotation, cst.Subscript) else annotation
                origin = origin.attr if isinstance(origin, cst.Attribute) else origin
                qualifier = origin.value if isinstance(origin, cst.Name) else ""
                if qualifier not in ("ClassVar", "KW_ONLY"):
                    class_.fields[part.target.value] = _create_field(class_, part.target.value, qualifier)


def _create_field(class_: Class, name: str, qualifier: str) -> Field:
    declared = class_.slots.get(name)
    if not (isinstance(declared, LibraryObject) and declared.kind == "field"):
        return Field(declared, is_init_only=qualifier == "InitVar")
    field: Field = class_.slots.pop(name).slots["field"]
    if field.default is not None:
        class_.slots[name] = field.default
    return field


def _create_enum_members(interpreter: Interpreter, class_: Class) -> None:
    mixins = {base.name.rpartition(".")[2] for base in _iter_external_bases(class_)}
    for name, value in list(class_.slots.items()):
        if isinstance(value, Function) or str(name).startswith("_"):
            continue
        if isinstance(value, LibraryObject) and value.kind == "auto":
            value = build_constant(str(name).lower() if "StrEnum" in mixins else len(class_.members) + 1)
        member = class_.slots[name] = class_.members[name] = Instance(class_)
        member.slots = {"name": build_constant(name), "value": value}
        equals_value = not mixins.isdisjoint({"str", "int", "StrEnum", "IntEnum"})
        member.constant = interpreter.to_node(value) if equals_value else build_constant(member)


def instantiate_class(
    interpreter: Interpreter, class_: Class, args: Items[Value], keywords: Mapping[str, Value]
) -> Value:

    if class_.members and args:
        by_value = {
            indexing.to_dictionary_key(interpreter, member.slots["value"]): member
            for member in class_.members.values()
        }
        is_member = isinstance(args[0], Instance)
        return args[0] if is_member else access.get_item(interpreter, Dictionary(dict(by_value)), args[0])
    if find_class_member(class_, "__new__"):
        interpreter.report_unsupported("the effect of this class's `__new__` is not modelled")
    instance = Instance(class_)
    if find_class_member(class_, "__init__"):
        interpreter.call(access.get_attribute(interpreter, instance, "__init__"), args, keywords)
    else:
        initialize_fields(interpreter, instance, args, keywords)
    return instance


def initialize_fields(
    interpreter: Interpreter, instance: Instance, args: Items[Value], keywords: Mapping[str, Value]
) -> None:
    """Do what the generated `__init__` of a dataclass does."""
    fields = instance.class_.collect_fields() if instance.class_ else {}
    parameters = (name for name, field in fields.items() if field.is_parameter)
    bound = {**dict(zip(parameters, args, strict=False)), **keywords}
    init_only = []
    for name, field in fields.items():
        value = bound.get(name) or arguments.get_default_argument(field.default, keywords)
        if value is None and field.default_factory:
            value = interpreter.call(field.default_factory, [])
        if field.is_init_only:
            init_only.append(value or build_input(name))
        elif value or field.is_parameter:
            instance.slots[name] = access.attach_label(
                interpreter, name, box_value(value or build_input(name))
            )
    interpreter.call_special_method(instance, "__post_init__", *init_only)


def test_instance(interpreter: Interpreter, value: Value, class_: Value) -> Node | None:
    """Return the result of `isinstance(value, class_)`, or `None` if it is not known."""
    if isinstance(class_, Sequence):
        results = [test_instance(interpreter, value, option) for option in class_.known_values or ()]
        known = list(filter(None, results))
        return reduce_terms(known, Op.OR) if TRUE in known or 0 < len(known) == len(results) else None
    if isinstance(value, Instance) and value.class_:
        if isinstance(class_, Class):
            is_protocol = any(base.name.endswith(".Protocol") for base in _iter_external_bases(class_))
            return TRUE if class_ in value.class_.mro else None if is_protocol else FALSE
        is_builtin = isinstance(class_, ExternalName) and class_.name.startswith("builtins.")
        return FALSE if is_builtin and not any(_iter_external_bases(value.class_)) else None
    type_names = _get_type_names(interpreter, value)
    if type_names is None or not isinstance(class_, Class | ExternalName):
        return None
    return build_constant(isinstance(class_, ExternalName) and class_.name.rpartition(".")[2] in type_names)


def _get_type_names(interpreter: Interpreter, value: Value) -> set[str] | None:
    if isinstance(value, Sequence | Dictionary):
        return _SUPERTYPES[dict if isinstance(value, Dictionary) else tuple if value.is_tuple else list]
    if isinstance(value, Function | Partial):
        return {"Callable", "FunctionType", "partial"}
    if isinstance(value, ConstantNode):
        return _SUPERTYPES.get(type(value.value), set())
    is_frame = tables.get_kind(interpreter.to_node(value)) == "frame" and tables.is_closed(
        interpreter.to_node(value)
    )
    return {"DataFrame", "Iterable"} if is_frame else None
