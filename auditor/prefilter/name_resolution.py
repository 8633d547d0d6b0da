"""Resolves dotted names to scopes of the project and to effects of libraries, across imports."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from auditor.catalog.library_names import KNOWN_PACKAGES
from auditor.prefilter.effects import RANDOM_SAMPLE, get_effects
from auditor.prefilter.function_summary import SIDE_EFFECTS, Import, get_variable_scope
from auditor.prefilter.summary_store import SummaryStore
from auditor.source.project import SourceFile

# The scope of all members of a module, for a module that is used as a value.
WHOLE_MODULE = "<module>"


class Scope(NamedTuple):
    file: SourceFile
    name: str


class Reference(NamedTuple):
    """Everything that one dotted name may refer to. A large tree has very many, so they hold no sets."""

    scopes: tuple[Scope, ...]
    # Attributes of objects whose class is unknown: any method with such a name may be called.
    attributes: tuple[str, ...]
    # The `Effect` flags of the library functions that it may name.
    effects: int
    # The files that the resolution depends on.
    files: tuple[SourceFile, ...]
    is_library: bool


@dataclass(slots=True)
class _ReferenceBuilder:
    scopes: set[Scope] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    effects: int = 0
    files: set[SourceFile] = field(default_factory=set)
    is_library: bool = False

    def build_reference(self) -> Reference:
        attributes = tuple(map(sys.intern, self.attributes))
        return Reference(tuple(self.scopes), attributes, self.effects, tuple(self.files), self.is_library)


@dataclass(slots=True)
class _Binding:
    """Everything that a global name may be bound to."""

    scopes: set[Scope] = field(default_factory=set)
    modules: set[SourceFile] = field(default_factory=set)
    library_names: set[str] = field(default_factory=set)
    files: set[SourceFile] = field(default_factory=set)
    # Whether it is imported from a library by name, and not just possibly by a star import.
    is_library: bool = False
    is_known_library: bool = False


class NameResolver:
    def __init__(self, summaries: SummaryStore) -> None:
        self._summaries = summaries
        self._bindings: dict[tuple[SourceFile, str, bool], _Binding] = {}
        self._references: dict[tuple[SourceFile | None, str], Reference] = {}
        self._global_names: dict[SourceFile, set[str]] = {}

    def resolve_name(self, file: SourceFile, dotted_name: str) -> Reference:
        """Resolve `dotted_name`, as read in `file`. A name that starts with a dot has an unknown root."""
        root, dot, rest = dotted_name.partition(".")
        global_names = self._global_names.get(file) or self._find_global_names(file)
        is_global = root in global_names or (root and "*" in global_names)
        # Most names are local. Their references depend only on their attributes, and are shared.
        key = (file, dotted_name) if is_global else (None, dot + rest)
        reference = self._references.get(key)
        if reference is None:
            builder = _ReferenceBuilder()
            binding = self._get_binding(file, root, is_member=False) if is_global else _Binding()
            self._add_binding(binding, rest.split(".") if rest else [], builder)
            reference = self._references[key] = builder.build_reference()
        return reference

    def resolve_module_members(self, file: SourceFile) -> Iterator[Reference]:
        """Yield references to everything that the module `file` defines or imports."""
        summary = self._summaries.get_summary(file)
        builder = _ReferenceBuilder({Scope(file, name) for name in summary.scopes})
        for star in summary.imports.get("*", ()):
            if module := file.resolve_import(star.module, star.level):
                self._add_module(module, [], builder)
        yield builder.build_reference()
        yield from (self.resolve_name(file, name) for name in summary.imports if name != "*")

    def _find_global_names(self, file: SourceFile) -> set[str]:
        summary = self._summaries.get_summary(file)
        names = {*summary.scopes, *summary.variables, *summary.imports, "globals"} - {""}
        return self._global_names.setdefault(file, names)

    def _add_binding(self, binding: _Binding, attributes: list[str], reference: _ReferenceBuilder) -> None:
        reference.scopes |= binding.scopes
        reference.files |= binding.files
        reference.is_library |= binding.is_library
        for module in binding.modules:
            self._add_module(module, attributes, reference)
        if binding.is_library and not (binding.scopes or binding.is_known_library):
            return
        if not attributes:
            names = binding.library_names
            reference.effects |= get_effects(names | {RANDOM_SAMPLE} if "sample" in names else names)
        elif attributes == ["random"] and "numpy" in binding.library_names:
            return  # The module itself draws nothing.
        elif binding.scopes or not binding.modules:
            qualifiers = binding.library_names.union(attributes[:-1])
            is_random_sample = attributes[-1] == "sample" and "random" in qualifiers
            reference.effects |= get_effects([attributes[-1], RANDOM_SAMPLE * is_random_sample], qualifiers)
            if binding.scopes or not binding.is_library:
                reference.attributes.update(attributes)

    def _add_module(self, module: SourceFile, attributes: list[str], reference: _ReferenceBuilder) -> None:
        reference.files.add(module)
        if self._summaries.get_error(module) is not None:
            reference.effects |= get_effects(attributes[-1:])
        elif attributes:
            binding = self._get_binding(module, attributes[0], is_member=True)
            self._add_binding(binding, attributes[1:], reference)
        else:
            reference.scopes.add(Scope(module, WHOLE_MODULE))

    def _get_binding(self, file: SourceFile, name: str, *, is_member: bool) -> _Binding:
        """Follow the imports of `name`. If `is_member` is set, it may also be a submodule of `file`."""
        key = (file, name, is_member)
        if key not in self._bindings:
            binding, pending, visited = _Binding(), [key], set()
            while pending:
                if (current := pending.pop()) not in visited:
                    visited.add(current)
                    pending += self._look_up_name(*current, binding)
            self._bindings[key] = binding
        return self._bindings[key]

    def _look_up_name(
        self, file: SourceFile, name: str, is_member: bool, binding: _Binding
    ) -> Iterator[tuple[SourceFile, str, bool]]:
        """Add the definitions of `name` in `file` to `binding`, and yield the members imported as `name`."""
        binding.files.add(file)
        if self._summaries.get_error(file) is not None:
            binding.library_names.add(name)
            return
        summary = self._summaries.get_summary(file)
        if name in summary.scopes:
            binding.scopes.add(Scope(file, name))
        if name == "globals":
            binding.scopes.update(Scope(file, scope) for scope in summary.scopes if scope.isidentifier())
        if name in summary.variables:
            scopes = (SIDE_EFFECTS, get_variable_scope(name))
            binding.scopes.update(Scope(file, scope) for scope in scopes if scope in summary.scopes)
        if is_member and file.is_package and (submodule := file.resolve_import(name, 1)):
            binding.modules.add(submodule)
        stars = [Import(star.module, star.level, name) for star in summary.imports.get("*", ())]
        for entry in (*summary.imports.get(name, ()), *stars):
            module = file.resolve_import(entry.module, entry.level)
            if module is None:
                binding.library_names.add(entry.member or entry.module)
                binding.is_library |= entry not in stars
                binding.is_known_library |= entry.module.partition(".")[0] in KNOWN_PACKAGES
            elif entry.member is None:
                binding.modules.add(module)
            else:
                yield module, entry.member, True
