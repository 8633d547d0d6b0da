"""Verifies one record with the strongest method that its update allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from auditor.verifier.caller import UpdateCaller, create_generator, get_generator_state, is_same_state
from auditor.verifier.chains import Target
from auditor.verifier.continuous.retries import MultipleNoiseDraws
from auditor.verifier.continuous.verification import verify_pointwise
from auditor.verifier.errors import (
    CallBudgetExceeded,
    InvalidTarget,
    SuspectedFault,
    UnsupportedUpdate,
    UpdateTimeout,
)
from auditor.verifier.exact import verify_exactly
from auditor.verifier.hints import generate_call_hints, generate_density_hints
from auditor.verifier.model import RecordModel
from auditor.verifier.paths.scan import ContinuousDependence
from auditor.verifier.product_target import ProductTarget
from auditor.verifier.result import Method, RecordReport
from auditor.verifier.runner import UpdateRunner
from auditor.verifier.steps.verification import verify_steps
from auditor.verifier.support import FiniteSupport, Interval, Product, Support
from auditor.verifier.targets import ContinuousTarget, FiniteTarget
lazy from auditor.verifier.statistical import verify_statistically


@dataclass(frozen=True)
class RecordVerifier:
    """The settings of one `verify` call. `generators` are those that the update could use unscripted."""

    caller: UpdateCaller
    generators: Sequence[Any]
    support: Support
    tolerance: float
    max_calls: int
    timeout: float
    seed: int

    @property
    def _scripted_method(self) -> Method:
        is_continuous = (
            self.support.intervals
            if isinstance(self.support, Product)
            else isinstance(self.support, Interval)
        )
        return "pointwise" if is_continuous else "exact"

    def build_target(self, model: RecordModel, index: int) -> Target | RecordReport:
        """Return the target of record `index`, or the report that says why it has none."""
        try:
            match self.support:
                case Interval():
                    return ContinuousTarget(model, self.support)
                case Product() if self.support.intervals:
                    return ProductTarget(model, self.support, create_generator([self.seed, index, 2]))
                case Product():
                    return FiniteTarget(model, FiniteSupport(self.support.list_level_combinations()))
                case _:
                    return FiniteTarget(model, self.support)
        except InvalidTarget as error:
            notes = tuple(generate_density_hints(model))
            return RecordReport(model.record, "inconclusive", self._scripted_method, str(error), notes=notes)

    def build_timeout_report(self, model: RecordModel) -> RecordReport:
        summary = f"One call had not returned after {self.timeout:g} s, and may never end. See `timeout`."
        return RecordReport(model.record, "inconclusive", self._scripted_method, summary)

    def verify_record(
        self, runner: UpdateRunner, target: Target, run_pilot: Callable[[], object] | None = None
    ) -> RecordReport:
        """Verify the record of `runner`.

        `run_pilot` makes the calls that are inspected for constant seeds.
        """
        model, method = runner.model, self._scripted_method
        notes = []
        try:
            if run_pilot:
                self.caller.find_fixed_seeds(run_pilot)
            if self.caller.has_fixed_seed:
                notes.append(
                    "The update seeds a generator in the same way on every call, so its draws never vary."
                )
            try:
                report = self._verify_with_script(runner, target)
            except UnsupportedUpdate as reason:
                notes.append(f"The {method} method does not decide this update: {reason}.")
                method = "statistical"
                report = verify_statistically(runner, target, self.tolerance)
                if isinstance(reason, SuspectedFault) and report.verdict == "pass":
                    summary = (
                        "Single moves suggest an error that chains are too coarse to confirm. "
                        f"{report.summary}"
                    )
                    report = replace(report, verdict="inconclusive", summary=summary)
        except InvalidTarget as error:
            report = RecordReport(model.record, "inconclusive", method, str(error))
        except CallBudgetExceeded:
            summary = f"The budget of {runner.max_calls:,} calls ran out. Raise `max_calls`."
            report = RecordReport(model.record, "inconclusive", method, summary)
        except UpdateTimeout:
            report = replace(self.build_timeout_report(model), method=method)
        if report.verdict == "fail" and not runner.has_returned:
            report = replace(report, summary=f"No call of {runner.signature} returned a value.")
        return replace(
            report,
            calls=runner.call_count,
            notes=(*notes, *report.notes, *generate_call_hints(report, runner)),
        )

    def _verify_with_script(self, runner: UpdateRunner, target: Target) -> RecordReport:
        # Unscripted calls for other records advance the caller's stream while a frame's probes are waiting.
        generators = [*self.generators, *([] if runner.batched_record_count else [self.caller.generator])]
        states = list(map(get_generator_state, generators))
        if isinstance(target, FiniteTarget):
            report = verify_exactly(runner, target, self.tolerance)
        elif isinstance(target, ProductTarget) or runner.is_single_row:
            report = verify_steps(runner, target, self.tolerance)
        else:
            try:
                report = verify_pointwise(runner, target, self.tolerance)
            except MultipleNoiseDraws, ContinuousDependence:
                report = verify_steps(runner, target, self.tolerance)
        if not self.caller.has_fixed_seed and not all(
            map(is_same_state, states, map(get_generator_state, generators), strict=True)
        ):
            raise UnsupportedUpdate("it draws from a generator in a way that could not be scripted")
        return report
