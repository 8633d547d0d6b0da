"""Summarizes each function of a file: the names that it reads and the effects that its syntax shows."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from auditor.prefilter.effects import Effect
from auditor.prefilter.name_usage import Definition, NameUsage, collect_usage
from auditor.source.errors import SourceError
from auditor.source.parsing import parse_code
from auditor.source.text import SourceText

# A scope is named `function`, `Class`, `Class.method`, `=variable`, `Class.=variable`, or by a constant.
TOP_LEVEL = ""
# The top-level statements other than plain assignments, which may modify any global variable.
SIDE_EFFECTS = "="
EMPTY_SCOPE = "=="
# On a list, dict or set display, these do not call a method of the project.
_CONTAINER_METHODS = ("add", "append", "copy", "extend", "get", "insert", "items", "keys", "pop", "update")


class ScopeSummary(NamedTuple):
    """The `NameUsage` of a scope. A class excludes its members, and a function includes nested functions."""

    callees: Sequence[str]
    names: Sequence[str]
    attributes: Sequence[str]
    strings: Sequence[str]
    assigned: Sequence[str]
    effects: int
    # The first and last line of each of its statements, or of its definition.
    line_ranges: Sequence[Sequence[int]]


class Import(NamedTuple):
    module: str
    level: int
    member: str | None


class ModuleSummary(NamedTuple):
    scopes: dict[str, ScopeSummary]
    # The methods and `=variables` of each class.
    methods: dict[str, list[str]]
    variables: list[str]
    # The top-level functions and classes that have a decorator.
    decorated: list[str]
    # By the name that is bound, which is `*` for a star import.
    imports: dict[str, list[Import]]
    # The first and last line of each function body that shares no line with other code.
    bodies: list[tuple[int, int]]

    @classmethod
    def from_json(cls, value: Any) -> ModuleSummary:
        scopes, methods, variables, decorated, imports, bodies = value
        return cls(
            {name: ScopeSummary(*scope) for name, scope in scopes.items()},
            methods,
            variables,
            decorated,
            {name: [Import(*entry) for entry in entries] for name, entries in imports.items()},
            [(first, last) for first, last in bodies],
        )


def summarize_module(text: SourceText) -> ModuleSummary:
    try:
        tree = parse_code(text.code)
    except SyntaxError as error:
        location = text.describe_line(error.lineno or 1)
        raise SourceError(f"cannot be parsed at {location}: {error.msg}") from error
    return _Summarizer(text.code).summarize(tree)


def get_variable_scope(name: str) -> str:
    """Return the name of the scope that contains the plain assignments to the global variable `name`."""
    return f"={name}"


class _Summarizer:
    def __init__(self, code: str) -> None:
        self._lines = code.split("\n")
        self._finds_subclasses = "__init_subclass__" in code or "__subclasses__" in code
        self._usages: defaultdict[str, NameUsage] = defaultdict(NameUsage, {TOP_LEVEL: NameUsage()})
        self._line_ranges: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self._methods: dict[str, list[str]] = {}
        self._imports: defaultdict[str, list[Import]] = defaultdict(list)
        self._variables: set[str] = set()
        self._bodies: list[tuple[int, int]] = []

    def summarize(self, tree: ast.Module) -> ModuleSummary:
        definitions: list[Definition] = []
        for statement in tree.body:
            usage = collect_usage([statement], enter_definitions=False)
            is_plain = _is_plain_assignment(statement)
            for scope in (TOP_LEVEL, *(map(get_variable_scope, usage.bound) if is_plain else [SIDE_EFFECTS])):
                self._add_usage(scope, usage, _filter_executable([statement]))
            self._variables |= usage.bound
            definitions += usage.definitions
        for definition in definitions:
            if isinstance(definition, ast.ClassDef):
                self._add_class(definition)
            else:
                self._add_function(definition, definition.name)
        for definition in definitions:
            self._add_registrations(definition)
        scopes = {name: self._build_scope_summary(name) for name in self._usages}
        imports, bodies = dict(self._imports), sorted(self._bodies)
        decorated = [definition.name for definition in definitions if definition.decorator_list]
        return ModuleSummary(scopes, self._methods, sorted(self._variables), decorated, imports, bodies)

    def _build_scope_summary(self, name: str) -> ScopeSummary:
        usage = self._usages[name]
        effects = usage.effects
        if effects & Effect.BUILDS_IDENTIFIER and effects & Effect.GETATTR_BY_STRING:
            effects |= Effect.GETATTR_ANY
        callees, names, attributes, strings, assigned = map(
            _intern_names,
            (usage.callees - usage.names, usage.names, usage.attributes, usage.strings, usage.assigned),
        )
        return ScopeSummary(callees, names, attributes, strings, assigned, effects, self._line_ranges[name])

    def _add_registrations(self, definition: Definition) -> None:
        """Make `definition` reachable from the registry that a decorator or base class may add it to."""
        decorators = collect_usage(definition.decorator_list)
        roots = {name.partition(".")[0] for name in decorators.names | decorators.callees}
        if any(root in self._usages or root in self._variables for root in roots):
            self._usages[TOP_LEVEL].names.add(definition.name)
            self._usages[SIDE_EFFECTS].names.add(definition.name)
        if self._finds_subclasses and isinstance(definition, ast.ClassDef):
            for base in collect_usage(definition.bases).names & self._methods.keys():
                self._usages[base].names.add(definition.name)
                self._usages[SIDE_EFFECTS].names.add(definition.name)

    def _add_class(self, node: ast.ClassDef) -> None:
        members = self._methods.setdefault(node.name, [])
        header = collect_usage([*node.bases, *node.keywords, *node.decorator_list])
        self._add_usage(node.name, header, [])
        for statement in node.body:
            usage = collect_usage([statement], enter_definitions=False)
            # A class body refers to earlier members by their bare names: `step = _metropolis`.
            names = {name.partition(".")[0] for name in usage.names | usage.callees}
            usage.attributes.update(name for name in names if name in members or f"={name}" in members)
            variables = list(map(get_variable_scope, usage.bound)) if _is_plain_assignment(statement) else []
            members += variables
            for scope in [f"{node.name}.{variable}" for variable in variables] or [node.name]:
                self._add_usage(scope, usage, _filter_executable([statement]))
            for definition in usage.definitions:
                if isinstance(definition, ast.ClassDef):
                    self._add_usage(node.name, collect_usage([definition]), [definition])
                else:
                    members.append(definition.name)
                    self._add_function(definition, f"{node.name}.{definition.name}")

    def _add_function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, scope: str) -> None:
        arguments = node.args
        usage = collect_usage(node.body)
        parameters = {item.arg for item in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)}
        usage.callees -= {f"{name}.{method}" for name in usage.containers for method in _CONTAINER_METHODS}
        usage.callees, usage.names = (
            _strip_roots(names, parameters) for names in (usage.callees, usage.names)
        )
        self._add_usage(scope, usage, [node])
        if header := [*node.decorator_list, *arguments.defaults, *arguments.kw_defaults]:
            self._add_usage(scope, collect_usage(header), [])
        self._add_body_range(node)

    def _add_usage(self, scope: str, usage: NameUsage, statements: Iterable[ast.stmt]) -> None:
        self._usages[scope].merge(usage)
        self._line_ranges[scope] += [(_get_first_line(node), node.end_lineno or 0) for node in statements]
        for node in usage.imports:
            self._add_import(node)

    def _add_body_range(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        statement = node.body[0]
        first = _get_first_line(statement)
        line, last = self._lines[first - 1], node.end_lineno or first
        is_decorated = first < statement.lineno
        starts_line = (
            line.lstrip().startswith("@") if is_decorated else line[: statement.col_offset].isspace()
        )
        if starts_line and not any(self._lines[index].endswith("\\") for index in (first - 2, last - 1)):
            self._bodies.append((first, last))

    def _add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            root = alias.name.partition(".")[0]
            if isinstance(node, ast.ImportFrom):
                entry = Import(node.module or "", node.level, alias.name)
            else:
                entry = Import(alias.name if alias.asname else root, 0, None)
            if entry not in (entries := self._imports[alias.asname or root]):
                entries.append(entry)


def _strip_roots(names: set[str], parameters: set[str]) -> set[str]:
    """Remove `parameters`, which shadow global names, from the start of the dotted `names`."""
    stripped = {
        name[len(root) :] if (root := name.partition(".")[0]) in parameters else name for name in names
    }
    return stripped - {""}


def _intern_names(names: set[str]) -> tuple[str, ...]:
    """Intern `names`, because the summaries of a large tree are all in memory and repeat the same names."""
    return tuple(map(sys.intern, sorted(names))) if names else ()


def _get_first_line(statement: ast.stmt) -> int:
    decorators = getattr(statement, "decorator_list", None)
    return int(decorators[0].lineno) if decorators else statement.lineno


def _filter_executable(statements: list[ast.stmt]) -> list[ast.stmt]:
    declarations = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
    return [statement for statement in statements if not isinstance(statement, declarations)]


def _is_plain_assignment(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        return all(isinstance(target, ast.Name) for target in statement.targets)
    return isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
