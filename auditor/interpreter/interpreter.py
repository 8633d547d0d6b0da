"""The interpreter's state: heap, current scope, path condition and emitted events."""

from abc import ABC, abstractmethod
from collections import abc
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import libcst as cst

from auditor.catalog.library_names import KNOWN_PACKAGES
from auditor.interpreter import text_cells
from auditor.interpreter.assumptions import Assumptions
from auditor.interpreter.column_sampling import MAX_NAMED_COLUMNS, ColumnSampler, get_column_name
from auditor.interpreter.heap import UNSET, Changes, Heap, Location, read_content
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
    LibraryObject,
    Partial,
    Scope,
    Sequence,
    Slice,
    Value,
    box_value,
    find_class_member,
)
from auditor.ir import graph, tables
from auditor.ir.builder import (
    build_and,
    build_call,
    build_constant,
    build_gather,
    build_incomplete,
    build_input,
    build_node,
    build_not,
    build_opaque,
    build_operation,
    build_or,
    build_row_selection,
    build_size,
    build_where,
    derive_facts,
    reduce_terms,
)
from auditor.ir.context import WorkLimitError, count_step
from auditor.ir.events import (
    ControlContext,
    Event,
    Loop,
    Read,
    Seeding,
    Selection,
    Site,
    Summary,
    Unsupported,
)
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import FALSE, NAN, NONE, TRUE, ZERO, ConstantNode, Node
from auditor.ir.operations import BOOLEANS, Op

if TYPE_CHECKING:
    from auditor.source.module import SourceModule

# Slots of a scope that hold control flow, as conditions.
RETURNED, BROKE, CONTINUED, RAISED = "$returned", "$broke", "$continued", "$raised"
RESULT, YIELDED = "$result", "$yielded"
EXITS = (RETURNED, BROKE, CONTINUED, RAISED)

# Steps from one entry point before it is reported as not understood. They take about two seconds.
MAX_STEPS = 250_000
# A long module gets more. A line of a script takes up to this many steps, if it is in two nested loops.
_STEPS_PER_LINE = 100
_MAX_CONTAINER_DEPTH = 6
# Each fit, draw and summary keeps the columns that exist at that point. This many take about 150 MB.
_MAX_SNAPSHOT_SIZE = 2_000_000

Observer = Callable[[Site, ControlContext, Node], None]


class RecordWrite(NamedTuple):
    """The value of a record's field before an iteration, and the last write to it."""

    initial: Value | None
    site: Site
    calls: tuple[Site, ...]


class StepLimitError(WorkLimitError):
    """The entry point took more than `Interpreter.max_steps` steps, or another measure of work ran out."""


class LibraryStubs(Protocol):
    """The semantics of everything outside the project. `auditor.stubs` implements it."""

    @property
    def constants(self) -> Mapping[str, Hashable]:
        """The value of each library constant, such as `pi`, by its unqualified name."""

    def call(
        self, interpreter: Interpreter, callee: Value, args: list[Value], keywords: dict[str, Value], /
    ) -> Value: ...

    def call_unknown(self, interpreter: Interpreter, function: Hashable, args: list[Value], /) -> Node: ...

    def get_attribute(self, interpreter: Interpreter, owner: Value, name: str, /) -> Value: ...

    def get_item(
        self, interpreter: Interpreter, owner: LibraryObject | ExternalName, key: Value, /
    ) -> Value: ...

    def select_random_entry(
        self, interpreter: Interpreter, options: Sequence, position: Node, /
    ) -> Value: ...

    def multiply_matrices(self, interpreter: Interpreter, left: Node, right: Node, /) -> Node: ...

    def recognize_slope(self, interpreter: Interpreter, numerator: Node, denominator: Node, /) -> Node | None:
        """Return the fitted slope, if the quotient is a least-squares slope that is written with sums."""


