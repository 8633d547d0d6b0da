"""Decides whether a draw or a mask can flow to an acceptance test or a masked write, across functions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from auditor.prefilter.call_graph import CallGraph, CallNode
from auditor.prefilter.effects import Effect, get_effects
from auditor.prefilter.flow_graph import (
    ANY_ATTRIBUTE,
    RECEIVER,
    Argument,
    FlowGraph,
    Vertex,
    build_flow_graph,
)
from auditor.prefilter.taint import Taint, get_source_taint
from auditor.source.project import SourceFile

# Code that removes values at random can find them again by `is None`, which is not a source of masks.
_RANDOM_BLANKING = Effect.DRAW | Effect.NONE_WRITE
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")


class FlowAnalysis:
    def __init__(self, calls: CallGraph) -> None:
        self._calls = calls
        self._graphs: dict[CallNode, FlowGraph] = {}

    def get_flow_graph(self, node: CallNode) -> FlowGraph:
        if node not in self._graphs:
            self._graphs[node] = build_flow_graph(self._calls, node)
        return self._graphs[node]

    def may_contain_site(self, nodes: Sequence[CallNode], *, is_script: bool = False) -> bool:
        """Return whether running the scopes `nodes` can perform an update or an imputation."""
        effects = collect_effects(nodes)
        if effects & Effect.SITES:
            return True
        if any(node.edges.effects & _RANDOM_BLANKING == _RANDOM_BLANKING for node in nodes):
            return True
        # A write through `x == code` imputes only if the written values come from a model.
        if is_script or effects & (Effect.DRAW | Effect.ROW_DRAW | Effect.FIT):
            return _Propagation(self, nodes, Taint.ALL).reaches_sink(Effect.SOURCES)
        return _Propagation(self, nodes, ~Taint.WEAK).reaches_sink(Effect.SOURCES & ~Effect.VALUE_TEST)


def collect_effects(nodes: Iterable[CallNode]) -> int:
    effects = 0
    for node in nodes:
        effects |= node.edges.effects
    return effects


class _Propagation:
    """A worklist algorithm over the flow graphs of `nodes`. It builds only the graphs that a value enters."""

    def __init__(self, analysis: FlowAnalysis, nodes: Sequence[CallNode], kinds: int) -> None:
        self._analysis = analysis
        self._nodes = dict.fromkeys(nodes)
        self._entry_file = nodes[0].file
        self._kinds = kinds
        self._strings: dict[SourceFile, set[str]] = {}
        self._computed_calls: set[tuple[int | str | None, int]] = set()
        self._taints: defaultdict[tuple[CallNode | None, Vertex], int] = defaultdict(int)
        self._pending: list[tuple[CallNode, Vertex, int]] = []

    def reaches_sink(self, source_effects: int) -> bool:
        for node in self._nodes:
            if node.edges.effects & source_effects:
                for vertex, kinds in self._analysis.get_flow_graph(node).sources.items():
                    self._add_taint(node, vertex, kinds)
                if self._drain_worklist():
                    return True
        for node in self._nodes:
            if node.edges.effects & (Effect.GETATTR_BY_STRING | Effect.GETATTR_ANY):
                effects = get_effects(self._get_strings(node.file))
                self._pending.append((node, ANY_ATTRIBUTE, get_source_taint(effects) & self._kinds))
                if effects & Effect.FILL or (effects & source_effects and self._drain_worklist()):
                    return True
                self._pending.clear()
        return False

    def _drain_worklist(self) -> bool:
        while self._pending:
            node, vertex, kinds = self._pending.pop()
            graph = self._analysis.get_flow_graph(node)
            if graph.sinks.get(vertex, 0) & kinds:
                return True
            for target, transfer in graph.edges.get(vertex, ()):
                result = kinds if transfer is None else sum({new for old, new in transfer if kinds & old})
                self._add_taint(node, target, result)
            for argument in graph.arguments.get(vertex, ()):
                self._pass_argument(argument, kinds)
        return False

    def _add_taint(self, node: CallNode, vertex: Vertex, kinds: int) -> None:
        is_shared = isinstance(vertex, str) and vertex.startswith(".")
        key = (None if is_shared else node, vertex)
        if not (added := kinds & self._kinds & ~self._taints[key]):
            return
        self._taints[key] |= added
        if not (is_shared and isinstance(vertex, str)):
            self._pending.append((node, vertex, added))
            return
        name = vertex[1:]
        for reader in self._nodes:
            if reader is node or _may_read(reader, name):
                self._pending.append((reader, vertex, added))
            effects = reader.edges.effects
            if (effects & Effect.GETATTR_ANY and reader.file in (node.file, self._entry_file)) or (
                effects & Effect.GETATTR_BY_STRING and name in self._get_strings(reader.file)
            ):
                self._pending.append((reader, ANY_ATTRIBUTE, added))

    def _pass_argument(self, argument: Argument, kinds: int) -> None:
        """Taint the parameters that may receive `argument`."""
        callees = [*argument.callees, *self._scopes_by_name.get(argument.method or ".", ())]
        is_computed = argument.method in self._stored_attributes or not (argument.callees or argument.method)
        is_computed |= any(not callee.is_function and callee.methods is None for callee in callees)
        is_computed &= bool(kinds & ~Taint.WEAK)
        if is_computed and argument.key != RECEIVER and (argument.key, kinds) not in self._computed_calls:
            self._computed_calls.add((argument.key, kinds))
            callees += self._callbacks
            for node in self._nodes:
                if node.edges.effects & Effect.DEFINES_CLOSURE:
                    for parameter in self._analysis.get_flow_graph(node).closure_parameters:
                        self._add_taint(node, parameter, kinds)
        for callee in callees:
            for function in [callee] if callee.methods is None else _find_constructors(callee, set()):
                if function.is_function and function in self._nodes:
                    for parameter in self._match_parameters(function, argument):
                        self._add_taint(function, parameter, kinds)

    def _match_parameters(self, function: CallNode, argument: Argument) -> Sequence[str]:
        graph, key = self._analysis.get_flow_graph(function), argument.key
        positional = graph.positional_parameters
        is_method = "." in function.scope.name
        if key == RECEIVER:
            return positional[:is_method]
        if function.short_name == "__post_init__":
            return graph.parameters
        if isinstance(key, str) and key in graph.parameters:
            return [key]
        if isinstance(key, int) and key + is_method < len(positional):
            # A static method has no `self`, and an unbound call passes it as an argument.
            return positional[key if key or "self" not in positional[:1] else 1 : key + 1 + is_method]
        return [name for name in graph.parameters if name != "self"]

    @cached_property
    def _callbacks(self) -> list[CallNode]:
        """The functions and classes that a call of a computed value may run."""
        names = {"__call__"}.union(*(node.escaping_names for node in self._nodes))
        if collect_effects(self._nodes) & (Effect.GETATTR_BY_STRING | Effect.GETATTR_ANY):
            names |= {node.short_name for node in self._nodes if node.file is self._entry_file}
            names |= self._get_strings(self._entry_file)
        return [node for node in self._nodes if node.short_name in names]

    @cached_property
    def _scopes_by_name(self) -> dict[str, list[CallNode]]:
        scopes = defaultdict(list)
        for node in self._nodes:
            scopes[node.short_name].append(node)
        return scopes

    @cached_property
    def _stored_attributes(self) -> set[str]:
        """The attributes that may hold a callable other than a method."""
        return {name for node in self._nodes for name in node.summary.assigned}

    def _get_strings(self, file: SourceFile) -> set[str]:
        """Return the strings that a `getattr` in `file` may receive: its own and the entry point's."""
        if file not in self._strings:
            nodes = (node for node in self._nodes if node.file in (file, self._entry_file))
            self._strings[file] = {string for node in nodes for string in node.summary.strings}
        return self._strings[file]


def _find_constructors(class_node: CallNode, visited: set[CallNode]) -> Iterator[CallNode]:
    visited.add(class_node)
    methods = class_node.methods or {}
    yield from (method for name in _CONSTRUCTORS for method in methods.get(name, ()))
    for base in () if "__init__" in methods else class_node.edges.callees:
        if base.methods is not None and base not in visited:
            yield from _find_constructors(base, visited)


def _may_read(node: CallNode, name: str) -> bool:
    return name in node.edges.attributes or name in node.referenced_names
