"""Runs the whole update, or some of its steps while the others leave the state unchanged."""

from itertools import islice, product

from auditor.verifier.product_target import State
from auditor.verifier.steps.branches import list_branches
from auditor.verifier.steps.execution import DrawId, Executor, Run, Values
from auditor.verifier.steps.roots import NoiseMap
from auditor.verifier.steps.space import replace_components
from auditor.verifier.steps.structure import (
    REJECTION_PATTERNS,
    Structure,
    UnknownStructure,
    UpdateStep,
    get_opposite_end,
    get_pattern_score,
)

# The other levels from which a discrete step that cannot stay is tried.
_MAX_ALTERNATIVE_STARTS = 8


class WholeKernel:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor

    def run_from(self, start: State, values: Values) -> Run:
        return self.executor.run_assignment(start, values, self.executor.accept_proposals)

    def owns_draw(self, draw: DrawId) -> bool:
        return draw[2] <= self.executor.last_iteration


class StepKernel:
    """The steps from `first` to `last` of `structure`.

    Other gated steps are rejected. An earlier ungated step gets draws that reproduce the state, and the
    components of a later one are ignored. With `owned`, only that kernel's selectors are enumerated.
    """

    def __init__(
        self, executor: Executor, structure: Structure, first: int, last: int, owned: StepKernel | None = None
    ) -> None:
        self.executor, self._structure = executor, structure
        steps = structure.steps
        self.steps = steps[first : last + 1]
        self._active_draws: set[DrawId] = {draw for step in self.steps for draw in step.draws}
        self._owned_draws: set[DrawId] = owned._active_draws if owned else self._active_draws
        self._held_steps = [step for step in (*steps[:first], *steps[last + 1 :]) if step.gate]
        self._patterns = [0] * len(self._held_steps)
        self._ignored = frozenset().union(*(step.components for step in steps[last + 1 :]))
        # The components that earlier steps reproduce only to the precision of root finding.
        self._reproduced = frozenset().union(*(step.components for step in steps[:first]))
        earlier = [index for index in range(first) if steps[index].gate is None]
        self._previous = StepKernel(executor, structure, earlier[-1], earlier[-1]) if earlier else None
        self._earlier_draws = [draw for index in earlier for draw in steps[index].draws]
        self._arrivals: dict[State, Run | None] = {}

    def owns_draw(self, draw: DrawId) -> bool:
        return draw in self._owned_draws

    def run_from(self, start: State, values: Values) -> Run:
        reference = self._structure.reference
        assigned = reference.values | {
            draw: value for draw, value in values.items() if draw in self._active_draws
        }
        actual_start = start
        if self._previous:
            if (arrival := self._previous.find_arrival(start)) is None:
                return Run(start, None, reference.outcome, assigned, {}, 0)
            assigned |= {draw: arrival.values[draw] for draw in self._earlier_draws if draw in arrival.values}
            actual_start = arrival.start
        for step in self.steps:
            if step.gate and step.gate not in values:
                assigned[step.gate] = self.executor.accepting_fractions[step.gate[0]]
        run = self._run_with_rejections(actual_start, assigned)
        if run.state is None:
            return run
        if not run.values.keys() <= reference.values.keys():
            raise UnknownStructure
        space = self.executor.space
        restored = [
            i for i in self._reproduced if space.is_close(start, replace_components(start, run.state, [i]))
        ]
        return run._replace(state=replace_components(run.state, start, [*self._ignored, *restored]))

    def find_arrival(self, goal: State) -> Run | None:
        """Return a run in which this ungated step, and all before it, end at `goal`."""
        if goal not in self._arrivals:
            self._arrivals[goal] = self._search_arrival(goal)
        return self._arrivals[goal]

    def _search_arrival(self, goal: State) -> Run | None:
        space, (step,) = self.executor.space, self.steps
        components = space.select_continuous(step.components)
        draws = [draw for draw in step.draws if draw not in self._structure.reference.selectors]
        choices = [
            space.levels[i] if i in step.components and i in space.levels else [x] for i, x in enumerate(goal)
        ]
        for start in (goal, *islice(product(*choices), _MAX_ALTERNATIVE_STARTS)):
            for branch in list_branches(self, start, dict.fromkeys(draws, 0.1)):
                if branch.run.state and space.extract_levels(branch.run.state) == space.extract_levels(goal):
                    if not components:
                        return branch.run
                    noise_map = NoiseMap(self, start, branch.run.values, draws, components)
                    noise_map.may_stay = True
                    if (scores := noise_map.find_root(goal)) is not None:
                        return noise_map.run_scores(scores)
        return None

    def _run_with_rejections(self, start: State, assigned: dict[DrawId, float]) -> Run:
        """Search for noise at which every held step is rejected."""
        executor, patterns = self.executor, self._patterns.copy()
        for _ in range(2 * len(REJECTION_PATTERNS)):
            for step, pattern in zip(self._held_steps, patterns, strict=True):
                assigned |= self._build_rejection(step, pattern, 1.0)
            run = executor.run_assignment(start, assigned)
            if self._structure.is_zero_neutral or not self._held_steps:
                return run
            failed = self._find_unrejected(run, patterns) if run.state else range(len(patterns))
            if not failed:
                self._patterns = patterns
                return run
            for index in failed:
                patterns[index] += 1
        return run._replace(state=None)

    def _build_rejection(self, step: UpdateStep, pattern: int, factor: float) -> dict[DrawId, float]:
        assert step.gate is not None
        scale = 0.0 if self._structure.is_zero_neutral else factor
        selectors = self._structure.reference.selectors
        values = {
            draw: scale * get_pattern_score(pattern, draw) for draw in step.draws if draw not in selectors
        }
        return values | {step.gate: get_opposite_end(self.executor.accepting_fractions[step.gate[0]])}

    def _find_unrejected(self, run: Run, patterns: list[int]) -> list[int]:
        """Return the held steps whose noise affects `run`.

        A step whose test forked is known to be rejected.
        """

        def has_effect(indices: list[int]) -> bool:
            values = run.values.copy()
            for index in indices:
                values |= self._build_rejection(self._held_steps[index], patterns[index], 0.97)
            rerun = self.executor.run_assignment(run.start, values)
            return self._observe_run(rerun) != self._observe_run(run)

        uncertain = [
            index
            for index, step in enumerate(self._held_steps)
            if step.gate not in run.selectors or run.selectors[step.gate].width == 1
        ]
        if not uncertain or not has_effect(uncertain):
            return []
        return [index for index in uncertain if has_effect([index])] or uncertain

    def _observe_run(self, run: Run) -> object:
        return run.state, [item.width for draw, item in run.selectors.items() if draw in self._active_draws]
