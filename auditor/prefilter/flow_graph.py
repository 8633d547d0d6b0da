"""Builds the flow-insensitive data flow graph of one scope, from the standard `ast`.

A local variable is a vertex named by its identifier. Attributes, global variables and function results
are shared by all scopes, as vertices named by a dot and their last name. A reference to a function stands for
its result, so callbacks and registries need no special treatment.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from auditor.catalog.library_names import CHOICE_DRAWS
from auditor.prefilter import patterns, taint
from auditor.prefilter.call_graph import IMPLICIT_METHODS, CallGraph, CallNode
from auditor.prefilter.effects import Effect, get_effects
from auditor.prefilter.name_resolution import Reference
from auditor.prefilter.name_usage import collect_usage
from auditor.prefilter.taint import Taint, Transfer
from auditor.source.parsing import try_parse_code

type Vertex = str | int
# The `Argument.key` and the vertices of each argument of a call.
type Arguments = list[tuple[int | str | None, list[Vertex]]]
type Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# The vertex that a dynamic `getattr` reads.
ANY_ATTRIBUTE = ".*"
# These return one value for a whole object, which is not a mask of rows.
_SCALAR_METHODS = frozenset({"__bool__", "__contains__", "__len__"})


class Argument(NamedTuple):
    """An argument of a call that may enter the project's own code."""

    callees: Sequence[CallNode]
    # The name of the method, if the callee is an attribute of an object whose class is unknown.
    # With neither `callees` nor `method`, the callee is a computed value.
    method: str | None
    # A position, a keyword, `RECEIVER`, or `None` for `*args` and `**kwargs`.
    key: int | str | None


RECEIVER = "<receiver>"


