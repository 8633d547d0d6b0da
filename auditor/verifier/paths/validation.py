"""Validates the graph of forks against new runs, and finds the iteration limits of its loops."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import cycle, islice
from random import Random
from typing import Any, NamedTuple

from auditor.verifier.paths.explorer import InvalidMerge, PathExplorer
from auditor.verifier.paths.graph import (
    BoundedLoop,
    GraphSolver,
    Node,
    Vertex,
    get_successors,
    iterate_postorder,
)
from auditor.verifier.runner import Outcome
from auditor.verifier.scripting.script import Choice, Fork
from auditor.verifier.targets import NEGLIGIBLE_PROBABILITY

# Twenty times the retry limit of 1,000 that rejection samplers commonly use.
MAX_ITERATIONS = 20_000
# These limits keep validation about as cheap as exploration.
_MAX_PATH_LENGTH, _MAX_MERGE_CHECKS = 400, 600
_EXIT_ITERATIONS, _LONG_LOOP_ITERATIONS = (1, 2, 3, 4, 5, 7, 10, 20, 50), 12
_MIN_PATHS, _MAX_PATHS, _PATHS_PER_BOUNDED_LOOP = 24, 200, 4
# The iterations spent on paths that reach a retry limit, beyond the first such path.
_MAX_LIMIT_ITERATIONS = 1_000


class GraphPath(NamedTuple):
    """A path through the graph, and the forks that a run along it must meet."""

    choices: list[Choice]
    forks: list[Fork]

    def follow_edge(self, node: Node, index: int, generator: Random) -> Vertex:
        _, first, last = node.options[index]
        # A threshold that depends on another draw is exposed at the ends of a scanned interval.
        self.choices.append(
            first if first == last else generator.choice([first, last, generator.uniform(first, last)])
        )
        self.forks.append(node.fork)
        return node.children[index]


class GraphValidator:
    def __init__(self, explorer: PathExplorer) -> None:
        self.explorer = explorer
        self.bounded_loops: dict[tuple[Node, int], BoundedLoop] = {}
        # The largest probability that a loop continues beyond the forced iterations.
        self.untested_probability = 0.0
        self._random = Random(0)
        self._loops: dict[Node, set[Node]] = {}
        # A long loop is forced once for all entries that differ only in its own draws.
        self._long_loops: dict[Hashable, BoundedLoop | Node] = {}
        self._exit_checked_loops: set[BoundedLoop | Node] = set()
        self._exit_checks: list[tuple[Any, BoundedLoop | Node, tuple[Choice, ...], int]] = []

    def validate_graph(self, roots: Sequence[tuple[Any, Vertex]]) -> None:
        if not self.explorer.has_inferred_edges:
            return
        self._find_bounded_loops([root for _, root in roots])
        count = max(_MIN_PATHS, len(roots), min(len(self.explorer.joins), _MAX_PATHS)) * (
            4 if self.explorer.scans or self.explorer.strategy.ignore_sequences else 1
        )
        for index in range(count):
            self._validate_random_path(*roots[index % len(roots)])
        # Merged paths may differ in the position of an iterator, which cannot be inspected.
        merge_checks = [
            (start, prefix, node, index)
            for start, prefix, node in self.explorer.joins
            if node not in self._loops
            for index in range(len(node.options))
        ]
        for start, prefix, node, index in self._random.sample(
            merge_checks, min(len(merge_checks), _MAX_MERGE_CHECKS)
        ):
            self._validate_random_path(start, node, prefix, first=index)
        # The continuation may depend on the exit iteration, as when an outer loop has fewer steps left.
        for exit_check in self._exit_checks:
            self._validate_random_path(*exit_check)
        longest = max((loop.iteration_count for loop in self.bounded_loops.values()), default=0)
        path_count = longest and min(
            _PATHS_PER_BOUNDED_LOOP * len(roots), 1 + _MAX_LIMIT_ITERATIONS // longest
        )
        for start, root in islice(cycle(roots), path_count):
            self._validate_random_path(start, root, reach_limit=True)

    def _find_bounded_loops(self, roots: list[Vertex]) -> None:
        done: set[Vertex] = set()
        for root in roots:  # Grows by the continuation of each bounded loop.
            nodes = [node for node in iterate_postorder(root, done.__contains__) if type(node) is Node]
            done.update(nodes)
            self._find_loops(nodes)
            known_count = len(self.bounded_loops)
            for node in nodes:
                for index, head in enumerate(node.children):
                    if type(head) is Node and node not in self._loops.get(head, (node,)):
                        prefix = (*node.prefix, node.options[index].choice)
                        node.children[index] = self._resolve_loop_entry(node.start, prefix, head)
            roots += [bounded_loop.last for bounded_loop in list(self.bounded_loops.values())[known_count:]]

    def _resolve_loop_entry(self, start: Any, prefix: tuple[Choice, ...], head: Node) -> BoundedLoop | Node:
        """Return the loop as entered through `prefix`. Each entry may have a different number of attempts
        left.
        """
        loop_draws = {node.fork.draw for node in self._loops[head]}
        forks = self.explorer.run_path(start, prefix, horizon=0).script.route.forks
        entry_key = (
            head,
            *(choice for fork, choice in zip(forks, prefix, strict=False) if fork.draw not in loop_draws),
        )
        if entry_key in self._long_loops:
            return self._long_loops[entry_key]
        iteration_count, loop = self._force_iterations(start, prefix, head)
        if iteration_count > _LONG_LOOP_ITERATIONS:
            self._long_loops[entry_key] = loop
        for forced_iterations in (
            _EXIT_ITERATIONS if loop not in self._exit_checked_loops else _EXIT_ITERATIONS[:2]
        ):
            if forced_iterations <= iteration_count:
                self._exit_checks.append((start, loop, prefix, forced_iterations))
        self._exit_checked_loops.add(loop)
        return loop

    def _find_loops(self, nodes: list[Node]) -> None:
        """Find the strongly connected components by Kosaraju's algorithm. `nodes` are in postorder."""
        parents = defaultdict(list)
        for node in nodes:
            for child in get_successors(node):
                if type(child) is Node:
                    parents[child].append(node)
        unassigned = set(nodes)
        for node in reversed(nodes):
            members = [node] if node in unassigned else []
            unassigned.discard(node)
            for member in members:
                for parent in parents[member]:
                    if parent in unassigned:
                        unassigned.remove(parent)
                        members.append(parent)
            if len(members) > 1 or (members and node in parents[node]):
                loop = set(members)
                self._loops.update(dict.fromkeys(members, loop))

    def _append_iteration(self, head: Node, path: GraphPath) -> None:
        node: Any = head
        loop = self._loops[head]
        while True:
            inside = [
                index for index, child in enumerate(node.children) if type(child) is Node and child in loop
            ]
            node = path.follow_edge(node, self._random.choice(inside), self._random)
            if node is head:
                return

    def _force_iterations(
        self, start: Any, prefix: tuple[Choice, ...], head: Node
    ) -> tuple[int, BoundedLoop | Node]:
        """Force iterations until more are improbable, and return their number and the loop."""
        repeat_probability = min(GraphSolver(stop_at=head).compute_distribution(head).get(head, 0.0), 1.0)
        required_iterations = (
            math.log(NEGLIGIBLE_PROBABILITY / 10) / math.log(repeat_probability)
            if 0 < repeat_probability < 1
            else MAX_ITERATIONS * repeat_probability
        )
        path, ends = GraphPath([], []), [0]
        while len(ends) <= min(required_iterations + 1, MAX_ITERATIONS):
            self._append_iteration(head, path)
            ends.append(len(path.forks))
        actual = self.explorer.run_path(start, [*prefix, *path.choices], horizon=0).script.route.forks[
            len(prefix) :
        ]
        expected = [*path.forks, head.fork]
        if actual == expected:
            self.untested_probability = max(self.untested_probability, repeat_probability**MAX_ITERATIONS)
            return len(ends) - 1, head
        common_length = next(
            (i for i, (a, b) in enumerate(zip(actual, expected, strict=False)) if a != b), len(actual)
        )
        iteration_count = sum(end < common_length for end in ends) - 1
        if iteration_count < 1 or len(self.bounded_loops) > 200:
            raise InvalidMerge
        if (head, iteration_count) not in self.bounded_loops:
            join_points, self.explorer.join_points = self.explorer.join_points, {}
            last = self.explorer.explore_paths(start, (*prefix, *path.choices[: ends[iteration_count]]))
            self.explorer.join_points = join_points
            self.bounded_loops[head, iteration_count] = BoundedLoop(
                head, iteration_count, repeat_probability**iteration_count, last
            )
        return iteration_count, self.bounded_loops[head, iteration_count]

    def _validate_random_path(
        self,
        start: Any,
        vertex: Vertex,
        prefix: tuple[Choice, ...] = (),
        forced_iterations: int = 0,
        *,
        first: int | None = None,
        reach_limit: bool = False,
    ) -> None:
        """Compare a run with a random path from `vertex`, which `prefix` leads to, after `forced_iterations`
        of its loop.
        """
        path = GraphPath([], [])
        bounded_loop: BoundedLoop | None = None
        iteration = steps = 0
        if isinstance(vertex, Node | BoundedLoop) and forced_iterations:
            bounded_loop, vertex = (
                (vertex, vertex.head) if isinstance(vertex, BoundedLoop) else (None, vertex)
            )
            for _ in range(forced_iterations):
                self._append_iteration(vertex, path)
            iteration = forced_iterations
        while isinstance(vertex, Node | BoundedLoop) and steps < _MAX_PATH_LENGTH:
            if isinstance(vertex, BoundedLoop):
                bounded_loop, iteration, vertex = vertex, 0, vertex.head
                while reach_limit and iteration < bounded_loop.iteration_count:
                    self._append_iteration(bounded_loop.head, path)
                    iteration += 1
            if bounded_loop is not None and vertex is bounded_loop.head:
                if iteration == bounded_loop.iteration_count:
                    vertex, bounded_loop = bounded_loop.last, None
                    continue
                iteration += 1
            indices = range(len(vertex.children))
            candidates = [
                i for i in indices if reach_limit and isinstance(vertex.children[i], Node | BoundedLoop)
            ]
            if first is not None and not steps:
                candidates = [first]
            elif forced_iterations and not steps:
                candidates = [i for i in indices if vertex.children[i] is not vertex]
            vertex = path.follow_edge(vertex, self._random.choice(candidates or indices), self._random)
            steps += 1
        run = self.explorer.run_path(start, [*prefix, *path.choices], horizon=0)
        if isinstance(vertex, Outcome):
            is_consistent = run.get_suffix(len(prefix)) == (tuple(path.forks), vertex)
        else:
            is_consistent = run.script.route.forks[len(prefix) :][: len(path.forks)] == path.forks
        if not is_consistent:
            self.explorer.require_reproducible(start, run)
            raise InvalidMerge
