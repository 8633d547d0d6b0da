"""Interprets a loop body once, for a symbolic iteration, with a loop-carried node for each value that it
changes.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from auditor.interpreter.heap import UNSET, Changes, Checkpoint, read_content
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import (
    Array,
    ColumnView,
    Dictionary,
    Element,
    HeapObject,
    Instance,
    LibraryObject,
    Sequence,
    Value,
    box_value,
)
from auditor.ir import graph, tables
from auditor.ir.builder import (
    build_carried,
    build_gather,
    build_input,
    build_opaque,
    build_operation,
    build_row_selection,
    build_sum,
    build_where,
    substitute_nodes,
)
from auditor.ir.context import allocate_order
from auditor.ir.events import Draw, Event, Fit, Loop, Seeding, Selection, Site
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import NONE, ONE, ZERO, CarriedNode, Node, TableNode
from auditor.ir.operations import Op

# Takes a location's value at the end of the iteration. Returns whether all that changed in it is
# loop-carried.
BackEdgeSetter = Callable[[Any], bool]

_MAX_FIXPOINT_ITERATIONS = 3
_MAX_STATE_DEPTH = 4
_MIN_RECORD_COUNT = 30


def run_symbolic_iteration(
    interpreter: Interpreter,
    site: Site,
    body: Callable[[Loop], None],
    should_unroll: Callable[[Loop, int], bool],
) -> bool:
    """Interpret `body`. If `should_unroll` holds after the trial iteration, roll that back and return
    `False`.
    """
    checkpoint, first_event, was_trial_iteration = (
        interpreter.heap.create_checkpoint(),
        len(interpreter.events),
        interpreter.is_trial_iteration,
    )
    changed: Changes = {}
    for attempt in range(_MAX_FIXPOINT_ITERATIONS + 1):
        loop = Loop(site)
        generalizer = _StateGeneralizer(interpreter, loop, changed, checkpoint.serial)
        setters = {location: generalizer.generalize_location(*location) for location in changed}
        interpreter.is_trial_iteration = was_trial_iteration or attempt == 0
        try:
            with interpreter.override_context(loops=(*interpreter.context.loops, loop)):
                body(loop)
        finally:
            interpreter.is_trial_iteration = was_trial_iteration
        loop.end = allocate_order()
        if attempt == 0 and should_unroll(loop, first_event):
            _roll_back(interpreter, checkpoint, first_event)
            return False
        written = {
            location: value
            for location, value in interpreter.heap.get_changes(checkpoint).items()
            if _can_be_loop_carried(loop, *location)
        }
        covered = [
            set_back_edge(owner.slots.get(key, UNSET)) for (owner, key), set_back_edge in setters.items()
        ]
        is_fixpoint = attempt > 0 and all(covered) and written.keys() <= setters.keys()
        if is_fixpoint or was_trial_iteration or attempt == _MAX_FIXPOINT_ITERATIONS:
            break
        _roll_back(interpreter, checkpoint, first_event)
        changed = written
    loop.iterates_rows = loop.iterates_rows or (
        not generalizer.has_state and _simulates_records(loop, interpreter.events[first_event:])
    )
    if loop.iterates_rows or not any(isinstance(event, Draw) for event in interpreter.events[first_event:]):
        _convert_accumulators(interpreter, checkpoint, generalizer)
    _finalize_loop_writes(interpreter, checkpoint, loop, generalizer)
    return True


def _simulates_records(loop: Loop, events: list[Event]) -> bool:
    """Return whether each iteration only draws scalars, as code that simulates one record does."""
    draws = [event for event in events if isinstance(event, Draw)]
    are_scalars = all(draw.size is None and draw.context.loops[-1] is loop for draw in draws)
    fits_or_imputes = any(
        isinstance(event, Fit | Seeding)
        or (isinstance(event, Selection) and (event.masked_write or event.choice.args[0].has_missing_mask))
        for event in events
    )
    return (
        bool(draws)
        and are_scalars
        and not fits_or_imputes
        and (loop.count is None or loop.count >= _MIN_RECORD_COUNT)
    )


def _roll_back(interpreter: Interpreter, checkpoint: Checkpoint, first_event: int) -> None:
    interpreter.heap.roll_back(checkpoint)
    del interpreter.events[first_event:]


def _can_be_loop_carried(loop: Loop, owner: HeapObject, key: Hashable) -> bool:
    return owner not in loop.indexed_containers and not (isinstance(key, str) and key.startswith("$"))


def _convert_accumulators(
    interpreter: Interpreter, checkpoint: Checkpoint, generalizer: _StateGeneralizer
) -> None:
    """Replace running sums and products with reductions over the records."""
    totals = {carried.back_edge: carried for carried in generalizer.carried_nodes if carried.back_edge}
    for (owner, key), value in interpreter.heap.get_changes(checkpoint).items():
        accumulator = (
            totals.get(strip_row_selection(interpreter.to_node(value))) if isinstance(value, Array) else None
        )
        for op in (Op.ADD, Op.MUL) if accumulator else ():
            if (
                accumulator
                and accumulator.back_edge
                and (increment := _find_increment(accumulator.back_edge, accumulator, op))
                and not graph.depends_on(increment, accumulator)
            ):
                total = (
                    build_sum(increment)
                    if op is Op.ADD
                    else build_operation(Op.EXP, build_sum(build_operation(Op.LOG, increment)))
                )
                interpreter.heap.write(owner, key, box_value(build_operation(op, accumulator.initial, total)))


def _find_increment(end: Node, accumulator: Node, op: Op) -> Node | None:
    """Return what one iteration adds to `accumulator`, or multiplies it by."""

    @cache
    def visit(value: Node) -> Node | None:
        if value is accumulator:
            return ZERO if op is Op.ADD else ONE
        if value.op is Op.WHERE:
            if_true, if_false = map(visit, value.args[1:])
            return build_where(value.args[0], if_true, if_false) if if_true and if_false else None
        if value.op not in (op, {Op.ADD: Op.SUB, Op.MUL: Op.DIV}[op]):
            return None
        first, second = value.args[::-1] if value.op is op and value.args[1] is accumulator else value.args
        inner = visit(first) if first.order >= accumulator.order else None
        return inner and (
            second if first is accumulator and value.op is op else build_operation(value.op, inner, second)
        )

    return visit(end)


def _finalize_loop_writes(
    interpreter: Interpreter, checkpoint: Checkpoint, loop: Loop, generalizer: _StateGeneralizer
) -> None:
    for (owner, key), value in interpreter.heap.get_changes(checkpoint).items():
        if isinstance(owner, Sequence):
            initial = next(
                old for item, _, old in interpreter.heap.journal[checkpoint.journal_length :] if item is owner
            )
            kept, known = (
                [element for element in value if element not in generalizer.placeholders],
                set(initial),
            )
            added = (
                element if element in known else replace(element, loop=element.loop or loop)
                for element in kept
            )
            interpreter.heap.write(owner, key, tuple(added) if len(kept) != len(initial) else tuple(kept))
        elif isinstance(owner, Array) and owner in loop.indexed_containers and not loop.iterates_rows:
            interpreter.heap.write(
                owner, key, tables.map_columns(value, lambda part: build_gather(loop, part))
            )
    back_edges: dict[Node, Node] = {
        item: item.back_edge for item in generalizer.carried_nodes if item.back_edge
    }
    if loop.exit_is_checked_first:
        loop.exit_condition = substitute_nodes(loop.exit_condition, back_edges)


class _StateGeneralizer:
    """Replaces what a trial iteration changed with loop-carried nodes, preserving the shape of containers."""

    def __init__(self, interpreter: Interpreter, loop: Loop, changed: Changes, start_time: int) -> None:
        self.start_time = start_time
        self.interpreter, self.loop, self.changed = interpreter, loop, changed
        self.carried_nodes: list[CarriedNode] = []
        self.placeholders: set[Element] = set()
        self.before = {(owner, key): owner.slots.get(key, UNSET) for owner, key in changed}

    @property
    def has_state(self) -> bool:
        """Whether an iteration reads a value that a previous one wrote."""
        ends = [carried.back_edge for carried in self.carried_nodes if carried.back_edge]
        return any(
            isinstance(part, CarriedNode) and part.loop is self.loop
            for part in graph.walk_nodes(ends, lambda at: at.order < self.loop.start)
        )

    def to_node(self, value: Value, state: Changes) -> Node:
        return read_content(value, state) if isinstance(value, Array) else self.interpreter.to_node(value)

    def generalize_location(self, owner: HeapObject, key: Hashable) -> BackEdgeSetter:
        before, after = self.before[owner, key], self.changed[owner, key]
        if (
            before is UNSET
            and isinstance(owner, Instance)
            and any(key in base.slots for base in (owner.class_.mro if owner.class_ else ()))
        ):
            # A cached property.
            before = NONE
        if after is UNSET and isinstance(owner, Instance):
            self.interpreter.heap.write(owner, key, UNSET)
        if before is UNSET or after is UNSET:
            return lambda _: True
        if isinstance(owner, Sequence):
            value, set_back_edge = self.generalize_elements(before, after, 0)
        elif (
            isinstance(owner, Array | LibraryObject) and isinstance(before, Node) and isinstance(after, Node)
        ):
            value, set_back_edge = self.generalize_node(before, after)
        else:
            value, set_back_edge = self.generalize_value(before, after, 0)
            if isinstance(key, str) and isinstance(value, Array):
                strip_row_selection(self.interpreter.to_node(value)).label = (
                    strip_row_selection(self.interpreter.to_node(value)).label or key
                )
        self.interpreter.heap.write(owner, key, value)
        return set_back_edge

    def generalize_node(self, before: Node, after: Node) -> tuple[Any, BackEdgeSetter]:
        if before is after:
            return before, lambda end: end is before
        keys = tables.get_columns(after) or tables.get_columns(before)
        if not keys or not isinstance(after, TableNode) or any(isinstance(key, Node) for key in keys):
            carried = build_carried(self.loop, strip_row_selection(before))
            carried.label, carried.site = strip_row_selection(before).label, strip_row_selection(before).site
            self.carried_nodes.append(carried)

            def set_back_edge(end: Node) -> bool:
                carried.back_edge = strip_row_selection(end)
                return True

            return build_row_selection(carried, graph.get_row_mask(before)), set_back_edge
        known = tables.get_columns(before)
        parts = {
            key: self.generalize_node(tables.select_column(before, key), entry)
            for key, entry in keys.items()
            if key in known or not tables.is_closed(before)
        }
        rest = tables.get_remainder(after) and tables.get_remainder(before)
        generalized = tables.build_table(
            after.layout.kind, {key: value for key, (value, _) in parts.items()}, rest
        )
        return generalized, lambda end: _evaluate_all(
            set_back_edge(tables.select_column(end, key)) for key, (_, set_back_edge) in parts.items()
        )

    def generalize_value(self, before: Value, after: Value, depth: int) -> tuple[Any, BackEdgeSetter]:
        if before is after:
            return before, lambda end: end is before
        if isinstance(after, Sequence | Dictionary | Instance) and depth < _MAX_STATE_DEPTH:
            return self.generalize_container(before, after, depth + 1)
        if not isinstance(after, Node | Array | ColumnView):
            return after if before is NONE else before, lambda _: True
        first, last = self.to_node(before, self.before), self.to_node(after, self.changed)
        if first is NONE and not any(
            part.op in (Op.DRAW, Op.FIT, Op.INDEX) and part.order > self.start_time
            for part in graph.walk_nodes([last], lambda at: at.order < self.start_time)
        ):
            # A lazily initialized value, computed from the state before the loop.
            first = last
            content, set_back_edge = self.generalize_node(first, tables.map_columns(last, build_opaque))
        else:
            content, set_back_edge = self.generalize_node(first, last)
        return box_value(content), lambda end: end is UNSET or set_back_edge(self.interpreter.to_node(end))

    def generalize_container(
        self, before: Value, after: Sequence | Dictionary | Instance, depth: int
    ) -> tuple[Any, BackEdgeSetter]:
        if type(before) is not type(after):
            return before if before is not NONE else build_input(), lambda _: True
        assert isinstance(before, HeapObject)
        result, setters = after.create_empty_copy(), {}
        generalize = self.generalize_elements if isinstance(after, Sequence) else self.generalize_value
        for key, old in before.slots.items():
            new = self.changed.get((after, key), after.slots.get(key, old))
            result.slots[key], setters[key] = generalize(self.before.get((before, key), old), new, depth)

        def set_back_edges(end: Any) -> bool:
            for key, set_back_edge in setters.items():
                if type(end) is type(result) and key in end.slots:
                    set_back_edge(end.slots[key])
            # The parts of a rebuilt container are new objects in each iteration, so identity shows no change.
            return True

        return result, set_back_edges

    def generalize_elements(self, before: Any, after: Any, depth: int) -> tuple[Any, BackEdgeSetter]:
        after = tuple(element for element in after if not element.is_from_previous_iterations)
        if len(before) == len(after):
            pairs = [
                self.generalize_value(old.value, new.value, depth)
                for old, new in zip(before, after, strict=True)
            ]
            generalized = tuple(
                old if value is old.value else replace(old, value=value)
                for old, (value, _) in zip(before, pairs, strict=True)
            )
            return generalized, lambda end: _evaluate_all(
                set_back_edge(entry.value) for (_, set_back_edge), entry in zip(pairs, end, strict=False)
            )
        if not after:
            return before, lambda _: True
        # In a growing list, one placeholder stands for the elements of previous iterations.
        last, set_back_edge = self.generalize_value(
            before[-1].value if before else NONE, after[-1].value, depth
        )
        placeholder = Element(last, loop=self.loop, is_from_previous_iterations=True)
        self.placeholders.add(placeholder)
        return (*before, placeholder), lambda end: not end or set_back_edge(end[-1].value) or True


def _evaluate_all(results: Iterable[bool]) -> bool:
    """Return `all(results)` without short-circuiting, since computing each result also sets a back edge."""
    return False not in [bool(result) for result in results]