class Interpreter(ABC):
    """The interpreter's state, and the interface through which stubs and subexpressions re-enter it.

    `auditor.interpreter.assembly` implements the abstract methods.
    """

    def __init__(self, module: SourceModule, stubs: LibraryStubs) -> None:
        self.stubs = stubs
        self.heap = Heap()
        self.scope = Scope(module)
        self.modules: dict[SourceModule, Scope] = {module: self.scope}
        self.context = ControlContext()
        self.events: list[Event] = []
        self.syntax: cst.CSTNode = cst.Pass()
        self.statement: cst.CSTNode = self.syntax
        self.stack: list[Scope] = []
        self.start_step = count_step()
        self.max_steps = MAX_STEPS + _STEPS_PER_LINE * module.file.code.count("\n")
        self.snapshot_size = 0
        self.main_scope = self.scope
        self.data_files = module.data_files
        self.assumptions = Assumptions()
        self.column_sampler = ColumnSampler()
        self.column_sampler.add_text(module.file.code)
        # Set in a loop that visits only some of its columns.
        self.is_sampling_columns = False
        # The loops whose index was formatted into a string, or selected a column of a table.
        self.naming_loops: set[Loop] = set()
        self.column_loops: set[Loop] = set()
        # The statistics that were formatted into strings, by the names that stand for them.
        self.formatted_values: dict[str, Node] = {}
        # The undecorated functions and methods at the top level of the checked module.
        self.definitions: dict[cst.FunctionDef, Function] = {}
        self.visited_branches: set[cst.BaseSuite] = set()
        # The branches that a string setting selects, and the function that each is in.
        self.selectable_branches: dict[cst.BaseSuite, Function] = {}
        # The number of exception handlers around the current statement.
        self.handler_depth = 0
        # For each running loop over records, the fields that its iteration has written.
        self.record_writes: dict[Loop, dict[Location, RecordWrite]] = {}
        # Each loads a module that was imported, but whose top level may not have been interpreted yet.
        self.pending_imports: list[Callable[[], None]] = []
        # A trial iteration only finds the locations that a loop writes, and is then rolled back.
        self.is_trial_iteration = False
        # The functions that were called, by their definitions.
        self.called: dict[cst.CSTNode, Function] = {}
        self.closures: list[Function] = []
        # The classes that were registered as attributes of pandas objects, by name.
        self.frame_accessors: dict[Hashable, Value] = {}
        self.global_seedings: dict[str, Seeding | None] = {}
        # The table that each column was last read from.
        self.source_tables: dict[Node, Node] = {}
        # The unknown values that `int()` or an annotation shows to be integers, and so not generators.
        self.integer_values: set[Node] = set()
        # The functions that `numpy.vectorize` calls once for each cell.
        self.vectorized_functions: set[cst.CSTNode] = set()
        # The values that were used as subscripts.
        self.subscript_keys: set[Node] = set()
        # The array that each transposed matrix is a view of.
        self.transposed_arrays: dict[Node, Array] = {}
        # Called for every evaluated expression, by tools that map values back to syntax.
        self.observer: Observer | None = None
        # Set while code from a string is interpreted, since that code has no source location.
        self.site_override: Site | None = None
        # Columns of frames that were passed to unknown code, which may have changed them.
        self.escaped: set[Node] = set()
        self.has_imputed = False
        # A NumPy structured array was created, so a table with named columns may not be a pandas frame.
        self.has_structured_arrays = False
        # The module being checked. While it is set, calls from it into library-sized code are not followed.
        self.checked_module: SourceModule | None = None
        # The scope of the imported module whose top level is being interpreted.
        self.importing_scope: Scope | None = None
        self._symbols: dict[Hashable, Node] = {}

    @abstractmethod
    def evaluate(self, syntax: cst.BaseExpression, /) -> Value: ...

    @abstractmethod
    def run_block(self, block: abc.Sequence[cst.BaseStatement | cst.BaseSmallStatement], /) -> None: ...

    @abstractmethod
    def assign(self, target: cst.BaseExpression, value: Value, /) -> None: ...

    @abstractmethod
    def call(
        self, callee: Value, args: abc.Sequence[Value], keywords: Mapping[str, Value] | None = None, /
    ) -> Value: ...

    @abstractmethod
    def get_attribute(self, owner: Value, name: str, /) -> Value: ...

    @property
    def site(self) -> Site:
        return self.site_override or Site(self.scope.module, self.syntax, self.statement)

    def emit[Emitted: Event](self, kind: Callable[..., Emitted], *fields: Any) -> Emitted:
        event = kind(self.site, self.context, *fields)
        self.events.append(event)
        return event

    def emit_read[Emitted: Read](self, kind: Callable[..., Emitted], *fields: Any) -> Emitted:
        event = self.emit(kind, *fields)
        if self.has_imputed and not self.is_trial_iteration:
            event.tables = dict(self.source_tables)
            event.stored = frozenset(
                self._iter_stored_values([self.scope, *self.stack])
                if not isinstance(event, Summary) or self.context.loops
                else ()
            )
            self.snapshot_size += len(event.tables) + len(event.stored)
            if self.snapshot_size > _MAX_SNAPSHOT_SIZE:
                raise StepLimitError("fits or summarizes too many distinct columns")
        return event

    def emit_export(self, table: Node) -> None:
        """Emit a read of each column of `table`, which leaves the analysed code."""
        for column in tables.flatten_columns(table) if self.has_imputed else ():
            self.emit(Summary, column, table).tables = {strip_row_selection(column): table}

    def _iter_stored_values(self, roots: Iterable[object]) -> Iterator[Node]:
        """Yield the columns of all arrays that are reachable from `roots`."""
        pending = list(roots)
        seen = set()
        while pending:
            value = pending.pop()
            if isinstance(value, Array | ColumnView):
                yield from map(strip_row_selection, tables.flatten_columns(self.to_node(value)))
            elif isinstance(value, Scope | Dictionary | Instance | Sequence) and value not in seen:
                seen.add(value)
                pending += (
                    [element.value for element in value.elements]
                    if isinstance(value, Sequence)
                    else value.slots.values()
                )
                pending.append(value.parent if isinstance(value, Scope) else None)
            elif isinstance(value, Partial):
                pending += (*value.args, *value.keywords.values())

    def read_column(self, table: Node, key: Hashable) -> Node:
        result = tables.select_column(table, key)
        if table.op is Op.TABLE:
            self.source_tables[strip_row_selection(result)] = table
        return result

    def count_step(self) -> None:
        """Count one step, and raise `StepLimitError` past `max_steps`."""
        if count_step() - self.start_step > self.max_steps:
            raise StepLimitError(f"takes over {self.max_steps:,} steps to follow")

    def report_unsupported(self, cause: str, *operands: Value) -> Node:
        """Report code that is not modelled, and return its result. It may draw, and may modify `operands`."""
        self.emit(Unsupported, cause)
        self.mark_escaped(operands)
        return build_opaque(*map(self.to_node, operands))

    def report_unsupported_syntax(self, syntax: cst.CSTNode) -> Node:
        self.syntax = syntax
        return self.report_unsupported(f"the syntax `{type(syntax).__name__}` is not modelled")

    def mark_escaped(self, values: Iterable[Value]) -> None:
        """Record that unknown code may have modified any array that is reachable from `values`."""
        self.escaped.update(self._iter_stored_values(values))

    def evaluate_detached(self, syntax: cst.BaseExpression, scope: Scope) -> Value:
        """Evaluate an expression that was parsed from a string, and locate its events at the current site."""
        saved = self.scope, self.syntax, self.site_override
        self.site_override, self.scope = self.site, scope
        try:
            return self.evaluate(syntax)
        finally:
            self.scope, self.syntax, self.site_override = saved

    def attach_site(self, syntax: cst.CSTNode, value: Value) -> Value:
        """Record `syntax` as the site at which `value` was first computed, and notify the observer."""
        self.syntax = syntax
        if not isinstance(value, Node | Array):
            return value
        content = strip_row_selection(self.to_node(value))
        if content.op is Op.CONSTANT:
            return value
        if content.site is None:
            site = self.site
            for part in (
                content,
                *(map(strip_row_selection, content.args) if content.op is Op.TABLE else ()),
            ):
                if part.op is not Op.CONSTANT:
                    part.site = part.site or site
        if self.observer and not self.is_trial_iteration:
            self.observer(self.site, self.context, self.to_node(value))
        return value

    @contextmanager
    def override_context(self, **changes: Any) -> Iterator[None]:
        before = self.context
        self.context = before._replace(**changes)
        try:
            yield
        finally:
            self.context = before

    def get_symbol(self, key: Hashable, label: str | None = None) -> Node:
        """Return the unknown value that stands for `key`, the same node on each call."""
        if key not in self._symbols:
            self._symbols[key] = build_input(label)
        return self._symbols[key]

    def to_node(self, value: Value, depth: int = 0) -> Node:
        """Convert `value` to an IR node: a list becomes a vector or matrix, and a dict becomes a frame."""
        if isinstance(value, Node):
            return value
        if isinstance(value, Array):
            content: Node = value.slots["content"]
            return content
        if isinstance(value, ColumnView):
            return value.value or tables.select_column(self.to_node(value.parent), value.key)
        if isinstance(value, Slice):
            return build_call("slice", value.start, value.stop, value.step)
        if isinstance(value, ExternalName):
            # A name of another package, such as `sys.argv`, may hold any input.
            return build_constant(value) if value.package in KNOWN_PACKAGES else self.get_symbol(value)
        if isinstance(value, Instance) and value.constant:
            return value.constant
        if depth < _MAX_CONTAINER_DEPTH and isinstance(value, Sequence):
            return self._convert_sequence(value, depth + 1)
        if depth < _MAX_CONTAINER_DEPTH and isinstance(value, Dictionary):
            return tables.build_table(
                "frame", {key: self.to_node(item, depth + 1) for key, item in value.slots.items()}
            )
        return self.get_symbol(value)

    def _convert_sequence(self, value: Sequence, depth: int) -> Node:
        elements = value.elements
        for _ in range(len(elements) + 1):
            self.count_step()
        repeated = [item for item in elements if item.loop]
        if not repeated:
            parts = [self.to_node(item.value, depth) for item in elements]
            if is_data_list(elements):
                return self.get_symbol(elements)
            return tables.build_positional_table("vector", parts)
        element = self.to_node(repeated[0].value, depth)
        for item in repeated[1:]:
            element = tables.broadcast_operation(
                Op.WHERE, item.guard, self.to_node(item.value, depth), element
            )
        loop = repeated[-1].loop
        if loop and not loop.iterates_rows:
            element = tables.map_columns(
                element,
                lambda part: (
                    build_gather(loop, part)
                    if part.op is not Op.CONSTANT and loop.contains(part.order)
                    else part
                ),
            )
        elif len(repeated) == 1:
            element = tables.select_rows(element, repeated[0].guard)
        return tables.convert_kind(element, "matrix") if tables.get_kind(element) == "vector" else element

    def to_condition(self, value: Value) -> Node:
        if isinstance(value, Sequence):
            if (
                len(value.elements) == 1
                and value.elements[0].loop
                and value.elements[0].guard.has_missing_mask
            ):
                return self.to_condition(build_size(value.elements[0].guard))
            if any(element.loop for element in value.elements):
                return self.to_condition(build_size(self.to_node(value)))
            return reduce_terms([FALSE, *(element.guard for element in value.elements)], Op.OR)
        if isinstance(value, Dictionary):
            return build_constant(bool(value.slots))
        for name in ("__bool__", "__len__") if isinstance(value, Instance) else ():
            if result := self.call_special_method(value, name):
                return self.to_condition(result)
        if not isinstance(value, Node | Array | ColumnView | ExternalName):
            return TRUE
        content = strip_row_selection(self.to_node(value))
        if tables.is_closed(content) and len(content.args) == 1:
            return self.to_condition(content.args[0])
        if isinstance(content, ConstantNode):
            return build_constant(bool(content.value))
        if text_cells.is_text_cell(content):
            return build_not(tables.build_missing_mask(content.args[0]))
        return content if content.op in BOOLEANS else build_not(build_operation(Op.EQ, content, ZERO))

    def call_special_method(self, receiver: object, name: str, *args: Value) -> Value | None:
        """Call the method `name`, if `receiver` is an instance of a project class that defines it."""
        if isinstance(receiver, Instance) and (method := find_class_member(receiver.class_, name)):
            return self.call(method, [receiver, *args])
        return None

    def resolve_condition(self, condition: Node) -> Node:
        """Return `condition`, as a constant if the path condition or an assumption decides it."""
        if not isinstance(condition, ConstantNode):
            condition = self.assumptions.resolve_condition(condition, self.context.guard)
        if isinstance(condition, ConstantNode):
            return condition
        return derive_facts(self.context.guard).get(condition, condition)

    def run_alternatives(self, value: Conditional, run: Callable[[Value], Value | None]) -> Value:
        return self.run_branches(value.condition, lambda: run(value.if_true), lambda: run(value.if_false))

    def build_selection(
        self,
        condition: Node,
        if_true: Node,
        if_false: Node,
        *,
        masked_write: bool = False,
        is_branch: bool = False,
    ) -> Node:
        """Return `if_true` where `condition` holds and `if_false` elsewhere, and emit a `Selection` event.

        With `is_branch`, `condition` is the test of an `if`, and so is the same for all columns.
        """

        def select_cell(test: Node, first: Node, second: Node) -> Node:
            self.count_step()
            if first.op is Op.WHERE and first.args[0] is test and first.args[2] is NONE:
                first = first.args[1]
            for missing_value, kept, mask in (
                (first, second, test),
                (second, first, build_not(strip_row_selection(test))),
            ):
                if missing_value in (NAN, NONE) and mask.op is Op.MISSING_MASK and mask.args[0] is kept:
                    return kept
                if _introduces_missing_values(
                    strip_row_selection(mask), missing_value, strip_row_selection(kept)
                ):
                    return build_row_selection(
                        _build_incomplete(
                            strip_row_selection(kept), strip_row_selection(mask), missing_value
                        ),
                        graph.get_row_mask(kept),
                    )
            selected = build_operation(Op.WHERE, test, first, second)
            if strip_row_selection(selected).op is Op.WHERE and strip_row_selection(selected) not in (
                strip_row_selection(first),
                strip_row_selection(second),
            ):
                strip_row_selection(selected).site = strip_row_selection(selected).site or self.site
                self.emit(Selection, strip_row_selection(selected), masked_write)
                self.has_imputed = (
                    self.has_imputed or strip_row_selection(test).has_draw or test.has_missing_mask
                )
            return selected

        if is_branch:
            return tables.broadcast_function(partial(select_cell, condition), if_true, if_false)
        return tables.broadcast_function(select_cell, condition, if_true, if_false)

    def run_branches(
        self, condition: Node, if_true: Callable[[], Value | None], if_false: Callable[[], Value | None]
    ) -> Value:
        """Interpret both branches, and merge the values that they leave in each written location."""
        condition = self.resolve_condition(condition)
        if isinstance(condition, ConstantNode):
            return (if_true if condition.value else if_false)() or NONE
        syntax, statement = self.syntax, self.statement
        sides = [
            self._run_and_roll_back(test, run)
            for test, run in ((condition, if_true), (build_not(condition), if_false))
        ]
        self.syntax, self.statement = syntax, statement
        non_raising = [side for side in sides if side[1].get((self.scope, RAISED)) is not TRUE] or sides[:1]
        (first, first_changes), (second, second_changes) = non_raising[0], non_raising[-1]
        merger = _BranchMerger(self, condition, first_changes, second_changes)
        merged = {
            location: merger.merge_location(*location) for location in {**first_changes, **second_changes}
        }
        result = merger.merge_values(first, second)
        for (owner, key), value in merged.items():
            self.heap.write(owner, key, value)
        return result or NONE

    def _run_and_roll_back(self, test: Node, run: Callable[[], Value | None]) -> tuple[Value | None, Changes]:
        checkpoint = self.heap.create_checkpoint()
        with self.override_context(guard=build_and(self.context.guard, test)):
            result = run()
        return result, self.heap.roll_back(checkpoint)


