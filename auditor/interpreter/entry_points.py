"""Interprets a module from each entry point: its top level, then each function that this leaves uncalled."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice, takewhile
from typing import TYPE_CHECKING, NamedTuple

import libcst as cst

from auditor.interpreter import access, calls, reachability
from auditor.interpreter.assembly import create_interpreter
from auditor.interpreter.assumptions import Assumptions
from auditor.interpreter.interpreter import (
    Interpreter,
    LibraryStubs,
    Observer,
    StepLimitError,
    resume_block,
)
from auditor.interpreter.values import (
    Array,
    Class,
    Dictionary,
    Function,
    HeapObject,
    Instance,
    Partial,
    Sequence,
    Value,
    find_class_member,
)
from auditor.ir import graph, tables
from auditor.ir.builder import build_carried, build_constant, build_input
from auditor.ir.context import WorkLimitError, count_step, reset_visit_count
from auditor.ir.events import Event, Site, Unsupported, Use
from auditor.ir.nodes import NONE, Node
from auditor.ir.operations import MISSINGNESS

if TYPE_CHECKING:
    from auditor.source.module import SourceModule


# Each attempt refutes at least one assumption. The last one assumes nothing, so it cannot be refuted.
_MAX_ATTEMPTS = 6
# Each alternative value of a command-line option costs one more interpretation.
_MAX_OPTION_ALTERNATIVES = 4
_Definition = (
    cst.FunctionDef | cst.ClassDef | cst.Import | cst.ImportFrom | cst.LazyImport | cst.LazyImportFrom
)


@dataclass(frozen=True)
class Execution:
    """The events of one entry point."""

    stubs: LibraryStubs
    events: list[Event]
    # Columns that unknown code may have changed.
    escaped: frozenset[Node]
    is_truncated: bool = False
    # The qualified names of the functions that were interpreted completely, with each branch that draws.
    called_functions: frozenset[str] = frozenset()
    # The qualified name of the function that was called with unknown arguments, or `None` for a top level.
    entry_function: str | None = None


class _Construction(NamedTuple):
    """The interpreter's state after a constructor ran, from which each method starts."""

    # `None` if there was no constructor to run, or it took too many steps.
    instance: Instance | None = None
    events: Collection[Event] = ()
    closures: Collection[Function] = ()
    called: Mapping[cst.CSTNode, Function] = {}
    source_tables: Mapping[Node, Node] = {}
    step_count: int = 0


def interpret_module(
    module: SourceModule, stubs: LibraryStubs, observer: Observer | None = None
) -> Iterator[Execution]:
    interpreters: list[Interpreter] = []

    def run_top_level(assumptions: Assumptions, observer: Observer | None) -> Execution:
        interpreter = create_interpreter(module, stubs)
        interpreter.assumptions, interpreter.observer = assumptions, observer
        interpreter.checked_module = None if module.is_script else module
        if not assumptions.option_values:
            interpreters[:] = [interpreter]
        return _run_entry_point(interpreter, partial(_run_top_level, interpreter))

    reached: set[str] = set()
    for execution in _run_configurations(run_top_level, Assumptions(), observer):
        reached |= execution.called_functions
        if execution.is_truncated or module.is_entry_point(None):
            reset_visit_count()
            yield execution
    [interpreter] = interpreters
    for execution in _interpret_functions(interpreter, reached, observer):
        reset_visit_count()
        yield execution


def _run_top_level(interpreter: Interpreter) -> None:
    """Run each statement, even after a `raise`, since a notebook's later cells can still be run."""
    module = interpreter.scope.module
    interpreter.scope.slots |= {
        "__name__": build_constant("__main__"),
        "__file__": build_constant(str(module.file.location)),
    }
    remaining = iter(module.get_statements())
    try:
        for statement in remaining:
            resume_block(interpreter, [statement])
    except WorkLimitError:
        _run_definitions(interpreter, remaining)
        raise


def _run_definitions(interpreter: Interpreter, block: Iterable[cst.BaseStatement]) -> None:
    """Run only the imports and definitions of `block`, so that its functions can be entry points."""
    reset_visit_count()
    interpreter.start_step, truncated_statement = count_step(), interpreter.statement
    for line in block:
        for statement in line.body if isinstance(line, cst.SimpleStatementLine) else [line]:
            if isinstance(statement, _Definition):
                resume_block(interpreter, [statement])
    interpreter.statement = truncated_statement


