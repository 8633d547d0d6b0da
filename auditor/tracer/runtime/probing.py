"""Repeats one loop iteration with chosen draws and outcomes, so that an experiment can query a sampler."""

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field

import numpy as np

from auditor.tracer.runtime.events import Array, Decision, Iteration
from auditor.tracer.runtime.tape import Tape, TapeKey, TapeValue
from auditor.tracer.runtime.uniforms import ValueTracker

# A proposal that is drawn again this often takes natural values from then on, so that the loop ends.
_MAX_CONTROLLED_REDRAWS = 3


@dataclass
class Probe:
    # By location: the normal scores of a continuous draw, or the indices into the support of a discrete one.
    controls: dict[int, Array]
    outcomes: Array
    perturbed_key: TapeKey | None = None
    allows_invalid: bool = False


@dataclass
class Reading:
    tape: dict[TapeKey, TapeValue]
    decision: Decision | None = None
    # The number of values on the tape when the decision was made.
    decision_position: int = 0
    # By location: the probability of each value of a discrete draw, along the last axis.
    probabilities: dict[int, Array] = field(default_factory=dict)
    append_count: int = 0


type ProbeScript[T] = Generator[Probe, Reading, T]


@dataclass
class ProbeTarget:
    decision_location: int
    script: ProbeScript[None]
    # Each repetition takes the loop's next item, for a chain that is indexed by the loop variable.
    advances: bool = False
    # Comparisons that skip the accept test where acceptance is certain, with the result that reaches the
    # test.
    guards: dict[int, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Watch:
    """Asks for the values at `sites` in each iteration of `loops`, which run unchanged."""

    loops: frozenset[int] = frozenset()
    sites: frozenset[int] = frozenset()


class Prober:
    def __init__(self, targets: dict[Iteration, ProbeTarget], watch: Watch | None = None) -> None:
        self.values, self.watch = ValueTracker(), watch
        self._earlier_values: dict[TapeKey, TapeValue] = {}
        self.targets = dict(targets)
        self.target: ProbeTarget | None = None
        self.tape: Tape | None = None
        self.reading = Reading({})
        self._probe = Probe({}, np.asarray(False))
        self._counts = Counter[int]()
        if watch:
            self.start_watched_tape()

    def start_watched_tape(self) -> None:
        self._earlier_values = self.tape.values if self.tape else {}
        self.tape = Tape(self.values.is_uniform, sites=self.watch.sites if self.watch else None)

    def run_script(self, target: ProbeTarget) -> Iterator[None]:
        """Yield once for each repetition of the iteration that the script asks for."""
        self.target = target
        try:
            self._probe = next(target.script)
            while True:
                self.tape = Tape(self.values.is_uniform, self._probe.perturbed_key)
                self.reading = Reading(self.tape.values)
                self._counts.clear()
                yield
                self._probe = target.script.send(self.reading)
        except StopIteration:
            return
        finally:
            self.target = self.tape = None

    def get_control(self, location: int, *, is_uniform: bool) -> Array | None:
        """Return the scores or indices for a draw. A second draw of the proposal takes its median."""
        if self.target is None or self.reading.decision:
            return None
        self._counts[location] += 1
        is_proposal = location in self._probe.controls
        if is_proposal and self._counts[location] == 1:
            return self._probe.controls[location]
        is_redraw = is_proposal or (
            not is_uniform and any(self._counts[other] for other in self._probe.controls)
        )
        return np.asarray(0.0) if is_redraw and self._counts[location] <= _MAX_CONTROLLED_REDRAWS else None

    def get_outcomes(self, location: int, decision: Decision) -> Array | None:
        """Return the outcomes that a decision is forced to have, or None to leave it pinned."""
        if self.target is None:
            decision.tapes = (self.tape.values, self._earlier_values) if self.tape else None
            return None
        if location == self.target.decision_location:
            self.reading.decision, self.reading.decision_position = decision, len(self.reading.tape)
            # A move to a point of zero density would leave the chain in an invalid state.
            return self._probe.outcomes & (
                np.isfinite(decision.log_probabilities) | self._probe.allows_invalid
            )
        if location in self._probe.controls:
            probabilities = np.exp(np.minimum(decision.log_probabilities, 0))
            if not decision.is_categorical:
                probabilities = np.stack([1 - probabilities, probabilities], axis=-1)
            self.reading.probabilities[location] = probabilities
            return np.asarray(np.minimum(self._probe.controls[location], probabilities.shape[-1] - 1))
        # Other chains in the same iteration reject, so that their states stay as they are.
        is_test = not decision.is_categorical and decision.threshold is not None
        return (
            np.asarray(False)
            if is_test and np.ptp(decision.log_probabilities) + decision.is_log_scale
            else None
        )