def build_missingness_mask(mask: Node) -> Node:
    return mask if mask.op is Op.BLANKING_MASK else build_node(Op.BLANKING_MASK, mask)


def _build_incomplete(complete: Node, mask: Node, missing_value: Node) -> Node:
    result = build_incomplete(
        "none" if missing_value is NONE else "nan", complete, build_missingness_mask(mask)
    )
    result.label = result.label or complete.label
    return result


def _introduces_missing_values(mask: Node, missing_value: Node, kept: Node) -> bool:
    """Return whether a selection makes data incomplete, and does not mark a failure or propagate NaN."""
    if mask.op is Op.CONSTANT or kept.op in (Op.CONSTANT, Op.FILL) or kept.has_fit:
        return False
    if missing_value is NONE:
        # A rejection sampler may return None too, but its test is on the value that it has just drawn.
        draws = sorted(
            (part for part in graph.walk_direct(mask) if part.op is Op.DRAW), key=lambda draw: draw.order
        )
        tested = len(draws) > 1 and graph.depends_on(kept, draws[-2])
        is_sentinel = mask.op is Op.EQ and mask.args[0] is kept and tables.is_loaded_column(kept)
        return (
            is_sentinel
            or mask.op is Op.BLANKING_MASK
            or (mask.has_draw and not mask.has_fit and not (tested and graph.depends_on(mask, kept)))
        )
    derived = mask.op is not Op.BLANKING_MASK or any(
        part.op is Op.INCOMPLETE and part is not kept for part in graph.walk_direct(kept)
    )
    return missing_value is NAN and (mask.has_draw or not (derived and mask.has_missing_mask))


