"""Loops: unrolled over constants, and otherwise interpreted for one symbolic iteration."""

from collections.abc import Callable
from collections.abc import Sequence as Items
from functools import partial
from itertools import pairwise

import libcst as cst

from auditor.interpreter import access, symbolic_iteration
from auditor.interpreter.column_sampling import MAX_GROUP_SIZE, get_column_name
from auditor.interpreter.heap import UNSET
from auditor.interpreter.interpreter import (
    BROKE,
    CONTINUED,
    RETURNED,
    Interpreter,
    clear_exit_flags,
    get_exit_condition,
)
from auditor.interpreter.iteration import Iteration, get_iteration
from auditor.interpreter.values import (
    Array,
    Conditional,
    Dictionary,
    Element,
    HeapObject,
    Sequence,
    Value,
    build_sequence,
)
from auditor.ir import graph, tables
from auditor.ir.builder import build_and, build_constant, build_not, build_or
from auditor.ir.events import Comparison, Draw, Event, Fit, Loop, Seeding, Selection
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import EACH_COLUMN, FALSE, TRUE, Node
from auditor.ir.operations import Op
from auditor.ir.tables import MAX_COLUMNS

# A longer loop around an acceptance test is a Markov chain, and not a sweep over coordinates.
_MAX_COORDINATE_COUNT = 8
# A loop over the positions of more columns is not unrolled, since its cost is quadratic in their number.
_MAX_UNROLLED_COLUMNS = 32


def unpack_value(interpreter: Interpreter, value: Value, count: int | None) -> list[Value] | None:
    """Return the items of `value`: `count` of them, or if `count` is `None`, all where they are known."""
    iteration = get_iteration(interpreter, value)
    if iteration.known is not None and count in (None, len(iteration.known)):
        return [element.value for element in iteration.known]
    if count is None:
        return None
    content = interpreter.to_node(value)
    if content.op is Op.TRANSPOSE:
        return [tables.select_column(content.args[0], index) for index in range(count)]
    return [access.get_item(interpreter, content, build_constant(index)) for index in range(count)]


def unpack_targets(interpreter: Interpreter, value: Value, count: int, star_index: int | None) -> list[Value]:
    """Return one value for each of `count` targets, of which the one at `star_index` is starred."""
    parts = unpack_value(interpreter, value, count if star_index is None else None)
    if star_index is None:
        return parts or []
    trailing_count = count - star_index - 1
    if parts is None or len(parts) < count - 1:
        indices = [*range(star_index), range(star_index, 0), *range(-trailing_count, 0)]
        return [tables.build_item(interpreter.to_node(value), build_constant(index)) for index in indices]
    stop = len(parts) - trailing_count
    return [*parts[:star_index], build_sequence(parts[star_index:stop]), *parts[stop:]]


def run_loop(
    interpreter: Interpreter,
    source: Value,
    visit: Callable[[Value], None],
    collection: Sequence | Dictionary | None = None,
) -> Node:
    """Call `visit` for the elements of `source`, and return the condition under which the loop breaks.

    `collection` is given if the loop's only purpose is to fill it, as in a comprehension.
    """
    if isinstance(source, Conditional):
        run = partial(run_loop, interpreter, visit=visit, collection=collection)
        return interpreter.to_node(interpreter.run_alternatives(source, run))
    iteration = get_iteration(interpreter, source)
    if iteration.factors:
        return _run_nested_loops(interpreter, iteration, visit, [])
    return _LoopRunner(interpreter, iteration, visit, collection).run()


def _run_nested_loops(
    interpreter: Interpreter, iteration: Iteration, visit: Callable[[Value], None], outer_values: list[Value]
) -> Node:
    def visit_factor(value: Value) -> None:
        values = [*outer_values, value]
        if len(values) == len(iteration.factors):
            visit(iteration.combine(values))
        elif (break_condition := _run_nested_loops(interpreter, iteration, visit, values)) is not FALSE:
            interpreter.heap.write(interpreter.scope, BROKE, break_condition)

    return run_loop(interpreter, iteration.factors[len(outer_values)], visit_factor)


