"""Splits a run of the update into steps, by observing which components each draw affects.

A gated step ends in an acceptance test of a continuous proposal. Any other step, such as a Gibbs draw or a
discrete move, must be the last to change its components. A context draw chooses between steps or orders them,
independently of the state, and keeps one value throughout.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, product

from auditor.catalog.distributions import compute_normal_cdf
from auditor.verifier.errors import UnsupportedUpdate
from auditor.verifier.product_target import State
from auditor.verifier.scripting.call_stack import Site
from auditor.verifier.scripting.script import GOLDEN_RATIO_CONJUGATE
from auditor.verifier.steps.execution import (
    HIGHEST_FRACTION,
    LOWEST_FRACTION,
    DrawId,
    Executor,
    Run,
    Values,
    require_few_draws,
)

# Large scores, which usually propose a value that can be rejected, and whether their signs alternate.
REJECTION_PATTERNS = (
    (3.1, False),
    (-3.1, False),
    (5.2, True),
    (-5.2, True),
    (1.4, False),
    (-1.4, False),
    (6.1, False),
    (-6.1, False),
)
_ENDS = (LOWEST_FRACTION, HIGHEST_FRACTION)
_MAX_SELECTOR_SITES = 30
# The runs in which each draw is perturbed.
_TRIAL_COUNT = 16


class UnknownStructure(UnsupportedUpdate):
    def __init__(self) -> None:
        super().__init__("its draws cannot be split into separate steps")


@dataclass(frozen=True)
class UpdateStep:
    draws: tuple[DrawId, ...]
    gate: DrawId | None = None
    # The components that a step without a gate changes.
    components: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Structure:
    steps: tuple[UpdateStep, ...]
    reference: Run
    has_context: bool
    # Whether a context draw chooses between proposals, so that a move may be reversed on another branch.
    has_branches: bool
    # Whether a score of zero leaves the state unchanged in every gated step, as in a random walk.
    is_zero_neutral: bool


def get_pattern_score(pattern_index: int, draw: DrawId) -> float:
    score, is_alternating = REJECTION_PATTERNS[pattern_index % len(REJECTION_PATTERNS)]
    return -score if is_alternating and (draw[1] + draw[2]) % 2 else score


def get_opposite_end(fraction: float) -> float:
    return HIGHEST_FRACTION if fraction == LOWEST_FRACTION else LOWEST_FRACTION


def find_accepting_fractions(executor: Executor) -> dict[Site, float]:
    """Return the sites of acceptance tests: those at whose other extreme more components stay unchanged."""
    space = executor.space
    sites = list({draw[0]: None for run in executor.pilots for draw in run.selectors})
    if len(sites) > _MAX_SELECTOR_SITES:
        raise UnknownStructure
    sites = [site for site in sites if not _is_state_independent(executor, site)]

    def count_unchanged(ends: dict[Site, float]) -> list[int]:
        def count_for_pattern(index: int) -> int:
            def get_default(draw: DrawId, is_noise: bool) -> float | None:
                if draw[2] > executor.last_iteration:
                    return None
                return get_pattern_score(index, draw) if is_noise else ends.get(draw[0])

            run = executor.run_assignment(space.typical_state, {}, get_default, index)
            return len(space.scales.keys() - space.find_changed(run.start, run.state)) if run.state else 0

        return executor.runner.map_tasks(count_for_pattern, range(2 * len(REJECTION_PATTERNS)))

    uniform_ends = [dict.fromkeys(sites, end) for end in _ENDS]
    counts, rejecting = max(
        ((count_unchanged(ends), ends) for ends in uniform_ends), key=lambda pair: sum(pair[0])
    )
    accepting = {}
    for site in (*sites, *sites[:-1]):
        flipped = rejecting | {site: get_opposite_end(rejecting[site])}
        flipped_counts = count_unchanged(flipped)
        if sum(flipped_counts) > sum(counts):
            counts, flipped_counts, rejecting = flipped_counts, counts, flipped
        accepting[site] = get_opposite_end(rejecting[site])
        # An acceptance test only ever prevents moves, whereas the choice of a proposal can also enable them.
        differences = [first - second for first, second in zip(counts, flipped_counts, strict=True)]
        if min(differences) < 0 or max(differences) == 0:
            del accepting[site]
    return accepting


def _is_state_independent(executor: Executor, site: Site) -> bool:
    """Return whether the cells of the selectors at `site` are known, and are the same from every start."""
    values = next(run.values for run in executor.pilots if any(draw[0] == site for draw in run.values))
    runs = executor.runner.map_tasks(lambda x: executor.run_assignment(x, values), executor.pilot_starts)
    cells = [
        [(item.low, item.width, item.is_evaluated) for draw, item in run.selectors.items() if draw[0] == site]
        for run in runs
        if run.state
    ]
    return all(
        row == cells[0] and any(cell[1] < 1 for cell in row) and not any(cell[2] for cell in row)
        for row in cells
    )


class StructureFinder:
    """Finds the structure of the update for one value of its context draws, which `fraction` determines."""

    def __init__(self, executor: Executor, fraction: float) -> None:
        self._executor, self._space = executor, executor.space
        self._map_tasks = executor.runner.map_tasks
        self._context: dict[DrawId, float] = {}
        offsets = count()

        def get_default(draw: DrawId, is_noise: bool) -> float | None:
            return None if is_noise else (fraction + next(offsets) * GOLDEN_RATIO_CONJUGATE) % 1

        pilot = executor.run_assignment(self._space.typical_state, {}, get_default)
        if pilot.state is None:
            pilot = next((run for run in executor.pilots if run.state), pilot)
        require_few_draws(pilot)
        self._pilot = pilot

    def find_structure(self) -> Structure:
        self._find_branching_draws()
        has_branches = bool(self._context)
        trials = [run for run in self._map_tasks(self._run_trial, range(2 * _TRIAL_COUNT)) if run.state]
        if not trials:
            raise UnknownStructure
        # Some tests are made only for a proposal that lowers the density, or that is in range.
        reference = max(
            trials, key=lambda run: (len(run.values), sum(item.width < 1 for item in run.selectors.values()))
        )
        if any(set(run.noise_draws) != set(reference.noise_draws) for run in trials):
            raise UnknownStructure
        self._trials = trials[:_TRIAL_COUNT]
        self._reference = reference
        noise_effects = dict(
            zip(
                reference.noise_draws,
                self._map_tasks(self._find_noise_effect, reference.noise_draws),
                strict=True,
            )
        )
        self._ungated_components = frozenset().union(*noise_effects.values())
        try:
            steps = self._build_steps(
                self._executor.order_draws(reference, compute_normal_cdf), noise_effects
            )
        except UnknownStructure:  # A test may evaluate its uniform before it evaluates the proposal.
            steps = self._build_steps(list(reference.values), noise_effects)
        reference = reference._replace(values=reference.values | self._context)
        return Structure(
            tuple(steps), reference, bool(self._context), has_branches, self._is_zero_neutral(steps)
        )

    def _build_steps(
        self, order: list[DrawId], noise_effects: dict[DrawId, frozenset[int]]
    ) -> list[UpdateStep]:
        gated_noise = [draw for draw, effect in noise_effects.items() if not effect]
        segments = self._split_at_gates(self._defer_noise(order, gated_noise))
        gates = [gate for _, gate in segments if gate]
        if len(gates) > 1:
            self._find_ordering_draws(gates)
        selectors = [
            draw for draw in self._reference.selectors if draw not in gates and draw not in self._context
        ]
        effects = noise_effects | dict(
            zip(selectors, self._map_tasks(self._find_selector_effect, selectors), strict=True)
        )
        steps: list[UpdateStep] = []
        for draws, gate in reversed(segments):
            self._prepend_steps(steps, [draw for draw in draws if draw not in self._context], gate, effects)
        return steps

    def _run_trial(self, index: int) -> Run:
        """Run with large scores and with every acceptance test set to reject."""
        executor = self._executor

        def get_default(draw: DrawId, is_noise: bool) -> float | None:
            if draw[2] > executor.last_iteration:
                return None
            if is_noise:
                return get_pattern_score(index, draw)
            accepting = executor.accepting_fractions.get(draw[0])
            return accepting and get_opposite_end(accepting)

        start = executor.pilot_starts[
            index // 3 % len(executor.pilot_starts) if index % 2 == index // 8 % 2 else 0
        ]
        return executor.run_assignment(start, self._context, get_default, index)

    def _rerun_with_changes(self, run: Run, changes: Values) -> Run:
        return self._executor.run_assignment(run.start, run.values | dict(changes))

    def _find_branching_draws(self) -> None:
        """Fix each selector that decides which noise is drawn."""
        pilot = self._pilot

        def is_branching(draw: DrawId) -> bool:
            reruns = [self._rerun_with_changes(pilot, {draw: end}) for end in (*_ENDS, 0.5)]
            return any(run.state and set(run.noise_draws) != set(pilot.noise_draws) for run in reruns)

        for draw, result in zip(pilot.selectors, self._map_tasks(is_branching, pilot.selectors), strict=True):
            if result:
                self._add_context(draw, pilot)

    def _add_context(self, draw: DrawId, run: Run) -> None:
        selectors = [
            rerun.selectors.get(draw)
            for rerun in self._map_tasks(
                lambda x: self._executor.run_assignment(x, run.values), self._executor.pilot_starts
            )
            if rerun.state
        ]
        if (
            len({item and (item.low, item.width) for item in selectors}) > 1
            or run.selectors[draw].is_evaluated
        ):
            raise UnknownStructure
        self._context[draw] = self._pilot.values.get(draw, run.values[draw])

    def _defer_noise(self, order: list[DrawId], gated_noise: Sequence[DrawId]) -> list[DrawId]:
        """Move noise that was evaluated in advance to just before the first test whose
        probability it changes.
        """
        tests = [
            draw
            for draw in order
            if draw in self._reference.selectors and draw[0] in self._executor.accepting_fractions
        ]

        def find_first_test(draw: DrawId) -> int | None:
            following = [test for test in tests if order.index(test) > order.index(draw)]
            first = len(following)
            for run in self._trials if len(following) > 1 else ():
                rerun = self._rerun_with_changes(run, {draw: 0.99 * run.values[draw]})
                for index, test in enumerate(following[:first]):
                    if (
                        test in run.selectors
                        and test in rerun.selectors
                        and run.selectors[test].width != rerun.selectors[test].width
                    ):
                        first = index
                        break
                if first == 0:
                    break
            return order.index(following[first]) if 0 < first < len(following) else None

        positions = dict(zip(gated_noise, self._map_tasks(find_first_test, gated_noise), strict=True))
        return sorted(
            order, key=lambda draw: (positions.get(draw) or order.index(draw) + 0.5, order.index(draw))
        )

    def _split_at_gates(self, draws: Sequence[DrawId]) -> list[tuple[list[DrawId], DrawId | None]]:
        segments: list[tuple[list[DrawId], DrawId | None]] = []
        pending: list[DrawId] = []
        for draw in draws:
            is_test = draw in self._reference.selectors and draw[0] in self._executor.accepting_fractions
            # A test of a discrete proposal belongs to an ungated step.
            if is_test and not all(item in self._reference.selectors for item in pending):
                segments.append((pending, draw))
                pending = []
            else:
                pending.append(draw)
        return [*segments, (pending, None)]

    def _find_ordering_draws(self, gates: Sequence[DrawId]) -> None:
        """Fix each selector that decides which components some gated step moves."""
        accepting, find_changed = self._executor.accepting_fractions, self._space.find_changed
        trials = sorted(self._trials, key=lambda run: len(find_changed(run.start, run.state or run.start)))[
            :2
        ]

        def is_ordering(draw: DrawId) -> bool:
            following = [gate for gate in gates if gate[2] >= draw[2]]
            for run, gate in product(trials, following[: 2 * len(self._space.scales)]):
                reruns = [
                    self._rerun_with_changes(run, {gate: accepting[gate[0]], draw: end}) for end in _ENDS
                ]
                first, second = (
                    self._space.select_continuous(find_changed(r.start, r.state or r.start)) for r in reruns
                )
                if first != second and len(first) == len(second):
                    return True
            return False

        candidates = [
            draw for draw in self._reference.selectors if draw not in gates and draw not in self._context
        ]
        for draw, result in zip(candidates, self._map_tasks(is_ordering, candidates), strict=True):
            if result:
                self._add_context(draw, self._reference)
        self._trials = [self._rerun_with_changes(run, self._context) for run in self._trials]

    def _find_noise_effect(self, draw: DrawId) -> frozenset[int]:
        """Return the components that `draw` changes in every trial, which is none if it can be rejected."""
        effects = []
        for run in self._trials:
            if (
                run.state
                and abs(run.values[draw]) < 4
                and (state := self._rerun_with_changes(run, {draw: 0.99 * run.values[draw]}).state)
            ):
                effects.append(
                    frozenset(self._space.select_continuous(self._space.find_changed(run.state, state)))
                )
                if not effects[-1]:
                    break
        return frozenset.intersection(*effects) if effects else frozenset()

    def _find_selector_effect(self, draw: DrawId) -> frozenset[int]:
        """Return the components that `draw` changes in trials in which every gated step is rejected."""
        gated = self._space.scales.keys() - self._ungated_components
        effect: frozenset[int] = frozenset()
        for run in self._trials:
            first, second = (self._rerun_with_changes(run, {draw: end}).state for end in _ENDS)
            if (
                first
                and second
                and not any(gated & self._space.find_changed(run.start, x) for x in (first, second))
            ):
                effect |= self._space.find_changed(first, second)
        return effect

    def _prepend_steps(
        self,
        steps: list[UpdateStep],
        draws: list[DrawId],
        gate: DrawId | None,
        effects: dict[DrawId, frozenset[int]],
    ) -> None:
        """Insert the steps of one segment before `steps`, grouping its ungated draws from last to first."""
        ungated_count = max((index + 1 for index, draw in enumerate(draws) if effects[draw]), default=0)
        if gate:
            if all(draw in self._reference.selectors for draw in draws[ungated_count:]):
                raise UnknownStructure
            steps.insert(0, UpdateStep((*draws[ungated_count:], gate), gate))
            draws = draws[:ungated_count]
        group: list[DrawId] = []
        components: frozenset[int] = frozenset()
        for draw in reversed(draws):
            own = effects[draw].difference(components, *(step.components for step in steps))
            if own and components:
                steps.insert(0, UpdateStep(tuple(group), None, components))
                group, components = [], frozenset()
            group.insert(0, draw)
            components |= own
        if components:
            steps.insert(0, UpdateStep(tuple(group), None, components))
        elif group:
            raise UnknownStructure
        for step in steps:
            noise_count = sum(draw not in self._reference.selectors for draw in step.draws)
            continuous_count = len(self._space.select_continuous(step.components))
            if step.gate is None and not continuous_count <= noise_count <= 2 * continuous_count + 1:
                raise UnknownStructure

    def _is_zero_neutral(self, steps: Sequence[UpdateStep]) -> bool:
        executor = self._executor
        zeros = {
            draw: 0.0
            for step in steps
            if step.gate
            for draw in step.draws
            if draw not in self._reference.selectors
        }
        ungated = frozenset().union(*(step.components for step in steps))

        def is_unchanged(start: State) -> bool:
            run = executor.run_assignment(start, zeros | self._context, executor.accept_proposals)
            return run.state is not None and self._space.find_changed(start, run.state) <= ungated

        return all(self._map_tasks(is_unchanged, executor.pilot_starts))
