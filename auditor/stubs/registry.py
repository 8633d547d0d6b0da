"""The registry of stubs, and the call that a stub receives."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from auditor.catalog.library_names import NAN_NAMES
from auditor.interpreter.values import LibraryObject, Value
from auditor.ir.nodes import NONE, ConstantNode, Node

if TYPE_CHECKING:
    from auditor.interpreter.interpreter import Interpreter

CONSTANTS = {
    **dict.fromkeys(NAN_NAMES, math.nan),
    **dict.fromkeys(("inf", "Inf", "infty"), math.inf),
    "masked": math.nan,
    "NINF": -math.inf,
    "pi": math.pi,
    "tau": math.tau,
    "e": math.e,
    "newaxis": None,
}


@dataclass(frozen=True)
class Call:
    """A library call. A method's receiver is its first argument."""

    interpreter: Interpreter
    name: str
    args: list[Value]
    keywords: dict[str, Value]
    # The module or class through which a function is called, such as `OLS` in `OLS.from_formula`.
    owner_name: str = ""
    package: str = ""

    def get_argument(self, index: int | None, *names: str) -> Value | None:
        if index is not None and index < len(self.args):
            return self.args[index]
        return next((self.keywords[name] for name in names if name in self.keywords), None)

    def get_node(self, index: int | None, *names: str, default: Node = NONE) -> Node:
        value = self.get_argument(index, *names)
        return default if value is None else self.interpreter.to_node(value)

    def get_constant(self, index: int | None, *names: str) -> Any:
        value = self.get_node(index, *names)
        return value.value if isinstance(value, ConstantNode) else None

    @property
    def first_argument(self) -> Value:
        return self.get_argument(0, "a", "x", "data", "object", "input", "X") or NONE

    @property
    def first_node(self) -> Node:
        return self.interpreter.to_node(self.first_argument)

    @property
    def receiver(self) -> LibraryObject:
        receiver = self.args[0]
        assert isinstance(receiver, LibraryObject)
        return receiver

    def with_arguments(self, *args: Value) -> Call:
        return Call(self.interpreter, self.name, list(args), self.keywords, self.owner_name)


# A handler returns `None` for a form of the call that it does not model.
Handler = Callable[[Call], Value | None]

# By kind of receiver, then name. Array libraries copy each other's names, so all share the kind "function".
HANDLERS: defaultdict[str, dict[str, Handler]] = defaultdict(dict)


def register_stub[Registered: Handler](kind: str, names: str) -> Callable[[Registered], Registered]:
    def register(handler: Registered) -> Registered:
        HANDLERS[kind].update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def register_function[Registered: Handler](names: str) -> Callable[[Registered], Registered]:
    return register_stub("function", names)


def run_stub(kind: str, call: Call) -> Value | None:
    handler = HANDLERS[kind].get(call.name) or HANDLERS[kind].get("*")
    return handler(call) if handler else None