class _LoopRunner:
    """Runs one loop: a trial iteration decides whether it is interpreted symbolically or unrolled."""

    def __init__(
        self,
        interpreter: Interpreter,
        iteration: Iteration,
        visit: Callable[[Value], None],
        collection: Sequence | Dictionary | None,
    ) -> None:
        self._interpreter, self._visit, self._collection = interpreter, visit, collection
        self._iteration, self._known = iteration, iteration.known
        self._break_condition = FALSE
        self._symbolic_element: Value = FALSE

    def run(self) -> Node:
        interpreter = self._interpreter
        if self._iteration.symbolic and symbolic_iteration.run_symbolic_iteration(
            interpreter, interpreter.site, self._run_symbolic, self._should_unroll
        ):
            return self._break_condition
        assert self._known is not None
        elements, was_sampling = self._sample_columns(self._known), interpreter.is_sampling_columns
        interpreter.is_sampling_columns |= len(elements) < len(self._known)
        try:
            return self._run_unrolled(elements)
        finally:
            interpreter.is_sampling_columns = was_sampling

    def _sample_columns(self, elements: list[Element]) -> list[Element]:
        """Return the elements to visit. Outside a sampled loop, a comprehension visits all of them."""
        is_exempt = self._collection is not None and not self._interpreter.is_sampling_columns
        if len(elements) <= MAX_GROUP_SIZE or is_exempt:
            return elements
        names = [name for element in elements if (name := get_column_name(element.value))]
        if len(names) < len(elements):
            return elements
        selected = self._interpreter.column_sampler.select_columns(names)
        return [element for element, name in zip(elements, names, strict=True) if name in selected]

    def _run_iteration(self, element: Element) -> Node:
        self._interpreter.run_branches(element.guard, lambda: self._visit(element.value), lambda: None)
        return pop_break_condition(self._interpreter)

    def _run_symbolic(self, loop: Loop) -> None:
        interpreter = self._interpreter
        assert self._iteration.symbolic
        element = self._iteration.symbolic(loop)
        loop.iterates_values = self._known is not None and not _are_consecutive_integers(self._known)
        self._symbolic_element = element.value
        if isinstance(element.value, HeapObject) and element.value in loop.indexed_containers:
            self._break_condition = self._run_iteration(element)
        else:
            # An index carries its own mask, so only the path condition needs the guard.
            with interpreter.override_context(guard=build_and(interpreter.context.guard, element.guard)):
                self._break_condition = self._run_iteration(Element(element.value))
        access.mask_record_writes(interpreter, loop)
        loop.exit_condition = build_or(self._break_condition, interpreter.scope.slots.get(RETURNED, FALSE))

    def _should_unroll(self, loop: Loop, first_event: int) -> bool:
        events = self._interpreter.events[first_event:]
        if self._known is None:
            self._known = self._find_column_elements(loop, events)
            return self._known is not None
        is_stochastic = any(isinstance(event, Draw | Seeding | Fit) for event in events)
        is_chain = (loop.count or 0) > _MAX_COORDINATE_COUNT and any(
            isinstance(event, Comparison) for event in events
        )
        return (loop.selects_entries and not is_chain) or not is_stochastic

    def _find_column_elements(self, loop: Loop, events: list[Event]) -> list[Element] | None:
        """Return the elements to unroll, if the `events` of the trial show that `loop` visits columns."""
        interpreter, indices, element = self._interpreter, self._iteration.indices, self._symbolic_element
        if indices and (
            (loop in interpreter.column_loops and len(indices) <= _MAX_UNROLLED_COLUMNS)
            or self._generates_names(loop, events)
        ):
            return [Element(build_constant(index)) for index in indices]
        key = (
            strip_row_selection(interpreter.to_node(element)) if isinstance(element, Node | Array) else FALSE
        )
        names_columns = key in interpreter.subscript_keys and tables.is_loaded_frame(key)
        if not (names_columns or _selects_incomplete_column(key, events)):
            return None
        names = interpreter.assumptions.listed_columns or [EACH_COLUMN.value]
        return [Element(build_constant(name)) for name in names]

    def _generates_names(self, loop: Loop, events: list[Event]) -> bool:
        """Return whether `loop` builds column names such as `f"x{index}"`, and neither imputes nor fits."""
        if loop not in self._interpreter.naming_loops or loop.iterates_rows:
            return False
        last = self._collection.elements[-1:] if isinstance(self._collection, Sequence) else ()
        uses_names = (
            loop.selects_entries
            or isinstance(self._collection, Dictionary)
            or any(graph.is_call_to(self._interpreter.to_node(element.value), "text") for element in last)
        )
        return uses_names and not any(isinstance(event, Fit | Selection | Seeding) for event in events)

    def _run_unrolled(self, elements: list[Element]) -> Node:
        interpreter = self._interpreter
        for index, element in enumerate(elements):
            break_condition = self._run_iteration(element)
            has_exited = build_or(break_condition, get_exit_condition(interpreter))
            if has_exited is not FALSE:
                run_remaining = partial(self._resume_unrolled, elements[index + 1 :])
                return interpreter.to_node(
                    interpreter.run_branches(
                        has_exited, partial(interpreter.to_node, break_condition), run_remaining
                    )
                )
        return FALSE

    def _resume_unrolled(self, elements: list[Element]) -> Node:
        clear_exit_flags(self._interpreter)
        return self._run_unrolled(elements)


