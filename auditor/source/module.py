"""The libcst view of a source file, which the interpreter reads.

Parsing with libcst is expensive, so each function body is replaced by a numbered placeholder and parsed on
first use.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Protocol

import libcst as cst
from libcst.metadata import CodeRange

from auditor.findings import Span
from auditor.source.data_files import DataFileReader
from auditor.source.errors import SourceError
from auditor.source.project import SourceFile
from auditor.source.syntax import PARSE_ERRORS, compute_parents, compute_positions, iterate_children
from auditor.source.text import SourceText

_PLACEHOLDER = "__auditor_body_"
_INDENTATION = re.compile(r"[ \t\f]*")
_PRINTER = cst.Module([])


class ModuleIndex(Protocol):
    """Facts known without libcst. A `scope` is `function`, `Class.method`, or "" for the top level."""

    def get_error(self, file: SourceFile) -> str | None:
        """Return the reason why `file` cannot be read or parsed, if any."""

    def get_body_ranges(self, file: SourceFile) -> Sequence[tuple[int, int]]:
        """Return the first and last line of each function body that shares no line with other code."""

    def get_assigned_attributes(self, file: SourceFile, scope: str) -> Sequence[str]: ...

    def has_definition(self, file: SourceFile, name: str) -> bool: ...

    def is_entry_point(self, file: SourceFile, scope: str) -> bool: ...

    def is_script(self, file: SourceFile) -> bool: ...

    def get_exceeded_limit(self, caller: SourceFile, file: SourceFile, scope: str) -> int | None: ...


class _Fragment:
    """Parsed `lines`. `line_ranges` has the first and last line of the file that each of them represents."""

    def __init__(self, text: SourceText, lines: list[str], line_ranges: list[tuple[int, int]]) -> None:
        self.line_ranges = line_ranges
        try:
            self.tree = cst.parse_module("\n".join(lines) + "\n")
        except PARSE_ERRORS as error:
            line = line_ranges[min(getattr(error, "raw_line", 1), len(line_ranges)) - 1][0]
            raise SourceError(f"libcst cannot parse {text.path} near {text.describe_line(line)}") from error

    @cached_property
    def parents(self) -> Mapping[cst.CSTNode, cst.CSTNode]:
        return compute_parents(self.tree)

    @cached_property
    def positions(self) -> Mapping[cst.CSTNode, CodeRange]:
        return compute_positions(self.tree)


class SourceModule:
    def __init__(self, file: SourceFile, loader: ModuleLoader) -> None:
        self.path = file.path
        self.name = file.name
        self.file = file
        # The columns that `[tool.auditor] outcome` names.
        self.outcome_names = file.settings.outcomes
        self.data_files = DataFileReader(file)
        # The files that this module's analysis depends on directly, including unreadable ones.
        self.imported: set[SourceFile] = set()
        self._lines = file.text.code_lines
        self._loader = loader
        self._index = loader.index
        self._bodies: dict[int, cst.BaseSuite] = {}
        self._functions: dict[cst.CSTNode, cst.FunctionDef] = {}
        self._fragments: list[_Fragment] = []

    def get_statements(self) -> Sequence[cst.BaseStatement]:
        """Return the top-level statements. Use `get_function_body` to read a function among them."""
        return self._skeleton.tree.body

    def get_function_body(self, function: cst.FunctionDef) -> cst.BaseSuite:
        match function.body:
            case cst.IndentedBlock(
                body=[cst.SimpleStatementLine(body=[cst.Expr(value=cst.Name(value=name))])]
            ):
                if name.startswith(_PLACEHOLDER):
                    body = self._parse_body(int(name.removeprefix(_PLACEHOLDER)))
                    self._functions[body] = function
                    return body
        return function.body

    def get_assigned_attributes(self, function: cst.FunctionDef | cst.Lambda) -> Sequence[str]:
        """Return the attributes that the method `function` assigns or modifies, without parsing it."""
        scope = self._scope_names.get(function)
        return self._index.get_assigned_attributes(self.file, scope) if scope else []

    def defines(self, name: str) -> bool:
        """Return whether the top level binds `name` other than by an import."""
        return self._index.has_definition(self.file, name)

    def get_span(self, node: cst.CSTNode) -> Span:
        fragment = self._find_fragment(node)
        start, end = fragment.positions[node].start, fragment.positions[node].end
        first, last = fragment.line_ranges[end.line - 1]
        is_placeholder = (first, last) in self._index.get_body_ranges(
            self.file
        ) and fragment is self._skeleton
        end_column = len(self._lines[last - 1]) if is_placeholder else end.column
        return self.file.text.create_span(
            fragment.line_ranges[start.line - 1][0], start.column, last, end_column
        )

    def iterate_ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """Yield the ancestors of `node`, from its parent to the module."""
        while not isinstance(node, cst.Module):
            node = self._functions.get(node) or self._find_fragment(node).parents[node]
            yield node

    def get_code(self, node: cst.CSTNode) -> str:
        code = _PRINTER.code_for_node(node)
        if _PLACEHOLDER not in code:
            return code
        restored = node.visit(_BodyRestorer(self))
        assert isinstance(restored, cst.CSTNode)
        return _PRINTER.code_for_node(restored)

    def is_entry_point(self, function: cst.FunctionDef | None) -> bool:
        """Return whether analysis from `function` could report anything. `None` is the top level."""
        scope = "" if function is None else self._scope_names.get(function)
        return scope is None or self._index.is_entry_point(self.file, scope)

    @property
    def is_script(self) -> bool:
        """Whether the top level can reach an acceptance test or an imputation."""
        return self._index.is_script(self.file)

    def get_exceeded_limit(self, function: cst.FunctionDef | cst.Lambda, caller: SourceModule) -> int | None:
        """Return the limit on reachable functions that bars following `function` from `caller`, if any."""
        return self._index.get_exceeded_limit(caller.file, self.file, self._scope_names.get(function, ""))

    def resolve_import(self, name: str, level: int) -> SourceModule | None:
        """Return the project's module `name`, or `None` if it is third-party or cannot be read."""
        file = self.file.resolve_import(name, level)
        if file is None:
            return None
        self.imported.add(file)
        return self._loader.get_module(file) if self._index.get_error(file) is None else None

    def _find_fragment(self, node: cst.CSTNode) -> _Fragment:
        fragment = next(
            (fragment for fragment in reversed(self._fragments) if node in fragment.parents), None
        )
        if fragment is None:
            raise LookupError(f"this {type(node).__name__} is not part of {self.path}")
        return fragment

    @cached_property
    def _skeleton(self) -> _Fragment:
        lines: list[str] = []
        line_ranges: list[tuple[int, int]] = []

        def copy_lines(stop: int) -> None:
            start = line_ranges[-1][1] + 1 if line_ranges else 1
            lines.extend(self._lines[start - 1 : stop - 1])
            line_ranges.extend((line, line) for line in range(start, stop))

        for index, (first, last) in enumerate(self._index.get_body_ranges(self.file)):
            copy_lines(first)
            indentation = _INDENTATION.match(self._lines[first - 1])
            lines.append(f"{indentation[0] if indentation else ''}{_PLACEHOLDER}{index}")
            line_ranges.append((first, last))
        copy_lines(len(self._lines) + 1)
        return self._parse_fragment(lines, line_ranges)

    def _parse_body(self, index: int) -> cst.BaseSuite:
        if index not in self._bodies:
            first, last = self._index.get_body_ranges(self.file)[index]
            line_ranges = [(line, line) for line in (first, *range(first, last + 1))]
            wrapper = self._parse_fragment(
                ["def _():", *self._lines[first - 1 : last]], line_ranges
            ).tree.body[0]
            self._bodies[index] = cst.ensure_type(wrapper, cst.FunctionDef).body
        return self._bodies[index]

    def _parse_fragment(self, lines: list[str], line_ranges: list[tuple[int, int]]) -> _Fragment:
        self._fragments.append(_Fragment(self.file.text, lines, line_ranges))
        return self._fragments[-1]

    @cached_property
    def _scope_names(self) -> dict[cst.CSTNode, str]:
        """The scope name of each function, class and method in the index."""
        names: dict[cst.CSTNode, str] = {}
        for definition in _find_definitions(self._skeleton.tree):
            members = _find_definitions(definition) if isinstance(definition, cst.ClassDef) else ()
            names[definition] = definition.name.value
            names |= {member: f"{definition.name.value}.{member.name.value}" for member in members}
        return names