@dataclass
class FlowGraph:
    sources: dict[Vertex, int] = field(default_factory=dict)
    # An edge without a `Transfer` passes every kind of value unchanged.
    edges: defaultdict[Vertex, list[tuple[Vertex, Transfer | None]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # The kinds of value that make a site, or that can no longer be followed, at each vertex.
    sinks: defaultdict[Vertex, int] = field(default_factory=lambda: defaultdict(int))
    arguments: defaultdict[Vertex, list[Argument]] = field(default_factory=lambda: defaultdict(list))
    positional_parameters: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    closure_parameters: list[str] = field(default_factory=list)


def build_flow_graph(calls: CallGraph, node: CallNode) -> FlowGraph:
    builder = _FlowGraphBuilder(calls, node)
    lines = node.file.text.code_lines
    try:
        for first, last in node.summary.line_ranges:
            code = "\n".join(lines[first - 1 : last])
            tree = try_parse_code(f"if 1:\n{code}" if code[0] in " \t" else code)
            if tree is None:
                return _build_unknown_graph()
            builder.add_statements(tree.body)
    except RecursionError:
        return _build_unknown_graph()
    return builder.graph


def _build_unknown_graph() -> FlowGraph:
    """Return a graph that counts as a site, for code that cannot be analyzed."""
    return FlowGraph(sources={0: Taint.MASK}, sinks=defaultdict(int, {0: Taint.MASK}))


class _FlowGraphBuilder:
    def __init__(self, calls: CallGraph, node: CallNode) -> None:
        self.graph = FlowGraph()
        self._calls = calls
        self._node = node
        self._has_draw = bool(node.edges.effects & Effect.DRAW)
        self._temporaries = count()
        self._locals: set[str] = set()
        self._loop_variables: set[str] = set()
        # Variables that may refer to an object which the caller also holds.
        self._aliases: set[str] = set()
        self._nested_parameters: dict[str, list[str]] = {}
        self._result: Vertex | None = None
        self._mutated: list[tuple[str, list[Vertex]]] = []
        self._is_in_assertion = False
        self._computed_write_count = 0

    def add_statements(self, statements: list[ast.stmt]) -> None:
        self._visit_all(statements)
        for name, values in self._mutated:
            if name in self._aliases:
                self._add_sink(values, Taint.MASK | Taint.THRESHOLD)

    # Graph construction

    def _add_edges(self, values: Iterable[Vertex], target: Vertex, transfer: Transfer | None = None) -> None:
        for value in values:
            self.graph.edges[value].append((target, transfer))

    def _add_sink(self, values: Iterable[Vertex], kinds: int) -> None:
        for value in values:
            self.graph.sinks[value] |= kinds

    def _add_source(self, effects: int) -> list[Vertex]:
        if not (kinds := taint.get_source_taint(effects)):
            return []
        vertex = next(self._temporaries)
        self.graph.sources[vertex] = kinds
        return [vertex]

    def _transform_values(self, values: list[Vertex], transfer: Transfer) -> list[Vertex]:
        if not values:
            return []
        vertex = next(self._temporaries)
        self._add_edges(values, vertex, transfer)
        return [vertex]

    def _get_variable(self, name: str) -> str:
        return name if name in self._locals else f".{name}"

    # Each visitor returns the vertices whose values may flow into the value of its node.

    def _visit_node(self, node: Any) -> list[Vertex]:
        visitor = _VISITORS.get(type(node))
        return visitor(self, node) if visitor else self._visit_all(ast.iter_child_nodes(node))

    def _visit_all(self, nodes: Iterable[ast.AST | None]) -> list[Vertex]:
        return [vertex for node in nodes if node is not None for vertex in self._visit_node(node)]

    def _visit_condition(self, node: ast.expr) -> list[Vertex]:
        return (
            self.visit_comparison(node, is_condition=True)
            if type(node) is ast.Compare
            else self._visit_node(node)
        )

    def visit_function(self, node: Function) -> list[Vertex]:
        arguments, is_outermost = node.args, self._result is None and self._node.is_function
        if self._result is None and not isinstance(node, ast.Lambda) and self._is_separate_scope(node.name):
            return []
        positional = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
        others = (arguments.vararg, *arguments.kwonlyargs, arguments.kwarg)
        parameters = [*positional, *(argument.arg for argument in others if argument)]
        defaults = self._visit_all([*arguments.defaults, *arguments.kw_defaults])
        self._locals.update(parameters)
        self._aliases.update(positional, (argument.arg for argument in arguments.kwonlyargs))
        for parameter in parameters if defaults else ():
            if parameter not in positional[: len(positional) - len(arguments.defaults)]:
                self._add_edges(defaults, parameter)
        self.graph.closure_parameters += (
            [] if is_outermost and not isinstance(node, ast.Lambda) else parameters
        )
        if isinstance(node, ast.Lambda):
            return self._visit_node(node.body)
        result = f".{node.name}" if self._result is None else node.name
        if is_outermost:
            self.graph.positional_parameters = positional
            self.graph.parameters += parameters
            self._locals |= _find_local_names(node)
        else:
            self._nested_parameters[node.name] = parameters
        if node.name in IMPLICIT_METHODS - _SCALAR_METHODS:  # Its callers do not name it.
            self._add_sink([result], Taint.MASK | Taint.THRESHOLD)
        for decorator in node.decorator_list:
            function = decorator.func if type(decorator) is ast.Call else decorator
            values, callees, _ = self._resolve_callee(function)
            self._add_edges(values if callees else (), result)
            self.graph.arguments[result] += [Argument(callees, None, None)] if callees else []
        outer_result, self._result = self._result, result
        self._visit_all(node.body)
        self._result = outer_result
        return []

    def _is_separate_scope(self, name: str) -> bool:
        """Return whether the function `name`, which is defined in this scope, has its own node."""
        return not self._node.is_function and (self._node.methods is None or name in self._node.methods)

    def visit_return(self, node: ast.Return | ast.Yield | ast.YieldFrom) -> list[Vertex]:
        values = self._visit_all([node.value])
        self._add_edges(values, self._result or "")
        return []

    def visit_assignment(
        self, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr
    ) -> list[Vertex]:
        if node.value is None:
            return []
        values = self._visit_node(node.value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if type(target) is ast.Subscript and patterns.is_missing_marker(node.value):
                self._mark_rows_missing(target.slice)
            else:
                self._assign_target(target, values, is_computed=patterns.is_computed(node.value))
            if type(target) is ast.Name and isinstance(node.value, ast.Name | ast.Attribute | ast.Subscript):
                self._aliases.add(target.id)
        return values

    def _mark_rows_missing(self, index: ast.expr) -> None:
        """Treat the variables in `index` as a mask of missing values, which a later write may fill."""
        self._visit_node(index)
        for part in index.elts if type(index) is ast.Tuple else [index]:
            match part.operand if type(part) is ast.UnaryOp else part:
                case ast.Name(id=name) if name not in self._loop_variables:
                    self.graph.sources[self._get_variable(name)] = Taint.INDEX
                case ast.Attribute(attr=name):
                    self.graph.sources[f".{name}"] = Taint.INDEX

    def _assign_target(self, target: ast.expr, values: list[Vertex], *, is_computed: bool = True) -> None:
        match target:
            case ast.Name():
                self._add_edges(values, self._get_variable(target.id))
            case ast.Attribute():
                self._add_edges(values, f".{target.attr}")
                self._write_record(target.value)
            case ast.Subscript():
                self._add_sink(
                    self._visit_node(target.slice), Taint.SELECTORS if is_computed else Taint.STRONG
                )
                self._write_record(target.value)
                self._computed_write_count += is_computed
                self._store_into(target.value, values)
            case ast.Starred():
                self._assign_target(target.value, values)
            case ast.Tuple() | ast.List():
                for element in target.elts:
                    self._assign_target(element, values)

    def _write_record(self, owner: ast.expr) -> None:
        """A write to a record, in a loop over those that a mask selected, is a masked write."""
        values = self._visit_node(owner)
        if type(owner) is ast.Name and owner.id in self._loop_variables:
            self._add_sink(values, Taint.INDICES)

    def _store_into(self, container: ast.expr, values: list[Vertex]) -> None:
        while True:
            match container:
                case ast.Subscript(value=owner) | ast.Attribute(value=owner, attr="loc" | "iloc" | "at"):
                    container = owner
                case ast.Attribute(attr=name):
                    return self._add_edges(values, f".{name}")
                case ast.Name(id=name):
                    self._mutated.append((name, values))
                    return self._add_edges(values, self._get_variable(name))
                case _:
                    return self._add_sink(values, Taint.MASK | Taint.THRESHOLD)

    def visit_loop(self, node: ast.For | ast.AsyncFor) -> list[Vertex]:
        self._bind_loop_target(node.target, node.iter)
        self._visit_all([*node.body, *node.orelse])
        return []

    def _bind_loop_target(self, target: ast.expr, iterable: ast.expr) -> None:
        self._loop_variables.update(patterns.find_names(target))
        self._assign_target(target, self._visit_node(iterable))

    def visit_comprehension(self, node: ast.ListComp | ast.DictComp) -> list[Vertex]:
        filters = []
        for generator in node.generators:
            self._locals.update(patterns.find_names(generator.target))
            self._bind_loop_target(generator.target, generator.iter)
            filters += [vertex for test in generator.ifs for vertex in self._visit_condition(test)]
        elements = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        return [*self._visit_all(elements), *self._transform_values(filters, taint.TO_INDEX)]

    def visit_with_item(self, node: ast.withitem) -> list[Vertex]:
        values = self._visit_node(node.context_expr)
        if node.optional_vars:
            self._assign_target(node.optional_vars, values)
        return []

    def visit_conditional_expression(self, node: ast.IfExp) -> list[Vertex]:
        condition = self._visit_condition(node.test)
        if not (patterns.is_missing_marker(node.body) or patterns.is_missing_marker(node.orelse)):
            self._add_sink(condition, Taint.MASKS if self._has_draw else Taint.MASK)
        return self._visit_all([node.body, node.orelse])

    def visit_branch(self, node: ast.If | ast.While) -> list[Vertex]:
        condition, summary = self._visit_condition(node.test), self._node.summary
        write_count = self._computed_write_count
        self._visit_all([*node.body, *node.orelse])
        match node.body:
            case [*_, ast.Raise()]:  # Only the other branch continues.
                pass
            case [ast.Return(value=ast.Constant(value=bool()))] if not (
                summary.assigned or summary.effects & Effect.ITEM_WRITE
            ):  # In a predicate, the condition determines only the result.
                self._add_edges(condition, self._result or "", taint.KEEP_MASKS)
            case [*_, last]:
                has_write = self._computed_write_count > write_count
                may_skip_draw = self._has_draw and type(last) is ast.Continue
                self._add_sink(condition, Taint.MASKS if has_write or may_skip_draw else Taint.MASK)
        return []

    def visit_match(self, node: ast.Match) -> list[Vertex]:
        values = self._visit_node(node.subject)
        self._add_sink(values, Taint.MASK | Taint.THRESHOLD)
        return self._visit_all(node.cases)

    def visit_assertion(self, node: ast.Assert) -> list[Vertex]:
        self._is_in_assertion = True
        self._visit_condition(node.test)
        self._is_in_assertion = False
        return []

    def visit_boolean_operation(self, node: ast.BoolOp) -> list[Vertex]:
        return [vertex for value in node.values for vertex in self._visit_condition(value)]

    def visit_comparison(self, node: ast.Compare, *, is_condition: bool = False) -> list[Vertex]:
        operands = [node.left, *node.comparators]
        values = self._visit_all(operands)
        effects = patterns.classify_comparison(node, self._loop_variables, is_condition)
        if effects & Effect.ORDERING:
            return self._compare_values(values, sum(not patterns.is_literal(part) for part in operands))
        if isinstance(node.ops[0], ast.In | ast.NotIn):
            return self._transform_values(values, taint.TO_MASK)
        is_identity_test = isinstance(node.ops[0], ast.Is | ast.IsNot) and patterns.is_none_test(node)
        return [
            *self._add_source(effects),
            *self._transform_values([] if is_identity_test else values, taint.KEEP_MASKS),
        ]

    def _compare_values(self, values: list[Vertex], variable_count: int) -> list[Vertex]:
        """A draw that is compared with a variable is an acceptance test; with a literal, a random mask."""
        if variable_count > 1 and not self._is_in_assertion:
            self._add_sink(values, Taint.THRESHOLD)
        return self._transform_values(values, taint.THRESHOLD_TO_MASK)

    def visit_binary_operation(self, node: ast.BinOp) -> list[Vertex]:
        values = self._visit_all([node.left, node.right])
        if type(node.op) is ast.Mult:  # As in `mask * new + (1 - mask) * old`.
            self._add_sink(values, Taint.MASK)
        if isinstance(node.op, ast.Add | ast.Sub | ast.BitAnd | ast.BitOr | ast.BitXor):
            return values
        return [] if type(node.op) is ast.MatMult else self._transform_values(values, taint.KEEP_THRESHOLD)

    def visit_subscript(self, node: ast.Subscript) -> list[Vertex]:
        return [
            *self._visit_node(node.value),
            *self._transform_values(self._visit_node(node.slice), taint.TO_INDEX),
        ]

    def visit_constant(self, node: ast.Constant) -> list[Vertex]:
        if type(node.value) is str and "(" in node.value:
            usage = collect_usage([node])
            return self._add_source(get_effects(usage.attributes))
        return []

    def visit_expression_statement(self, node: ast.Expr) -> list[Vertex]:
        if type(node.value) is not ast.Constant:
            self._visit_node(node.value)
        return []

    def visit_reference(self, node: ast.Name | ast.Attribute) -> list[Vertex]:
        values, reference, owner = self._resolve_reference(node)
        if isinstance(node, ast.Attribute) and node.attr in taint.METADATA and not reference.scopes:
            return []
        return [*values, *owner]

    def _resolve_reference(self, node: ast.expr) -> tuple[list[Vertex], Reference, list[Vertex]]:
        """Return the vertices that the last name of `node` reads, its reference, and its owner's vertices."""
        root, attributes = node, list[str]()
        while isinstance(root, ast.Attribute):
            attributes.insert(0, root.attr)
            root = root.value
        name = root.id if type(root) is ast.Name and root.id not in self._locals else ""
        reference = self._calls.resolver.resolve_name(self._node.file, ".".join([name, *attributes]))
        base: list[Vertex]
        if name:
            short_names = {self._calls.get_node(*scope).short_name for scope in reference.scopes}
            has_variable = not short_names.isdisjoint(("", "<module>")) or not reference.is_library
            base = [
                f".{part}" for part in (short_names | {name, *attributes} if has_variable else short_names)
            ]
        else:
            base = [root.id] if type(root) is ast.Name else self._visit_node(root)
        values = self._add_source(reference.effects)
        if not reference.attributes:
            return [*values, *base], reference, []
        owner = [*base, *(f".{part}" for part in attributes[:-1])]
        return [*values, f".{attributes[-1]}"], reference, owner

    def _resolve_callee(self, function: ast.expr) -> tuple[list[Vertex], list[CallNode], list[Vertex]]:
        values, reference, owner = self._resolve_reference(function)
        return values, [self._calls.get_node(*scope) for scope in reference.scopes], owner

    def visit_call(self, node: ast.Call) -> list[Vertex]:
        function, name = node.func, patterns.get_last_name(node.func)
        results, reference, receiver = self._resolve_reference(function)
        arguments: Arguments = []
        is_position_known = True
        for position, argument in enumerate(node.args):
            is_position_known &= type(argument) is not ast.Starred
            arguments.append((position if is_position_known else None, self._visit_node(argument)))
        arguments += [(keyword.arg, self._visit_node(keyword.value)) for keyword in node.keywords]
        values = [vertex for _, vertices in arguments for vertex in vertices]

        method = name if reference.attributes else None
        callees = [] if method else [self._calls.get_node(*scope) for scope in reference.scopes]
        if callees or method:
            for key, vertices in (*arguments, (RECEIVER, receiver)):
                for vertex in vertices:
                    self.graph.arguments[vertex].append(Argument(callees, method, key))
        if name in self._nested_parameters and type(function) is ast.Name:
            for parameter in self._nested_parameters[name]:
                self._add_edges(values, parameter)
        elif not name or (type(function) is ast.Name and name in self._locals):
            self._pass_to_computed_callee(arguments)
            return [*results, *values]
        if callees and not reference.is_library and all(callee.is_function for callee in callees):
            return results
        if any(callee.methods is not None and "__init__" not in callee.methods for callee in callees):
            results += values  # The fields of a dataclass or a named tuple.
        return [*results, *self._apply_library_call(node, reference, receiver, arguments)]

    def _pass_to_computed_callee(self, arguments: Arguments) -> None:
        for key, vertices in arguments:
            for vertex in vertices:
                self.graph.arguments[vertex].append(Argument((), None, key))

    def _apply_library_call(
        self, node: ast.Call, reference: Reference, receiver: list[Vertex], arguments: Arguments
    ) -> list[Vertex]:
        values = [vertex for _, vertices in arguments for vertex in vertices]
        operands = [*receiver, *values]
        name, results = patterns.get_last_name(node.func), list[Vertex]()
        all_arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        if name in taint.MUTATORS and type(node.func) is ast.Attribute and not reference.is_library:
            self._store_into(node.func.value, values)
        if name in taint.HIGHER_ORDER:
            self._pass_to_computed_callee([(None, operands)])
        if name in patterns.METHOD_NAME_CONSUMERS:
            strings = [string for string in map(patterns.get_string, node.args) if string]
            results += [*self._add_source(get_effects(strings)), *(f".{string}" for string in strings)]
            results += [ANY_ATTRIBUTE] if name == "getattr" and not strings else []
        if name in CHOICE_DRAWS:
            results += self._add_source(patterns.classify_choice(node))

        if name in patterns.MASKED_WRITES and len(arguments) > reference.is_library:
            if any(map(patterns.is_missing_marker, all_arguments)):
                self._mark_rows_missing(all_arguments[0])
            elif name == "where":
                self._add_sink(arguments[0][1], Taint.SELECTORS)
            else:
                self._add_sink(operands, Taint.SELECTORS)
            return [vertex for _, vertices in arguments[1:] for vertex in vertices]
        if name in taint.INDEX_FUNCTIONS or name == "where":
            return self._transform_values(operands, taint.TO_INDEX)
        if name in taint.MEMBERSHIP_FUNCTIONS:
            return self._transform_values(operands, taint.TO_MASK)
        if reference.effects & Effect.ORDERING:
            return self._compare_values(operands, variable_count=2)
        has_axis = len(all_arguments) > (type(node.func) is ast.Name or not reference.attributes)
        if name in taint.METADATA or (name in taint.REDUCTIONS and not has_axis):
            return []
        if name in taint.ELEMENTWISE or name in taint.HIGHER_ORDER:
            return [*results, *operands]
        return [
            *results,
            *self._transform_values(operands if name in taint.MASK_FUNCTIONS else [], taint.KEEP_SELECTORS),
        ]


def _find_local_names(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    """Return the variables of `function` and of its nested functions."""
    usage = collect_usage(function.body)
    return (usage.bound | usage.nested_names) - usage.global_names


_VISITORS: dict[type, Any] = {
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda), _FlowGraphBuilder.visit_function),
    **dict.fromkeys((ast.Return, ast.Yield, ast.YieldFrom), _FlowGraphBuilder.visit_return),
    **dict.fromkeys(
        (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr), _FlowGraphBuilder.visit_assignment
    ),
    **dict.fromkeys((ast.For, ast.AsyncFor), _FlowGraphBuilder.visit_loop),
    **dict.fromkeys(
        (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), _FlowGraphBuilder.visit_comprehension
    ),
    **dict.fromkeys((ast.If, ast.While), _FlowGraphBuilder.visit_branch),
    ast.IfExp: _FlowGraphBuilder.visit_conditional_expression,
    **dict.fromkeys((ast.Name, ast.Attribute), _FlowGraphBuilder.visit_reference),
    ast.withitem: _FlowGraphBuilder.visit_with_item,
    ast.Match: _FlowGraphBuilder.visit_match,
    ast.Assert: _FlowGraphBuilder.visit_assertion,
    ast.BoolOp: _FlowGraphBuilder.visit_boolean_operation,
    ast.Compare: _FlowGraphBuilder.visit_comparison,
    ast.BinOp: _FlowGraphBuilder.visit_binary_operation,
    ast.Subscript: _FlowGraphBuilder.visit_subscript,
    ast.Constant: _FlowGraphBuilder.visit_constant,
    ast.Expr: _FlowGraphBuilder.visit_expression_statement,
    ast.Call: _FlowGraphBuilder.visit_call,
}