def _are_consecutive_integers(elements: Items[Element]) -> bool:
    values = [
        element.value.slots["content"] if isinstance(element.value, Array) else element.value
        for element in elements
    ]
    numbers = [graph.get_integer_constant(value) if isinstance(value, Node) else None for value in values]
    return all(first is not None and second == first + 1 for first, second in pairwise(numbers))


def _selects_incomplete_column(key: Node, events: list[Event]) -> bool:
    """Return whether one of `events` writes through the missingness mask of the column that `key` names."""
    masks = list(
        graph.walk_direct(*(event.choice.args[0] for event in events if isinstance(event, Selection)))
    )
    columns = [mask.args[0] for mask in masks if mask.op is Op.MISSING_MASK]
    columns += [mask for mask in masks if mask.op is Op.ITEM and mask.args[0].op is Op.MISSING_MASK]
    return any(column.op is Op.ITEM and column.args[1] is key for column in columns)


def pop_break_condition(interpreter: Interpreter) -> Node:
    break_condition: Node = interpreter.scope.slots.get(BROKE, FALSE)
    for flag in (BROKE, CONTINUED):
        if flag in interpreter.scope.slots:
            interpreter.heap.write(interpreter.scope, flag, UNSET)
    return break_condition


def run_while(interpreter: Interpreter, statement: cst.While) -> None:
    if _drain_worklist(interpreter, statement):
        return
    is_infinite = False

    def body(loop: Loop) -> None:
        nonlocal is_infinite
        test = interpreter.to_condition(interpreter.evaluate(statement.test))
        interpreter.run_block(statement.body.body)
        break_condition = pop_break_condition(interpreter)
        is_infinite = test is TRUE and break_condition is FALSE
        loop.exit_condition = build_or(break_condition, interpreter.scope.slots.get(RETURNED, FALSE))
        if loop.exit_condition is FALSE:
            loop.exit_condition, loop.exit_is_checked_first = build_not(test), True

    symbolic_iteration.run_symbolic_iteration(interpreter, interpreter.site, body, lambda *_: False)
    if is_infinite and RETURNED in interpreter.scope.slots:
        interpreter.heap.write(interpreter.scope, RETURNED, TRUE)


def _drain_worklist(interpreter: Interpreter, statement: cst.While) -> bool:
    """Unroll `while names:` while `names` is a known list of strings. Return whether the loop has ended."""
    for _ in range(MAX_COLUMNS if isinstance(statement.test, cst.Name) else 0):
        worklist = interpreter.evaluate(statement.test)
        names = worklist.known_values if isinstance(worklist, Sequence) else None
        if names is None or not all(map(get_column_name, names)):
            break
        if not names:
            return True
        interpreter.run_block(statement.body.body)
        if pop_break_condition(interpreter) is not FALSE or get_exit_condition(interpreter) is not FALSE:
            return True
    return False
