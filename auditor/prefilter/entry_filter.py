"""Selects the entry points whose interpretation could report a finding or a note, without libcst."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from auditor.prefilter.call_graph import CallGraph, CallNode, traverse_calls
from auditor.prefilter.call_limit import CallLimit
from auditor.prefilter.effects import Effect
from auditor.prefilter.flow_analysis import FlowAnalysis, collect_effects
from auditor.prefilter.function_summary import EMPTY_SCOPE, TOP_LEVEL
from auditor.prefilter.summary_store import SummaryStore
from auditor.source.project import SourceFile

# A group of entry points that may contain a site is split into this many parts, each of which is tested.
_SUBGROUP_COUNT = 6
# A script that reaches all effects of one of these is interpreted, whether or not values flow between them.
_SCRIPT_EFFECTS = (
    Effect.FILL,
    Effect.WEIGHTED_DRAW,
    Effect.MISSINGNESS_TEST,
    Effect.MASK_DRAW,
    Effect.ROW_DRAW | Effect.ITEM_WRITE,
    Effect.THRESHOLD_DRAW | Effect.ORDERING,
    Effect.MARKER_WRITE | Effect.DRAW,
)


@dataclass
class Selection:
    """The selected entry points of one file."""

    scopes: set[str] = field(default_factory=set)
    is_script: bool = False
    # The scopes that the selected entry points reach.
    reached: set[CallNode] = field(default_factory=set)
    # The scopes whose edges the selection depends on.
    visited: set[CallNode] = field(default_factory=set)


class Prefilter:
    """Implements `ModuleIndex`. If `is_enabled` is false, every function is an entry point."""

    def __init__(self, *, is_enabled: bool = True) -> None:
        self.summaries = SummaryStore()
        self._is_enabled = is_enabled
        self._calls = CallGraph(self.summaries)
        self._flows = FlowAnalysis(self._calls)
        self._call_limits: dict[SourceFile, CallLimit] = {}
        self._selections: dict[SourceFile, Selection] = {}

    def get_error(self, file: SourceFile) -> str | None:
        return self.summaries.get_error(file)

    def get_body_ranges(self, file: SourceFile) -> Sequence[tuple[int, int]]:
        return self.summaries.get_summary(file).bodies

    def get_assigned_attributes(self, file: SourceFile, scope: str) -> Sequence[str]:
        return self._calls.get_node(file, scope).summary.assigned

    def has_definition(self, file: SourceFile, name: str) -> bool:
        summary = self.summaries.get_summary(file)
        return name in summary.scopes or name in summary.variables

    def is_entry_point(self, file: SourceFile, scope: str) -> bool:
        return not self._is_enabled or scope in self.select_entry_points(file).scopes

    def is_script(self, file: SourceFile) -> bool:
        return self.select_entry_points(file).is_script

    def release_flow_graphs(self) -> None:
        """Free the memory that only the selection of entry points needs."""
        self._flows = FlowAnalysis(self._calls)

    def get_exceeded_limit(self, caller: SourceFile, file: SourceFile, scope: str) -> int | None:
        return self._get_call_limit(caller).get_exceeded_limit(self._calls.get_node(file, scope))

    def _get_call_limit(self, file: SourceFile) -> CallLimit:
        if file not in self._call_limits:
            self._call_limits[file] = CallLimit(self._calls, file)
        return self._call_limits[file]

    def find_used_files(self, file: SourceFile) -> set[SourceFile]:
        """Return the files whose code the interpretation of the entry points of `file` can read."""
        return {file}.union(*(node.edges.files for node in self.select_entry_points(file).reached))

    def find_dependencies(self, file: SourceFile) -> set[SourceFile]:
        """Return the files that the selection of the entry points of `file` depends on."""
        nodes = self.select_entry_points(file).visited | self._get_call_limit(file).inspected_nodes
        return {file}.union(*(node.edges.files for node in nodes))

    def select_entry_points(self, file: SourceFile) -> Selection:
        if file not in self._selections:
            selection = Selection()
            if self._is_runnable(file):
                self._select_script(file, selection)
            else:
                self._select_scopes(file, [TOP_LEVEL], selection)
            names = self.summaries.get_summary(file).scopes
            if functions := [name for name in names if self._calls.get_node(file, name).is_function]:
                self._select_scopes(file, functions, selection)
            self._selections[file] = selection
        return self._selections[file]

    def _is_runnable(self, file: SourceFile) -> bool:
        """Return whether `file` may be run as a script, as opposed to a module that is only imported."""
        location = file.location
        is_in_package = file.project.import_resolver.list_directory(location.parent).is_package
        has_main_guard = "__main__" in self._calls.get_node(file, TOP_LEVEL).summary.strings
        return has_main_guard or location.stem == "__main__" or not is_in_package or location.suffix != ".py"

    def _select_script(self, file: SourceFile, selection: Selection) -> None:
        nodes = list(traverse_calls([self._calls.get_node(file, TOP_LEVEL), *self._find_plugins(file)]))
        selection.visited.update(nodes)
        effects = collect_effects(nodes)
        has_effects = any(effects & required == required for required in _SCRIPT_EFFECTS)
        if has_effects or self._flows.may_contain_site(nodes, is_script=True):
            selection.is_script = True
            self._add_entry_point(TOP_LEVEL, nodes, selection)

    def _find_plugins(self, script: SourceFile) -> Iterator[CallNode]:
        """Yield the decorated definitions of the modules that `script` imports: possible plugins."""
        pending, visited = [script], {script}
        for file in pending:  # The list grows during the iteration.
            entries = (
                entry for group in self.summaries.get_summary(file).imports.values() for entry in group
            )
            for name, level, member in entries:
                for target in (name, f"{name}.{member}".lstrip(".")) if member else (name,):
                    module = file.resolve_import(target, level)
                    if module and module not in visited and self.get_error(module) is None:
                        visited.add(module)
                        pending += [module] if module.is_package else []
                        # The empty scope makes the selection depend on a module that has no plugins yet.
                        scopes = (EMPTY_SCOPE, *self.summaries.get_summary(module).decorated)
                        yield from (self._calls.get_node(module, scope) for scope in scopes)

    def _select_scopes(self, file: SourceFile, names: list[str], selection: Selection) -> None:
        """Test `names` together first: adjacent functions reach similar code, so one test excludes many."""
        roots = (node for name in names for node in self._calls.get_entry_nodes(file, name))
        nodes = list(traverse_calls(roots, self._get_call_limit(file).is_followed))
        selection.visited.update(nodes)
        if not self._flows.may_contain_site(nodes):
            return
        if len(names) == 1:
            self._add_entry_point(names[0], nodes, selection)
            return
        size = len(names) // _SUBGROUP_COUNT + 1
        for start in range(0, len(names), size):
            self._select_scopes(file, names[start : start + size], selection)

    def _add_entry_point(self, name: str, nodes: list[CallNode], selection: Selection) -> None:
        selection.scopes.add(name)
        selection.reached.update(nodes)
