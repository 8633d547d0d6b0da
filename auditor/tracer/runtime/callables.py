"""Classifies what a call site calls."""

import enum
from collections.abc import Container
from typing import Any, NamedTuple

from auditor.tracer.draw_names import is_draw
from auditor.tracer.runtime.pools import POOL_PACKAGES
from auditor.tracer.runtime.sandbox import is_free_of_effects


class CallKind(enum.Enum):
    PROJECT = enum.auto()
    DRAW = enum.auto()
    LIBRARY = enum.auto()
    POOL = enum.auto()
    SKIPPED = enum.auto()


class Callee(NamedTuple):
    kind: CallKind
    name: str
    module: str


class CallClassifier:
    def __init__(self, project_files: Container[str], project_modules: Container[str]) -> None:
        self._project_files, self._project_modules = project_files, project_modules
        self._cache: dict[Any, Callee] = {}

    def classify_callable(self, function: Any) -> Callee:
        owner = getattr(function, "__self__", None)
        # A decorated function has the code of its decorator, so its own name is a part of the key.
        key = (
            type(function),
            type(owner),
            getattr(function, "__qualname__", None),
            getattr(function, "__module__", None),
        )
        try:
            return self._cache[key]
        except KeyError:
            return self._cache.setdefault(key, self._inspect_callable(function, owner))
        except TypeError:
            return self._inspect_callable(function, owner)

    def _inspect_callable(self, function: Any, owner: Any) -> Callee:
        name = str(getattr(function, "__name__", "__call__"))
        module = getattr(function, "__module__", None)
        if not isinstance(module, str):
            defining_class = getattr(function, "__objclass__", function if owner is None else owner)
            module = (defining_class if isinstance(defining_class, type) else type(defining_class)).__module__
        filename = getattr(getattr(function, "__code__", None), "co_filename", None)
        is_own = module.startswith(__package__ or "") and not hasattr(function, "__wrapped__")
        if filename in self._project_files or module in self._project_modules or is_own:
            kind = CallKind.PROJECT
        elif is_draw(name, module, type(owner)):
            kind = CallKind.DRAW
        elif module.partition(".")[0] in POOL_PACKAGES:
            kind = CallKind.POOL
        else:
            kind = CallKind.LIBRARY if is_free_of_effects(module, name) else CallKind.SKIPPED
        return Callee(kind, name, module)
