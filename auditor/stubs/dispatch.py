"""Finds the stub for a call, attribute or subscript outside the project."""

from collections.abc import Hashable

from auditor.catalog.library_names import KNOWN_PACKAGES, may_draw
from auditor.interpreter import indexing
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import (
    Array,
    Class,
    ColumnView,
    Dictionary,
    ExternalName,
    Function,
    Instance,
    LibraryMethod,
    LibraryObject,
    Partial,
    Sequence,
    Value,
)
from auditor.ir import graph, tables
from auditor.ir.builder import build_call, build_constant, build_opaque, build_row_selection
from auditor.ir.events import Draw, Use
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import NONE, Node
from auditor.ir.operations import Op
from auditor.stubs import randomness
from auditor.stubs.registry import Call, run_stub

# These packages export the classes of another under the same names.
_REEXPORTING_PACKAGES = frozendict(fancyimpute="sklearn")
# These packages display their arguments and do not modify them.
_DISPLAY_PACKAGES = frozenset(
    {"matplotlib", "seaborn", "logging", "warnings", "IPython", "plotly", "missingno", "rich"}
)


# By the conventions of estimators, containers and loggers, these methods only read their arguments.
_READING_METHODS = (
    "fit",
    "predict",
    "transform",
    "inverse_transform",
    "score",
    "split",
    "add",
    "append",
    "write",
    "plot",
    "log",
    "info",
    "debug",
)


def call_external(
    interpreter: Interpreter, callee: Value, args: list[Value], keywords: dict[str, Value]
) -> Value:
    if isinstance(callee, ColumnView) and isinstance(callee.key, str):
        callee = LibraryMethod(callee.parent, callee.key)
    if isinstance(callee, ExternalName) and not callee.name.startswith("builtins."):
        for stored in (arg for arg in args if isinstance(arg, Array | Sequence)):
            interpreter.emit(Use, stored.created_at)
    if isinstance(callee, ExternalName):
        *_, owner_name, name = ("", *callee.name.split("."))
        return _call_library_function(
            callee.name, Call(interpreter, name, args, keywords, owner_name, callee.package)
        )
    if isinstance(callee, LibraryMethod):
        return _call_library_method(Call(interpreter, callee.name, [callee.receiver, *args], keywords))
    if isinstance(callee, LibraryObject):
        return _call_library_method(Call(interpreter, "__call__", [callee, *args], keywords))
    return call_unknown(interpreter, "function", [callee, *args, *keywords.values()])


def _call_library_function(name: str, library_call: Call) -> Value:
    package = name.partition(".")[0]
    package = _REEXPORTING_PACKAGES.get(package, package)
    result = None
    if package == "builtins":
        result = run_stub("builtin", library_call)
    elif package in KNOWN_PACKAGES:
        result = (
            randomness.call_random_function(name, library_call)
            or run_stub(package, library_call)
            or run_stub("function", library_call)
        )
    else:
        result = run_stub(package, library_call)
    arguments = [*library_call.args, *library_call.keywords.values()]
    return result or call_unknown(
        library_call.interpreter, name, arguments, may_write=package not in KNOWN_PACKAGES | _DISPLAY_PACKAGES
    )


def _call_library_method(library_call: Call) -> Value:
    receiver = library_call.args[0]
    if isinstance(receiver, LibraryObject):
        result = run_stub(receiver.kind, library_call)
    elif isinstance(receiver, Sequence | Dictionary | Instance | Class | Function):
        result = run_stub(type(receiver).__name__, library_call) or run_stub("function", library_call)
    elif graph.get_string_constant(library_call.first_node) is not None:
        result = run_stub("text", library_call)
    else:
        result = _call_array_method(library_call)
    if result:
        return result
    interpreter, arguments = library_call.interpreter, [*library_call.args, *library_call.keywords.values()]
    is_unknown_object = isinstance(receiver, Node | Array | ColumnView) and _is_unknown_object(
        library_call.first_node
    )
    if is_unknown_object and not library_call.name.startswith(_READING_METHODS):
        interpreter.mark_escaped(arguments[1:])
    return call_unknown(interpreter, f".{library_call.name}", arguments, may_write=False)


