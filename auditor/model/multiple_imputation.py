"""Finds the loops that create several imputed data sets from the same data."""

from auditor.ir import graph
from auditor.ir.events import Event, Fit, Loop, Record, Seeding, Summary, Unsupported
from auditor.ir.operations import Op
from auditor.model.fault import Evidence
from auditor.model.steps import ImputationStep


def find_multiple_imputations(
    steps: list[ImputationStep], events: list[Event]
) -> dict[Loop, list[ImputationStep]]:
    """Return, by loop, the final steps whose result each iteration stores or analyses."""
    steps_by_loop: dict[Loop, list[ImputationStep]] = {}
    for step in steps:
        is_final = step.is_final and not _may_be_starting_value(step, events)
        if is_final and step.completion and _is_result_collected(step, step.completion, events):
            steps_by_loop.setdefault(step.completion, []).append(step)
    return {
        loop: group for loop, group in steps_by_loop.items() if not _compares_settings(loop, group, events)
    }


def describe_loop(loop: Loop) -> tuple[Evidence, ...]:
    return ((loop.site, "this loop creates the imputed data sets"),)


def _may_be_starting_value(step: ImputationStep, events: list[Event]) -> bool:
    """Return whether `step` fits no model and is followed by code that was not interpreted."""
    later_unsupported = (
        event
        for event in events
        if isinstance(event, Unsupported) and event.order > step.imputation.event.order
    )
    return not step.fits and any(step.completion in event.context.loops for event in later_unsupported)


def _compares_settings(loop: Loop, steps: list[ImputationStep], events: list[Event]) -> bool:
    """Return whether `loop` iterates over model settings and makes one deterministic imputation for each."""
    seeds = (event.seed for event in events if isinstance(event, Seeding) and loop in event.context.loops)
    is_fixed = all(seed.op is Op.CONSTANT for seed in seeds) and not any(step.noise for step in steps)
    return loop.iterates_values and is_fixed


def _is_result_collected(step: ImputationStep, loop: Loop, events: list[Event]) -> bool:
    """Return whether each iteration of `loop` stores or analyses the imputed data."""
    records = (
        event for event in events if isinstance(event, Record) and _is_stored_per_iteration(loop, event)
    )
    if any(graph.depends_on(value, step.imputation.new) for record in records for value in record.values):
        return True
    analyses = (
        analysis
        for analysis in events
        if isinstance(analysis, Fit | Summary) and analysis.context.loops[-1:] == (loop,)
    )
    return any(analysis.order > step.imputation.event.order for analysis in analyses)


def _is_stored_per_iteration(loop: Loop, record: Record) -> bool:
    """Return whether `record` is inside `loop` and is not a write to one row of a column."""
    innermost = record.context.loops[-1]
    return innermost is loop or (loop in record.context.loops and not innermost.iterates_rows)
