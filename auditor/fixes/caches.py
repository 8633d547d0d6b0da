"""Fixes a cached density that is not updated with the state."""

from collections.abc import Iterator
from itertools import islice

import libcst as cst

from auditor.findings import Edit
from auditor.fixes.ratios import LOG_SCALE_TRANSFORMS, RatioExpressions
from auditor.fixes.replay import InsertionPoint, Patch, Replay, build_unanimous_patch
from auditor.fixes.scope import find_targets, find_written_names, get_base
from auditor.ir import graph
from auditor.ir.events import Site
from auditor.ir.operations import Op
from auditor.model.fault import Fault
from auditor.model.journal import Observation
from auditor.model.profiles import add_profiles, are_profiles_close, negate_profile
from auditor.model.program import Program

# Two different functions are very unlikely to agree at this many random points.
_PROBE_POINT_COUNT = 4


def build_refresh_patch(program: Program, fault: Fault) -> Patch:
    """Return the edits that keep the cached density of `fault` current, or none."""
    return build_unanimous_patch(program, fault, _refresh_cache)


def _refresh_cache(replay: Replay, fault: Fault) -> Patch:
    ratio = RatioExpressions(replay, fault)
    if len(ratio.update.moves) != 1:
        return ()
    for cached, fresh in _find_cache_pairs(ratio):
        if patch := _store_on_acceptance(ratio, cached, fresh) or _recompute_before_test(
            ratio, cached, fresh
        ):
            return patch
    return ()


def _find_cache_pairs(ratio: RatioExpressions) -> Iterator[tuple[Observation, Observation]]:
    """Yield each cached value that the acceptance test reads, with the proposal's counterpart."""
    update = ratio.update
    lookups = [observation for observation in reversed(ratio.expressions) if observation.is_lookup]
    proposal_scores = [
        observation
        for observation in reversed(ratio.expressions)
        if not observation.is_lookup
        and update.uses_proposal(observation.value)
        and not update.uses_current(update.simplify(observation.value))
    ]
    points = list(islice(ratio.scoring.iter_identity_points(), _PROBE_POINT_COUNT))
    totals = [ratio.scoring.evaluate_sum(point) for point in points]
    for cached in lookups:
        caches = [cache.proposed for cache in update.caches if cache.current is cached.value]
        for fresh in (
            observation
            for observation in proposal_scores
            if observation.context.calls == cached.context.calls
        ):
            # When the proposal equals the current value, the log ratio is the difference of the two.
            if fresh.value in caches or (
                not update.varies(update.simplify(cached.value))
                and len(set(totals)) > 1
                and any(
                    are_profiles_close(
                        add_profiles(
                            ratio.evaluate_on_log_scale(fresh.value, points, operator),
                            negate_profile(ratio.evaluate_on_log_scale(cached.value, points, operator)),
                        ),
                        totals,
                    )
                    for operator in LOG_SCALE_TRANSFORMS
                )
            ):
                yield cached, fresh


def _store_on_acceptance(ratio: RatioExpressions, cached: Observation, fresh: Observation) -> Patch:
    """Return an edit that stores `fresh` in the cache where the proposal is accepted."""
    replay, update, (move,) = ratio.replay, ratio.update, ratio.update.moves
    scope, lvalue, calls = replay.get_scope(cached.site), cached.site.syntax, cached.context.calls
    assert isinstance(lvalue, cst.BaseExpression)
    loops = scope.find_enclosing_loops(cached.site.statement)
    other_writes = [
        item
        for item in scope.statements
        if get_base(lvalue) in find_written_names(item)
        and (not loops or loops[-1] in scope.find_enclosing_loops(item))
    ]
    # A local variable outside a loop does not outlive its call, and new parameters need a recomputation.
    if (
        (isinstance(lvalue, cst.Name) and not loops)
        or move.event.context.calls != calls
        or _is_outdated(ratio, cached, fresh)
    ):
        return ()
    if any(
        scope.get_position_before(item) > scope.get_position_before(cached.site.statement)
        for item in other_writes
    ):
        return ()
    statement = move.event.site.statement
    if isinstance(statement, cst.If):
        assignments = [
            item
            for item in replay.find_observations(move.proposed, calls)
            if item.is_lookup
            and item.order > fresh.order
            and statement in item.site.module.iterate_ancestors(item.site.statement)
            and _is_assigned(item)
        ]
        return (
            _insert_after_write(ratio, assignments[0].site, cached, fresh, "{stored} = {fresh}")
            if len(assignments) == 1
            else ()
        )
    if not isinstance(statement, cst.Assign) or len(find_targets(statement)) != 1:
        return ()
    masks = [
        item
        for item in replay.find_observations(update.acceptance_test.condition, calls)
        + replay.find_observations(move.condition, calls)
        if isinstance(item.site.syntax, cst.Name) and item.site.statement is statement
    ]
    where_function = replay.resolve_library_name(move.event.site, "numpy.where")
    if not masks or not where_function or not update.accepts_if:
        return ()
    return _insert_after_write(
        ratio,
        masks[0].site,
        cached,
        fresh,
        f"{{stored}} = {where_function}({masks[0].site.code}, {{fresh}}, {{stored}})",
    )