def _run_configurations(
    run: Callable[[Assumptions, Observer | None], Execution], initial: Assumptions, observer: Observer | None
) -> Iterator[Execution]:
    """Interpret an entry point with its default options, then with each alternative value of one option."""
    execution, assumptions = _run_until_consistent(run, initial, observer)
    yield execution
    for name, value in islice(
        assumptions.alternatives, 0 if execution.is_truncated else _MAX_OPTION_ALTERNATIVES
    ):
        yield _run_until_consistent(run, replace(initial, option_values={name: value}), observer)[0]


def _run_until_consistent(
    run: Callable[[Assumptions, Observer | None], Execution],
    assumptions: Assumptions,
    observer: Observer | None,
) -> tuple[Execution, Assumptions]:
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        assumptions = assumptions.create_next_attempt()
        if attempt == _MAX_ATTEMPTS:
            assumptions.assumes_missing_values = assumptions.reads_headers = False
        execution = run(assumptions, None)
        if not assumptions.is_refuted:
            break
    # The observer sees only the attempt that counts.
    return run(assumptions.create_next_attempt(), observer) if observer else execution, assumptions


def _interpret_functions(
    interpreter: Interpreter, reached: set[str], observer: Observer | None
) -> list[Execution]:
    """Interpret the functions that no entry point has interpreted completely."""
    interpreter.checked_module = interpreter.main_scope.module
    executions: list[Execution] = []
    # Callers are usually defined after their callees, so the reverse order skips most helpers.
    for class_, functions in reversed(_find_candidate_functions(interpreter)):
        unreached = (function for function in reversed(functions) if function.qualified_name not in reached)
        for function, execution in _run_functions(interpreter, class_, unreached, observer):
            executions.append(replace(execution, entry_function=function.qualified_name))
            reached |= execution.called_functions - {function.qualified_name}
    return [execution for execution in reversed(executions) if execution.entry_function not in reached]


def _run_entry_point(
    interpreter: Interpreter, start: Callable[[], object], construction: _Construction | None = None
) -> Execution:
    _reset_state(interpreter, construction or _Construction())
    try:
        start()
        for closure in list(interpreter.closures):
            is_local = closure.scope.module is interpreter.scope.module and isinstance(
                closure.syntax, cst.FunctionDef
            )
            if is_local and closure.syntax not in interpreter.called:
                calls.call_with_unknown_arguments(interpreter, closure)
    except WorkLimitError as error:
        # The events in a loop that was not finished lack their back edges.
        events = list(
            takewhile(lambda event: all(loop.end for loop in event.context.loops), interpreter.events)
        )
        site = Site(interpreter.scope.module, interpreter.statement, interpreter.statement)
        reason = error if isinstance(error, StepLimitError) else "has too many distinct values"
        cause = f"this code {reason}, so the rest was not checked"
        events.append(Unsupported(site, interpreter.context, cause))
        return Execution(interpreter.stubs, events, frozenset(interpreter.escaped), is_truncated=True)
    incomplete = reachability.find_partly_interpreted_functions(interpreter)
    called = frozenset(
        function.qualified_name
        for syntax, function in interpreter.called.items()
        if syntax not in incomplete and function.scope.parent is None
    )
    return Execution(
        interpreter.stubs, interpreter.events, frozenset(interpreter.escaped), called_functions=called
    )


def _reset_state(interpreter: Interpreter, construction: _Construction) -> None:
    reset_visit_count()
    interpreter.events = list(construction.events)
    interpreter.closures = list(construction.closures)
    interpreter.called = dict(construction.called)
    interpreter.snapshot_size = 0
    interpreter.source_tables = dict(construction.source_tables)
    interpreter.start_step = count_step() - construction.step_count


def _find_candidate_functions(interpreter: Interpreter) -> list[tuple[Class | None, list[Function]]]:
    """Return the module's functions that the prefilter admits, with the methods of each class together."""
    module = interpreter.main_scope.module
    admitted = [
        function for syntax, function in interpreter.definitions.items() if module.is_entry_point(syntax)
    ]
    return [
        (class_, list(functions)) for class_, functions in groupby(admitted, lambda function: function.owner)
    ]


