"""Runs the update for one record, counts the runs, and classifies their outcomes."""

import traceback
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from auditor.interception.aliases import is_library_module
from auditor.verifier.caller import UpdateCaller, create_generator
from auditor.verifier.errors import CallBudgetExceeded
from auditor.verifier.model import RecordModel
from auditor.verifier.scripting.draws import DrawSource
from auditor.verifier.scripting.script import RunStopped
from auditor.verifier.scripting.symbolic import materialize
from auditor.verifier.support import Support

# A call that makes more draws is reported as endless. Pilot calls are stopped sooner.
MAX_DRAWS = 1_000_000
PILOT_DRAWS = 2_000


class Outcome(NamedTuple):
    """The result of a run: a value and the stored passives, or the name of a cause in `problem`."""

    value: Any
    passives: tuple[Hashable, ...] = ()
    problem: str | None = None


UNFINISHED = Outcome(None, problem="never-ends")


def make_hashable(value: Any) -> Any:
    """Return a hashable equivalent of `value`."""
    if type(value) is int:
        return value
    if isinstance(value, float):
        return float(value) if value == value else np.nan  # A singleton, so that dict lookups match.
    if isinstance(value, np.generic):
        return value.item() if value.dtype.kind in "biufU" else value
    if hasattr(value, "__array__") and not isinstance(value, str):
        array = np.asarray(value)
        return make_hashable(array.item() if array.size == 1 else array.tolist())
    if isinstance(value, list | tuple):
        return tuple(map(make_hashable, value))
    return value if isinstance(value, Hashable) else repr(value)


def build_outcome(support: Support, value: Any, passives: tuple[Hashable, ...]) -> Outcome:
    """Classify a hashable `value` that the update returned."""
    try:
        return Outcome(support.convert_value(value), passives)
    except LookupError:
        is_nan = any(item is np.nan for item in (value if isinstance(value, tuple) else (value,)))
        return Outcome(value, problem="returns-nan" if is_nan else "outside-support")


def build_error_outcome(error: BaseException) -> Outcome:
    """Describe `error` with its innermost location in user code."""
    locations = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library_module(frame.f_globals.get("__name__"))
    ]
    return Outcome(f"{type(error).__name__}: {error}{locations[-1] if locations else ''}", problem="raises")


class UpdateRunner:
    """Runs `update(x, record, rng)`. A subclass may run many probes in one call."""

    signature = "update(x, record, rng)"
    # Whether every draw of a run belongs to this record, rather than to other rows of vectorised code.
    is_single_row = False
    # The number of records that share the work of the sampling methods, if runs are batched.
    batched_record_count = 0

    def __init__(
        self, caller: UpdateCaller, model: RecordModel, support: Support, max_calls: int, seed: Sequence[int]
    ) -> None:
        self.caller, self.model, self.support, self.max_calls = caller, model, support, max_calls
        self._seed = seed
        self.run_count = 0
        self.has_returned = False

    @cached_property
    def generator(self) -> Generator:
        """The verifier's own generator, which is separate from the update's."""
        return create_generator([*self._seed, 1])

    @property
    def call_count(self) -> int:
        return self.run_count

    def run_update(
        self,
        x: Any,
        source: DrawSource | None = None,
        max_draws: int = MAX_DRAWS,
        *,
        is_batchable: bool = True,
    ) -> Outcome:
        """Run the update once from `x`, with draws from `source` or else from a seeded generator."""
        self._consume_budget(1)
        record = self.model.build_record(x)
        try:
            value = make_hashable(self.caller.call_update((x, record), source, max_draws))
            names = self.model.passive
            passives = (
                tuple([make_hashable(materialize(record.get(name))) for name in names]) if names else ()
            )
        except RunStopped:
            return UNFINISHED
        except (Exception, SystemExit) as error:
            return build_error_outcome(error)
        self.has_returned = True
        return build_outcome(self.support, value, passives)

    def run_unscripted(self, starts: Sequence[Any]) -> list[Outcome]:
        """Run the update from each of `starts`.

        The result may end early, with an outcome that is a problem.
        """
        outcomes = []
        for x in starts:
            outcomes.append(self.run_update(x))
            if outcomes[-1].problem:
                break
        return outcomes

    def map_tasks[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Apply `function` to independent `items`. A subclass may batch the runs of different items."""
        return [function(item) for item in items]

    def _consume_budget(self, run_count: int) -> None:
        if self.run_count + run_count > self.max_calls:
            raise CallBudgetExceeded
        self.run_count += run_count
