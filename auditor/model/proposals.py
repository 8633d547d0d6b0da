"""The density of a proposal, derived by change of variables from the draws that it is computed from."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

from auditor.catalog.distributions import Distribution
from auditor.ir import graph
from auditor.ir.builder import build_and, reduce_terms, replace_args, split_conjuncts, substitute_nodes
from auditor.ir.evaluator import Evaluator, Point, PointFunction, is_close
from auditor.ir.events import Loop
from auditor.ir.nodes import FALSE, ONE, TRUE, CarriedNode, DrawNode, Node
from auditor.ir.operations import ROUNDINGS, Op
from auditor.model import algebra
from auditor.model.mixtures import MixtureComponent, iter_mixture_choices
from auditor.model.noise import find_draws
from auditor.model.quadrature import build_grid, estimate_probability, estimate_quantile, find_roots
from auditor.model.updates import Move, Update

State = tuple[float, ...]

# These bound the work of inverting a proposal. A larger proposal is reported as not understood.
_MAX_MIXTURE_COMPONENTS = 64
_MAX_OPERATION_COUNT = 120
_SYMMETRIC_FAMILIES = ("normal", "uniform", "Student t", "Cauchy", "Laplace", "logistic")


class UnknownProposalError(Exception):
    """The proposal's density cannot be derived; the message says why."""


@dataclass(frozen=True)
class _Component:
    """One outcome of the proposal's discrete draws. `noise` is the remaining draw, if any."""

    assignments: dict[Node, Node]
    weight: Node
    value: Node
    noise: DrawNode | None