def _find_definitions(parent: cst.CSTNode) -> Iterator[cst.FunctionDef | cst.ClassDef]:
    for child in iterate_children(parent):
        if isinstance(child, cst.FunctionDef | cst.ClassDef):
            yield child
        elif not isinstance(child, cst.SimpleStatementLine | cst.BaseExpression):
            yield from _find_definitions(child)


class _BodyRestorer(cst.CSTTransformer):
    def __init__(self, module: SourceModule) -> None:
        self._module = module

    def leave_FunctionDef(
        self, original_node: cst.FunctionDef, updated_node: cst.FunctionDef
    ) -> cst.FunctionDef:
        return updated_node.with_changes(body=self._module.get_function_body(original_node))


class ModuleLoader:
    """Creates and retains one `SourceModule` for each file."""

    def __init__(self, index: ModuleIndex) -> None:
        self.index = index
        self._modules: dict[SourceFile, SourceModule] = {}

    def get_module(self, file: SourceFile) -> SourceModule:
        if file not in self._modules:
            self._modules[file] = SourceModule(file, self)
        return self._modules[file]

    def find_imported_files(self, file: SourceFile) -> set[SourceFile]:
        """Return `file` and the files that its analysis has depended on so far, transitively."""
        reached, pending = {file}, [file]
        while pending:
            new_files = self.get_module(pending.pop()).imported - reached
            reached |= new_files
            pending += new_files
        return reached
