"""The exact method: builds the transition matrix from every path, and compares its stationary distribution
with the target.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import inf, log
from typing import Any, NamedTuple

import numpy as np

from auditor.verifier import causes, markov
from auditor.verifier.causes import Move
from auditor.verifier.errors import IrreproducibleUpdate
from auditor.verifier.formatting import format_list
from auditor.verifier.independent_draws import find_independent_draws
from auditor.verifier.large_kernel import MAX_ENUMERATED_PAIRS, infer_kernel
from auditor.verifier.outcomes import NEVER_MOVES, Transition, find_call_faults, find_passive_faults
from auditor.verifier.paths.explorer import (
    InvalidMerge,
    PathExplorer,
    Strategy,
    SymbolicMismatch,
    TooManyPaths,
)
from auditor.verifier.paths.graph import (
    GraphSolver,
    Node,
    Vertex,
    WeightFunction,
    get_edge_probabilities,
    iterate_postorder,
)
from auditor.verifier.paths.validation import MAX_ITERATIONS, GraphValidator
from auditor.verifier.result import Array, Explanation, RecordReport
from auditor.verifier.runner import Outcome, UpdateRunner
from auditor.verifier.scripting.script import HIGHEST, LOWEST, DrawKey, Fork
from auditor.verifier.targets import NEGLIGIBLE_PROBABILITY, FiniteTarget

# Unscripted randomness that changes a quarter of the replays survives the first number with probability 0.06,
# and the second with 2e-4. It makes the matrix wrong, so the second is needed only before a failure.
_MIN_REPLAYS, _MIN_REPLAYS_BEFORE_FAILURE = 10, 30
_UNROLLED_TRIAL_STYLES = (0, 1, 2, LOWEST, HIGHEST)
# The draws of one call cannot be merged, so each combination of their values is a path.
_MAX_CALL_COMBINATIONS = 1e6
# A smaller probability is imprecise because of rounding and truncated tails.
_MIN_PRECISE_PROBABILITY = 1e-7
_MAX_EXPLAINED_MOVES = 2_000


class _Enumeration(NamedTuple):
    kernel: Array
    # Returns the matrix with every acceptance test passed.
    build_proposals: Callable[[], Array]
    # The index of each start, an outcome, and its probability.
    outcomes: list[tuple[int, Outcome, float]]
    notes: list[str]
    explorer: PathExplorer


def verify_exactly(runner: UpdateRunner, target: FiniteTarget, tolerance: float) -> RecordReport:
    kernel, build_proposals, outcomes, notes, explorer = _enumerate_kernel(runner, target)
    reachable = markov.compute_reachability(kernel)
    # The least probable values, up to `tolerance` in total, need not be reached and are not used as starts.
    ascending = np.argsort(target.probabilities, kind="stable")
    is_likely = np.ones(len(kernel), bool)
    is_likely[ascending[:-1]] = np.cumsum(target.probabilities[ascending[:-1]]) > min(tolerance, 0.5)
    is_visited = reachable[is_likely].any(axis=0)
    classes = [members for members in markov.find_closed_classes(reachable) if is_visited[members[0]]]
    stationary = [markov.compute_class_distribution(kernel, members) for members in classes]
    distance = max(markov.compute_total_variation(item, target.probabilities) for item in stationary)

    weights, values = np.maximum(target.probabilities, np.max(stationary, axis=0)), target.levels.values
    transitions = [
        Transition(values[start], outcome)
        for start, outcome, mass in outcomes
        if weights[start] * mass > NEGLIGIBLE_PROBABILITY
    ]
    problems = find_call_faults(transitions)
    unreachable = list(
        _find_unreachable_values(target, reachable[np.ix_(is_likely, is_likely)], np.flatnonzero(is_likely))
    )
    if problems and not kernel.any():
        unreachable = []
    explanations = [*problems, *unreachable, *find_passive_faults(runner.model, transitions)]
    if distance > tolerance and (not problems or kernel.any()):
        moves = _extract_moves(target, build_proposals(), kernel, reachable)
        # Failed calls distort the stationary distribution, but not the moves that succeed.
        long_run = [] if problems else [_build_stationary_moves(target, item) for item in stationary]
        named_causes = causes.explain_moves(
            runner.model, runner.support, [] if unreachable else moves, *long_run
        )
        explanations += named_causes or (
            [] if unreachable or problems else [causes.describe_unexplained(moves)]
        )
    if not unreachable and (skipped := np.flatnonzero(~is_visited & (target.probabilities > 0)).tolist()):
        mass = target.probabilities[skipped].sum()
        notes.append(
            f"Values with a total probability of {mass:.1g} are never reached: "
            f"{format_list([values[i] for i in skipped])}."
        )
    if explanations:
        _replay_paths(explorer, values, _MIN_REPLAYS_BEFORE_FAILURE)
    unique = stationary[0] if len(stationary) == 1 else None
    return RecordReport(
        runner.model.record,
        "fail" if explanations else "pass",
        "exact",
        f"The stationary distribution is {distance:.2g} from the target in total variation."
        if unique is not None
        else f"The stationary distribution depends on the start, and is up to {distance:.2g} from the "
        "target.",
        tuple(explanations),
        tuple(notes),
        target.build_rows(unique),
        kernel=kernel,
        stationary=unique,
        target=target.probabilities,
        distance=distance,
    )


def _enumerate_kernel(runner: UpdateRunner, target: FiniteTarget) -> _Enumeration:
    strategy = Strategy(independent_draws=find_independent_draws(runner, [target.typical_value], min_rows=3))
    if runner.is_single_row or len(target.levels) ** 2 > MAX_ENUMERATED_PAIRS:
        explorer = PathExplorer(runner, strategy, runner.max_calls)
        forks = explorer.run_path(target.typical_value, ()).script.route.forks
        _require_few_combinations(forks)
        if forks and len(forks[0].probabilities or ()) * len(target.levels) > MAX_ENUMERATED_PAIRS:
            kernel, proposals, transitions = infer_kernel(explorer, target)
            outcomes = [(target.levels.find_index(x), outcome, 1 / len(kernel)) for x, outcome in transitions]
            note = (
                f"{len(transitions):,} runs covered every start and fitted one acceptance rule exactly, "
                "which gave the remaining entries of the transition matrix."
            )
            return _Enumeration(kernel, lambda: proposals, outcomes, [note], explorer)
    roots, validator = _enumerate_paths(runner, target, strategy)
    distributions = list(map(GraphSolver().compute_distribution, roots))

    def build_proposals() -> Array:
        solver = GraphSolver(_build_acceptance_weights(target, roots))
        return _build_kernel(target, list(map(solver.compute_distribution, roots)))

    outcomes = [
        (start, outcome, mass)
        for start, distribution in enumerate(distributions)
        for outcome, mass in distribution.items()
        if type(outcome) is Outcome and (outcome.problem or outcome.passives)
    ]
    return _Enumeration(
        _build_kernel(target, distributions),
        build_proposals,
        outcomes,
        list(_generate_notes(validator)),
        validator.explorer,
    )


def _require_few_combinations(forks: Sequence[Fork]) -> None:
    combinations = 1
    for (_, element), probabilities in forks:
        combinations = (combinations if element else 1) * len(probabilities or (0, 1))
        if combinations > _MAX_CALL_COMBINATIONS:
            raise TooManyPaths


def _enumerate_paths(
    runner: UpdateRunner, target: FiniteTarget, strategy: Strategy
) -> tuple[list[Vertex], GraphValidator]:
    """Return the path graph from each start, using the cheapest strategy that validation runs confirm."""
    starts = target.levels.values
    while True:
        explorer = PathExplorer(runner, strategy, max_calls=20_000 + 40 * len(starts) ** 2)
        validator = GraphValidator(explorer)
        try:
            roots = runner.map_tasks(explorer.explore_paths, starts)
            validator.validate_graph(list(zip(starts, roots, strict=True)))
            _replay_paths(explorer, starts, _MIN_REPLAYS)
        except SymbolicMismatch:
            if not strategy.is_symbolic:
                raise
            strategy = replace(strategy, is_symbolic=False)
        except InvalidMerge:
            if not explorer.join_points:
                raise
            strategy = replace(
                strategy, trial_styles=() if strategy.unroll else _UNROLLED_TRIAL_STYLES, unroll=True
            )
        except TooManyPaths:
            if strategy.ignore_sequences or not explorer.join_points:
                raise
            strategy = replace(strategy, trial_styles=_UNROLLED_TRIAL_STYLES, ignore_sequences=True)
        except IrreproducibleUpdate:
            if strategy.independent_draws is None:
                raise
            strategy = Strategy()
        else:
            return roots, validator


def _replay_paths(explorer: PathExplorer, starts: Sequence[Any], total_count: int) -> None:
    """Replay further paths, because with few paths unscripted randomness has had few
    opportunities to appear.
    """
    for index in range(explorer.replay_count, total_count):
        explorer.replay_default_path(starts[index % len(starts)], style=index)


def _build_kernel(target: FiniteTarget, distributions: Sequence[dict[Any, float]]) -> Array:
    """Return the transition matrix. A row sums to less than 1 if a call can fail to return a value of the
    support.
    """
    kernel = np.zeros((len(distributions), len(distributions)))
    for row, distribution in enumerate(distributions):
        unexplored = 0.0
        for outcome, mass in distribution.items():
            if type(outcome) is not Outcome:
                unexplored += mass
            elif outcome.problem is None:
                kernel[row, target.levels.find_index(outcome.value)] += mass
        if unexplored > NEGLIGIBLE_PROBABILITY / 10:
            raise TooManyPaths
    return kernel


def _find_unreachable_values(target: FiniteTarget, reachable: Any, indices: Any) -> Iterator[Explanation]:
    if reachable.all():
        return
    values = [target.levels.values[index] for index in indices]
    start = int(reachable.sum(axis=1).argmin())
    unreached = [value for value, reached in zip(values, reachable[start], strict=True) if not reached]
    if reachable.sum() == len(values):
        yield NEVER_MOVES
    else:
        verb = "is" if len(unreached) == 1 else "are"
        origin = format_list(
            [value for value, reached in zip(values, reachable[start], strict=True) if reached], "or"
        )
        yield Explanation("unreachable", f"{format_list(unreached)} {verb} never reached from {origin}.")


def _build_acceptance_weights(target: FiniteTarget, roots: Sequence[Vertex]) -> WeightFunction:
    """Return edge weights that force every acceptance test: a draw that only chooses between one move and
    staying.
    """
    forced_weights: dict[Node, list[float]] = {}
    is_acceptance_test: dict[DrawKey, bool] = defaultdict(lambda: True)
    seen: set[Vertex] = set()
    for start_index, root in enumerate(roots):
        for node in iterate_postorder(root, seen.__contains__):
            seen.add(node)
            if type(node) is Node:
                end_indices = [
                    -1 if end.problem else target.levels.find_index(end.value)
                    for end in node.children
                    if type(end) is Outcome
                ]
                stay_count = end_indices.count(start_index)
                is_acceptance_test[node.fork.draw] &= (
                    len(end_indices) == len(node.children) <= 2 and stay_count >= len(end_indices) - 1
                )
                if len(end_indices) == 2 and stay_count == 1:
                    forced_weights[node] = [float(end != start_index) for end in end_indices]
    return lambda node: (
        forced_weights[node]
        if node in forced_weights and is_acceptance_test[node.fork.draw]
        else get_edge_probabilities(node)
    )


def _extract_moves(target: FiniteTarget, proposals: Array, kernel: Array, reachable: Any) -> list[Move]:
    log_proposals, log_acceptances = np.log(proposals), np.log(kernel / proposals)
    values, terms, is_possible = target.levels.values, target.terms, target.probabilities > 0
    is_precise = kernel > _MIN_PRECISE_PROBABILITY
    is_comparable = (
        is_precise & (is_precise.T | (proposals.T == 0)) & reachable.T & np.outer(is_possible, is_possible)
    )
    np.fill_diagonal(is_comparable, False)
    pairs = np.argwhere(is_comparable)
    return [
        Move(
            values[i],
            values[j],
            terms[i],
            terms[j],
            float(log_proposals[j, i] - log_proposals[i, j]),
            float(log_acceptances[i, j]),
            float(log_acceptances[j, i]) if proposals[j, i] else -inf,
            float(log_proposals[i, j]),
        )
        for i, j in pairs[:: len(pairs) // _MAX_EXPLAINED_MOVES + 1].tolist()
    ]


def _build_stationary_moves(target: FiniteTarget, distribution: Array) -> list[Move]:
    """Express a stationary distribution as the moves of a sampler with a symmetric proposal."""
    mode, values, terms = int(distribution.argmax()), target.levels.values, target.terms
    return [
        Move(
            values[mode],
            values[other],
            terms[mode],
            terms[other],
            0.0,
            log(distribution[other] / distribution[mode]),
            0.0,
        )
        for other in np.flatnonzero(distribution > _MIN_PRECISE_PROBABILITY).tolist()
        if other != mode
    ]


def _generate_notes(validator: GraphValidator) -> Iterator[str]:
    if validator.bounded_loops:
        yield "A loop has a retry limit, which the transition matrix includes."
    if validator.untested_probability > NEGLIGIBLE_PROBABILITY:
        yield f"A loop rarely exits, and a retry limit above {MAX_ITERATIONS:,} would not have been found."
    if validator.explorer.scans:
        yield "A draw was used as a plain number, so its thresholds were found by a grid and bisection."
