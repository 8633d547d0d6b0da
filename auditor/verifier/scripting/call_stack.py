"""Inspects the user's call stack at a draw: the call site and the live variables."""

import dis
import sys
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from itertools import pairwise
from math import exp, isfinite
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from auditor.interception.aliases import is_library_module
from auditor.verifier.scripting.symbolic import SymbolicValue, materialize

# For each frame, innermost first, the address of its code plus the offset of its instruction.
Site = tuple[int, ...]
# A frame's depth, a variable, then keys or indices within it.
VariablePath = tuple[Hashable, ...]

_NO_FALL_THROUGH = ("RETURN_", "RAISE_", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
# These limits keep a snapshot of the stack about as cheap as one call of a simple update.
_MAX_CONTAINER_LENGTH = 200
_MAX_HINTS = 200


def call_update(update: Callable[..., Any], *arguments: Any) -> Any:
    """Call the update. Stack inspection stops at this frame."""
    return materialize(update(*arguments))


_BOUNDARY_CODE = call_update.__code__


def get_call_site() -> Site:
    """Return the site of the current draw. A recursive call counts once, as a loop does."""
    addresses: Site = ()
    frame: FrameType | None = sys._getframe(4)
    while frame is not None and (code := frame.f_code) is not _BOUNDARY_CODE:
        if (address := id(code) + frame.f_lasti) not in addresses:
            addresses += (address,)
        frame = frame.f_back
    return addresses


def get_user_site() -> Site:
    """Return the call site without library frames, which differ between scripted and unscripted calls."""
    return tuple(id(frame.f_code) + frame.f_lasti for frame in _iterate_user_frames())


def _iterate_user_frames() -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    while frame is not None and frame.f_code is not _BOUNDARY_CODE:
        if not is_library_module(frame.f_globals.get("__name__")):
            yield frame
        frame = frame.f_back


class _Liveness(NamedTuple):
    # By instruction offset: the live variables, or `None` inside a comprehension.
    live: dict[int, frozenset[str] | None]
    # The same, but without those that the current line may have put on the interpreter's stack.
    needed: dict[int, set[str]]
    offsets: list[int]
    counters: frozenset[str]
    loop_variables: frozenset[str]


def _get_accessed_variables(instruction: dis.Instruction) -> tuple[set[str], set[str]]:
    """Return the local variables that `instruction` reads, and those that it overwrites."""
    if "_FAST" not in instruction.opname:
        return set(), set()
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    actions = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
    pairs = list(zip(actions, names, strict=False))
    return {n for a, n in pairs if a == "LOAD"}, {n for a, n in pairs if a != "LOAD"}


def _find_counters(code: CodeType, instructions: list[dis.Instruction]) -> frozenset[str]:
    """Return the variables that are only incremented by a constant, such as an attempt counter."""
    steps: dict[str, list[Any]] = {}
    for index, instruction in enumerate(instructions[3:], start=3):
        for name in _get_accessed_variables(instruction)[1]:
            load, constant, operation = instructions[index - 3 : index]
            if (
                operation.opname == "BINARY_OP"
                and name in _get_accessed_variables(load)[0]
                and type(constant.argval) is int
            ):
                steps.setdefault(name, []).append(constant.argval)
    parameters = code.co_varnames[: code.co_argcount]
    return frozenset(
        name for name, increments in steps.items() if len(increments) == 1 and name not in parameters
    )


@lru_cache(maxsize=256)
def _analyze_liveness(code: CodeType) -> _Liveness:
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    handlers = [entry.target for entry in getattr(bytecode, "exception_entries", ())]
    needed: dict[int, set[str]] = {instruction.offset: set() for instruction in instructions}
    effects = [_get_accessed_variables(instruction) for instruction in instructions]
    changed = True
    while changed:
        changed = False
        following: set[str] = set()
        for instruction, (reads, writes) in zip(instructions[::-1], effects[::-1], strict=True):
            after = set() if instruction.opname.startswith(_NO_FALL_THROUGH) else following
            jumps = [instruction.argval] if instruction.opcode in dis.hasjrel else []
            following = after.union(*(needed[target] for target in jumps + handlers)) - writes | reads
            changed |= following != needed[instruction.offset]
            needed[instruction.offset] = following

    # In `x + draw()`, x is already on the interpreter's value stack, which cannot be inspected.
    lines = [instruction.positions and instruction.positions.lineno for instruction in instructions]
    reads_by_line: dict[Any, set[str]] = {}
    live: dict[int, frozenset[str] | None] = {}
    # A call such as `f(*arguments, value)` also appends to a list, but not in a loop.
    comprehension_lines = {
        line
        for line, (instruction, successor) in zip(lines, pairwise(instructions), strict=False)
        if instruction.opname == "YIELD_VALUE"
        or (instruction.opname == "LIST_APPEND" and successor.opname in ("JUMP_BACKWARD", "EXTENDED_ARG"))
    }
    for line, instruction, (reads, _) in zip(lines, instructions, effects, strict=True):
        reads_by_line.setdefault(line, set()).update(reads)
        names = needed[instruction.offset].union(reads_by_line[line], code.co_cellvars, code.co_freevars)
        live[instruction.offset] = None if line in comprehension_lines else frozenset(names)
    loop_variables = [
        name
        for before, after in pairwise(instructions)
        if before.opname == "FOR_ITER"
        for name in _get_accessed_variables(after)[1]
    ]
    return _Liveness(live, needed, list(live), _find_counters(code, instructions), frozenset(loop_variables))


def _flatten_value(path: VariablePath, value: Any, output: dict[VariablePath, Hashable]) -> None:
    value_type = type(value)
    if issubclass(value_type, int | float | str | np.generic):
        output[path] = value if value == value else "nan"
    elif issubclass(value_type, SymbolicValue) or len(path) > 4:
        return
    elif value_type is np.ndarray:
        if value.size <= _MAX_CONTAINER_LENGTH and value.dtype != object:
            output[path] = value.tobytes()
    elif value_type.__name__ in ("Series", "DataFrame"):
        if value.size <= _MAX_CONTAINER_LENGTH:
            output[path] = repr(value.to_numpy().tolist()).encode()
    elif issubclass(value_type, list | tuple | dict):
        if len(value) <= _MAX_CONTAINER_LENGTH:
            for key, item in value.items() if issubclass(value_type, dict) else enumerate(value):
                _flatten_value((*path, key), item, output)
    elif not is_library_module(value_type.__module__) and not issubclass(value_type, type):
        _flatten_value(path, getattr(value, "__dict__", None), output)


class StackState(NamedTuple):
    """The variables of the user's frames. Iterators cannot be inspected, so equal states do not prove equal
    behaviour.
    """

    data: dict[VariablePath, Hashable]
    # Counters and loop variables.
    position: frozenset[tuple[VariablePath, Hashable]]


def capture_live_state(*, ignore_sequences: bool) -> StackState | None:
    """Return the live variables of the user's frames, or `None` if some cannot be inspected.

    With `ignore_sequences`, lists and arrays are omitted, because they may be a growing history of the chain,
    and so are the arguments that callers passed on.
    """
    position: dict[VariablePath, Hashable] = {}
    state: dict[VariablePath, Hashable] = {}
    for depth, frame in enumerate(_iterate_user_frames()):
        liveness = _analyze_liveness(frame.f_code)
        offset = liveness.offsets[bisect_right(liveness.offsets, frame.f_lasti) - 1]
        live = liveness.live[offset]
        if live is None:
            return None
        if ignore_sequences and depth:
            live = frozenset(liveness.needed[offset]).union(
                frame.f_code.co_cellvars, frame.f_code.co_freevars
            )
        variables = frame.f_locals
        for name in live | liveness.loop_variables:
            if not (ignore_sequences and type(variables.get(name)) in (list, np.ndarray)):
                is_data = name in live and name not in liveness.counters
                _flatten_value((depth, name), variables.get(name), state if is_data else position)
    return StackState(state, frozenset(position.items()))


def collect_threshold_hints() -> list[float]:
    """Return the floats in the user's frames and their exponentials, which usually include any threshold."""
    variables: dict[VariablePath, Hashable] = {}
    for depth, frame in enumerate(_iterate_user_frames()):
        code = frame.f_code
        global_values = [frame.f_globals.get(name) for name in code.co_names]
        for index, value in enumerate([*code.co_consts, *frame.f_locals.values(), *global_values]):
            if type(value) is np.ndarray and value.size <= _MAX_CONTAINER_LENGTH:
                value = value.tolist()
            _flatten_value((depth, index), value, variables)
    numbers = [float(value) for value in variables.values() if isinstance(value, float) and isfinite(value)]
    numbers = list(dict.fromkeys(numbers))[:_MAX_HINTS]
    return numbers + [exp(number) for number in numbers if number < 0]
