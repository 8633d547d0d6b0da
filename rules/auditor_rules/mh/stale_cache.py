from auditor.findings import Edit
from auditor.fixes import caches
from auditor.ir import graph
from auditor.ir.draws import is_parameter_draw
from auditor.ir.nodes import CarriedNode, DrawNode, Node
from auditor.ir.operations import REDUCTIONS, Op
from auditor.model.algebra import Term
from auditor.model.fault import Fault, build_update_fault
from auditor.model.program import Program
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.review import UpdateReview
from auditor.model.updates import Move, Update
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class StaleCache(BuiltinRule):
    """A cached density is out of date.

    Why it is bad: Proposals are compared with the density of another state or of other parameters.

    Use instead: Update the cache whenever a proposal is accepted, and recompute it whenever parameters
    change.
    """

    code, name = "MH009", "stale-cache"
    message = "the stored density of the current value is stale: {detail}"
    consequence = "Proposals are compared with the wrong density, so the chain has another target."
    advice = "Refresh it on acceptance, and after any parameter changes."

    def check_update(self, review: UpdateReview) -> Fault | None:
        if review.is_unbalanced and (fault := _check_cache_follows_state(review.ratio)):
            return fault
        return _check_cache_follows_parameters(review.update) if review.is_metropolis else None

    def build_patch(self, program: Program, fault: Fault) -> tuple[Edit, ...]:
        return caches.build_refresh_patch(program, fault)


def _check_cache_follows_state(ratio: RatioEvaluator) -> Fault | None:
    """Report a cached term that is not updated with the state, which makes the log ratio of the identity
    transition non-zero.
    """
    update, constant_terms = ratio.update, ratio.constant_terms
    state_evidence = (
        update.moves[0].event.site,
        "the state changes here, and the stored value does not follow",
    )
    for term in constant_terms:
        cancels = any(other.expression is term.expression and other is not term for other in constant_terms)
        origin = _find_density_origin(update, _get_cached_value(term)) if not cancels else None
        if origin and _is_independent_of_acceptance(update, _get_cached_value(term)):
            detail = "it does not follow the state when a proposal is accepted or rejected"
            return build_update_fault(
                update, detail, (origin.site, "stored here"), state_evidence, terms=(term,)
            )
    if constant_terms and _is_balanced_at_initial_state(ratio):
        return build_update_fault(update, "it keeps the density of the starting value", state_evidence)
    return None


def _get_cached_value(term: Term) -> Node:
    return term.expression.args[0] if term.expression.op is Op.LOG else term.expression


def _find_origins(value: Node) -> list[Node]:
    """Return the expressions that may have been assigned to the cached `value`."""
    return [
        part
        for part in graph.find_reachable([value], _get_forwarded_values)
        if part.op is not Op.CONSTANT and not _get_forwarded_values(part)
    ]


def _get_forwarded_values(node: Node) -> list[Node]:
    """Return the values that `node` forwards unchanged."""
    if node.op is Op.CARRIED:
        return list(graph.get_inputs(node))
    if node.op is Op.WHERE and node.args[0].has_draw:
        return list(node.args[1:])
    return [node.args[0]] if node.op in (Op.ITEM, Op.GATHER, Op.ROWS) and not node.has_fit else []


def _find_density_origin(update: Update, cached: Node) -> Node | None:
    """Return the origin of `cached` that the target density computed, or that depends on an earlier state."""
    parts = graph.walk_nodes(
        [update.test], lambda candidate: not update.uses_proposal(candidate) or candidate in update.proposals
    )
    proposal_nodes = {part for part in parts if update.uses_proposal(part) and part not in update.proposals}
    proposal_syntax = {part.site.syntax for part in proposal_nodes if part.site}
    earlier_states = [
        origin
        for current in update.currents
        for origin in _find_origins(current)
        if origin.order < current.order
    ]
    for origin in _find_origins(cached):
        same_code = origin in proposal_nodes or (
            origin.site is not None and origin.site.syntax in proposal_syntax
        )
        if same_code or any(graph.depends_on(origin, start) for start in earlier_states):
            return origin
    return None