def _is_unknown_object(receiver: Node) -> bool:
    """Return whether `receiver` may be any object, and is not known to be data."""
    while receiver.op is Op.ITEM:
        receiver = receiver.args[0]
    return receiver.op in (Op.INPUT, Op.CALL, Op.OPAQUE) and not tables.is_loaded_frame(receiver)


def _call_array_method(library_call: Call) -> Value | None:
    interpreter = library_call.interpreter
    event_count, depth = len(interpreter.events), len(interpreter.context.calls)
    result = (
        randomness.call_unknown_generator(library_call)
        or run_stub("method", library_call)
        or run_stub("function", library_call)
    )
    for event in interpreter.events[event_count:] if library_call.name != "pipe" else ():
        if isinstance(event, Draw) and len(event.context.calls) > depth:
            event.is_in_callback = True
    return result


def call_unknown(
    interpreter: Interpreter, key: Hashable, args: list[Value], *, may_write: bool = True
) -> Node:
    """Return the result of the callee `key`, which has no stub.

    If `may_write`, the callee may modify every array that is reachable from `args`. The result is a
    function of `args`, so that two calls can cancel in a ratio, unless the callee may run code in `args`.
    """
    arguments = [
        strip_row_selection(cell) for arg in args for cell in tables.flatten_columns(interpreter.to_node(arg))
    ]
    if may_write:
        interpreter.mark_escaped([*args, *(arg.scope for arg in args if isinstance(arg, Function))])
    name = key if isinstance(key, str) else None
    if not arguments or any(map(_may_run_code, args)):
        return build_opaque(*arguments, callee=name)
    result, loops = build_call(key, *arguments), interpreter.context.loops
    if name and may_draw(name) and loops and result.order < loops[0].start:
        # The arguments are loop-invariant, but the result may not be.
        return build_opaque(*arguments, callee=name)
    first_column = next(iter(tables.flatten_columns(interpreter.to_node(args[0]))), NONE)
    return build_row_selection(result, graph.get_row_mask(first_column))


def _may_run_code(argument: Value) -> bool:
    """Return whether a callee can draw, or can call the project's code, through `argument`."""
    source = argument.receiver if isinstance(argument, LibraryMethod) else argument
    is_generator = isinstance(source, LibraryObject) and "seeding" in source.slots
    return is_generator or isinstance(argument, Function | Partial)


def get_external_attribute(interpreter: Interpreter, owner: Value, name: str) -> Value:
    library_call = Call(interpreter, name, [owner], {})
    if isinstance(owner, LibraryObject):
        # Slots that hold no `Value` are private to the stubs.
        result = owner.slots.get(name)
        return (
            result
            if isinstance(result, Value)
            else run_stub(f"{owner.kind}.", library_call) or LibraryMethod(owner, name)
        )
    if not isinstance(owner, Node | Array | ColumnView):
        return run_stub("attribute", library_call) or LibraryMethod(owner, name)
    if name in interpreter.frame_accessors:
        return interpreter.call(interpreter.frame_accessors[name], [owner])
    content = interpreter.to_node(owner)
    if name not in tables.get_columns(content):
        if known := run_stub("attribute", library_call):
            return known
        if tables.is_closed(content) or content.op is Op.CONSTANT:
            return LibraryMethod(owner, name)
    return indexing.read_subscript(
        interpreter, owner if isinstance(owner, Array) else Array(content), build_constant(name)
    )


def get_external_item(interpreter: Interpreter, owner: LibraryObject | ExternalName, key: Value) -> Value:
    if isinstance(owner, ExternalName) and owner.package in KNOWN_PACKAGES:
        return run_stub("subscript", Call(interpreter, owner.name.rpartition(".")[2], [key], {})) or owner
    kind = owner.kind if isinstance(owner, LibraryObject) else ""
    return run_stub(kind, Call(interpreter, "__getitem__", [owner, key], {})) or tables.build_item(
        interpreter.to_node(owner), interpreter.to_node(key or NONE)
    )
