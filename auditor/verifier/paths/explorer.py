"""Builds the graph of forks by replaying the update.

Two paths are merged, to close a loop or share later steps, only when the user's frames hold the same live
data and trial continuations behave identically. Unless the merge closes a loop, their counters must also
agree. `validation` then tests the merges against further runs.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from auditor.verifier.errors import IrreproducibleUpdate, UnsupportedUpdate
from auditor.verifier.paths.graph import GraphSolver, Node, Option, Unexplored, Vertex
from auditor.verifier.paths.scan import scan_thresholds
from auditor.verifier.runner import UNFINISHED, Outcome, UpdateRunner
from auditor.verifier.scripting import call_stack
from auditor.verifier.scripting.script import (
    GOLDEN_RATIO_CONJUGATE,
    HIGHEST,
    LOWEST,
    Choice,
    DrawKey,
    Fork,
    IndependentDraws,
    Noise,
    ReplayScript,
    Route,
    Script,
)

# Thousands of omitted paths of this probability still sum to less than `NEGLIGIBLE_PROBABILITY`.
NEGLIGIBLE_FLOW = 1e-14
# Short paths are explored however improbable, because they may be the only link between two modes.
_ALWAYS_EXPLORED_DEPTH = 8
# The first scans of a draw use the dense grid. Later ones rely on hints and the sparse grid.
_DENSE_SCANS, _DENSE_GRID, _SPARSE_GRID = 6, 128, 4
# Every third of the first leaves is replayed with floats, and every sixteenth of the others.
_FREQUENT_REPLAY_LEAVES = 36
# Relative precision of a threshold: for a transition matrix, and for a density.
_FINE_SCAN_PRECISION, COARSE_SCAN_PRECISION = 1e-13, 1e-9
# A run that makes this many draws without a fork is treated as endless.
_MAX_EXTRA_DRAWS = 20_000


class InvalidMerge(UnsupportedUpdate):
    def __init__(self) -> None:
        super().__init__("its draws interact in a way that cannot be split into separate thresholds")


class TooManyPaths(UnsupportedUpdate):
    def __init__(self) -> None:
        super().__init__("it has too many paths")


class SymbolicMismatch(UnsupportedUpdate):
    def __init__(self) -> None:
        super().__init__("it behaves differently with scripted numbers")


class Run(NamedTuple):
    script: Script
    outcome: Outcome

    def get_suffix(self, depth: int) -> Hashable:
        """Return the forks from `depth` onwards, and the outcome."""
        return tuple(self.script.route.forks[depth:]), self.outcome


@dataclass(frozen=True)
class Strategy:
    is_symbolic: bool = True
    # The styles of trial continuation that must agree for two paths to merge. If empty, paths never merge.
    trial_styles: tuple[int, ...] = (0, HIGHEST)
    # Merge only paths that have passed the fork equally often.
    unroll: bool = False
    # Merge paths whose lists and arrays differ, if the trials agree.
    ignore_sequences: bool = False
    independent_draws: IndependentDraws | None = None


class PathExplorer:
    def __init__(self, runner: UpdateRunner, strategy: Strategy, max_calls: int) -> None:
        self.runner, self.strategy = runner, strategy
        self.noise = Noise()
        # Whether any edge was inferred from trial runs rather than observed by the script.
        self.has_inferred_edges = False
        self.has_bounded_noise = False
        self.scans: Counter[DrawKey] = Counter()
        self.join_points: dict[Hashable, dict[Hashable, Node]] = {}
        self._call_limit = min(
            runner.run_count + max_calls, runner.run_count + (runner.max_calls - runner.run_count) // 2
        )
        self._remaining_forks = 25 * max_calls
        self._max_join_points = max_calls if strategy.unroll or strategy.ignore_sequences else max_calls // 40
        self._volatile_paths: set[Hashable] = set()
        self._leaf_count = self.replay_count = 0
        # Each start and path that was merged into a known fork.
        self.joins: list[tuple[Any, tuple[Choice, ...], Node]] = []

    def run_path(
        self,
        start: Any,
        prefix: Sequence[Choice],
        style: int = 0,
        horizon: int = 2_000,
        capture_state: bool = False,
    ) -> Run:
        if self.runner.run_count >= self._call_limit or self._remaining_forks < 0:
            raise TooManyPaths
        route = Route(prefix, style, horizon, self._capture_state if capture_state else None)
        script = Script(route, self.noise, self.strategy.is_symbolic, self.strategy.independent_draws)
        outcome = self.runner.run_update(
            start,
            script,
            _MAX_EXTRA_DRAWS + 4 * (len(prefix) + len(self.noise.scores)),
            is_batchable=not capture_state,
        )
        self.has_bounded_noise |= script.has_bounded_noise
        self._remaining_forks -= len(route.forks)
        if outcome is UNFINISHED and len(route.forks) <= len(prefix) and not self.noise.draws:
            raise UnsupportedUpdate("it goes on drawing without end")
        return Run(script, outcome)

    def explore_paths(self, start: Any, prefix: tuple[Choice, ...] = ()) -> Vertex:
        """Return the graph of paths after `prefix`, omitting only negligible probability."""
        pending: list[tuple[Node, int, float, Run | None]] = []
        root = self._build_vertex(start, prefix, None, None, 1.0, pending)
        while pending:
            is_truncated = False
            while pending:
                node, index, mass, run = pending.pop()
                if mass < NEGLIGIBLE_FLOW and len(node.prefix) - len(prefix) > _ALWAYS_EXPLORED_DEPTH:
                    is_truncated = True
                    continue
                path = (*node.prefix, node.options[index].choice)
                node.children[index] = self._build_vertex(node.start, path, node, run, mass, pending)
            if is_truncated or self.join_points:
                # Many improbable paths may have merged into a probable one.
                flows = GraphSolver().compute_distribution(root).items()
                pending = [
                    (edge.parent, edge.index, flow, None)
                    for edge, flow in flows
                    if type(edge) is Unexplored and flow >= NEGLIGIBLE_FLOW
                ]
        return root

    def replay_numerically(self, start: Any, run: Run) -> None:
        """Replay a finished run with floats, and raise if the outcome differs."""
        values = run.script.select_replay_values(
            0.05 + 0.9 * (self.runner.run_count * GOLDEN_RATIO_CONJUGATE % 1)
        )
        self.replay_count += 1
        if values is not None and self.runner.run_update(start, ReplayScript(values)) != run.outcome:
            self.require_reproducible(start, run)
            if (
                len({self.runner.run_update(start, ReplayScript(values)) for _ in range(8)} - {run.outcome})
                != 1
            ):
                raise IrreproducibleUpdate
            raise SymbolicMismatch

    def replay_path(self, start: Any, choices: Sequence[Choice], outcome: Outcome) -> None:
        run = self.run_path(start, choices)
        if run.outcome != outcome:
            raise IrreproducibleUpdate
        if outcome is not UNFINISHED:
            self.replay_numerically(start, run)

    def replay_default_path(self, start: Any, style: int) -> None:
        run = self.run_path(start, (), style, horizon=100)
        if run.outcome is not UNFINISHED:
            self.replay_numerically(start, run)

    def require_reproducible(self, start: Any, run: Run) -> None:
        for _ in range(8):
            if self.run_path(start, run.script.route.choices, horizon=0).get_suffix(0) != run.get_suffix(0):
                raise IrreproducibleUpdate

    def _capture_state(self) -> call_stack.StackState | None:
        return call_stack.capture_live_state(ignore_sequences=self.strategy.ignore_sequences)

    def _build_vertex(
        self,
        start: Any,
        prefix: tuple[Choice, ...],
        parent: Node | None,
        run: Run | None,
        mass: float,
        pending: list[tuple[Node, int, float, Run | None]],
    ) -> Vertex:
        depth = len(prefix)
        run = run or self.run_path(start, prefix)
        forks = run.script.route.forks
        if parent is not None and forks[depth - 1 : depth] != [parent.fork]:
            raise IrreproducibleUpdate
        if len(forks) <= depth:
            self._leaf_count += 1
            needs_replay = self._leaf_count % (3 if self._leaf_count <= _FREQUENT_REPLAY_LEAVES else 16) == 1
            if self.strategy.independent_draws and self.run_path(start, prefix).outcome != run.outcome:
                raise IrreproducibleUpdate
            if needs_replay and not self.noise.draws:
                self.replay_numerically(start, run)
            return run.outcome
        equivalents, position = (
            self._find_equivalent_nodes(start, prefix, forks)
            if self._should_try_merge(parent, forks, depth)
            else (None, 0)
        )
        if equivalents and (
            joined := equivalents.get(position) or self._find_loop_head(start, prefix, equivalents.values())
        ):
            self.has_inferred_edges = True
            self.joins.append((start, prefix, joined))
            return joined
        node = Node(
            forks[depth],
            start,
            prefix,
            self._list_options(start, prefix, forks[depth]),
            equivalents is not None,
        )
        if equivalents is not None:
            equivalents[position] = node
            if len(self.join_points) > self._max_join_points:
                raise TooManyPaths
        taken_index = (
            run.script.route.choices[depth]
            if depth < len(run.script.route.choices) and node.fork.probabilities
            else None
        )
        for index, option in enumerate(node.options):
            node.children.append(Unexplored(node, index))
            pending.append((node, index, mass * option.probability, run if index == taken_index else None))
        return node

    def _should_try_merge(self, parent: Node | None, forks: list[Fork], depth: int) -> bool:
        """Return whether a merge is possible at `depth` and likely to be worth its trial runs."""
        draw, options = forks[depth]
        if not self.strategy.trial_styles or parent is None or depth < 2 or draw[1] > 0:
            return False
        if parent.is_join_point and parent.fork.draw != draw and (options is None or len(options) == 2):
            return False  # An accept test, whose state is new with each proposal.
        return len(forks) > depth + 1 or any(fork.draw == draw for fork in forks[:depth])

    def _find_equivalent_nodes(
        self, start: Any, prefix: tuple[Choice, ...], forks: list[Fork]
    ) -> tuple[dict[Hashable, Node] | None, Hashable]:
        """Return the forks equivalent to this one, keyed by loop position, and this fork's position."""
        runs = [
            self.run_path(start, prefix, style, capture_state=True) for style in self.strategy.trial_styles
        ]
        first, last = runs[0].script.route.state, runs[-1].script.route.state
        if first is None or last is None:
            return None, None
        # A variable that differs between replays, such as a call counter, cannot determine the path.
        self._volatile_paths.update(path for path, _ in first.data.items() ^ last.data.items())
        data = frozenset(item for item in first.data.items() if item[0] not in self._volatile_paths)
        depth = len(prefix)
        visits = sum(fork.draw == forks[depth].draw for fork in forks[:depth]) if self.strategy.unroll else 0
        key = data, visits, *(run.get_suffix(depth) for run in runs)
        return self.join_points.setdefault(key, {}), first.position & last.position

    @staticmethod
    def _find_loop_head(start: Any, prefix: tuple[Choice, ...], equivalents: Iterable[Node]) -> Node | None:
        ancestors = (
            node for node in equivalents if node.start == start and node.prefix == prefix[: len(node.prefix)]
        )
        return next(ancestors, None)

    def _list_options(self, start: Any, prefix: tuple[Choice, ...], fork: Fork) -> list[Option]:
        if fork.probabilities is not None:
            return [Option(probability, index, index) for index, probability in enumerate(fork.probabilities)]
        self.has_inferred_edges = True
        self.scans[fork.draw] += 1
        # The thresholds of a data-frame sampler are in its columns, where no hints are collected.
        hints = (
            ()
            if self.runner.is_single_row
            else self.run_path(start, prefix, capture_state=True, horizon=0).script.route.hints
        )
        dense = self.scans[fork.draw] <= _DENSE_SCANS
        count = _DENSE_GRID if dense else 0 if self.noise.draws else _SPARSE_GRID
        offset = self.scans[fork.draw] * GOLDEN_RATIO_CONJUGATE % 1
        grid = [(step + offset) / count for step in range(count)]
        if dense or len(hints) <= 4 * _SPARSE_GRID:
            grid += [(low + high) / 2 for low, high in pairwise(hints)]
        return scan_thresholds(
            fork.draw,
            lambda fraction: self._observe_behaviour(start, (*prefix, fraction)),
            grid,
            hints,
            COARSE_SCAN_PRECISION if self.noise.draws else _FINE_SCAN_PRECISION,
            self.runner.map_tasks,
        )

    def _observe_behaviour(self, start: Any, prefix: tuple[Choice, ...]) -> Hashable:
        depth = len(prefix)
        run = self.run_path(start, prefix, LOWEST, capture_state=not self.runner.is_single_row)
        if len(run.script.route.forks) <= depth:
            return run.outcome
        # Other floats may be the draw itself, which always differs.
        state = run.script.route.state
        levels = {
            (path, value)
            for path, value in (state.data.items() if state else ())
            if len(path) == 2 and not isinstance(value, float | bytes)
        }
        return (
            frozenset(levels),
            run.get_suffix(depth),
            self.run_path(start, prefix, HIGHEST).get_suffix(depth),
        )
