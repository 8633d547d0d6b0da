"""Runs the update with a value assigned to each draw.

A draw on which the result depends continuously is noise, and is assigned a normal score. Any other draw is a
selector, and is assigned a cumulative probability. A selector reports the cell of probabilities around that
value which lead the same way.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, count, pairwise, product
from random import Random
from typing import Any, NamedTuple

from auditor.verifier.errors import IrreproducibleUpdate, UnsupportedUpdate
from auditor.verifier.product_target import State
from auditor.verifier.runner import Outcome, UpdateRunner
from auditor.verifier.scripting.call_stack import Site
from auditor.verifier.scripting.quantiles import ContinuousDistribution, compute_normal_quantile
from auditor.verifier.scripting.script import DrawInterval, DrawKey
from auditor.verifier.scripting.symbolic import SymbolicScalar
from auditor.verifier.steps.space import StateSpace

# The call site, the element within the call, and the iteration: the number of times that a site has recurred.
DrawId = tuple[Site, int, int]
Values = Mapping[DrawId, float]
# Returns the value of an unassigned draw, given whether it is noise, or `None` for a pseudo-random one.
DefaultRule = Callable[[DrawId, bool], float | None]

LOWEST_FRACTION, HIGHEST_FRACTION = 1e-300, 1 - 2**-53
# The work of finding and checking steps grows with the square of the number of draws.
_MAX_DRAWS = 160
_MAX_GENERATOR_CALLS = 5_000
# A row that takes more values than the largest vector from one call is a batch of candidates.
_MAX_ROW_ELEMENTS = 12
_PILOT_COUNT = 10
_DEFAULT_FRACTIONS = [
    0.01 + 0.98 * fraction for fraction, _ in zip(iter(Random(0).random, None), range(1009), strict=False)
]


class Selector:
    """Decides the forks of one draw from its `position`, and narrows the cell [low, low +
    width) around it.
    """

    __slots__ = ("_clock", "is_evaluated", "low", "position", "time", "width")

    def __init__(self, position: float, clock: Iterator[int]) -> None:
        self.position, self._clock = position, clock
        self.low, self.width = 0.0, 1.0
        # Whether the update took the draw as a plain number, so that the cell is unknown.
        self.is_evaluated = False
        # When the draw was made, and then when it was first used.
        self.time = next(clock)

    def choose_option(self, draw: DrawKey, probabilities: tuple[float, ...]) -> int:
        self._record_use()
        bounds = [0.0, *accumulate(probabilities[:-1])]
        index = len(bounds) - 1 if self.position >= HIGHEST_FRACTION else bisect(bounds, self.position) - 1
        if self.position < HIGHEST_FRACTION:
            self.position = min((self.position - bounds[index]) / probabilities[index], HIGHEST_FRACTION)
        self.low += self.width * bounds[index]
        self.width *= probabilities[index]
        return index

    def choose_fraction(self, interval: DrawInterval, inverse: Callable[[float], float]) -> float:
        self._record_use()
        self.is_evaluated = True
        return max(self.position, LOWEST_FRACTION)

    def _record_use(self) -> None:
        if self.width == 1 and not self.is_evaluated:
            self.time = next(self._clock)


class _AssignedSource:
    def __init__(
        self,
        aliases: Mapping[Site, Site],
        assigned: Values,
        default: DefaultRule | None,
        seed: int,
        noise: set[DrawKey],
        *,
        is_symbolic: bool,
    ) -> None:
        self._assigned, self._default, self._seed = assigned, default, seed
        self._aliases = aliases
        self._noise, self._is_symbolic = noise, is_symbolic
        self.reset_draws()

    def reset_draws(self) -> None:
        self.values: dict[DrawId, float] = {}
        self.selectors: dict[DrawId, Selector] = {}
        self.iteration = 0
        self._sites: set[Site] = set()
        self._clock = count()

    def begin_call(self, site: Site) -> None:
        site = self._aliases.get(site, site)
        if site in self._sites:
            self.iteration += 1
            self._sites.clear()
        self._sites.add(site)
        self._site, self._element = site, -1

    def draw_index(self, probabilities: tuple[float, ...]) -> int:
        self._element += 1
        return self._create_selector().choose_option((self._site, self._element), probabilities)

    def draw_number(self, distribution: ContinuousDistribution) -> Any:
        self._element += 1
        key = (self._site, self._element)
        if key in self._noise:
            return distribution.transform_score(self._assign_value((*key, self.iteration), True))
        interval = DrawInterval(self._create_selector(), key, distribution)
        return SymbolicScalar(interval) if self._is_symbolic else interval.materialize()

    def _create_selector(self) -> Selector:
        draw = (self._site, self._element, self.iteration)
        selector = self.selectors[draw] = Selector(self._assign_value(draw, False), self._clock)
        return selector

    def _assign_value(self, draw: DrawId, is_noise: bool) -> float:
        value = self._assigned.get(draw)
        if value is None and self._default:
            value = self._default(draw, is_noise)
        if value is None:
            value = _DEFAULT_FRACTIONS[(len(self.values) + 61 * self._seed) % len(_DEFAULT_FRACTIONS)]
            value = compute_normal_quantile(value) if is_noise else value
        self.values[draw] = value
        return value


class Run(NamedTuple):
    start: State
    # `None` if the call failed or retried.
    state: State | None
    outcome: Outcome
    values: dict[DrawId, float]
    selectors: dict[DrawId, Selector]
    # The number of iterations beyond the usual one, as in a loop that redraws.
    retry_count: int

    @property
    def noise_draws(self) -> list[DrawId]:
        return [draw for draw in self.values if draw not in self.selectors]


class Executor:
    """Runs the update from a state. Its constructor classifies the draws in pilot runs from `starts`."""

    def __init__(self, runner: UpdateRunner, space: StateSpace, starts: Sequence[State]) -> None:
        self.runner, self.space = runner, space
        self.noise: set[DrawKey] = set()
        self.is_symbolic = True
        self.last_iteration = _MAX_GENERATOR_CALLS
        # For each site that makes acceptance tests, the value that accepts.
        self.accepting_fractions: dict[Site, float] = {}
        self.has_retries = False
        self._min_iteration = _MAX_GENERATOR_CALLS
        self._retry_values: Values = {}
        self._seen_draws: dict[DrawId, float] = {}
        self.pilot_starts = [space.typical_state, *starts[: _PILOT_COUNT - 1]]
        self._site_aliases: dict[Site, Site] = {}
        self._require_few_draws()
        self._find_redraw_sites()
        pilots = self._run_pilots()
        if any(
            a.outcome != b.outcome and not self._is_close(a, b)
            for a, b in zip(pilots, self._run_pilots(is_symbolic=False), strict=True)
        ):
            self.is_symbolic = False
            pilots = self._run_pilots()
        self._find_noise(pilots)
        self.pilots = self._run_pilots()
        if any(a.outcome != b.outcome for a, b in zip(self.pilots, self._run_pilots(), strict=True)):
            raise IrreproducibleUpdate
        self.last_iteration = self._min_iteration
        if self.last_iteration == 0:
            # Repeating an attempt that is known to succeed ends most retry loops at once.
            shortest = [run for run in self.pilots if run.state and not any(draw[2] for draw in run.values)]
            self._retry_values = {
                (*draw[:2], 1): value for run in shortest[:1] for draw, value in run.values.items()
            }

    @property
    def known_noise_draws(self) -> list[DrawId]:
        """The noise draws that any run has made so far, other than in a retry."""
        return [
            draw for draw in self._seen_draws if draw[:2] in self.noise and draw[2] <= self.last_iteration
        ]

    @property
    def has_choices(self) -> bool:
        """Whether any selector is not an acceptance test."""
        return any(
            draw[:2] not in self.noise and draw[0] not in self.accepting_fractions
            for draw in self._seen_draws
        )

    def run_assignment(
        self, start: State, values: Values, default: DefaultRule | None = None, seed: int = 0
    ) -> Run:
        """Run from `start`. A draw without a value follows `default`, or else a sequence chosen by `seed`."""
        if self._retry_values:
            values = {**self._retry_values, **values}
        return self._run_source(
            start,
            _AssignedSource(
                self._site_aliases, values, default, seed, self.noise, is_symbolic=self.is_symbolic
            ),
        )

    def accept_proposals(self, draw: DrawId, is_noise: bool) -> float | None:
        """A `DefaultRule` that passes every acceptance test."""
        return None if is_noise else self.accepting_fractions.get(draw[0])

    def order_draws(self, run: Run, to_fraction: Callable[[float], float]) -> list[DrawId]:
        """Return the draws of `run` in the order of first use, which differs if values are
        drawn in advance.
        """
        values = {
            draw: value if draw in run.selectors else to_fraction(value) for draw, value in run.values.items()
        }
        rerun = self._run_source(
            run.start,
            _AssignedSource(self._site_aliases, values, None, 0, set(), is_symbolic=self.is_symbolic),
        )
        if rerun.selectors.keys() != values.keys():
            return list(values)
        return sorted(values, key=lambda draw: rerun.selectors[draw].time)

    def _run_source(self, start: State, source: _AssignedSource) -> Run:
        outcome = self.runner.run_update(self.space.unwrap_state(start), source, _MAX_GENERATOR_CALLS)
        retry_count = max(source.iteration - self.last_iteration, 0)
        if not retry_count:
            self._seen_draws |= source.values
        if not outcome.problem:
            self._min_iteration = min(self._min_iteration, source.iteration)
        self.has_retries |= retry_count > 0
        state = None if outcome.problem or retry_count else self.space.wrap_value(outcome.value)
        return Run(start, state, outcome, source.values, source.selectors, retry_count)

    def _is_close(self, first: Run, second: Run) -> bool:
        return bool(first.state and second.state and self.space.is_close(first.state, second.state))

    def _require_few_draws(self) -> None:
        draws = self.run_assignment(self.space.typical_state, {}).values
        if self.runner.is_single_row and any(element >= _MAX_ROW_ELEMENTS for _, element, _ in draws):
            raise UnsupportedUpdate("it draws a batch of values for each row")
        if len(draws) > _MAX_DRAWS and len({draw[:2] for draw in draws}) > _MAX_ROW_ELEMENTS:
            raise UnsupportedUpdate(f"it makes more than {_MAX_DRAWS} draws in one call")

    def _find_redraw_sites(self) -> None:
        """Identify the two sites of `y = draw(); while invalid(y): y = draw()`, making the second a retry.

        Such a site directly follows the first in some runs, follows nothing else, and is absent from others.
        """
        extreme_runs = self.runner.map_tasks(
            self._run_extreme_pilot, product(self.pilot_starts[:3], (0.002, 0.998))
        )
        sequences = [
            [site for site, element, _ in run.values if element == 0]
            for run in (*self._run_pilots(), *extreme_runs)
        ]
        predecessors: dict[Site, set[Site | None]] = defaultdict(set)
        evaluated = {d[0] for run in extreme_runs for d, item in run.selectors.items() if item.is_evaluated}
        for sequence in sequences:
            for previous, site in pairwise([None, *sequence]):
                if site and previous != site:
                    predecessors[site].add(previous)
        for site, (first, *others) in predecessors.items():
            is_optional = any(first in sequence and site not in sequence for sequence in sequences)
            is_repeated = any(pair == (site, site) for sequence in sequences for pair in pairwise(sequence))
            if first and not others and is_optional and is_repeated and site in evaluated:
                self._site_aliases[site] = first
        self._seen_draws.clear()
        self._min_iteration = _MAX_GENERATOR_CALLS

    def _run_extreme_pilot(self, trial: tuple[State, float]) -> Run:
        start, fraction = trial
        return self.run_assignment(start, {}, lambda draw, _: None if draw[2] else fraction)

    def _run_pilots(self, *, is_symbolic: bool = True) -> list[Run]:
        def run_pilot(seed: int) -> Run:
            source = _AssignedSource(
                self._site_aliases, {}, None, seed, self.noise, is_symbolic=is_symbolic and self.is_symbolic
            )
            return self._run_source(self.pilot_starts[seed % len(self.pilot_starts)], source)

        return self.runner.map_tasks(run_pilot, range(_PILOT_COUNT))

    def _find_noise(self, pilots: Sequence[Run]) -> None:
        """Mark as noise each evaluated draw for which a small perturbation changes some outcome."""
        keys = {draw[:2]: None for run in pilots for draw, item in run.selectors.items() if item.is_evaluated}
        if len(keys) > _MAX_DRAWS:
            raise UnsupportedUpdate(f"it makes more than {_MAX_DRAWS} draws in one call")

        def is_noise(key: DrawKey) -> bool:
            # A rejection hides the effect, so the other draws are also tried at each extreme.
            for run in pilots:
                others = [draw for draw in run.values if draw[:2] != key]
                compared = [draw for draw in others if not run.selectors[draw].is_evaluated]
                variants = [
                    dict.fromkeys(draws, end) for draws in (compared, others) for end in (1e-9, 1 - 1e-9)
                ]
                perturbed = {
                    draw: value * (1 - 1e-6) for draw, value in run.values.items() if draw[:2] == key
                }
                for variant in (*variants[:2], {}, *variants[2:]) if perturbed else ():
                    first, second = self.runner.map_tasks(
                        lambda values, start=run.start: self.run_assignment(start, values).state,  # type: ignore[misc]
                        [run.values | variant, run.values | variant | perturbed],
                    )
                    if (
                        first
                        and second
                        and self.space.select_continuous(self.space.find_changed(first, second))
                    ):
                        return True
            return False

        self.noise = {
            key for key, result in zip(keys, self.runner.map_tasks(is_noise, keys), strict=True) if result
        }


def require_few_draws(run: Run) -> None:
    if len(run.values) > _MAX_DRAWS:
        raise UnsupportedUpdate(f"it makes more than {_MAX_DRAWS} draws in one call")
