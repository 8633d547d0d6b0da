from auditor.ir import graph
from auditor.ir.builder import derive_facts, substitute_in_all, substitute_nodes
from auditor.ir.events import Event, Loop, Record, Selection, Use
from auditor.ir.nodes import ONE, CarriedNode, Node
from auditor.ir.operations import BOOLEANS, ELEMENTWISE, Op
from auditor.model import algebra
from auditor.model.fault import Fault, build_update_fault
from auditor.model.review import UpdateReview
from auditor.model.updates import Update
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class RejectionsDropped(BuiltinRule):
    """Rejected transitions are omitted from the chain.

    Why it is bad: Repeating the current state is what gives probable values their weight.

    Use instead: Record the state after every iteration.
    """

    code, name = "MH010", "rejections-dropped"
    message = "rejected transitions are omitted from the chain: {detail}"
    consequence = "Summaries of the chain give too little weight to the most probable values."
    advice = "Record the current state after every iteration, accepted or not."

    def check_update(self, review: UpdateReview) -> Fault | None:
        return _check_recording(review.update, review.events) if review.is_metropolis else None


def _check_recording(update: Update, events: list[Event]) -> Fault | None:
    carrying_loops = (item.loop for item in update.currents if isinstance(item, CarriedNode))
    if update.retry_loop and update.retry_loop not in carrying_loops:
        loop = (update.retry_loop.site, "this loop ends only on acceptance")
        return build_update_fault(update, "proposals are drawn until one is accepted", loop)
    if counting_loop := _find_acceptance_counting_loop(update):
        loop = (counting_loop.site, "this loop counts only the accepted proposals")
        return build_update_fault(update, "the chain always ends on an accepted proposal", loop)
    accept_records, reject_containers = [], set()
    for event in events:
        if isinstance(event, Record) and any(loop in update.loops for loop in event.context.loops):
            if _get_guard_polarities(update, event) == {update.accepts_if}:
                accept_records.append(event)
            elif any(_stores_current_state(update, value, event) for value in event.values):
                return None
            elif _get_guard_polarities(update, event) == {not update.accepts_if}:
                # Something is stored on rejection too, such as the chain's last entry again.
                reject_containers.add(event.container)
    accept_records = [event for event in accept_records if event.container not in reject_containers]
    if not accept_records or any(
        _is_repeat_count(value) for event in accept_records for value in event.values
    ):
        return None
    uses = (item for item in events if isinstance(item, Use))
    read_outside = {use.container for use in uses if update.loops[-1] not in use.context.loops}
    for event in accept_records:
        values = substitute_in_all(event.values, derive_facts(event.context.guard))
        is_chain = event.container in read_outside and any(_stores_proposal(update, item) for item in values)
        if is_chain and not _writes_state(update, event, events):
            detail = "the state is stored only when a proposal is accepted"
            return build_update_fault(update, detail, site=event.site)
    return None


def _find_acceptance_counting_loop(update: Update) -> Loop | None:
    """Return the chain's loop, if it ends only when a count of the accepted proposals reaches a bound."""
    for loop in (item.loop for item in update.currents if isinstance(item, CarriedNode) and item.loop):
        test = loop.exit_condition.args[0] if loop.exit_condition.op is Op.NOT else loop.exit_condition
        for count in test.args if test.op in (Op.LT, Op.LE, Op.EQ) else ():
            accepted, rejected = (
                substitute_nodes(count, update.assume_outcome(outcome)) for outcome in (True, False)
            )
            is_counter = isinstance(rejected, CarriedNode) and rejected.initial.op is Op.CONSTANT
            if is_counter and accepted.op is Op.ADD and set(accepted.args) == {rejected, ONE}:
                return loop
    return None


def _get_guard_polarities(update: Update, event: Record) -> set[bool]:
    """Return the results of the acceptance test on which `event` is conditional."""
    return {
        sign
        for part, sign in algebra.iter_atomic_conditions(event.context.guard)
        if part is update.acceptance_test.condition
    }


def _stores_current_state(update: Update, value: Node, event: Record) -> bool:
    """Return whether `value` holds the current state when a proposal is rejected."""
    is_after_test = event.order > update.acceptance_test.condition.order
    return value in update.currents or (
        is_after_test and value.op not in BOOLEANS and update.uses_current(value)
    )


def _is_repeat_count(value: Node) -> bool:
    """Return whether `value` may count the iterations for which an accepted state was kept."""
    return graph.get_integer_constant(value) == 1 or (
        isinstance(value, CarriedNode) and graph.get_integer_constant(value.initial) in (0, 1)
    )


def _stores_proposal(update: Update, value: Node) -> bool:
    """Return whether `value` is the proposal, a function of it alone, or the end of its trajectory."""
    proposal_nodes = graph.walk_nodes(
        update.proposals, lambda candidate: candidate.op not in (Op.ITEM, Op.GATHER, Op.WHERE, Op.TABLE)
    )
    if value in proposal_nodes or (value.op in (Op.GATHER, Op.ITEM) and value.args[0] in update.proposals):
        return True
    # A reported quantity, unlike a log density, is not read by the acceptance test.
    is_reported = value.op in ELEMENTWISE - BOOLEANS and value not in graph.walk_nodes([update.source_test])
    is_rescaled = value.op in (Op.EXP, Op.EXPIT) and value.args[0] in update.proposals
    return is_rescaled or (
        is_reported and update.uses_proposal(value) and _depends_only_on_proposal(update, value)
    )


def _depends_only_on_proposal(update: Update, value: Node) -> bool:
    parts = graph.walk_nodes(
        [value], lambda candidate: candidate in update.proposals or candidate.op not in ELEMENTWISE
    )
    return all(part in update.proposals or part.op in ELEMENTWISE | {Op.CONSTANT} for part in parts)


def _writes_state(update: Update, event: Record, events: list[Event]) -> bool:
    """Return whether `event` writes the state of one row, and not an entry of a chain."""
    moves = {move.event for move in update.moves}
    writes = (
        write.site.statement
        for write in events
        if isinstance(write, Selection)
        and write.masked_write
        and (write in moves or write.choice.args[2] in update.currents)
    )
    return event.context.loops[-1].iterates_rows or event.site.statement in writes