class _BranchMerger:
    """Merges the heap states that the two branches of a condition left."""

    def __init__(self, interpreter: Interpreter, condition: Node, first: Changes, second: Changes) -> None:
        self.interpreter, self.condition, self.sides = interpreter, condition, (first, second)
        self.merged_objects: dict[tuple[HeapObject, HeapObject], Any] = {}
        self.merging_instances: set[Instance] = set()

    def read_slot(self, side: int, owner: HeapObject, key: Hashable) -> Any:
        return self.sides[side].get((owner, key), owner.slots.get(key, UNSET))

    def to_node(self, side: int, value: Value) -> Node:
        return (
            read_content(value, self.sides[side])
            if isinstance(value, Array)
            else self.interpreter.to_node(value)
        )

    def merge_location(self, owner: HeapObject, key: Hashable, other: HeapObject | None = None) -> Any:
        first, second = self.read_slot(0, owner, key), self.read_slot(1, other or owner, key)
        if isinstance(owner, Sequence):
            return self.merge_elements(first, second)
        if key in EXITS:
            return build_where(
                self.condition, *(FALSE if flag is UNSET else flag for flag in (first, second))
            )
        merged = self.merge_values(first, second)
        return (
            box_value(merged)
            if isinstance(merged, Node) and not isinstance(owner, Array | LibraryObject)
            else merged
        )

    def merge_values(self, first: Any, second: Any) -> Any:
        if first is second or second is UNSET or second is None:
            return first
        if first is UNSET or first is None:
            return second
        numeric = [isinstance(value, Node | Array | ColumnView) for value in (first, second)]
        if not all(numeric) and NONE in (first, second):
            return second if first is NONE else first
        if isinstance(first, Instance) != isinstance(second, Instance) and any(numeric):
            instance = first if isinstance(first, Instance) else second
            return self.merge_with_unknown(first, second, instance)
        if _are_alternatives(first, second):
            return Conditional(self.condition, first, second)
        if isinstance(first, Sequence | Dictionary | Instance) and type(first) is type(second):
            return self.merge_objects(first, second)
        if not any(numeric) and type(first) is type(second):
            return first
        if not any(numeric):
            return build_input()
        return self.interpreter.build_selection(
            self.condition, self.to_node(0, first), self.to_node(1, second), is_branch=True
        )

    def merge_with_unknown(self, first: Value, second: Value, instance: Instance) -> HeapObject:
        """Merge `instance` with an unknown value, which is assumed to have the same attributes."""
        if instance in self.merging_instances:  # The instance refers to itself.
            return instance
        unknown, result = (
            self.interpreter.to_node(second if instance is first else first),
            instance.create_empty_copy(),
        )
        result.slots = {key: box_value(tables.select_column(unknown, key)) for key in instance.slots}
        self.merging_instances.add(instance)
        merged = (
            self.merge_objects(instance, result)
            if instance is first
            else self.merge_objects(result, instance)
        )
        self.merging_instances.remove(instance)
        return merged

    def merge_objects(self, first: Sequence | Dictionary | Instance, second: HeapObject) -> HeapObject:
        pair = (first, second)
        if pair not in self.merged_objects:
            result = self.merged_objects[pair] = first.create_empty_copy()
            for key in {**first.slots, **second.slots}:
                result.slots[key] = self.merge_location(first, key, second)
        merged: HeapObject = self.merged_objects[pair]
        return merged

    def merge_elements(self, first: tuple[Element, ...], second: tuple[Element, ...]) -> tuple[Element, ...]:
        if len(first) == len(second):
            return tuple(
                a
                if a is b
                else Element(
                    box_value(self.merge_values(a.value, b.value)),
                    build_where(self.condition, a.guard, b.guard),
                    a.loop,
                )
                for a, b in zip(first, second, strict=True)
            )
        # A list can double at each branch, with no expression to count.
        for _ in range(len(first) + len(second)):
            self.interpreter.count_step()
        shared = [a for a, b in zip(first, second, strict=False) if a is b]
        tails = ((first, self.condition), (second, build_not(self.condition)))
        return (
            *shared,
            *(
                replace(element, guard=build_and(test, element.guard))
                for tail, test in tails
                for element in tail[len(shared) :]
            ),
        )


