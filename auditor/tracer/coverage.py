"""Notes which draws the user's own run executes, at a one-time cost for each call site."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from auditor.tracer.draw_names import is_draw
from auditor.tracer.entry_points import is_project_file

type Position = tuple[str, int]


@contextmanager
def monitor_draws(root: str | None, extra_files: tuple[str, ...] = ()) -> Iterator[set[Position]]:
    """Yield a set that gains the file name and line of each draw in project code."""
    monitoring, positions = sys.monitoring, set[Position]()
    tool = next((number for number in (4, 3, 2) if monitoring.get_tool(number) is None), None)
    if tool is None:
        yield positions
        return

    def watch_code(code: CodeType, _: int) -> Any:
        if code.co_filename in extra_files or is_project_file(code.co_filename, root):
            monitoring.set_local_events(tool, code, monitoring.events.CALL)
        return monitoring.DISABLE

    def note_call(code: CodeType, offset: int, function: Any, first_argument: Any) -> Any:
        # `getattr` on a user's callable could run its code, so only functions and methods are inspected.
        if type(function).__name__ in _FUNCTION_TYPES:
            owner = getattr(function, "__self__", first_argument if "." in function.__qualname__ else None)
            if is_draw(function.__name__, getattr(function, "__module__", None) or "", type(owner)):
                positions.add((code.co_filename, list(code.co_positions())[offset // 2][0] or 0))
        return monitoring.DISABLE

    monitoring.use_tool_id(tool, "auditor")
    monitoring.register_callback(tool, monitoring.events.PY_START, watch_code)
    monitoring.register_callback(tool, monitoring.events.CALL, note_call)
    monitoring.restart_events()
    monitoring.set_events(tool, monitoring.events.PY_START)
    try:
        yield positions
    finally:
        monitoring.clear_tool_id(tool)
        monitoring.free_tool_id(tool)


_FUNCTION_TYPES = frozenset(
    {"function", "method", "builtin_function_or_method", "method_descriptor", "cython_function_or_method"}
)
