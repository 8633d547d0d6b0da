"""Represents one call of an update as a sequence of forks, decided by a list of choices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf, nan
from random import Random
from typing import Any, NamedTuple, Protocol

from auditor.verifier.errors import Interruption, UnsupportedUpdate
from auditor.verifier.scripting import call_stack
from auditor.verifier.scripting.call_stack import Site, StackState
from auditor.verifier.scripting.quantiles import (
    ContinuousDistribution,
    ExtremeDistribution,
    compute_mass_between,
)
from auditor.verifier.scripting.symbolic import SymbolicScalar

# An option's index or, at an open fork, a cumulative probability within the draw's interval.
Choice = float
# A draw: its call site, and its position among the values that the call returns.
DrawKey = tuple[Site, int]

# Its multiples modulo 1 form a low-discrepancy sequence.
GOLDEN_RATIO_CONJUGATE = 0.6180339887498949
# Fractions for forks after the prefix. They are uniform over a fork's options, so a loop ends quickly even if
# its exit is improbable.
_DEFAULT_FRACTIONS = [Random(seed).random() for seed in range(3)]
_DEFAULT_FRACTIONS += [
    (first + GOLDEN_RATIO_CONJUGATE * step * step) % 1
    for step in range(1, 84)
    for first in _DEFAULT_FRACTIONS
]
# Styles that take the first or last option. `LOWEST` and `HIGHEST` do so for four forks only.
LOWEST, HIGHEST, ALWAYS_LOWEST, ALWAYS_HIGHEST = -1, -2, -3, -4
# The distance from 0 and 1 at which both a fraction and its complement are still representable.
MIN_FRACTION = 1e-15


class Fork(NamedTuple):
    """A branch point of a run. An open fork has no `probabilities`, and is decided by a fraction."""

    draw: DrawKey
    probabilities: tuple[float, ...] | None


class RunStopped(Interruption):
    """The run has reached the requested number of forks or draws."""


class ArgmaxDrawReused(UnsupportedUpdate):
    def __init__(self) -> None:
        super().__init__("it goes on using draws after picking the largest of them")


class Noise(NamedTuple):
    """The draws that generate a continuous proposal, and the normal scores to assign to them in order."""

    draws: frozenset[DrawKey] = frozenset()
    scores: Sequence[float] = ()


class IndependentDraws:
    """Draws assumed not to affect the outcome. Each gets a new, often extreme, value, which exposes any
    effect.
    """

    def __init__(self, draws: frozenset[DrawKey]) -> None:
        self._draws, self._random = draws, Random(0)

    def __contains__(self, draw: DrawKey) -> bool:
        return draw in self._draws

    def draw_index(self, probabilities: tuple[float, ...]) -> int:
        return self._random.randrange(len(probabilities))

    def draw_number(self, distribution: ContinuousDistribution) -> float:
        return distribution.transform_score(self._random.uniform(-5, 5))


class Chooser(Protocol):
    """Decides the forks of a draw."""

    def choose_option(self, draw: DrawKey, probabilities: tuple[float, ...]) -> int: ...

    def choose_fraction(self, interval: DrawInterval, inverse: Callable[[float], float]) -> float: ...


class DrawInterval:
    """The interval in which a continuous draw is known to lie."""

    __slots__ = ("distribution", "draw", "high", "low", "replay_function", "route", "value")

    def __init__(self, route: Chooser, draw: DrawKey, distribution: ContinuousDistribution) -> None:
        self.route, self.draw, self.distribution = route, draw, distribution
        self.low, self.high = distribution.low, distribution.high
        self.value: float | None = None
        # Set once an argmax has consumed the draw, whose conditional distribution is then unknown.
        self.replay_function: Callable[[float], float] | None = None

    @property
    def mass(self) -> float:
        return compute_mass_between(self.low, self.high)

    def compute_quantile(self, fraction: float, complement: float | None = None) -> float:
        mass, complement = self.mass, 1 - fraction if complement is None else complement
        return self.distribution.compute_quantile(
            self.low.below + fraction * mass, self.high.above + complement * mass
        )

    def get_bounds(self, tail_probability: float = 0.0) -> tuple[float, float]:
        return (
            (self.compute_quantile(tail_probability), self.compute_quantile(1.0, tail_probability))
            if tail_probability
            else (self.low.value, self.high.value)
        )

    def split_interval(self, cuts: Sequence[float]) -> int:
        """Choose one subinterval between the ascending `cuts`, and return the number of cuts below it."""
        self._require_independent()
        low, high = self.low, self.high
        ends = [
            low if cut <= low.value else high if cut >= high.value else self.distribution.build_point(cut)
            for cut in cuts
        ]
        ends = [low, *ends, high]
        masses = [compute_mass_between(*subinterval) for subinterval in pairwise(ends)]
        subintervals = [index for index, mass in enumerate(masses) if mass > 0]
        total = self.mass
        subinterval = subintervals[
            self.route.choose_option(self.draw, tuple([masses[index] / total for index in subintervals]))
        ]
        self.low, self.high = ends[subinterval], ends[subinterval + 1]
        return subinterval

    def exceeds(self, cut: float) -> bool:
        """Return whether the draw exceeds `cut`. This is the fast path of `split_interval` for acceptance
        tests.
        """
        self._require_independent()
        low, high = self.low, self.high
        if not low.value < cut < high.value:
            return cut <= low.value
        point = self.distribution.build_point(cut)
        lower_mass, upper_mass = compute_mass_between(low, point), compute_mass_between(point, high)
        total = lower_mass + upper_mass
        if lower_mass <= 0 or (
            upper_mass > 0 and self.route.choose_option(self.draw, (lower_mass / total, upper_mass / total))
        ):
            self.low = point
            return True
        self.high = point
        return False

    def materialize(self, inverse: Callable[[float], float] = float) -> float:
        self._require_independent()
        if self.value is None:
            self.value = self.compute_quantile(self.route.choose_fraction(self, inverse))
        return self.value

    def choose_option(self, probabilities: tuple[float, ...]) -> int:
        return self.route.choose_option(self.draw, probabilities)

    def select_replay_value(self, fraction: float) -> float:
        """Return a number that is consistent with every comparison made so far."""
        if self.replay_function:
            return self.replay_function(fraction)
        return self.compute_quantile(fraction) if self.value is None else self.value

    def mark_consumed(self, replay_function: Callable[[float], float]) -> None:
        self.value, self.replay_function = nan, replay_function

    def set_extreme_distribution(self, count: float, *, largest: bool) -> None:
        self.distribution = ExtremeDistribution(self.distribution, count, largest=largest)

    def _require_independent(self) -> None:
        if self.replay_function:
            raise ArgmaxDrawReused

    def compute_cdf(self, value: float) -> float:
        fraction = self.compute_interior_cdf(value)
        return float(value > self.low.value) if fraction is None else fraction

    def compute_interior_cdf(self, value: float) -> float | None:
        inside = self.low.value < value < self.high.value
        return (
            compute_mass_between(self.low, self.distribution.build_point(value)) / self.mass
            if inside
            else None
        )


@dataclass(slots=True)
class Route:
    """Decides forks from `prefix`, then by the fixed pattern `style` for at most `horizon` further forks.

    With `capture_state`, the first fork after the prefix also records the state of the user's frames.
    """

    prefix: Sequence[Choice]
    style: int
    horizon: int
    capture_state: Callable[[], StackState | None] | None

    forks: list[Fork] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    state: StackState | None = None
    # Fractions at which an open fork's behaviour is likely to change.
    hints: Sequence[float] = ()

    def choose_option(self, draw: DrawKey, probabilities: tuple[float, ...]) -> int:
        count = len(probabilities)
        if count == 1:
            return 0
        prescribed = self._record_fork(Fork(draw, probabilities))
        index = int(
            self._get_default_fraction() * count
            if prescribed is None
            else prescribed
            if prescribed < count
            else count - 1
        )
        self.choices.append(index)
        return index

    def choose_fraction(self, interval: DrawInterval, inverse: Callable[[float], float]) -> float:
        if self.capture_state and len(self.forks) == len(self.prefix):
            fractions = {
                interval.compute_interior_cdf(inverse(number))
                for number in call_stack.collect_threshold_hints()
            }
            self.hints = sorted(fraction for fraction in fractions if fraction is not None)
        prescribed = self._record_fork(Fork(interval.draw, None))
        self.choices.append(
            self._get_default_fraction()
            if prescribed is None
            else min(max(prescribed, MIN_FRACTION), 1 - MIN_FRACTION)
        )
        return self.choices[-1]

    def has_unlikely_choice(self) -> bool:
        taken = zip(self.forks, self.choices, strict=False)
        return any(fork.probabilities and fork.probabilities[int(choice)] < 1e-6 for fork, choice in taken)

    def _record_fork(self, fork: Fork) -> Choice | None:
        depth = len(self.forks)
        self.forks.append(fork)
        extra_depth = depth - len(self.prefix)
        if extra_depth < 0:
            return self.prefix[depth]
        if extra_depth == 0 and self.capture_state:
            self.state = self.capture_state()
        if extra_depth >= self.horizon:
            raise RunStopped
        return None

    def _get_default_fraction(self) -> float:
        extra_depth = len(self.choices) - len(self.prefix)
        if self.style < 0 and (extra_depth < 4 or self.style < HIGHEST):
            return MIN_FRACTION if self.style in (LOWEST, ALWAYS_LOWEST) else 1 - MIN_FRACTION
        return _DEFAULT_FRACTIONS[(extra_depth + 37 * self.style) % len(_DEFAULT_FRACTIONS)]


@dataclass(slots=True)
class Script:
    """Supplies the draws of one run. Draws that are neither noise nor independent fork its `route`."""

    route: Route
    noise: Noise
    is_symbolic: bool
    independent_draws: IndependentDraws | None

    draws: list[DrawInterval | float] = field(default_factory=list)
    # Each noise draw, with the number of forks before it.
    noise_draws: list[tuple[DrawKey, int]] = field(default_factory=list)
    # Whether some noise distribution has an upper bound, near which its quantiles lose precision.
    has_bounded_noise: bool = False
    _site: Site = ()
    _element: int = 0

    def reset_draws(self) -> None:
        for recorded in (self.draws, self.noise_draws, self.route.forks, self.route.choices):
            recorded.clear()

    def begin_call(self, site: Site) -> None:
        self._site, self._element = site, -1

    def draw_index(self, probabilities: tuple[float, ...]) -> int:
        """Return an index into `probabilities`, all of which are positive."""
        self._element += 1
        draw = (self._site, self._element)
        if self.independent_draws and draw in self.independent_draws:
            index = self.independent_draws.draw_index(probabilities)
        else:
            index = self.route.choose_option(draw, probabilities)
        self.draws.append(index)
        return index

    def draw_number(self, distribution: ContinuousDistribution) -> Any:
        """Return a draw from `distribution`, which is symbolic unless it is noise."""
        self._element += 1
        draw = (self._site, self._element)
        if self.independent_draws and draw in self.independent_draws:
            self.draws.append(self.independent_draws.draw_number(distribution))
            return self.draws[-1]
        if draw in self.noise.draws:
            return self._draw_noise(draw, distribution)
        interval = DrawInterval(self.route, draw, distribution)
        self.draws.append(interval)
        return SymbolicScalar(interval) if self.is_symbolic else interval.materialize()

    def select_replay_values(self, fraction: float) -> list[float] | None:
        """Return numbers that reproduce this path, or `None` if an interval is too narrow for floats."""
        values = []
        for draw in self.draws:
            if not isinstance(draw, DrawInterval):
                values.append(draw)
            elif draw.mass < 1e-9 or (draw.replay_function and self.route.has_unlikely_choice()):
                return None
            else:
                values.append(draw.select_replay_value(fraction))
        return values

    def _draw_noise(self, draw: DrawKey, distribution: ContinuousDistribution) -> float:
        if len(self.noise_draws) == len(self.noise.scores):
            raise RunStopped
        value = distribution.transform_score(self.noise.scores[len(self.noise_draws)])
        self.noise_draws.append((draw, len(self.route.forks)))
        self.has_bounded_noise |= distribution.high.value < inf
        self.draws.append(value)
        return value


class ReplayScript:
    """Supplies fixed numbers, to confirm that symbolic draws did not change the update's behaviour."""

    def __init__(self, values: Sequence[float]) -> None:
        self._all_values = values
        self.reset_draws()

    def reset_draws(self) -> None:
        self._values = iter(self._all_values)

    def begin_call(self, site: Site) -> None:
        pass

    def draw_index(self, probabilities: tuple[float, ...]) -> int:
        return min(int(self._get_next_value()), len(probabilities) - 1)

    def draw_number(self, distribution: ContinuousDistribution) -> float:
        return self._get_next_value()

    def _get_next_value(self) -> float:
        for value in self._values:
            return value
        raise RunStopped
