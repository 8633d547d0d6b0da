"""Mutable and callable values of the interpreted program. Numbers and array contents are IR nodes."""

import copy
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import libcst as cst

from auditor.ir.builder import build_constant, build_input
from auditor.ir.context import allocate_order
from auditor.ir.events import Loop
from auditor.ir.nodes import TRUE, ConstantNode, Node
from auditor.ir.operations import Op

if TYPE_CHECKING:
    from auditor.source.module import SourceModule


class HeapObject:
    """An object with mutable `slots`. Writes go through the `Heap`, so that they can be rolled back."""

    def __init__(self, slots: dict[Hashable, Any] | None = None) -> None:
        self.slots: dict[Hashable, Any] = slots or {}
        self.created_at = allocate_order()

    def create_empty_copy(self) -> Self:
        """Return a new object of the same type, with no slots."""
        result = copy.copy(self)
        HeapObject.__init__(result)
        return result


class Array(HeapObject):
    """An array, series or frame that several names may share."""

    def __init__(self, content: Node, series_name: Hashable = None) -> None:
        super().__init__({"content": content})
        # When its memory was allocated. That precedes `created_at` if it shares a frame's memory.
        self.allocated_at = self.created_at
        # The columns of a frame whose memory may be reallocated, so that earlier views of them are detached.
        self.reallocated_keys: set[Hashable] = set()
        self.series_name = series_name


class ArrayView(Array):
    """A NumPy view. It has no content of its own: each read and write goes to `base`."""

    def __init__(
        self, base: Array, read: Callable[[Node], Node], write: Callable[[Node, Node], Node]
    ) -> None:
        """`read` maps the base's content to the view's. `write` maps both to the base's new content."""
        self.base, self.read, self.write = base, read, write
        self.created_at, self.allocated_at = base.created_at, base.allocated_at
        self.reallocated_keys, self.series_name = set(), None

    @property
    def slots(self) -> dict[Hashable, Any]:  # type: ignore[override]
        return {"content": self.read(self.base.slots["content"])}


@dataclass(eq=False)
class ColumnView:
    """One column of `parent`. A write to the view is a write to `parent`."""

    parent: Array
    key: Hashable
    # The column's value when the view was created. Assigning `parent` a new column does not change it.
    value: Node | None
    # The parent is a pandas frame. Under Copy-on-Write, a variable that holds the column holds a copy.
    is_series: bool = False
    # When its memory was allocated, if it is the NumPy array of a frame's column and stays attached.
    allocated_at: int | None = None


@dataclass(frozen=True, eq=False)
class Element:
    """One element of a `Sequence`."""

    value: Value
    # The element is present only where this condition holds.
    guard: Node = TRUE
    # If set, the element stands for one element per iteration of this loop.
    loop: Loop | None = None
    # Whether it stands for the elements that previous iterations of a running loop appended.
    is_from_previous_iterations: bool = False


class Sequence(HeapObject):
    """A list, tuple, set or finished generator."""

    def __init__(self, elements: tuple[Element, ...] = (), *, is_tuple: bool = False) -> None:
        super().__init__({"elements": elements})
        self.is_tuple = is_tuple
        self.is_generator = False

    @property
    def elements(self) -> tuple[Element, ...]:
        result: tuple[Element, ...] = self.slots["elements"]
        return result

    @property
    def known_values(self) -> list[Value] | None:
        """The elements' values, or `None` if an element is conditional or repeated by a loop."""
        is_known = all(element.guard is TRUE and element.loop is None for element in self.elements)
        return [element.value for element in self.elements] if is_known else None


class Dictionary(HeapObject):
    """A dict. Its slots are keyed by constants, or by the node of a key that is not constant."""

    def __init__(self, slots: dict[Hashable, Any] | None = None, *, is_literal: bool = False) -> None:
        super().__init__(slots)
        # All its keys were written out in the code or in a settings file, so any other key is an error.
        self.is_literal = is_literal
        self.default_factory: Value | None = None


class Scope(HeapObject):
    """The variables of a module, a class body or one call."""

    def __init__(self, module: SourceModule, parent: Scope | None = None) -> None:
        super().__init__()
        self.module = module
        self.parent = parent
        self.nonlocal_scopes: dict[str, Scope] = {}
        self.star_imports: list[LazyValue] = []
        self.function: Function | None = None
        self.receiver: Value | None = None
        # The constant strings among the arguments of this call.
        self.string_arguments: tuple[str, ...] = ()
        # The class whose body this is.
        self.class_: Class | None = None
        self.is_comprehension = False
        # Receives each value that this call yields.
        self.consumer: Callable[[Value], None] | None = None

    @property
    def globals(self) -> Scope:
        return self.parent.globals if self.parent else self