def _is_assigned(value: Observation) -> bool:
    statement = value.site.statement
    return isinstance(statement, cst.Assign) and value.site.syntax in (
        statement.value,
        *(element.value for element in getattr(statement.value, "elements", ())),
    )


def _is_outdated(ratio: RatioExpressions, cached: Observation, fresh: Observation) -> bool:
    """Return whether `fresh` uses parameters that were computed after `cached`."""
    update = ratio.update
    parts = graph.walk_nodes(
        [fresh.value], lambda node: node in update.proposals or node.op in (Op.DRAW, Op.FIT, Op.CARRIED)
    )
    return cached.value.op is Op.CARRIED or any(
        part.op in (Op.DRAW, Op.FIT, Op.CARRIED)
        and not update.varies(part)
        and cached.value.order < part.order < update.proposals[0].order
        for part in parts
    )


def _insert_after_write(
    ratio: RatioExpressions, write: Site, cached: Observation, fresh: Observation, template: str
) -> Patch:
    point = InsertionPoint(ratio.replay, write, cached.context.calls, after=True)
    if not point.has_same_value(cached.site.syntax, cached.site.statement):
        return ()
    code = point.find_lvalue(fresh.value, graph.get_row_mask(fresh.selected_value))
    if (
        code is None
        and point.has_same_value(fresh.site.syntax, fresh.site.statement)
        and _is_deterministic(ratio, fresh)
    ):
        code = fresh.site.code
    return (
        (Edit(write.span, "insert-after", template.format(stored=cached.site.code, fresh=code)),)
        if code
        else ()
    )


def _recompute_before_test(ratio: RatioExpressions, cached: Observation, fresh: Observation) -> Patch:
    """Return an edit that recomputes the density of the current value just before the test reads it."""
    (move,), scope = ratio.update.moves, ratio.replay.get_scope(cached.site)
    point = InsertionPoint(ratio.replay, cached.site, cached.context.calls, after=False)
    current = point.find_lvalue(move.current, graph.get_row_mask(fresh.selected_value))
    previous = scope.find_previous_statement(cached.site.statement)
    if (
        not current
        or not previous
        or not isinstance(fresh.site.syntax, cst.BaseExpression)
        or not _is_deterministic(ratio, fresh)
    ):
        return ()
    code = point.rewrite_expression(
        fresh, fresh.site.syntax, move.proposed, current, ratio.update.uses_proposal
    )
    return (
        (Edit(scope.module.get_span(previous), "insert-after", f"{cached.site.code} = {code}"),)
        if code
        else ()
    )


def _is_deterministic(ratio: RatioExpressions, fresh: Observation) -> bool:
    """Return whether `fresh` can be recomputed: a simulated estimate, or a possibly simulated one, cannot."""
    newest = max(draw.order for draw in ratio.update.noise or ratio.update.proposals)
    return not any(
        part.op in (Op.DRAW, Op.CALL, Op.OPAQUE) and part.order > newest
        for part in graph.walk_nodes([fresh.value], lambda node: node.order <= newest)
    )
