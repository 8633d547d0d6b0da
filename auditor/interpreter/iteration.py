"""The elements that iterating over a value produces."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter

from auditor.interpreter.interpreter import Interpreter, is_data_list
from auditor.interpreter.values import (
    Array,
    Class,
    ColumnView,
    Dictionary,
    Element,
    Instance,
    LibraryObject,
    Sequence,
    Value,
    box_value,
    build_sequence,
)
from auditor.ir import graph, tables
from auditor.ir.builder import build_and, build_call, build_constant, build_index, build_input
from auditor.ir.draws import find_stacked_parameter_draws
from auditor.ir.events import Loop, Use
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import EACH_COLUMN, TRUE, IndexNode, Node
from auditor.ir.operations import Op

# A longer range counts rows or iterations, unless the loop's body shows that it counts columns.
MAX_UNROLLED_RANGE = 12


@dataclass(frozen=True)
class Iteration:
    """The result of iterating over a value: its `known` elements, a `symbolic` element, or both."""

    known: list[Element] | None = None
    symbolic: Callable[[Loop], Element] | None = None
    # Each element is computed when it is requested, so a list of them must run the loop.
    has_side_effects: bool = False
    # The values of a range that is too long to be unrolled by default.
    indices: range | None = None
    # The loop is equivalent to nested loops over `factors`, and `combine` makes its element from theirs.
    factors: tuple[Value, ...] = ()
    combine: Callable[[list[Value]], Value] = itemgetter(-1)


def create_iterable(iteration: Iteration) -> LibraryObject:
    return LibraryObject("iteration", iteration=iteration)


def nest_iterations(
    factors: list[Value], combine: Callable[[list[Value]], Value], known: list[Element] | None
) -> Iteration:
    symbolic = None if known is not None else lambda _: Element(build_input())
    return Iteration(known, symbolic, factors=tuple(factors), combine=combine)


def repeat_value(value: Value, count: int | None) -> Iteration:
    """Return the iteration over `[value] * count`."""
    is_short = count is not None and count <= MAX_UNROLLED_RANGE
    return Iteration(
        [Element(value)] * (count or 0) if is_short else None, build_counter(count, lambda _: value)
    )


def repeat_iterable(iterable: Value, count: int | None, known: list[Element] | None = None) -> Iteration:
    """Return the iteration over `list(iterable) * count`, as a loop of `count` sweeps."""
    sweeps = create_iterable(Iteration(symbolic=build_counter(count)))
    return nest_iterations([sweeps, iterable], itemgetter(-1), known)


def build_records(interpreter: Interpreter, frame: Node) -> Sequence:
    """Return the list that holds one dict for each row of `frame`."""
    loop = Loop(interpreter.site, iterates_rows=True)
    record = Dictionary({name: box_value(column) for name, column in tables.get_columns(frame).items()})
    loop.end = record.created_at
    return Sequence((Element(record, loop=loop),))


def get_iteration(interpreter: Interpreter, value: Value) -> Iteration:
    if isinstance(value, Sequence):
        interpreter.emit(Use, value.created_at)
        return _get_sequence_iteration(interpreter, value)
    if isinstance(value, Dictionary):
        return Iteration([Element(tables.convert_key_to_node(key)) for key in value.slots])
    iterator = interpreter.call_special_method(value, "__iter__")
    if isinstance(iterator, Instance):
        return Iteration(
            symbolic=lambda _: Element(
                interpreter.call_special_method(iterator, "__next__") or build_input()
            ),
            has_side_effects=True,
        )
    if iterator:
        return get_iteration(interpreter, iterator)
    if isinstance(value, Class) and value.members:
        return Iteration([Element(member) for member in value.members.values()])
    if isinstance(value, Instance) and (
        fields := value.class_.collect_fields() if value.class_ else list(value.slots)
    ):
        return Iteration([Element(value.slots[name]) for name in fields if name in value.slots])
    if isinstance(value, LibraryObject) and "iteration" in value.slots:
        iteration: Iteration = value.slots["iteration"]
        return iteration
    content = interpreter.to_node(value)
    kind = tables.get_kind(content)
    if kind == "frame":
        return get_column_iteration(interpreter, content)
    if kind == "vector" and {draw.op for draw in content.args} == {Op.DRAW} and not content.args[0].has_fit:
        # Independent draws, such as seeds.
        symbolic = build_counter(len(content.args), lambda index: build_call("entry", index, content.args[0]))
        return Iteration([Element(box_value(draw)) for draw in content.args], symbolic)
    if graph.is_call_to(content, "generate_state"):
        # The seeds of a `SeedSequence`, which are not rows of data.
        count = graph.get_integer_constant(content.args[1])
        return Iteration(symbolic=build_counter(count, lambda index: build_call("entry", index)))
    array = interpreter.transposed_arrays.get(content)
    if array and tables.is_closed(content) and interpreter.to_node(array).args == content.args:
        return Iteration([Element(ColumnView(array, key, None)) for key in tables.get_columns(content)])
    if kind in ("vector", "transposed") and tables.is_closed(content):
        return _get_sequence_iteration(interpreter, build_sequence(list(content.args)))
    return Iteration(symbolic=lambda loop: get_symbolic_row(content, loop))


def get_column_iteration(interpreter: Interpreter, frame: Node) -> Iteration:
    keys = dict.fromkeys(tables.get_columns(frame))
    if not tables.is_closed(frame):
        keys |= dict.fromkeys(interpreter.assumptions.listed_columns or [EACH_COLUMN.value])
    return Iteration([Element(tables.convert_key_to_node(key)) for key in keys])


def build_loop_index(loop: Loop, mask: Node = TRUE) -> Node:
    return build_index(loop, mask)


def get_symbolic_row(content: Node, loop: Loop) -> Element:
    if strip_row_selection(content).op is Op.GATHER:
        return Element(strip_row_selection(content).args[0])
    drawn = find_stacked_parameter_draws(content)
    loop.parameter_draws |= drawn
    loop.iterates_rows = loop.iterates_rows or not drawn
    if strip_row_selection(content).op is Op.POSITIONS:
        mask = build_and(strip_row_selection(content).args[0], graph.get_row_mask(content))
        return Element(build_loop_index(loop, mask), mask)
    if content.op is Op.FILL and content.args[0].op is Op.CONSTANT:
        return Element(content.args[0])
    return Element(tables.convert_kind(content, "vector"))


def _get_sequence_iteration(interpreter: Interpreter, value: Sequence) -> Iteration:
    elements = list(value.elements)
    repeated = [element for element in elements if element.loop]
    # A repeated array is unrolled, so that writes to its aliases are seen as such.
    if not repeated and (period := _find_period(elements)) and not isinstance(elements[0].value, Array):
        if period == 1:
            return replace(repeat_value(elements[0].value, len(elements)), known=elements)
        return repeat_iterable(Sequence(tuple(elements[:period])), len(elements) // period, elements)
    if not repeated and not is_data_list(elements):
        are_numbers = len(elements) > 1 and all(
            isinstance(item.value, Node) and graph.get_numeric_constant(item.value) is not None
            for item in elements
        )
        return Iteration(
            elements,
            build_counter(len(elements), lambda index: build_call("entry", index)) if are_numbers else None,
        )

    def get_symbolic_element(loop: Loop) -> Element:
        last = (repeated or elements)[-1]
        loop.iterates_rows = last.loop is None or last.loop.iterates_rows
        if len(repeated) != 1 and isinstance(last.value, Node | Array):
            return get_symbolic_row(interpreter.to_node(value), loop)
        if (
            isinstance(last.value, Array)
            and (content := strip_row_selection(interpreter.to_node(last.value))).op is Op.INDEX
        ):
            loop.iterates_rows = loop.iterates_rows or last.guard is not TRUE
            mask = build_and(content.args[0], last.guard)
            return Element(build_loop_index(loop, mask), mask)
        if isinstance(last.value, Dictionary | Instance | LibraryObject) or (
            isinstance(last.value, Sequence) and not last.value.is_tuple
        ):
            # Each iteration has its own record.
            loop.indexed_containers.add(last.value)
        return Element(last.value, last.guard)

    return Iteration(symbolic=get_symbolic_element)


def _find_period(elements: list[Element]) -> int | None:
    """Return the length of the list from which multiplication made `elements`, if it did."""
    period = elements.index(elements[0], 1) if elements and elements[0] in elements[1:] else None
    return period if period and elements == elements[:period] * (len(elements) // period) else None


def build_counter(
    count: int | None, element: Callable[[Node], Value] = lambda index: index
) -> Callable[[Loop], Element]:
    def get_symbolic_element(loop: Loop) -> Element:
        loop.count = count
        return Element(element(build_loop_index(loop)))

    return get_symbolic_element


def zip_iterations(parts: list[Iteration], interpreter: Interpreter) -> Iteration:
    """Zip `parts`. Beside known elements, an array of unknown length supplies its items by index."""
    lengths = [len(part.known) for part in parts if part.known is not None]

    def get_symbolic_element(loop: Loop) -> Element:
        elements = [part.symbolic(loop) for part in parts if part.symbolic]
        return Element(
            build_sequence([element.value for element in elements], is_tuple=True),
            build_and(*(item.guard for item in elements)),
        )

    def get_element(part: Iteration, index: int) -> Element:
        if part.known is not None:
            return part.known[index]
        assert part.symbolic
        element = interpreter.to_node(part.symbolic(Loop(interpreter.site)).value)
        return Element(
            build_constant(index)
            if element.op is Op.INDEX
            else tables.build_item(element, build_constant(index))
        )

    known = None
    if lengths:
        steps = [[get_element(part, index) for part in parts] for index in range(min(lengths))]
        known = [
            Element(
                build_sequence([item.value for item in step], is_tuple=True),
                build_and(*(item.guard for item in step)),
            )
            for step in steps
        ]
    return Iteration(known, get_symbolic_element if all(part.symbolic for part in parts) else None)


def get_elements(interpreter: Interpreter, value: Value) -> list[Element]:
    if isinstance(value, Sequence):
        return list(value.elements)
    iteration = get_iteration(interpreter, value)
    if iteration.known is not None:
        return iteration.known
    assert iteration.symbolic
    loop = Loop(interpreter.site)
    entry = iteration.symbolic(loop)
    return [Element(box_value(entry.value), entry.guard, loop)]


def request_unrolling(key: Node) -> None:
    """Mark each loop on whose index `key` depends for unrolling, so that `key` becomes a constant."""
    for part in graph.walk_direct(key):
        if isinstance(part, IndexNode):
            part.loop.selects_entries = True
