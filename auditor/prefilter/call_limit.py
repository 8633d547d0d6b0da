"""Decides which functions of other modules are followed from a module's functions."""

from auditor.prefilter.call_graph import CallGraph, CallNode
from auditor.source.limits import MAX_REACHABLE_FUNCTIONS
from auditor.source.project import SourceFile


class CallLimit:
    """The limit for calls from the module `file`. It applies with and without the prefilter."""

    def __init__(self, calls: CallGraph, file: SourceFile) -> None:
        self._calls = calls
        self._file = file
        self._results: dict[CallNode, int | None] = {}
        # The scopes whose edges the answers so far depend on.
        self.inspected_nodes: set[CallNode] = set()

    def is_followed(self, node: CallNode) -> bool:
        return self.get_exceeded_limit(node) is None

    def get_exceeded_limit(self, node: CallNode) -> int | None:
        """Return the limit on reachable functions that excludes `node`, or `None` if it is followed."""
        if node.file is self._file or not node.is_function:
            return None
        if node not in self._results:
            self._results[node] = self._compute_exceeded_limit(node)
        return self._results[node]

    def _compute_exceeded_limit(self, node: CallNode) -> int | None:
        nearest = self._calls.find_nearest(node, MAX_REACHABLE_FUNCTIONS)
        self.inspected_nodes.update(nearest)
        return MAX_REACHABLE_FUNCTIONS if len(nearest) > MAX_REACHABLE_FUNCTIONS else None