def _is_independent_of_acceptance(update: Update, cached: Node) -> bool:
    """Return whether the state is loop-carried while `cached` does not depend on the result of the acceptance
    test.
    """
    states = [
        part
        for current in update.currents
        for part in graph.walk_through(current, (Op.WHERE,))
        if isinstance(part, CarriedNode)
    ]
    if not states:
        return False
    if isinstance(cached, CarriedNode) and cached.back_edge:
        next_value: Node = cached.back_edge
        return update.uses_proposal(next_value) and not graph.depends_on(
            next_value, update.acceptance_test.draw
        )
    loop = max(states, key=lambda part: part.order).loop
    return bool(cached.order < loop.start) if loop else not graph.contains_op(cached, {Op.CARRIED})


def _is_balanced_at_initial_state(ratio: RatioEvaluator) -> bool:
    """Return whether the log ratio is 0 at the initial state. This identifies a cache that was folded to a
    constant.
    """
    point: dict[Node, float] = {}
    for move in ratio.update.moves:
        start = (
            graph.get_numeric_constant(move.current.initial)
            if isinstance(move.current, CarriedNode)
            else None
        )
        if start is None:
            return False
        point |= {move.current: start, move.proposed: start}
    return abs(ratio.evaluate_sum(point)) < 1e-9


def _check_cache_follows_parameters(update: Update) -> Fault | None:
    """Report a cache that is updated with the state, but not when its parameters are redrawn."""
    scored = set(graph.walk_direct(update.source_test))
    for cache in (move for move in update.caches if move.current in scored):
        cached = cache.current
        while (
            isinstance(cached, CarriedNode)
            and cached.loop
            and _is_assigned_only_on_acceptance(cached, cache.event.choice)
        ):
            for part in _find_cache_parameters(cache, update):
                if redrawn := _find_redrawn_value(part, cached, update):
                    evidence = (
                        (cache.event.site, "stored here"),
                        (redrawn.site, "drawn again here, with no new evaluation"),
                    )
                    return build_update_fault(
                        update,
                        "it was computed before the parameters were drawn again",
                        *evidence,
                    )
            cached = cached.initial
    return None


def _is_assigned_only_on_acceptance(cached: CarriedNode, choice: Node) -> bool:
    next_value = cached.back_edge
    return next_value is not None and next_value.op is Op.WHERE and choice.args[1:] == next_value.args[1:]


def _find_redrawn_value(parameter: Node, cached: CarriedNode, update: Update) -> Node | None:
    """Return the value that `parameter` is assigned in the loop that carries `cached`."""
    if not isinstance(parameter, CarriedNode):
        return parameter if cached.loop and cached.loop.contains(parameter.order) else None
    next_value: Node | None = parameter.back_edge
    if parameter.loop is not cached.loop or next_value is None or next_value is parameter:
        return None
    return (
        None
        if next_value.op is Op.WHERE and graph.depends_on(next_value.args[0], update.acceptance_test.draw)
        else next_value
    )


def _find_cache_parameters(cache: Move, update: Update) -> list[Node]:
    def is_boundary(node: Node) -> bool:
        is_summary = node.op in REDUCTIONS and not update.uses_proposal(node)
        return (
            is_summary
            or node in update.proposals
            or node.op in (Op.DRAW, Op.FIT, Op.CARRIED, Op.INCOMPLETE, Op.BLANKING_MASK)
        )

    def is_estimated(node: Node) -> bool:
        return node.op in (Op.FIT, Op.CARRIED) or (
            isinstance(node, DrawNode)
            and (is_parameter_draw(node) or graph.contains_op(node, REDUCTIONS - {Op.SIZE}))
        )

    state_nodes = {*update.currents, *(move.current for move in update.caches)}
    parts = graph.walk_nodes([cache.proposed], is_boundary)
    return [
        part
        for part in parts
        if part not in state_nodes and not update.uses_proposal(part) and is_estimated(part)
    ]