def get_exit_condition(interpreter: Interpreter) -> Node:
    condition = FALSE
    for flag in EXITS:
        if flag in interpreter.scope.slots:
            condition = build_or(condition, interpreter.scope.slots[flag])
    return condition


def clear_exit_flags(interpreter: Interpreter) -> None:
    for flag in EXITS:
        if flag in interpreter.scope.slots:
            interpreter.heap.write(interpreter.scope, flag, UNSET)


def resume_block(
    interpreter: Interpreter, block: abc.Sequence[cst.BaseStatement | cst.BaseSmallStatement]
) -> None:
    """Run `block` on a path on which no exit is pending."""
    clear_exit_flags(interpreter)
    interpreter.run_block(block)


def is_data_list(elements: abc.Sequence[Element]) -> bool:
    """Return whether a list holds rows of data, as opposed to columns or their names."""
    if len(elements) <= tables.MAX_COLUMNS:
        return False
    names = {get_column_name(element.value) for element in elements}
    are_names = None not in names and len(names) == len(elements)
    are_columns = all(isinstance(element.value, Array | ColumnView) for element in elements)
    return len(elements) > MAX_NAMED_COLUMNS or not (are_names or are_columns)


def _are_alternatives(first: Value, second: Value) -> bool:
    """Return whether `first` and `second` run different code, so that they cannot be merged."""
    if isinstance(first, Instance) and isinstance(second, Instance):
        return first.class_ is not second.class_ or first.constant is not second.constant
    kinds = Function | Partial | Class | ExternalName | Conditional | Instance
    if any(isinstance(value, Function | Partial | Conditional) for value in (first, second)):
        return True
    return isinstance(first, kinds) and isinstance(second, kinds) and first != second
