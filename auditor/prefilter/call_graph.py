"""An over-approximate call graph, built on demand from function summaries.

A scope reaches every function and class that it names. A method is reached once its class is reached and
any reached scope reads an attribute with its name.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from auditor.prefilter.effects import Effect, get_effects
from auditor.prefilter.function_summary import TOP_LEVEL, ScopeSummary
from auditor.prefilter.name_resolution import WHOLE_MODULE, NameResolver, Scope
from auditor.prefilter.summary_store import SummaryStore
from auditor.source.project import SourceFile

# The special methods that the interpreter calls although the code does not name them.
_IMPLICIT_METHOD_NAMES = """new init post_init init_subclass call iter next len bool contains getitem setitem
delitem getattr setattr get set set_name enter exit aenter aexit"""
IMPLICIT_METHODS = frozenset(f"__{name}__" for name in _IMPLICIT_METHOD_NAMES.split())
_EMPTY_SUMMARY = ScopeSummary((), (), (), (), (), 0, ())


class CallNode:
    """One scope of the graph. Its edges are ordered, so that a truncated search is deterministic."""

    def __init__(self, graph: CallGraph, scope: Scope) -> None:
        self.scope = scope
        self.file = scope.file
        # The name by which other code refers to it: `step` for `Sampler.step`, and `x` for `=x`.
        self.short_name = scope.name.rpartition(".")[2].removeprefix("=")
        # The results of `CallGraph.find_nearest`, by limit.
        self.nearest: dict[int, list[CallNode]] = {}
        self._graph = graph

    @cached_property
    def summary(self) -> ScopeSummary:
        return self._graph.summaries.get_summary(self.file).scopes.get(self.scope.name, _EMPTY_SUMMARY)

    @cached_property
    def methods(self) -> dict[str, list[CallNode]] | None:
        """The methods and variables of a class by name, or `None` for another scope."""
        names = self._graph.summaries.get_summary(self.file).methods.get(self.scope.name)
        if names is None:
            return None
        members: dict[str, list[CallNode]] = {}
        for name in dict.fromkeys(names):
            node = self._graph.get_node(self.file, f"{self.scope.name}.{name}")
            members.setdefault(node.short_name, []).append(node)
        return members

    @cached_property
    def is_function(self) -> bool:
        name = self.scope.name
        return name not in (TOP_LEVEL, WHOLE_MODULE) and "=" not in name and self.methods is None

    @cached_property
    def referenced_names(self) -> frozenset[str]:
        """The parts of the dotted names that it reads, and the original names of those that are aliases."""
        parts = (part for name in (*self.summary.callees, *self.summary.names) for part in name.split("."))
        return frozenset((*parts, *(callee.short_name for callee in self.edges.callees)))

    @cached_property
    def escaping_names(self) -> frozenset[str]:
        """The short names of the functions and methods that it reads as values, such as callbacks."""
        names = {name.rpartition(".")[2] for name in self.summary.names}.union(self.summary.attributes)
        references = (self._graph.resolver.resolve_name(self.file, name) for name in self.summary.names)
        scopes = (scope for reference in references for scope in reference.scopes)
        return frozenset(names.union(scope.name for scope in scopes))

    @cached_property
    def edges(self) -> _Edges:
        resolver, summary = self._graph.resolver, self.summary
        scopes, attributes, files = set[Scope](), set(summary.attributes), {self.file}
        effects = summary.effects | get_effects(summary.attributes)
        if self.scope.name == WHOLE_MODULE:
            references = list(resolver.resolve_module_members(self.file))
        else:
            references = [
                resolver.resolve_name(self.file, name) for name in (*summary.callees, *summary.names)
            ]
        for reference in references:
            scopes.update(reference.scopes)
            attributes.update(reference.attributes)
            files.update(reference.files)
            effects |= reference.effects
        callees = [self._graph.get_node(*scope) for scope in sorted(scopes, key=_get_sort_key)]
        for name, members in (self.methods or {}).items():
            callees += members if name in IMPLICIT_METHODS else ()
        return _Edges(tuple(callees), frozenset(attributes), tuple(files), effects)


class _Edges(NamedTuple):
    callees: tuple[CallNode, ...]
    attributes: frozenset[str]
    # The files that these edges depend on.
    files: tuple[SourceFile, ...]
    effects: int


class CallGraph:
    def __init__(self, summaries: SummaryStore) -> None:
        self.summaries = summaries
        self.resolver = NameResolver(summaries)
        self._nodes: dict[tuple[SourceFile, str], CallNode] = {}

    def get_node(self, file: SourceFile, name: str) -> CallNode:
        node = self._nodes.get((file, name))
        return node or self._nodes.setdefault((file, name), CallNode(self, Scope(file, name)))

    def get_entry_nodes(self, file: SourceFile, name: str) -> list[CallNode]:
        """Return the node of the scope `name` and, for a method, of its class, which is instantiated."""
        return [self.get_node(file, part) for part in dict.fromkeys((name, name.partition(".")[0]))]

    def find_nearest(self, node: CallNode, limit: int) -> list[CallNode]:
        """Return the scopes that the function `node` reaches, stopping at the first beyond `limit`."""
        if limit not in node.nearest:
            reachable = traverse_calls(self.get_entry_nodes(*node.scope) if node.is_function else ())
            node.nearest[limit] = list(islice(reachable, limit + 1))
        return node.nearest[limit]


def traverse_calls(
    roots: Iterable[CallNode], should_enter: Callable[[CallNode], bool] | None = None
) -> Iterator[CallNode]:
    """Yield `roots` and the nodes that they reach, breadth first, except those that fail `should_enter`."""
    queue = list(dict.fromkeys(roots))
    visited = set(queue)
    dispatcher = _MethodDispatcher()
    for node in queue:  # The queue grows during the iteration.
        yield node
        for callee in (*node.edges.callees, *dispatcher.find_called_methods(node)):
            if callee not in visited:
                visited.add(callee)
                if should_enter is None or should_enter(callee):
                    queue.append(callee)


class _MethodDispatcher:
    """Tracks the classes reached so far, and the attribute names read so far."""

    def __init__(self) -> None:
        self._classes: list[dict[str, list[CallNode]]] = []
        self._member_names: set[str] = set()
        self._attributes: set[str] = set()
        self._strings: list[str] = []
        self._effects = 0

    def find_called_methods(self, node: CallNode) -> list[CallNode]:
        """Record `node`, and return the methods that become reachable through it."""
        edges, members = node.edges, node.methods
        was_dynamic = self._effects & Effect.GETATTR_ANY
        self._effects |= edges.effects
        names = edges.attributes - self._attributes
        self._strings += node.summary.strings
        if self._effects & Effect.GETATTR_BY_STRING:
            names |= frozenset(self._strings) - self._attributes
            self._strings.clear()
        self._attributes |= names
        is_dynamic = self._effects & Effect.GETATTR_ANY
        called: Iterable[str] = (
            () if was_dynamic else self._member_names if is_dynamic else names & self._member_names
        )
        methods = [
            method for name in sorted(called) for other in self._classes for method in other.get(name, ())
        ]
        if members:
            self._classes.append(members)
            self._member_names.update(members)
            called = members if is_dynamic else members.keys() & self._attributes
            methods += [method for name in sorted(called) for method in members[name]]
        return methods


def _get_sort_key(scope: Scope) -> tuple[str, str]:
    return scope.file.path, scope.name
