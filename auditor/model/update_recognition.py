"""Finds the updates of a run: each acceptance test, with the assignments that it controls."""

from collections import defaultdict
from dataclasses import replace

from auditor.ir import graph
from auditor.ir.builder import build_not
from auditor.ir.evaluator import Dependence
from auditor.ir.events import Event, Loop, Selection
from auditor.ir.nodes import NONE, CarriedNode, DrawNode, Node
from auditor.ir.operations import BARRIERS, BOOLEANS, ELEMENTWISE, Op
from auditor.model import acceptance_tests
from auditor.model.acceptance_tests import AcceptanceTest
from auditor.model.noise import find_draws, is_update_result
from auditor.model.updates import Move, Update

_ARITHMETIC_OPS = (ELEMENTWISE - BOOLEANS) | {Op.CALL, Op.OPAQUE, Op.ITEM}


def find_updates(events: list[Event]) -> list[Update]:
    selections: defaultdict[AcceptanceTest, list[tuple[Selection, bool]]] = defaultdict(list)
    for event in events:
        if isinstance(event, Selection):
            for acceptance_test, polarity in acceptance_tests.iter_acceptance_tests(event.choice.args[0]):
                selections[acceptance_test].append((event, polarity))
    exits = [
        (acceptance_test, loop, polarity)
        for loop in dict.fromkeys(loop for event in events for loop in event.context.loops)
        for acceptance_test, polarity in acceptance_tests.iter_acceptance_tests(loop.exit_condition)
    ]
    retries = {
        acceptance_test: (loop, polarity)
        for acceptance_test, loop, polarity in exits
        if loop.contains(acceptance_test.draw.order)
    }
    slice_thresholds = {
        acceptance_test.draw for acceptance_test, loop, _ in exits if acceptance_test.draw.order < loop.start
    }
    updates = (
        _build_update(test, selections[test], retries.get(test))
        for test in dict.fromkeys([*selections, *retries])
    )
    return [
        variant
        for update in filter(None, updates)
        for variant in replace(
            update, is_slice=update.acceptance_test.draw in slice_thresholds
        ).split_by_settings()
    ]


def _build_update(
    acceptance_test: AcceptanceTest, selections: list[tuple[Selection, bool]], retry: tuple[Loop, bool] | None
) -> Update | None:
    scored_nodes = set(
        graph.walk_nodes(
            [acceptance_test.probability or acceptance_test.condition],
            lambda node: node.op in (Op.DRAW, Op.FIT, Op.INCOMPLETE),
        )
    )
    if not any(part.op in _ARITHMETIC_OPS and acceptance_test.draw not in part.args for part in scored_nodes):
        return None
    for accepts_if in (True, False):
        moves = [
            _build_move(event, accepts_first_arm=polarity == accepts_if) for event, polarity in selections
        ]
        moves = [move for move in moves if _is_proposal_candidate(move.proposed, acceptance_test)]
        if state := _find_state_moves(moves, scored_nodes) or _find_flip_moves(moves, scored_nodes):
            proposals = {move.proposed for move in state}
            depends_on_proposal = Dependence(proposals)
            caches = [
                move
                for move in moves
                if move.proposed not in proposals
                # A derived value is recomputed with the others, even if this proposal leaves it unchanged.
                and (depends_on_proposal(move.proposed) or {move.current, move.proposed} <= scored_nodes)
            ]
            return Update(acceptance_test, accepts_if, state, caches, retry[0] if retry else None)
    if retry is None:
        return None
    update = Update(acceptance_test, retry[1], retry_loop=retry[0])
    candidates = (
        part for part in scored_nodes if isinstance(part, DrawNode) and part is not acceptance_test.draw
    )
    return (
        update if any(retry[0].contains(draw.order) for draw in candidates) or update.test.has_fit else None
    )


def _build_move(event: Selection, *, accepts_first_arm: bool) -> Move:
    condition, yes, no = event.choice.args
    return (
        Move(no, yes, event, condition) if accepts_first_arm else Move(yes, no, event, build_not(condition))
    )