class CoordinateProposal:
    """The proposal for one coordinate of the state."""

    def __init__(self, update: Update, move: Move, evaluator: Evaluator) -> None:
        self.update, self.move, self.evaluator = update, move, evaluator
        self._functions: dict[Node, PointFunction] = {}
        self._grids: dict[object, tuple[list[float], list[float]]] = {}
        value, self.redraw = _split_redraw_loop(move, update.loops)
        self.value = (
            value
            if value.op is Op.DRAW
            else replace_args(value, [update.simplify(arg) for arg in value.args])
        )
        others = [other for other in update.proposals if other is not move.proposed]
        self._noise = [
            draw for draw in find_draws(self.value, stop=[*update.currents, *others]) if draw in update.noise
        ]
        self._require_invertible()

    def _require_invertible(self) -> None:
        update = self.update
        if not self._noise and not self.move.is_flip:
            raise UnknownProposalError("the proposal comes from an unresolved function")
        operations = graph.walk_nodes(
            [self.value], lambda candidate: candidate in update.currents or not update.varies(candidate)
        )
        if sum(1 for _ in operations) > _MAX_OPERATION_COUNT:
            raise UnknownProposalError("the proposal is too long a computation to invert")
        lookups = (
            part
            for part in graph.walk_direct(self.value)
            if part.op is Op.ITEM and part.args[1] in self._noise
        )
        if any(
            lookup.args[0].op is Op.ITEM and update.uses_current(lookup.args[0].args[1]) for lookup in lookups
        ):
            raise UnknownProposalError("the proposal is picked from a list that the current value looks up")
        # A momentum is a draw that the ratio scores, and that a loop goes on to change.
        scored = set(
            graph.walk_nodes(
                [update.test], lambda candidate: candidate in update.proposals or candidate.op is Op.DRAW
            )
        )
        momenta = [draw for draw in self._noise if draw in scored and draw is not self.value]
        carried = (part for part in graph.walk_direct(update.test) if part.op is Op.CARRIED)
        if momenta and any(part.order > momenta[0].order for part in carried):
            raise UnknownProposalError("the proposal follows a path, as Hamiltonian dynamics do")

    def clear_grid_cache(self) -> None:
        """Clear the cached grids, which are keyed by the start point only, after the evaluator's values
        change.
        """
        self._grids.clear()

    def evaluate(self, node: Node, point: Point) -> float:
        if node not in self._functions:
            self._functions[node] = self.evaluator.compile_function(
                self.update.simplify(node), self.update.varies
            )
        return self._functions[node](point)

    @cached_property
    def components(self) -> list[_Component]:
        choices = list(iter_mixture_choices(self.value, self._noise))
        if math.prod(map(len, choices)) > _MAX_MIXTURE_COMPONENTS:
            raise UnknownProposalError("the proposal has too many discrete outcomes")
        return [self._build_component(selection) for selection in product(*choices)]

    def _build_component(self, selection: tuple[MixtureComponent, ...]) -> _Component:
        assignments = {part: value for part, value, _ in selection}
        value = substitute_nodes(self.value, assignments)
        remaining_noise = self._find_noise(value)
        noise = remaining_noise[-1] if remaining_noise else None
        if noise and noise.event.signature is None:
            raise UnknownProposalError(
                f"the distribution of a `{noise.event.kind}` draw in the proposal is not known"
            )
        return _Component(
            assignments, reduce_terms((weight for *_, weight in selection), Op.MUL), value, noise
        )

    def _find_noise(self, value: Node) -> list[DrawNode]:
        return [draw for draw in find_draws(value) if draw in self._noise]

    @cached_property
    def is_discrete(self) -> bool:
        return all(
            component.noise is None or component.noise.require_signature().family.discrete
            for component in self.components
        )

    @cached_property
    def has_multiple_draws(self) -> bool:
        """Whether a component has several continuous draws. Only the symmetry of such a proposal can be
        determined.
        """
        return any(len(self._find_noise(component.value)) > 1 for component in self.components)

    def _is_symmetric_random_walk(self, point: Point) -> bool:
        """Return whether the increment is an odd function of symmetric draws and is independent of the
        current value.
        """
        if len(self.components) > 1 or not all(map(_is_symmetric, self._noise)):
            return False
        shifted = {**point, self.move.current: point[self.move.current] + 1.3}
        up, down = self._compute_increment(point, 0.3), self._compute_increment(point, -0.3)
        shifted_up, shifted_down = (
            self._compute_increment(shifted, 0.3),
            self._compute_increment(shifted, -0.3),
        )
        return (
            is_close(up, -down, 1e-9)
            and is_close(up, shifted_up, 1e-9)
            and is_close(down, shifted_down, 1e-9)
        )

    def compute_drift(self, point: Point) -> float:
        """Return the mean increment if it is a linear combination of symmetric draws, and 0 otherwise."""
        varies = self.update.varies
        is_symmetric = all(_is_symmetric(draw) and not any(map(varies, draw.args)) for draw in self._noise)
        slopes = [
            algebra.find_multiplier(self.value, operand) for operand in (*self._noise, self.move.current)
        ]
        is_sum = all(slope and not varies(slope) for slope in slopes) and slopes[-1] is ONE
        return self._compute_increment(point, 0.0) if is_symmetric and is_sum else 0.0

    def _compute_increment(self, point: Point, offset: float) -> float:
        """Return the increment when the k-th draw is `offset / k` scale units from its centre."""
        distributions = {draw: self.get_distribution(draw, point) for draw in self._noise}
        draws: dict[Node, float] = {
            draw: distribution.loc
            + distribution.scale
            * ((0.5 if distribution.family.name == "uniform" else 0.0) + offset / (1 + index))
            for index, (draw, distribution) in enumerate(distributions.items())
        }
        return self.evaluate(self.value, {**point, **draws}) - point[self.move.current]

    def get_distribution(self, noise: DrawNode, point: Point) -> Distribution:
        distribution: Distribution = noise.require_signature().build_distribution(
            *(self.evaluate(arg, point) for arg in noise.args)
        )
        return distribution

    def _assign_component(self, component: _Component, point: Point) -> dict[Node, float]:
        return {
            **point,
            **{part: self.evaluate(value, point) for part, value in component.assignments.items()},
        }

    def _build_transform(self, component: _Component, point: Point) -> Callable[[float], float]:
        """Return the proposed value as a function of the component's remaining draw."""
        assert component.noise
        noise = component.noise
        return lambda draw_value: self.evaluate(component.value, {**point, noise: draw_value})

    def iter_outcomes(self, point: Point) -> Iterator[tuple[float, float, dict[Node, float]]]:
        """Yield each value of a discrete proposal, with its probability and the draws that produce it."""
        for component in self.components:
            weight, start = self.evaluate(component.weight, point), self._assign_component(component, point)
            if component.noise is None:
                yield self.evaluate(component.value, start), weight, start
            else:
                distribution, transform = (
                    self.get_distribution(component.noise, start),
                    self._build_transform(component, start),
                )
                for draw_value in build_grid(distribution):
                    mass = weight * math.exp(distribution.log_density(draw_value))
                    yield transform(draw_value), mass, {**start, component.noise: draw_value}

    def propose_at_quantile(self, point: Point, probability: float) -> float:
        """Return the proposed value when the draw is at its quantile for `probability`."""
        component = next(component for component in self.components if component.noise)
        assert component.noise
        return self._build_transform(component, point)(
            estimate_quantile(self.get_distribution(component.noise, point), probability)
        )

    def compute_density(self, point: Point, target: float) -> tuple[float, dict[Node, float]]:
        """Return the proposal density of `target`, and the most probable draws that produce it."""
        if self.has_multiple_draws and self._is_symmetric_random_walk(point):
            return 1.0, {**point, self.move.proposed: target}
        if self.is_discrete:
            preimages = [
                (mass, draws)
                for value, mass, draws in self.iter_outcomes(point)
                if is_close(value, target, 1e-9)
            ]
        else:
            preimages = [
                preimage
                for component in self.components
                if component.noise
                for preimage in self._iter_preimages(component, point, target)
            ]
        density = sum(mass for mass, _ in preimages) / (
            self._compute_valid_probability(point) if self.redraw else 1
        )
        draws = max(preimages, key=lambda preimage: preimage[0])[1] if preimages else dict(point)
        return density, {**draws, self.move.proposed: target}

    def _iter_preimages(
        self, component: _Component, point: Point, target: float
    ) -> Iterator[tuple[float, dict[Node, float]]]:
        """Yield each draw that produces `target`, with its density divided by the absolute slope of the
        transform.
        """
        assert component.noise
        start = self._assign_component(component, point)
        distribution, transform = (
            self.get_distribution(component.noise, start),
            self._build_transform(component, start),
        )
        step = 1e-6 * distribution.scale
        for root in self._invert_transform(component, distribution, start, target):
            slope = abs(transform(root + step) - transform(root - step)) / (2 * step)
            if slope and is_close(transform(root), target, 1e-7):
                density = (
                    self.evaluate(component.weight, point) * math.exp(distribution.log_density(root)) / slope
                )
                yield density, {**start, component.noise: root}

    def _invert_transform(
        self, component: _Component, distribution: Distribution, start: Point, target: float
    ) -> list[float]:
        assert component.noise
        transform = self._build_transform(component, start)
        if algebra.find_multiplier(component.value, component.noise):
            at_zero, at_one = transform(0.0), transform(1.0)
            return [(target - at_zero) / (at_one - at_zero)] if at_one != at_zero else []

        def compute_residual(draw_value: float) -> float:
            return transform(draw_value) - target

        # The grid is cached, because each start point is evaluated with several targets.
        key = (component.value, *start.items())
        if key not in self._grids:
            grid = build_grid(distribution)
            self._grids[key] = grid, [*map(transform, grid)]
        grid, values = self._grids[key]
        residuals = [value - target for value in values]
        solutions = find_roots(compute_residual, grid, residuals)
        # A reflection or a wrap can put two roots in one grid interval, so intervals near a root are refined.
        median_difference = sorted(abs(b - a) for a, b in pairwise(values))[len(values) // 2]
        for (a, residual_a), (b, residual_b) in (
            pairwise(zip(grid, residuals, strict=True)) if self.is_folded else ()
        ):
            if (residual_a < 0) == (residual_b < 0) and min(
                abs(residual_a), abs(residual_b)
            ) < 2 * median_difference:
                fine_grid = [a + (b - a) * index / 40 for index in range(41)]
                solutions += find_roots(compute_residual, fine_grid, [*map(compute_residual, fine_grid)])
        return solutions

    @cached_property
    def is_folded(self) -> bool:
        """Whether the proposal is reflected or wrapped, so that several draws can produce one value."""
        return any(
            part.op in (Op.ABS, Op.WHERE, Op.MOD) and self.update.uses_proposal(part)
            for component in self.components
            for part in graph.walk_direct(component.value)
        )

    def compute_probability(self, point: Point, predicate: Callable[[Point], bool]) -> float:
        """Return the probability that the draws satisfy `predicate`."""
        if self.is_discrete:
            return sum(mass for _, mass, draws in self.iter_outcomes(point) if predicate(draws))
        return sum(
            self.evaluate(component.weight, point)
            * self._compute_component_probability(
                component, self._assign_component(component, point), predicate
            )
            for component in self.components
        )

    def _compute_component_probability(
        self, component: _Component, start: Point, predicate: Callable[[Point], bool]
    ) -> float:
        noise = component.noise
        if noise is None:
            return predicate(start)
        return estimate_probability(
            self.get_distribution(noise, start), lambda draw_value: predicate({**start, noise: draw_value})
        )

    def _compute_valid_probability(self, point: Point) -> float:
        """Return the probability that one attempt is valid: the normalising constant of the proposal."""
        assert self.redraw
        valid = self.redraw[1]
        return self.compute_probability(point, lambda draws: bool(self.evaluate(valid, draws)))

    @cached_property
    def clip_bounds(self) -> list[Node]:
        """The bounds to which the proposal is clipped."""
        bounds, value = [], self.value
        while value.op in (Op.MIN, Op.MAX, Op.WHERE) or value.op in ROUNDINGS:
            arms = value.args[1:] if value.op is Op.WHERE else value.args
            random_arms = [arm for arm in arms if self.update.uses_proposal(arm)]
            if len(random_arms) != 1 or (
                value.op is Op.WHERE and not self.update.uses_proposal(value.args[0])
            ):
                break
            bounds += [arm for arm in arms if not self.update.varies(arm)]
            value = random_arms[0]
        return bounds


def _is_symmetric(draw: DrawNode) -> bool:
    signature = draw.event.signature
    return signature is not None and signature.family.name in _SYMMETRIC_FAMILIES


def _split_redraw_loop(
    move: Move, enclosing_loops: tuple[Loop, ...]
) -> tuple[Node, tuple[Loop, Node] | None]:
    """Return the proposal of one attempt and, if it is redrawn until valid, the loop and the validity
    condition.
    """
    value = move.proposed
    draws = find_draws(value, stop=[move.current])
    loops = draws[-1].event.context.loops if draws else ()
    retries = [loop for loop in loops if loop not in enclosing_loops and loop.exit_condition is not FALSE]
    if not retries:
        if _is_computed_by_inner_loop(move, enclosing_loops):
            raise UnknownProposalError("the proposal is made by a loop")
        return value, None
    loop, draw, merged_value = retries[-1], draws[-1], value
    while value.op is Op.WHERE and not all(graph.depends_on(arm, draw) for arm in value.args[1:]):
        value = value.args[1 if graph.depends_on(value.args[1], draw) else 2]
    valid = substitute_nodes(loop.exit_condition, {merged_value: value})
    draw_conditions = [part for part in split_conjuncts(valid) if graph.depends_on(part, draw)]
    if not draw_conditions:
        raise UnknownProposalError("the proposal is redrawn on a condition that is not understood")
    # If only some rows are redrawn, assume that this row is one of them.
    redrawn = (
        {part: TRUE for part, _ in algebra.iter_atomic_conditions(merged_value.args[0])}
        if merged_value is not value
        else {}
    )
    return value, (loop, substitute_nodes(build_and(*draw_conditions), redrawn))


def _is_computed_by_inner_loop(move: Move, enclosing_loops: tuple[Loop, ...]) -> bool:
    carried = (
        part for part in graph.walk_direct(move.proposed) if isinstance(part, CarriedNode) and part.loop
    )
    return any(part.loop not in enclosing_loops and part.order > move.current.order for part in carried)


class Proposal:
    """The proposal for all coordinates, in drawing order: a later coordinate may depend on an earlier one."""

    def __init__(self, update: Update, evaluator: Evaluator) -> None:
        self.update = update
        self.coordinates = [
            CoordinateProposal(update, move, evaluator)
            for move in sorted(update.moves, key=lambda move: move.proposed.order)
        ]
        self.currents = [coordinate.move.current for coordinate in self.coordinates]

    def build_start_point(self, state: State) -> dict[Node, float]:
        return dict(zip(self.currents, state, strict=True))

    def propose_at_quantile(self, state: State, probability: float) -> State:
        point = self.build_start_point(state)
        for coordinate in self.coordinates:
            point[coordinate.move.proposed] = coordinate.propose_at_quantile(point, probability)
        return tuple(point[coordinate.move.proposed] for coordinate in self.coordinates)

    def compute_log_density(self, state: State, target: State) -> tuple[float, dict[Node, float]]:
        """Return log q(`target` | `state`), and the point at which that transition is proposed."""
        point, log_density = self.build_start_point(state), 0.0
        for coordinate, value in zip(self.coordinates, target, strict=True):
            density, point = coordinate.compute_density(point, value)
            log_density += math.log(density) if density > 0 else -math.inf if density == 0 else math.nan
        return log_density, point