def _run_functions(
    interpreter: Interpreter, class_: Class | None, functions: Iterable[Function], observer: Observer | None
) -> Iterator[tuple[Function, Execution]]:
    """Interpret each of `functions`. Methods share one instance of `class_`, as its constructor left it."""
    initial_checkpoint, initial_assumptions = interpreter.heap.create_checkpoint(), interpreter.assumptions
    construction: _Construction | None = None

    def run_function(
        function: Function, assumptions: Assumptions, run_observer: Observer | None
    ) -> Execution:
        nonlocal construction
        interpreter.syntax = interpreter.statement = function.syntax.params
        interpreter.assumptions = assumptions
        if class_ is None or function.role in ("staticmethod", "classmethod"):
            bound = Partial(function, (class_,)) if class_ and function.role == "classmethod" else function
            start, initial_state = partial(_call_entry_point, interpreter, bound), None
        else:
            interpreter.observer = observer
            initial_state = construction = construction or _construct_instance(interpreter, class_)
            start = partial(_call_method, interpreter, class_, function, construction.instance)
        interpreter.observer, checkpoint = run_observer, interpreter.heap.create_checkpoint()
        execution = _run_entry_point(interpreter, start, initial_state)
        interpreter.heap.roll_back(checkpoint)
        return execution

    for function in functions:
        for execution in _run_configurations(partial(run_function, function), initial_assumptions, observer):
            yield function, execution
    interpreter.heap.roll_back(initial_checkpoint)
    interpreter.assumptions = initial_assumptions


def _construct_instance(interpreter: Interpreter, class_: Class) -> _Construction:
    _reset_state(interpreter, _Construction())
    try:
        instance = calls.call_with_unknown_arguments(interpreter, class_)
        assert isinstance(instance, Instance)
        _invalidate_mutable_attributes(interpreter, instance, class_)
    except WorkLimitError:
        return _Construction()
    return _Construction(
        instance,
        interpreter.events,
        interpreter.closures,
        interpreter.called,
        interpreter.source_tables,
        count_step() - interpreter.start_step,
    )


def _call_entry_point(interpreter: Interpreter, function: Function | Partial) -> None:
    unbound = function.function if isinstance(function, Partial) else function
    assert isinstance(unbound, Function)
    interpreter.syntax = interpreter.statement = unbound.syntax.params
    result = calls.call_with_unknown_arguments(interpreter, function)
    if isinstance(unbound.syntax, cst.FunctionDef):
        interpreter.syntax = interpreter.statement = unbound.syntax.name
    _emit_result_use(interpreter, result)


def _emit_result_use(interpreter: Interpreter, result: Value, depth: int = 2) -> None:
    """Emit a `Use` of `result` and its parts, since the unseen caller reads them."""
    if isinstance(result, HeapObject):
        interpreter.emit(Use, result.created_at)
    if isinstance(result, Node | Array) and tables.get_kind(table := interpreter.to_node(result)) == "frame":
        interpreter.emit_export(table)
    if depth and isinstance(result, Sequence | Dictionary):
        for part in (result.known_values or ()) if isinstance(result, Sequence) else result.slots.values():
            _emit_result_use(interpreter, part, depth - 1)


def _call_method(
    interpreter: Interpreter, class_: Class, method: Function, instance: Instance | None
) -> None:
    if instance is None:
        raise StepLimitError("needs an instance whose constructor takes too many steps to follow")
    if find_class_member(class_, "__init__") is not method:
        _call_entry_point(interpreter, Partial(method, (instance,)))


def _invalidate_mutable_attributes(interpreter: Interpreter, instance: Instance, class_: Class) -> None:
    """Make unknown each attribute that a method assigns, since previous calls may have changed it."""
    for name in _find_assigned_attributes(class_) & instance.slots.keys():
        value = instance.slots[name]
        if value is NONE or (isinstance(value, Sequence) and not value.elements):
            instance.slots[name] = Array(build_input(name))
        elif isinstance(value, Node | Array):
            instance.slots[name] = access.attach_label(
                interpreter, name, Array(tables.map_columns(interpreter.to_node(value), _build_carried_value))
            )


def _build_carried_value(initial: Node) -> Node:
    """Return `initial` as previous calls may have left it. A missingness mask is unchanged."""
    return initial if initial.op in MISSINGNESS else build_carried(None, graph.strip_row_selection(initial))


def _find_assigned_attributes(class_: Class) -> set[str]:
    methods = (
        member
        for base in class_.mro
        for name, member in base.slots.items()
        if isinstance(member, Function) and name not in ("__init__", "__post_init__")
    )
    return {name for method in methods for name in method.scope.module.get_assigned_attributes(method.syntax)}