def _is_proposal_candidate(value: Node, acceptance_test: AcceptanceTest) -> bool:
    return value.op not in (Op.CONSTANT, Op.FILL) and not graph.depends_on(value, acceptance_test.draw)


def _find_state_moves(moves: list[Move], scored_nodes: set[Node]) -> list[Move]:
    """Return the moves whose proposals are not computed from the proposals of other moves."""
    candidates: dict[Node, Move] = {}
    for move in moves:
        if _is_proposal(move, scored_nodes) and _is_better_state_candidate(
            move, candidates.get(move.proposed), scored_nodes
        ):
            candidates[move.proposed] = move
    state = [
        move for move in candidates.values() if not any(_is_derived_from(move, other) for other in candidates)
    ]
    if any(map(_has_own_draw, state)):
        state = [move for move in state if _has_own_draw(move) or not _is_recomputed(move)]
    # Moves that share a current value write entries of one array, so the last represents them all.
    distinct = {move if move.current.op is Op.CONSTANT else move.current: move for move in reversed(state)}
    state = [*reversed(distinct.values())]
    return [move for move in state if move.current.op is not Op.CONSTANT or len(state) == 1]


def _has_own_draw(move: Move) -> bool:
    loops = move.event.context.loops
    return bool(loops) and any(loops[-1].contains(draw.order) for draw in find_draws(move.proposed))


def _is_recomputed(move: Move) -> bool:
    """Return whether the proposal is a formula in the results of earlier updates."""
    return move.proposed.op in ELEMENTWISE and any(map(is_update_result, graph.walk_direct(move.proposed)))


def _is_proposal(move: Move, scored_nodes: set[Node]) -> bool:
    """Return whether `move` assigns a newly drawn value that the acceptance test depends on."""
    current, proposed = move.current, move.proposed
    is_neighbour = current.op is Op.ITEM and graph.depends_on(current, proposed)
    if current is NONE or proposed.op is Op.CARRIED or is_neighbour:
        return False
    parts = graph.walk_nodes(
        [proposed], lambda node: node is current or node.op in BARRIERS | {Op.DRAW, Op.CARRIED}
    )
    new_nodes = [part for part in parts if part is not current and _is_new_value(part, move)]
    is_predrawn = current in scored_nodes and proposed.op is Op.DRAW and current.op is not Op.DRAW
    is_newer = proposed.order > current.order or current.op in (Op.CARRIED, Op.ITEM) or is_predrawn
    latest_draws = [max((draw.order for draw in find_draws(side)), default=0) for side in (proposed, current)]
    is_scored = proposed in scored_nodes or any(
        part in scored_nodes for part in new_nodes if isinstance(part, DrawNode)
    )
    return (
        bool(new_nodes)
        and is_newer
        and latest_draws[0] >= latest_draws[1]
        and (is_scored or (current in scored_nodes and proposed.has_draw))
    )


def _is_new_value(part: Node, move: Move) -> bool:
    if not isinstance(part, CarriedNode):
        return part.op in (Op.DRAW, Op.CALL, Op.OPAQUE)
    # The final value of an inner loop, such as a leapfrog trajectory.
    return part.order > move.current.order and part.loop not in move.event.context.loops


def _is_better_state_candidate(move: Move, best: Move | None, scored_nodes: set[Node]) -> bool:
    """Return whether `move` should replace `best`. Of the assignments of one proposal, the state is the one
    whose current value is scored.
    """
    if best is None or move.current is best.current:
        return True
    ranks = [
        (candidate.current in scored_nodes, candidate.current.op is not Op.CONSTANT)
        for candidate in (move, best)
    ]
    return best.current not in scored_nodes and ranks[0] >= ranks[1]


def _is_derived_from(move: Move, other: Node) -> bool:
    """Return whether the proposal of `move` is a function of `other`, with no draw of its own."""
    return (
        other is not move.proposed
        and move.proposed.op is not Op.DRAW
        and graph.depends_on(move.proposed, other)
    )


def _find_flip_moves(moves: list[Move], scored_nodes: set[Node]) -> list[Move]:
    """Return the move with a deterministic proposal, such as the other value of a binary variable."""
    return [move for move in moves if move.is_flip and {move.current, move.proposed} <= scored_nodes][:1]
