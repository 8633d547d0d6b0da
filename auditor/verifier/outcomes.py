"""Checks the value that an update returns and the passives that it stores in the record."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from auditor.verifier.formatting import format_value
from auditor.verifier.model import RecordModel
from auditor.verifier.result import Explanation
from auditor.verifier.runner import Outcome, make_hashable

NEVER_MOVES = Explanation("unreachable", "The update never moves.")


class Transition(NamedTuple):
    current: Any
    outcome: Outcome


class _PassiveObservation(NamedTuple):
    old: Any
    new: Any
    actual: Any
    expected: Any
    record: dict[str, Any]

    def __str__(self) -> str:
        move = (
            f"x stays at {format_value(self.old)}"
            if self.old == self.new
            else f"x moves from {format_value(self.old)} to {format_value(self.new)}"
        )
        return f"when {move} it holds {format_value(self.actual)}, not {format_value(self.expected)}"


def _is_close(first: Any, second: Any) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_is_close, first, second, strict=False))
    if isinstance(first, float | int) and isinstance(second, float | int):
        return first is second or math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-12)
    return bool(first == second)


def find_passive_faults(model: RecordModel, transitions: Iterable[Transition]) -> Iterator[Explanation]:
    if not model.passive:
        return
    finished = [(old, outcome) for old, outcome in dict.fromkeys(transitions) if outcome.passives]
    records = {x: model.build_record(x) for old, outcome in finished for x in (old, outcome.value)}
    for index, name in enumerate(model.passive):
        observations = [
            _PassiveObservation(old, new, stored[index], make_hashable(records[new][name]), records[old])
            for old, (new, stored, _) in finished
        ]
        mismatches = [
            observation
            for observation in observations
            if not _is_close(observation.actual, observation.expected)
        ]
        if mismatches:
            yield _explain_passive_fault(model, name, observations, mismatches)


def _explain_passive_fault(
    model: RecordModel,
    name: str,
    observations: list[_PassiveObservation],
    mismatches: list[_PassiveObservation],
) -> Explanation:
    def build_stale_explanation(description: str) -> Explanation:
        return Explanation("stale-passive", f"The passive {name!r} {description}: {mismatches[0]}.")

    if all(item.old == item.new for item in mismatches):
        return build_stale_explanation("is not restored when a proposal is rejected")
    if all(
        _is_close(item.actual, make_hashable(model.passive[name](item.new, dict(item.record))))
        for item in mismatches
    ):
        return build_stale_explanation("is computed before the passives that it depends on, or not at all")
    if all(_is_close(item.actual, make_hashable(item.record[name])) for item in mismatches):
        return build_stale_explanation("keeps its old value")
    moves = [item for item in observations if item.old != item.new]
    by_new = {item.new: item.actual for item in moves}
    by_old = {item.old: item.actual for item in moves}
    follows_old = len(by_old) < len(moves) and all(_is_close(item.actual, by_old[item.old]) for item in moves)
    follows_new = all(_is_close(item.actual, by_new[item.new]) for item in moves)
    if not follows_new or (follows_old and len(by_new) == len(moves) and len(set(by_old.values())) > 1):
        return build_stale_explanation("is left at a value that the new x does not determine")
    example = next(item for item in mismatches if item.old != item.new)
    return Explanation(
        "transform-mismatch", f"The passive {name!r} has another definition in the update: {example}."
    )


def find_call_faults(transitions: Iterable[Transition]) -> list[Explanation]:
    """Return one explanation for each way in which a call failed to return a value of the support."""
    explanations: dict[str, Explanation] = {}
    for current, (value, _, problem) in transitions:
        if problem is None or problem in explanations:
            continue
        description = {
            "raises": f"raises {value}",
            "returns-nan": "returns NaN",
            "never-ends": "can go on drawing without end",
            "outside-support": "returns None, not the new value"
            if value is None
            else f"returns {format_value(value)}, which is outside the support",
        }[problem]
        explanations[problem] = Explanation(
            problem, f"From x = {format_value(current)} the update {description}."
        )
    return list(explanations.values())


def explain_point_mass(value: float, component: int | None = None) -> Explanation:
    subject = "The update" if component is None else f"Component {component}"
    return Explanation(
        "point-mass",
        f"{subject} lands on exactly {format_value(value)} with positive probability, as when a proposal is "
        "clipped. A continuous target gives every single value probability zero.",
    )


def explain_constant_component(component: int) -> Explanation:
    return Explanation("unreachable", f"The update never changes component {component}.")


def explain_zero_density(value: Any) -> Explanation:
    return Explanation(
        "outside-support", f"The update returns {format_value(value)}, where the target is zero."
    )
