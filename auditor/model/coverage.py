"""Lists the sampling and imputation sites that no rule could check, independently of what was recognised."""

from collections.abc import Collection, Iterable, Iterator

from auditor.ir import graph
from auditor.ir.events import Draw, Event, Loop, Selection
from auditor.ir.nodes import CarriedNode, Node
from auditor.ir.operations import MISSINGNESS, Op
from auditor.model import unmatched_tests
from auditor.model.certainty import describe_unresolved
from auditor.model.fault import Fault, build_unknown
from auditor.model.review import UpdateReview
from auditor.model.roles import RoleAnalysis, VariableRole
from auditor.model.steps import ImputationStep
from auditor.model.updates import Update
from auditor.model.variables import VariableAnalysis

_UNKNOWN_OUTCOME = "the outcome was not identified, and `[tool.auditor] outcome` does not name it"


def iter_unchecked_sites(
    events: list[Event], steps: list[ImputationStep], reviews: list[UpdateReview], variables: VariableAnalysis
) -> Iterator[Fault]:
    """Yield a reason for each unchecked acceptance test, imputation, masked write and weighted draw."""
    updates = [review.update for review in reviews]
    recognized = {update.acceptance_test.draw for update in updates}
    for event, test in unmatched_tests.iter_ratio_comparisons(events):
        if test.draw not in recognized:
            yield build_unknown(
                event.site, "this looks like an acceptance test, but its state and proposal were not found"
            )
    yield from filter(None, map(_check_step, steps))
    yield from filter(None, (_check_review(review, variables) for review in reviews if not review.fault))
    yield from _iter_unattributed_draws(events, steps, updates, variables)


def _check_step(step: ImputationStep) -> Fault | None:
    site = step.imputation.event.site
    if not step.is_final or step.update or step.is_by_imputer:
        return None
    if step.blocker:
        return build_unknown(
            site, f"the imputed values of `{step.name}` come from {describe_unresolved(step.blocker)}"
        )
    is_gibbs_step = step.is_random and step.fits and not step.is_chained
    if is_gibbs_step and _lacks_outcome(
        step.roles.get_role(step.imputation.variable), step.roles, [step.cycle]
    ):
        return build_unknown(site, _UNKNOWN_OUTCOME)
    if step.is_selected_by_random_test:
        return build_unknown(
            site, f"`{step.name}` is selected from random candidates by a test that was not recognised"
        )
    return None


def _check_review(review: UpdateReview, variables: VariableAnalysis) -> Fault | None:
    """Report an update of incomplete data whose target could not be split into its factors."""
    update, role = review.update, review.factors.role
    if role is None:
        initial_values = graph.find_reachable(update.currents, _get_container)
        if update.scores_all_rows or not any(map(variables.is_version, initial_values)):
            return None
        return build_unknown(update.site, "the variable that it imputes was not identified", update)
    if _lacks_outcome(role, review.factors.roles, update.loops):
        return build_unknown(update.site, _UNKNOWN_OUTCOME, update)
    return None


def _lacks_outcome(role: VariableRole, roles: RoleAnalysis, loops: Collection[Loop | None]) -> bool:
    """Return whether `loops` fit some other model, although no model is known to read the variable."""
    other_fits = (fit for fit in roles.fits if fit not in role.covariate_fits)
    return not role.outcomes and any(loop in fit.context.loops for fit in other_fits for loop in loops)


def _get_container(node: Node) -> Iterable[Node]:
    """Return the value that `node` starts from, or is an entry of."""
    if isinstance(node, CarriedNode):
        return [node.initial]
    return node.args if node.op is Op.TABLE else node.args[:1] if node.op in (Op.ITEM, Op.ROWS) else ()


def _iter_unattributed_draws(
    events: list[Event], steps: list[ImputationStep], updates: list[Update], variables: VariableAnalysis
) -> Iterator[Fault]:
    """Yield the random writes to incomplete data that belong to no imputation of a known variable."""

    roots = (root for step in steps for root in (step.imputation.event.choice, *step.roots))
    attributed = set(graph.find_reachable(roots, graph.get_inputs))
    for event in events:
        if isinstance(event, Selection) and event.masked_write and event.choice not in attributed:
            condition, new, old = event.choice.args
            is_redrawn = (
                bool(event.context.loops) and new.has_draw and event.context.loops[-1].contains(new.order)
            )
            is_missing_rows = any(
                node.op in MISSINGNESS for node in graph.walk_nodes([condition], _is_mask_boundary)
            )
            is_data = variables.of(old) or (not steps and not old.has_fit and old.op is not Op.FILL)
            if is_redrawn and is_missing_rows and is_data and not variables.of(event.choice):
                reason = "random values are written to missing rows, but not as a recognised imputation"
                yield build_unknown(event.site, reason)
        elif (
            isinstance(event, Draw)
            and event.kind == "choice"
            and event.value
            and event.value not in attributed
        ):
            is_scored = graph.contains_op(event.value.args[1], {Op.DENSITY}) and variables.sources(
                event.value.args[1]
            )
            if is_scored and all(update.acceptance_test.draw is not event.value for update in updates):
                yield build_unknown(
                    event.site,
                    "the variable that this weighted draw imputes was not found",
                )


def _is_mask_boundary(node: Node) -> bool:
    return node.op in (Op.DRAW, Op.FIT, Op.CARRIED, Op.LT, Op.LE)
