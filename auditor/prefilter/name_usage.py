"""Collects the names and the syntactic patterns that some code uses, from the standard `ast`."""

import ast
import re
from collections.abc import Callable, Iterable
from typing import Any

from auditor.catalog.library_names import CHOICE_DRAWS
from auditor.prefilter import patterns
from auditor.prefilter.effects import MISSINGNESS_TESTS, Effect

type Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_CALL_IN_STRING = re.compile(r"\b(\w+)\(")
_SPECIAL_CALLEES = patterns.MASKED_WRITES | CHOICE_DRAWS | patterns.METHOD_NAME_CONSUMERS
# A class that is only an operand of these is not instantiated.
_TYPE_TESTS = frozenset({"isinstance", "issubclass"})
_CONTAINER_DISPLAYS = frozenset({ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp})
_UNEVALUATED_FIELDS = frozenset({"ctx", "op", "ops", "annotation", "returns", "type_comment", "type_params"})


class NameUsage:
    def __init__(self) -> None:
        # Dotted names that are called, such as `np.random.normal`. `f().a.b()` gives `.a.b`.
        self.callees: set[str] = set()
        # Dotted names that are read as values, and so may be called elsewhere.
        self.names: set[str] = set()
        # Attributes that are named by a string, as in `getattr(rng, "uniform")`.
        self.attributes: set[str] = set()
        # String literals that are identifiers, which a dynamic `getattr` could use.
        self.strings: set[str] = set()
        # Attributes that are assigned or modified by a subscript assignment.
        self.assigned: set[str] = set()
        # Variables that are assigned, nested functions, and names that are declared `global`.
        self.bound: set[str] = set()
        self.nested_names: set[str] = set()
        self.global_names: set[str] = set()
        # Variables that are assigned a list, dict or set display.
        self.containers: set[str] = set()
        # The `Effect` flags that syntax alone shows.
        self.effects = 0
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self.definitions: list[Definition] = []

    def merge(self, other: NameUsage) -> None:
        self.callees |= other.callees
        self.names |= other.names
        self.attributes |= other.attributes
        self.strings |= other.strings
        self.assigned |= other.assigned
        self.effects |= other.effects


def collect_usage(nodes: Iterable[ast.AST | None], *, enter_definitions: bool = True) -> NameUsage:
    """Return the usage of `nodes`. Unless `enter_definitions` is set, definitions are listed and skipped."""
    return _UsageCollector(enter_definitions).collect(list(nodes))


