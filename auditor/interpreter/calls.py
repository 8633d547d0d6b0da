"""Definitions and calls of the project's own functions."""

from collections.abc import Callable, Mapping
from collections.abc import Sequence as Items
from dataclasses import replace
from functools import partial

import libcst as cst

from auditor.interpreter import access, arguments, classes, decorators, imports
from auditor.interpreter.interpreter import RAISED, RESULT, YIELDED, Interpreter
from auditor.interpreter.values import (
    Class,
    Conditional,
    Dictionary,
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
from auditor.ir.builder import build_input
from auditor.ir.nodes import NONE, TRUE, ConstantNode

# Bounds the interpreter's own stack. Analysis scripts nest fewer than 15 calls.
MAX_CALL_DEPTH = 24
# Derived columns are seldom defined through more levels than this.
_MAX_RECURSION_DEPTH = 6

type Consumer = Callable[[Value], None]


def define_function(interpreter: Interpreter, syntax: cst.FunctionDef | cst.Lambda) -> Function:
    declared = (*arguments.get_positional_parameters(syntax), *syntax.params.kwonly_params)
    defaults = {
        parameter.name.value: box_value(interpreter.evaluate(parameter.default))
        for parameter in declared
        if parameter.default
    }
    # A method does not see the names of its class body.
    scope = interpreter.scope
    function = Function(syntax, (scope.class_ and scope.parent) or scope, defaults, owner=scope.class_)
    if interpreter.stack and not interpreter.is_trial_iteration:
        interpreter.closures.append(function)
    elif function.scope is interpreter.main_scope and isinstance(syntax, cst.FunctionDef):
        interpreter.definitions[syntax] = function
    return function


def run_function_definition(interpreter: Interpreter, statement: cst.FunctionDef) -> None:
    def define_decorated_function() -> Value:
        applied = decorators.evaluate_decorators(interpreter, statement)
        function = define_function(interpreter, statement)
        interpreter.syntax = interpreter.statement = statement.name
        return decorators.apply_decorators(interpreter, applied, function)

    name, scope = statement.name.value, interpreter.scope
    is_imported = scope is interpreter.importing_scope and name not in scope.slots
    if is_imported and statement.decorators and not decorators.may_register(interpreter, statement):
        # Evaluating its decorators now would import their modules, transitively.
        interpreter.heap.write(scope, name, imports.defer_until_read(interpreter, define_decorated_function))
    else:
        access.bind_name(interpreter, name, define_decorated_function())


def evaluate_call(interpreter: Interpreter, syntax: cst.Call, consumer: Consumer | None = None) -> Value:
    """Return the result of the call. If the callee is a generator, `consumer` receives what it yields."""
    if isinstance(syntax.func, cst.Attribute):
        receiver, name = interpreter.evaluate(syntax.func.value), syntax.func.attr.value
        callee = access.get_method(interpreter, receiver, name)
    else:
        receiver = callee = interpreter.evaluate(syntax.func)
    if receiver is NONE:
        interpreter.assumptions.refute_last_test(interpreter.context.guard)
    args: list[Value] = []
    keywords: dict[str, Value] = {}
    for arg in syntax.args:
        value = interpreter.evaluate(arg.value)
        if arg.keyword:
            keywords[arg.keyword.value] = value
        elif arg.star == "**":
            arguments.unpack_keywords(interpreter, value, keywords)
        elif arg.star:
            arguments.unpack_positionals(interpreter, value, args, keywords)
        else:
            args.append(value)
    interpreter.syntax = syntax
    return call_value(interpreter, callee, args, keywords, consumer)


def call_value(
    interpreter: Interpreter,
    callee: Value,
    args: Items[Value],
    keywords: Mapping[str, Value] | None = None,
    consumer: Consumer | None = None,
) -> Value:
    keywords = keywords or {}
    match callee:
        case Partial():
            return call_value(
                interpreter, callee.function, [*callee.args, *args], {**callee.keywords, **keywords}, consumer
            )
        case Function(implementations=dict()):
            return _call_by_argument_class(interpreter, callee, args, keywords)
        case Function(is_context_manager=True):
            return LibraryObject(
                "context manager", run=partial(_call_function, interpreter, callee, args, keywords)
            )
        case Function(cache=Dictionary() as cache):
            return _call_memoized(interpreter, callee, cache, args, keywords)
        case Function():
            return _call_function(interpreter, callee, args, keywords, consumer)
        case Class():
            return classes.instantiate_class(interpreter, callee, args, keywords)
        case Conditional():
            return interpreter.run_alternatives(
                callee, lambda option: call_value(interpreter, option, args, keywords)
            )
        case Instance() if find_class_member(callee.class_, "__call__"):
            method = access.get_attribute(interpreter, callee, "__call__")
            return call_value(interpreter, method, args, keywords, consumer)
    return interpreter.stubs.call(interpreter, callee, list(args), dict(keywords))


def call_with_unknown_arguments(interpreter: Interpreter, callee: Value) -> Value:
    """Call `callee` as an unseen caller would, with no known argument."""
    result = call_value(interpreter, callee, [], {arguments.UNKNOWN_KEYWORDS: build_input()})
    if isinstance(result, LibraryObject) and result.kind == "context manager":
        result.slots["run"](None)
    return result


def _call_memoized(
    interpreter: Interpreter,
    function: Function,
    cache: Dictionary,
    args: Items[Value],
    keywords: Mapping[str, Value],
) -> Value:
    key = (*args, *keywords.items())
    if key not in cache.slots:
        result = box_value(_call_function(interpreter, function, args, keywords, None))
        if not all(isinstance(arg, ConstantNode | Instance) for arg in (*args, *keywords.values())):
            return result
        interpreter.heap.write(cache, key, result)
    cached: Value = cache.slots[key]
    return cached


def _call_by_argument_class(
    interpreter: Interpreter, function: Function, args: Items[Value], keywords: Mapping[str, Value]
) -> Value:
    implementations = function.implementations or {}
    argument = next(iter(args[1:] if function.owner else args), None)
    if not (isinstance(argument, Instance) and argument.class_):
        cause = "the class of the argument that selects this function's implementation is not known"
        return interpreter.report_unsupported(cause, *args, *keywords.values())
    registered = (implementations[class_] for class_ in argument.class_.mro if class_ in implementations)
    return call_value(interpreter, next(registered, replace(function, implementations=None)), args, keywords)


def _find_reason_not_to_follow(
    interpreter: Interpreter, function: Function, names: tuple[str, ...]
) -> str | None:
    # Wrappers of different functions share their syntax, and differ in their scope.
    active_names = [
        scope.string_arguments
        for scope in interpreter.stack
        if scope.function
        and scope.function.syntax is function.syntax
        and scope.function.scope is function.scope
    ]
    # Recursion with other constant strings walks a graph of names, such as a table of dependencies.
    if active_names and (not names or names in active_names or len(active_names) >= _MAX_RECURSION_DEPTH):
        return "a recursive call is not followed"
    if len(interpreter.stack) >= MAX_CALL_DEPTH:
        return f"calls nested over {MAX_CALL_DEPTH} deep are not followed"
    module = function.scope.module
    if interpreter.checked_module and (
        limit := module.get_exceeded_limit(function.syntax, interpreter.checked_module)
    ):
        return f"this call reaches over {limit} functions, so it was not followed"
    return None


def _call_function(
    interpreter: Interpreter,
    function: Function,
    args: Items[Value],
    keywords: Mapping[str, Value],
    consumer: Consumer | None,
) -> Value:
    constants = (arg.value for arg in (*args, *keywords.values()) if isinstance(arg, ConstantNode))
    names = tuple(constant for constant in constants if isinstance(constant, str))
    if reason := _find_reason_not_to_follow(interpreter, function, names):
        return interpreter.report_unsupported(reason, *args, *keywords.values())
    syntax = function.syntax
    interpreter.called[syntax] = function
    scope = Scope(function.scope.module, function.scope)
    scope.function, scope.receiver, scope.consumer = function, args[0] if args else None, consumer
    scope.string_arguments = names
    arguments.bind_arguments(interpreter, scope, function, args, keywords)
    output = scope.slots[YIELDED] = Sequence()
    saved = interpreter.scope, interpreter.syntax, interpreter.statement
    with interpreter.override_context(calls=(*interpreter.context.calls, interpreter.site)):
        interpreter.scope = scope
        interpreter.stack.append(scope)
        try:
            if isinstance(syntax, cst.Lambda):
                return interpreter.evaluate(syntax.body)
            interpreter.run_block(scope.module.get_function_body(syntax).body)
        finally:
            interpreter.stack.pop()
            interpreter.scope, interpreter.syntax, interpreter.statement = saved
    if output.is_generator:
        return output
    if scope.slots.get(RAISED) is TRUE:
        # An abstract method, which some subclass implements.
        return interpreter.stubs.call_unknown(interpreter, syntax, [*args[1:], *keywords.values()])
    result: Value = scope.slots.get(RESULT, NONE)
    return result
