"""Command-line options and environment variables. An option has its default, and a flag is unknown."""

from auditor.interpreter.values import (
    ExternalName,
    Function,
    Instance,
    LibraryObject,
    Partial,
    Value,
    box_value,
    build_sequence,
)
from auditor.ir import tables
from auditor.ir.builder import build_constant, build_input, build_where
from auditor.ir.graph import get_string_constant
from auditor.ir.nodes import NONE, ConstantNode
from auditor.stubs.registry import Call, register_stub


@register_stub("argparse", "ArgumentParser")
def _create_parser(_: Call) -> Value:
    return LibraryObject("argument parser", options=Instance(None))


@register_stub("argument parser", "add_argument_group add_mutually_exclusive_group")
def _add_group(call: Call) -> Value:
    return call.receiver


@register_stub("argument parser", "add_argument")
def _add_argument(call: Call) -> Value:
    name = call.get_constant(None, "dest") or _get_destination(call, call.args[1:])
    if name:
        is_flag = call.get_argument(None, "action") not in (None, build_constant("store"))
        value = (
            build_input(name)
            if is_flag
            else _get_option_value(call, name, call.get_argument(None, "choices"))
        )
        call.interpreter.heap.write(call.receiver.slots["options"], name, box_value(value))
    return NONE


def _get_destination(call: Call, flags: list[Value]) -> str | None:
    names = list(filter(None, (get_string_constant(call.interpreter.to_node(flag)) for flag in flags)))
    name = min(names, key=lambda name: (name.startswith("-"), not name.startswith("--")), default=None)
    return name and name.lstrip("-").replace("-", "_")


def _get_option_value(call: Call, name: str, choices: Value | None) -> Value:
    interpreter, assumptions = call.interpreter, call.interpreter.assumptions
    value = call.get_argument(None, "default") or NONE
    if name in assumptions.option_values:
        value = build_constant(assumptions.option_values[name])
    if value is NONE:
        return build_input(name)
    if not isinstance(value, ConstantNode) or not isinstance(value.value, str):
        return value
    assumptions.option_defaults[name] = value.value
    if choices:
        options = interpreter.to_node(interpreter.call(ExternalName("builtins.list"), [choices]))
        others = (get_string_constant(cell) for cell in tables.flatten_columns(options) if cell is not value)
        assumptions.alternatives |= {(name, other): None for other in others if other}
    convert = call.get_argument(None, "type")
    return interpreter.call(convert, [value]) if convert else value


@register_stub("argument parser", "set_defaults")
def _set_defaults(call: Call) -> Value:
    for name, value in call.keywords.items():
        call.interpreter.heap.write(call.receiver.slots["options"], name, box_value(value))
    return NONE


@register_stub("argument parser", "parse_args parse_known_args")
def _parse_arguments(call: Call) -> Value:
    namespace = Instance(None)
    namespace.slots = dict(call.receiver.slots["options"].slots)
    if call.get_argument(1, "args") is not None and tables.get_columns(call.get_node(1, "args")):
        # The code supplies its own command line, which may override any default.
        namespace.slots = {name: box_value(build_input(str(name))) for name in namespace.slots}
    return (
        namespace if call.name == "parse_args" else build_sequence([namespace, build_input()], is_tuple=True)
    )


@register_stub("click", "option argument")
def _declare_click_option(call: Call) -> Value:
    name = _get_destination(call, call.args)
    if name is None or call.get_constant(None, "is_flag") or "/" in name:
        return ExternalName("functools.wraps.decorator")
    # Of the types of click, only `Choice` restricts the value, and none is needed to convert a default.
    option = Call(call.interpreter, call.name, [], {"default": call.get_argument(None, "default") or NONE})
    value = _get_option_value(option, name, None)
    return Partial(ExternalName("click.bind_option"), (build_constant(name), value))


@register_stub("click", "bind_option")
def _bind_click_option(call: Call) -> Value:
    function = call.args[-1]
    if isinstance(function, Function):
        function.defaults[call.get_constant(0)] = box_value(call.args[1])
    return function


@register_stub("typer", "Option Argument")
def _declare_typer_option(call: Call) -> Value:
    default = call.get_argument(0, "default")
    return default if isinstance(default, ConstantNode) and default is not NONE else build_input()


@register_stub("typer", "run")
def _run_typer_command(call: Call) -> Value:
    return call.interpreter.call(call.first_argument, [])


@register_stub("os", "getenv get")
def _get_environment_variable(call: Call) -> Value:
    """Return an unknown value, with the default as the other branch so that a default path is still read."""
    interpreter, default = call.interpreter, call.get_node(1, "default")
    variable = interpreter.get_symbol(("environment", call.first_node))
    return variable if default is NONE else build_where(interpreter.to_condition(variable), variable, default)
