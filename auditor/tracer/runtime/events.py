"""The events of one execution, and the intervention that it applies."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

# The experiments need a sample of the rows of a fit, not all of them.
MAX_STORED_ROWS = 3000


class Key(NamedTuple):
    """Identifies an event across executions."""

    kind: str
    # A hash of the event's site and of the call sites that led to it.
    location: int
    occurrence: int


_NO_KEY = Key("", 0, 0)


class Iteration(NamedTuple):
    loop: Key
    number: int


@dataclass(eq=False, kw_only=True, slots=True)
class Event:
    key: Key = _NO_KEY
    site: int = 0
    # The index of this event in its execution.
    time: int = 0
    # The current iteration of the innermost loop.
    iteration: Iteration | None = None

    @property
    def location(self) -> int:
        return self.key.location


@dataclass(eq=False, kw_only=True, slots=True)
class Draw(Event):
    """A call of a random generator that is not a decision."""

    family: str
    parameters: tuple[Array, ...] = ()
    value: Any = None
    shape: tuple[int, ...] = ()
    # The data row of each element, or -1.
    rows: Array
    # The family has finitely many likely values.
    is_enumerable: bool = False
    # The state of the generator before a draw that selects or reorders items.
    generator_state: Any = None
    # Arrays of the same shape that were computed from `value`.
    derived_values: list[Array] = field(default_factory=list)


@dataclass(eq=False, kw_only=True, slots=True)
class Decision(Event):
    """A random choice with known probabilities: an accept test, a Bernoulli draw or a weighted draw."""

    # Binary: log P(outcome is 1), not clipped at 0. Categorical: the last axis holds the levels.
    log_probabilities: Array
    outcomes: Array
    rows: Array
    is_categorical: bool = False
    # Binary: the value that was compared with a uniform draw or with its logarithm, and which of the two.
    threshold: Array | None = None
    is_log_scale: bool = False
    # The threshold was NaN before it was clipped.
    is_undefined: Array | None = None
    # The uniform draw that decided it, and whether one threshold served many elements of that draw.
    uniform: Draw | None = None
    has_shared_threshold: bool = False
    # In a watched loop: the values of its iteration, and those that were computed just before that.
    tapes: tuple[dict[Any, Any], dict[Any, Any]] | None = None


@dataclass(eq=False, kw_only=True, slots=True)
class Reduction(Event):
    """An operation on the data's rows: a reduction over them, or a product with a design matrix."""

    name: str
    row_count: int
    # Each has one row for each row of the operation, up to `MAX_STORED_ROWS`.
    operands: list[Array]
    # Alternative maps from the rows of the operands to the rows of the data, the likeliest first.
    row_maps: list[Array]
    # False for an operation whose result still has a row axis, such as a prediction.
    is_reducing: bool = True
    # Indices into `operands`, where the operation itself says which is which.
    design_index: int | None = None
    response_index: int | None = None
    result: Any = None
    # Rows that a library fit was given with no missing source value, and left out.
    dropped_rows: Array | None = None
    is_library_imputer: bool = False


@dataclass(eq=False, kw_only=True, slots=True)
class Optimization(Event):
    """A call of a numerical optimiser."""


@dataclass(eq=False, kw_only=True, slots=True)
class Coefficients(Event):
    """A short vector that may hold a model's coefficients."""

    value: Array


@dataclass(eq=False, kw_only=True, slots=True)
class Write(Event):
    """New values in the missing cells of one column."""

    column: int
    rows: Array
    # On the scale of the column, before any pinning.
    values: Array
    # The same values as the program holds them.
    raw_values: Array
    is_changed: Array
    # The cells held no value before.
    is_fill: bool = False
    # The cells held an earlier version of the column, as at the start of another chain.
    is_restart: bool = False
    # How many cells a store changed in its own container.
    stored_count: int = 0
    # The name of the library imputer that made the values.
    library: str = ""
    # The values were taken from a vector that differs from the column in its observed cells.
    is_from_other_scale: bool = False


@dataclass(eq=False, kw_only=True, slots=True)
class EmptyMask(Event):
    """A test for missing values, applied to a column that had already been filled."""

    column: int


@dataclass(kw_only=True)
class Intervention:
    """What a re-execution changes. Every event that is not named here is pinned to the baseline."""

    # New values of the data, by column and row.
    edits: dict[int, dict[int, float]] = field(default_factory=dict)
    # Selects the locations of reductions that are computed afresh.
    is_unpinned: Callable[[Reduction], bool] = lambda _: False
    pins_optima: bool = True
    # Draws keep their quantile instead of their value, so that they follow their parameters.
    follows_parameters: bool = False
    # Locations of draws that keep their value all the same.
    fixed_locations: frozenset[int] = frozenset()
    # Locations of draws that get new values.
    resampled_locations: frozenset[int] = frozenset()
    # Shifts of the normal scores of draws, by location.
    score_shifts: dict[int, float] = field(default_factory=dict)
    coefficient_offsets: dict[Key, Array] = field(default_factory=dict)
    # Values that writes store in place of the recorded ones.
    written_values: dict[Key, Array] = field(default_factory=dict)
    unpinned_columns: frozenset[int] = frozenset()
    last_key: Key | None = None
    max_event_count: int | None = None


class StopExecution(BaseException):
    """Ends a re-execution. It is no `Exception`, so that user code does not handle it."""


class EventLog:
    """Numbers and stores the events of one execution."""

    def __init__(self, baseline: EventLog | None, intervention: Intervention) -> None:
        self.events: list[Event] = []
        self.by_key: dict[Key, Event] = {}
        self.baseline: dict[Key, Event] = baseline.by_key if baseline else {}
        # The results of numerical optimisers.
        self.optima: dict[Key, Any] = dict(baseline.optima) if baseline else {}
        self.intervention = intervention
        self.counts = Counter[tuple[str, int]]()
        self.context = 0
        self.iteration: Iteration | None = None
        self.is_stopped = False
        self.work = 0

    def create_key(self, kind: str, site: int) -> Key:
        location = hash((self.context, site))
        self.counts[kind, location] += 1
        return Key(kind, location, self.counts[kind, location])

    def add_event[T: Event](self, event: T, key: Key, site: int) -> T:
        event.key, event.site, event.time, event.iteration = key, site, len(self.events), self.iteration
        self.events.append(event)
        self.by_key[key] = event
        # The next hook stops, so that this event is complete.
        self.is_stopped |= (
            key == self.intervention.last_key or len(self.events) == self.intervention.max_event_count
        )
        return event

    def get_recorded[T: Event](self, key: Key, kind: type[T]) -> T | None:
        event = self.baseline.get(key)
        return event if isinstance(event, kind) else None


def find_differences(first: Array, second: Array, tolerance: float = 1e-9) -> Array:
    """Return where two arrays differ by more than rounding. NaN equals NaN."""
    is_near = np.abs(first - second) <= tolerance * (np.minimum(np.abs(first), np.abs(second)) + 1e-3)
    return np.asarray(~(is_near | (first == second) | (np.isnan(first) & np.isnan(second))))