class _UsageCollector:
    def __init__(self, enter_definitions: bool) -> None:
        self._usage = NameUsage()
        self._enter_definitions = enter_definitions
        self._loop_variables: set[str] = set()
        # Comparisons whose value only selects a branch, and so is not a mask over rows.
        self._branch_conditions: set[ast.expr] = set()

    def collect(self, pending: list[Any]) -> NameUsage:
        """Visit `pending` iteratively. This loop dominates the time to summarize a file."""
        usage, names = self._usage, self._usage.names
        while pending:
            node = pending.pop()
            node_type = type(node)
            if node_type is ast.Name:
                (names if type(node.ctx) is ast.Load else usage.bound).add(node.id)
            elif node_type is ast.Constant:
                if type(node.value) is str:
                    self._visit_string(node.value)
            elif node_type is ast.Attribute:
                if type(node.ctx) is ast.Store:
                    usage.assigned.add(node.attr)
                names.add(_build_dotted_name(node, pending))
            elif node_type is ast.Call:
                function = node.func
                if type(function) is ast.Name:
                    name = function.id
                    usage.callees.add(name)
                elif type(function) is ast.Attribute:
                    name = function.attr
                    usage.callees.add(_build_dotted_name(function, pending))
                else:
                    name = ""
                    pending.append(function)
                if name in _SPECIAL_CALLEES:
                    self._visit_call(node, name)
                pending += node.args[:1] if name in _TYPE_TESTS else node.args
                for keyword in node.keywords:
                    pending.append(keyword.value)
            elif node_type in _CHILD_FIELDS:
                visit = _VISITORS.get(node_type)
                if visit is None or not visit(self, node):
                    for field in _CHILD_FIELDS[node_type]:
                        child = getattr(node, field)
                        if type(child) is list:
                            pending += child
                        elif child is not None:
                            pending.append(child)
        return usage

    def _visit_string(self, value: str) -> None:
        if value.isidentifier():
            self._usage.strings.add(value)
        elif "(" in value:  # Code in a string, as in `frame.query("x.isna()")`.
            callees = _CALL_IN_STRING.findall(value)
            self._usage.callees.update(callees)
            self._usage.strings.update(callees)
            self._usage.attributes.update(MISSINGNESS_TESTS.intersection(callees))

    def _visit_call(self, node: ast.Call, name: str) -> None:
        usage = self._usage
        if name in patterns.MASKED_WRITES:
            self._visit_written_values(*node.args, *(keyword.value for keyword in node.keywords))
        elif name in CHOICE_DRAWS:
            usage.effects |= patterns.classify_choice(node)
        elif name in patterns.METHOD_NAME_CONSUMERS:
            usage.attributes.update(filter(None, map(patterns.get_string, node.args)))
            if name == "getattr" and len(node.args) > 1 and not patterns.get_string(node.args[1]):
                is_stored = isinstance(node.args[1], ast.Name | ast.Attribute | ast.Subscript)
                usage.effects |= Effect.GETATTR_BY_STRING if is_stored else Effect.GETATTR_ANY

    def _visit_written_values(self, *values: ast.expr) -> None:
        if any(map(patterns.is_missing_marker, values)):
            self._usage.effects |= Effect.MARKER_WRITE
        if any(map(patterns.is_none, values)):
            self._usage.effects |= Effect.NONE_WRITE

    # A visitor below returns true if the node's children must be skipped.

    def visit_expression_statement(self, node: ast.Expr) -> bool:
        return type(node.value) is ast.Constant

    def visit_definition(self, node: Definition) -> bool:
        if not self._enter_definitions:
            self._usage.definitions.append(node)
        else:
            self._usage.nested_names.add(node.name)
            self._usage.effects |= Effect.DEFINES_CLOSURE
        return not self._enter_definitions

    def visit_global(self, node: ast.Global) -> None:
        self._usage.global_names.update(node.names)

    def visit_import(self, node: ast.Import | ast.ImportFrom) -> bool:
        self._usage.imports.append(node)
        return True

    def visit_branch(self, node: ast.If | ast.While | ast.Assert | ast.IfExp) -> None:
        self._branch_conditions.add(node.test)
        if type(node) is ast.IfExp and not patterns.is_none_test(node.test):
            self._visit_written_values(node.body, node.orelse)

    def visit_boolean_operation(self, node: ast.BoolOp) -> None:
        self._branch_conditions.update(node.values)

    def visit_assignment(self, node: ast.Assign) -> None:
        target = node.targets[0]
        if type(target) is ast.Subscript:
            self._visit_written_values(node.value)
        elif type(target) is ast.Name and type(node.value) in _CONTAINER_DISPLAYS:
            self._usage.containers.add(target.id)

    def visit_lambda(self, node: ast.Lambda) -> None:
        self._usage.effects |= Effect.DEFINES_CLOSURE

    def visit_loop(self, node: ast.For) -> None:
        self._loop_variables.update(patterns.find_names(node.target))

    def visit_comprehension(self, node: ast.ListComp) -> None:
        for generator in node.generators:
            self._loop_variables.update(patterns.find_names(generator.target))

    def visit_subscript(self, node: ast.Subscript) -> None:
        if type(node.ctx) is ast.Store:
            self._usage.effects |= Effect.ITEM_WRITE
            parts = ast.walk(node.value)
            self._usage.assigned.update(part.attr for part in parts if type(part) is ast.Attribute)

    def visit_comparison(self, node: ast.Compare) -> None:
        is_condition = node in self._branch_conditions
        self._usage.effects |= patterns.classify_comparison(node, self._loop_variables, is_condition)

    def visit_string_operation(self, node: ast.JoinedStr | ast.BinOp) -> None:
        for part in node.values if isinstance(node, ast.JoinedStr) else (node.left, node.right):
            if type(part) is ast.Constant and patterns.get_string(part).rstrip("%s").isidentifier():
                self._usage.effects |= Effect.BUILDS_IDENTIFIER


def _build_dotted_name(attribute: ast.Attribute, pending: list[Any]) -> str:
    """Return the dotted name of `attribute`. If its root is not a name, add the root to `pending`."""
    name, owner = attribute.attr, attribute.value
    while type(owner) is ast.Attribute:
        name, owner = f"{owner.attr}.{name}", owner.value
    if type(owner) is ast.Name:
        return f"{owner.id}.{name}"
    pending.append(owner)
    return f".{name}"


_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_VISITORS: dict[type, Callable[[_UsageCollector, Any], bool | None]] = {
    ast.Expr: _UsageCollector.visit_expression_statement,
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), _UsageCollector.visit_definition),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _UsageCollector.visit_import),
    **dict.fromkeys((ast.If, ast.While, ast.Assert, ast.IfExp), _UsageCollector.visit_branch),
    ast.Global: _UsageCollector.visit_global,
    ast.Lambda: _UsageCollector.visit_lambda,
    ast.BoolOp: _UsageCollector.visit_boolean_operation,
    ast.Assign: _UsageCollector.visit_assignment,
    ast.For: _UsageCollector.visit_loop,
    **dict.fromkeys(_COMPREHENSIONS, _UsageCollector.visit_comprehension),
    ast.Subscript: _UsageCollector.visit_subscript,
    ast.Compare: _UsageCollector.visit_comparison,
    **dict.fromkeys((ast.JoinedStr, ast.BinOp), _UsageCollector.visit_string_operation),
}
_CHILD_FIELDS = {
    node_type: tuple(field for field in node_type._fields if field not in _UNEVALUATED_FIELDS)
    for node_type in vars(ast).values()
    if isinstance(node_type, type) and issubclass(node_type, ast.AST)
}
