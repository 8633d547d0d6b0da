"""Finds the generators and imported names reachable from a function, and replaces them with proxies."""

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cache, lru_cache, partial
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from auditor.interception.proxies import (
    GENERATOR_TYPES,
    GeneratorProxy,
    wrap_generator,
    wrap_inherited_methods,
)

# These modules hold no user generator, or are patched at their own entry points.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "auditor", "pytest", "_pytest"}
_ATOMIC_TYPES = frozenset({int, float, str, bool, bytes, type(None)})
_CACHE_WRAPPER_TYPE = type(cache(int))
# These limits bound the traversal to a fraction of a second. A larger container is assumed to hold data.
_MAX_VISITED_OBJECTS = 50_000
_MAX_CONTAINER_LENGTH = 2_000


def is_library_module(module_name: object) -> bool:
    return isinstance(module_name, str) and module_name.partition(".")[0] in _LIBRARIES


@lru_cache(maxsize=1024)
def _collect_referenced_names(code: CodeType) -> frozenset[str]:
    nested = (
        _collect_referenced_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)
    )
    return frozenset(code.co_names).union(*nested)


class AliasReplacer:
    """Traverses the object graph from a root, replaces references in place, and registers their restoration
    on `undo`.
    """

    def __init__(self, replacements: Mapping[int, Any], undo: ExitStack) -> None:
        self.generators: list[Any] = []
        self._replacements = dict(replacements)
        self._undo = undo
        # A replacement refers to the original object, which must not be replaced again.
        self._seen: dict[int, object] = {id(value): value for value in replacements.values()}
        self._queue: deque[object] = deque()

    def visit_root(self, root: object) -> None:
        self._resolve_replacement(root)
        while self._queue and len(self._seen) < _MAX_VISITED_OBJECTS:
            self._visit_object(self._queue.popleft())

    def _resolve_replacement(self, value: Any) -> Any:
        """Return the object to store instead of `value`. An object that is kept is queued for traversal."""
        value_type = type(value)
        if value_type in _ATOMIC_TYPES or issubclass(value_type, GeneratorProxy):
            return value
        if id(value) in self._replacements:
            return self._replacements[id(value)]
        if issubclass(value_type, GENERATOR_TYPES):
            self.generators.append(value)
            if value_type not in GENERATOR_TYPES:
                self._patch_instance_methods(value)
            return self._replacements.setdefault(id(value), wrap_generator(value))
        if value_type is MethodType and id(value.__func__) in self._replacements:
            return MethodType(self._replacements[id(value.__func__)], value.__self__)
        if value_type in (MethodType, BuiltinMethodType) and isinstance(value.__self__, GENERATOR_TYPES):
            owner = self._resolve_replacement(value.__self__)
            return value if owner is value.__self__ else getattr(owner, value.__name__)
        if issubclass(value_type, tuple) and len(value) <= _MAX_CONTAINER_LENGTH:
            items = [self._resolve_replacement(item) for item in value]
            changed = any(new is not old for new, old in zip(items, value, strict=True))
            return tuple.__new__(value_type, items) if changed else value
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self._queue.append(value)
        return value

    def _patch_instance_methods(self, generator: Any) -> None:
        """Intercept the inherited methods of an instance of a user-defined generator subclass."""
        for name, method in wrap_inherited_methods(generator).items():
            vars(generator)[name] = method
            self._undo.callback(vars(generator).pop, name, None)

    def _replace_reference(self, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
        def restore_reference() -> None:
            # User code may have rebound or deleted the reference in the meantime.
            with suppress(LookupError, AttributeError, ValueError):
                if read() is new:
                    write(old)

        try:
            old = read()
        except AttributeError, ValueError:  # An empty slot or cell.
            return
        new = self._resolve_replacement(old)
        if new is not old:
            write(new)
            self._undo.callback(restore_reference)

    def _replace_items(self, container: Any, keys: Iterable[Any]) -> None:
        for key in [key for key in keys if self._resolve_replacement(container[key]) is not container[key]]:
            self._replace_reference(partial(container.__getitem__, key), partial(container.__setitem__, key))

    def _replace_attribute(self, owner: object, name: str) -> None:
        self._replace_reference(partial(getattr, owner, name), partial(setattr, owner, name))

    def _visit_object(self, value: Any) -> None:
        value_type = type(value)
        if value_type is FunctionType:
            self._visit_function(value)
        elif value_type is MethodType:
            self._resolve_replacement((value.__self__, value.__func__))
        elif value_type in (staticmethod, classmethod, property):
            self._resolve_replacement(value.fget if value_type is property else value.__func__)
        elif issubclass(value_type, partial):
            self._visit_partial(value)
        elif value_type is _CACHE_WRAPPER_TYPE:
            self._resolve_replacement(tuple(gc.get_referents(value)))
        elif issubclass(value_type, dict | list):
            if len(value) <= _MAX_CONTAINER_LENGTH:
                self._replace_items(value, value if isinstance(value, dict) else range(len(value)))
        elif issubclass(value_type, type):
            self._visit_class(value)
        elif value_type is SimpleNamespace or not is_library_module(value_type.__module__):
            self._visit_instance(value)

    def _visit_function(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            self._replace_attribute(cell, "cell_contents")
        if is_library_module(function.__globals__.get("__name__")):
            return
        self._replace_attribute(function, "__defaults__")
        self._resolve_replacement((function.__kwdefaults__, vars(function)))
        names = _collect_referenced_names(function.__code__)
        imported = [
            sys.modules[name] for name in names if name in sys.modules and not is_library_module(name)
        ]
        namespaces = [function.__globals__, *map(vars, imported)]
        for namespace in namespaces:  # Grows as modules are found, to resolve `helpers.rng`.
            used = [name for name in names if name in namespace]
            self._replace_items(namespace, used)
            for module in (namespace[name] for name in used if type(namespace[name]) is ModuleType):
                if not is_library_module(module.__name__) and not any(
                    vars(module) is known for known in namespaces
                ):
                    namespaces.append(vars(module))

    def _visit_partial(self, function: Any) -> None:
        def set_partial_state(target: Any, args: Any) -> None:
            function.__setstate__((target, args, function.keywords, vars(function)))

        self._replace_reference(
            lambda: function.func, lambda target: set_partial_state(target, function.args)
        )
        self._replace_reference(lambda: function.args, lambda args: set_partial_state(function.func, args))
        self._resolve_replacement(function.keywords)

    def _visit_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if not is_library_module(base.__module__):
                for name in list(vars(base)):
                    self._replace_reference(
                        partial(vars(base).__getitem__, name), partial(setattr, base, name)
                    )

    def _visit_instance(self, instance: object) -> None:
        self._resolve_replacement(type(instance))
        with suppress(AttributeError):
            self._resolve_replacement(object.__getattribute__(instance, "__dict__"))
        for base in type(instance).__mro__:
            if "__slots__" in vars(base):
                for slot in vars(base).values():
                    if isinstance(slot, MemberDescriptorType):
                        self._replace_reference(
                            partial(slot.__get__, instance), partial(slot.__set__, instance)
                        )