@dataclass(eq=False)
class Function:
    syntax: cst.FunctionDef | cst.Lambda
    scope: Scope
    defaults: dict[str, Value]
    # "staticmethod", "classmethod", "property" or "cached_property", if it is one.
    role: str = ""
    owner: Class | None = None
    setter: Value | None = None
    is_context_manager: bool = False
    # The memoized results of `functools.cache`, by arguments.
    cache: Dictionary | None = None
    # The implementations of a `functools.singledispatch` function, by the class that each is registered for.
    implementations: dict[Value, Value] | None = None
    attributes: dict[str, Value] = field(default_factory=dict)

    def get_name(self) -> Value:
        name = self.syntax.name.value if isinstance(self.syntax, cst.FunctionDef) else "<lambda>"
        return self.attributes.get("__name__") or build_constant(name)

    @property
    def qualified_name(self) -> str:
        """The function's file, class and name, which identify it across analyses."""
        syntaxes = (self.owner and self.owner.syntax, self.syntax)
        names = [
            syntax.name.value for syntax in syntaxes if isinstance(syntax, cst.ClassDef | cst.FunctionDef)
        ]
        return f"{self.scope.module.file.location}:{'.'.join(names)}"


@dataclass(frozen=True)
class Field:
    """An annotated attribute of a dataclass or named tuple."""

    default: Value | None = None
    default_factory: Value | None = None
    is_parameter: bool = True
    # It is an `InitVar`, which is passed to `__post_init__` and not stored.
    is_init_only: bool = False


class Class(HeapObject):
    def __init__(self, syntax: cst.CSTNode, bases: list[Value]) -> None:
        super().__init__()
        self.syntax = syntax
        self.bases = bases
        self.fields: dict[str, Field] = {}
        self.subclasses: list[Class] = []
        # The members of an enumeration, by name.
        self.members: dict[Hashable, Instance] = {}
        # Keeping the last occurrence of a shared base puts it after all its subclasses, as C3 does.
        inherited = [ancestor for base in bases if isinstance(base, Class) for ancestor in base.mro]
        self.mro: list[Class] = [self, *reversed(dict.fromkeys(reversed(inherited)))]

    def collect_fields(self) -> dict[str, Field]:
        """Return the fields of this class and its bases, in the order of the constructor's parameters."""
        return {name: field for class_ in reversed(self.mro) for name, field in class_.fields.items()}


class Instance(HeapObject):
    def __init__(self, class_: Class | None) -> None:
        super().__init__()
        self.class_ = class_
        # What a member of an enumeration compares equal to.
        self.constant: Node | None = None


class LibraryObject(HeapObject):
    """An object of a library, such as a generator or an estimator. `kind` selects its method stubs."""

    def __init__(self, kind: str, **slots: Any) -> None:
        super().__init__(dict(slots.items()))
        self.kind = kind


@dataclass(frozen=True)
class ExternalName:
    """A dotted name that resolves outside the project."""

    name: str

    @property
    def package(self) -> str:
        return self.name.partition(".")[0]


@dataclass(eq=False)
class Partial:
    """A callable with some arguments already bound, such as a bound method."""

    function: Value
    args: tuple[Value, ...]
    keywords: dict[str, Value] = field(default_factory=dict)


@dataclass(eq=False)
class Conditional:
    """One of two functions or objects of different classes, such as the strategy that a setting selects."""

    condition: Node
    if_true: Value
    if_false: Value


@dataclass(frozen=True)
class LibraryMethod:
    """A library method that has been looked up and not yet called."""

    receiver: Value
    name: str


@dataclass(frozen=True)
class Slice:
    start: Node
    stop: Node
    step: Node

    @property
    def bounds(self) -> list[Any]:
        """Start, stop and step, with "?" for one that is not a constant."""
        return [
            end.value if isinstance(end, ConstantNode) else "?" for end in (self.start, self.stop, self.step)
        ]


@dataclass(eq=False)
class LazyValue:
    """An import, or a class of an imported module, that is resolved when its name is first read."""

    resolve: Callable[[], Value]
    value: Value | None = None

    def get(self) -> Value:
        if self.value is None:
            # A circular import reads this placeholder.
            self.value = build_input()
            self.value = self.resolve()
        return self.value


# A union, and not a `type` alias, so that `isinstance` accepts it.
Value = (
    Node | HeapObject | ColumnView | Function | ExternalName | Partial | Conditional | LibraryMethod | Slice
)


def build_sequence(values: Iterable[Value], *, is_tuple: bool = False) -> Sequence:
    return Sequence(tuple(Element(box_value(value)) for value in values), is_tuple=is_tuple)


def box_value(value: Value) -> Value:
    """Return `value` as a variable or container stores it: a computed node becomes a new `Array`."""
    if isinstance(value, ColumnView) and value.is_series and value.value:
        value.parent.reallocated_keys.add(value.key)
        return Array(value.value, value.key)
    return Array(value) if isinstance(value, Node) and value.op is not Op.CONSTANT else value


def find_class_member(class_: Class | None, name: str, after: Class | None = None) -> Value | None:
    mro = class_.mro if class_ else []
    for base in mro[mro.index(after) + 1 if after in mro else 0 :]:
        if name in base.slots:
            member: Value | LazyValue = base.slots[name]
            return member.get() if isinstance(member, LazyValue) else member
    return None


def unpack_tuple(value: Value) -> list[Value]:
    """Return the items of `value` if it is a tuple, and otherwise `[value]`."""
    items = value.known_values if isinstance(value, Sequence) and value.is_tuple else None
    return [value] if items is None else items


def is_project_callable(value: Value) -> bool:
    """Return whether calling `value` runs code of the project."""
    if isinstance(value, Partial):
        return is_project_callable(value.function)
    if isinstance(value, Instance):
        return find_class_member(value.class_, "__call__") is not None
    return isinstance(value, Function | Class | Conditional)
