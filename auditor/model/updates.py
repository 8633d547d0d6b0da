"""A Metropolis-Hastings update or rejection sampler: its state, proposal, acceptance test and log ratio."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse, product

from auditor.ir import graph
from auditor.ir.builder import build_and, build_constant, substitute_in_all, substitute_nodes
from auditor.ir.draws import get_family_name
from auditor.ir.evaluator import Dependence, Evaluator
from auditor.ir.events import Draw, Loop, Selection, Site
from auditor.ir.nodes import FALSE, CarriedNode, DrawNode, FitNode, Node, SumNode
from auditor.ir.operations import BARRIERS, ELEMENTWISE, REDUCTIONS, Op
from auditor.model import algebra, ratios
from auditor.model.acceptance_tests import AcceptanceTest
from auditor.model.algebra import TermExpander
from auditor.model.noise import find_draws, find_proposal_noise, is_update_result
from auditor.model.ratios import LogRatio

# Each setting that is split on doubles the number of updates to check.
_MAX_SETTING_COUNT = 2


@dataclass(frozen=True)
class Move:
    """An assignment that the acceptance test controls: it keeps `current` or assigns `proposed`."""

    current: Node
    proposed: Node
    event: Selection
    # The condition under which `proposed` is assigned.
    condition: Node

    @property
    def is_flip(self) -> bool:
        """Whether the proposal is the negation or complement of the current value."""
        variable_operands = [arg for arg in self.proposed.args if arg.op is not Op.CONSTANT]
        return self.proposed.op in (Op.SUB, Op.NEG, Op.NOT) and variable_operands == [self.current]


@dataclass(eq=False)
class Update:
    acceptance_test: AcceptanceTest
    # The value of the test's condition on which the proposal is accepted.
    accepts_if: bool
    # The coordinates of the state. A rejection sampler that only leaves its loop has none.
    moves: list[Move] = field(default_factory=list)
    # Assignments of values that are functions of the state, such as its log density.
    caches: list[Move] = field(default_factory=list)
    # The loop that runs until a proposal is accepted, if there is one.
    retry_loop: Loop | None = None
    # The threshold is drawn once, and a loop searches for a candidate above it.
    is_slice: bool = False
    # The assumed values of the conditions that choose between proposals.
    settings: dict[Node, float] = field(default_factory=dict)

    @property
    def event(self) -> Draw:
        return self.acceptance_test.draw.event

    @property
    def site(self) -> Site:
        return self.acceptance_test.condition.site or (
            self.moves[0].event.site if self.moves else self.event.site
        )

    @property
    def proposal_site(self) -> Site | None:
        draw_sites: list[Site] = [draw.event.site for draw in self.noise]
        return draw_sites[-1] if draw_sites else next((proposal.site for proposal in self.proposals), None)

    @property
    def accept_conditions(self) -> list[Node]:
        """The full condition under which a proposal is accepted."""
        return [move.condition for move in self.moves[:1]] or (
            [self.retry_loop.exit_condition] if self.retry_loop else []
        )

    @property
    def loops(self) -> tuple[Loop, ...]:
        return (self.moves[0].event if self.moves else self.event).context.loops

    @cached_property
    def currents(self) -> list[Node]:
        return [move.current for move in self.moves]

    @cached_property
    def proposals(self) -> list[Node]:
        return [move.proposed for move in self.moves] or [*self.noise]

    @cached_property
    def noise(self) -> list[DrawNode]:
        """The draws that the proposal is computed from."""
        if self.moves or self.retry_loop is None:
            draws = (
                draw
                for move in self.moves
                for draw in find_proposal_noise(move.proposed, self.currents, self.loops)
            )
            return list(dict.fromkeys(draws))
        candidates = find_draws(self.acceptance_test.condition, *self.acceptance_test.draw.args)
        return [
            draw
            for draw in candidates
            if self.retry_loop.contains(draw.order) and draw is not self.acceptance_test.draw
        ]

    @cached_property
    def facts(self) -> dict[Node, float]:
        """The conditions that hold for every row that the update can change."""
        condition = self.event.context.guard
        if self.moves:
            condition = build_and(self.moves[0].event.context.guard, self.moves[0].condition)
        varies = Dependence([*self.currents, *self.proposals, *self.noise, self.acceptance_test.draw])
        return self.settings | {
            part: value for part, value in algebra.get_implied_facts(condition).items() if not varies(part)
        }

    @property
    def source_test(self) -> Node:
        """The comparison, or the probability of the Bernoulli draw, as the source code computes it."""
        return self.acceptance_test.probability or self.acceptance_test.condition

    @cached_property
    def test(self) -> Node:
        return self.simplify(self.source_test)

    def simplify(self, value: Node) -> Node:
        """Return `value` with `facts` applied and each cached value replaced by its formula."""
        return substitute_nodes(value, self._replacements)

    @cached_property
    def _replacements(self) -> dict[Node, Node]:
        nodes = graph.walk_nodes(
            [self.source_test, *self.proposals], lambda candidate: candidate.op in REDUCTIONS
        )
        parameters = (part for part in nodes if part.op in REDUCTIONS or self._is_other_update_result(part))
        preserved = [
            *self.currents,
            *self.proposals,
            *(part for part in parameters if not self.uses_proposal(part)),
        ]
        known = {part: build_constant(bool(value)) for part, value in self.facts.items()} | {
            node: node for node in preserved
        }
        to_current = known | dict(zip(self.proposals, self.currents, strict=False))
        cached = {
            cache.current: substitute_nodes(cache.proposed, to_current)
            for cache in self.caches
            if cache.current.op is not Op.CONSTANT
        }
        return known | self._find_recomputed_caches(known, to_current) | cached

    def _find_recomputed_caches(
        self, known: dict[Node, Node], to_current: dict[Node, Node]
    ) -> dict[Node, Node]:
        """Return the formula of each loop-carried value that every iteration recomputes from the state."""
        nodes = graph.walk_nodes(
            [self.source_test, *self.proposals], lambda candidate: candidate.op in BARRIERS - {Op.SUM}
        )
        carried = [part for part in nodes if isinstance(part, CarriedNode) and part.back_edge]
        formulas: dict[Node, Node] = {}
        for part in carried:
            assert part.back_edge
            states = [
                other
                for other in self.currents
                if isinstance(other, CarriedNode) and other.loop is not part.loop
            ]
            is_outer = any(part.loop and other.order > part.loop.start for other in states)
            if part in self.currents or is_outer or not self.uses_proposal(part.back_edge):
                continue
            shifted = substitute_nodes(
                part.back_edge,
                {other.back_edge: other for other in carried if other.back_edge and other is not part},
            )
            accepted, rejected = (
                substitute_nodes(shifted, known | self.assume_outcome(is_accepted))
                for is_accepted in (True, False)
            )
            formula = substitute_nodes(accepted, to_current)
            has_later_draw = any(
                isinstance(other, DrawNode) and other.order > self.acceptance_test.draw.order
                for other in graph.walk_direct(formula)
            )
            if not (has_later_draw or self.uses_proposal(rejected) or graph.depends_on(formula, part)):
                formulas[part] = formula
        return formulas

    def assume_outcome(self, accepted: bool) -> dict[Node, Node]:
        """Return the substitution under which the test accepts or, if `accepted` is False, rejects."""
        return {self.acceptance_test.condition: build_constant(self.accepts_if == accepted)}

    @cached_property
    def varies(self) -> Dependence:
        """Whether a node changes with the state or the proposal, while parameters stay fixed."""
        return Dependence([*self.currents, *self.proposals, *self.noise], self._parameters)

    @cached_property
    def _parameters(self) -> list[Node]:
        """The nodes that are constant during the update. A summary of the current values is one, unless the
        same summary is taken of the proposal.
        """

        def is_boundary(node: Node) -> bool:
            return (
                isinstance(node, DrawNode)
                or node in self.currents
                or (isinstance(node, FitNode) and node.event.linear)
            )

        roots = [
            self.test,
            *self.proposals,
            *(self.simplify(arg) for draw in self.noise for arg in draw.args),
        ]
        parts = list(graph.walk_nodes(roots, is_boundary))
        proposal_nodes = [part for part in parts if self.uses_proposal(part)]
        state_nodes = {
            *proposal_nodes,
            *substitute_in_all(proposal_nodes, dict(zip(self.proposals, self.currents, strict=False))),
        }
        proposal_syntax = {part.site.syntax for part in proposal_nodes if part.site}
        state_nodes |= {part for part in parts if part.site and part.site.syntax in proposal_syntax}
        shared = (
            arg for part in proposal_nodes for arg in part.args if arg.has_draw and arg not in state_nodes
        )
        return [
            *(part for part in parts if part.op in REDUCTIONS and part not in state_nodes),
            *filter(self._is_other_update_result, parts),
            *filter(self._is_drawn_parameter, shared),
        ]

    def _is_other_update_result(self, value: Node) -> bool:
        """Return whether `value` is the result of another update, and so is constant during this one."""
        return is_update_result(value) and not self.uses_proposal(value) and value not in self.currents

    def _is_drawn_parameter(self, value: Node) -> bool:
        """Return whether `value` depends on the state only through summaries, or is a variance that is drawn
        given the state.
        """
        parts = graph.walk_nodes(
            [value],
            lambda candidate: (
                candidate.op not in ELEMENTWISE or candidate in self.currents or is_update_result(candidate)
            ),
        )
        if not any(part in self.currents for part in parts):
            return True
        while (
            value.op in (Op.SQRT, Op.POW, Op.MUL, Op.DIV)
            and sum(arg.op is not Op.CONSTANT for arg in value.args) == 1
        ):
            value = next(arg for arg in value.args if arg.op is not Op.CONSTANT)
        draws = [
            arg for arg in value.args if isinstance(arg, DrawNode) and arg.order > self.currents[0].order
        ]
        return value.op in (Op.MUL, Op.DIV) and any("gamma" in get_family_name(draw) for draw in draws)

    def split_by_settings(self) -> list[Update]:
        """Return one update for each proposal that a setting can select."""
        parts = graph.walk_nodes(
            self.proposals, lambda candidate: candidate in self.currents or candidate.op not in ELEMENTWISE
        )
        choices = (
            part for part in parts if part.op is Op.WHERE and all(map(self.uses_proposal, part.args[1:]))
        )
        tests = dict.fromkeys(choice.args[0] for choice in choices)
        settings = [test for test in tests if not (test.has_draw or self.varies(test) or test in self.facts)]
        if not settings:
            return [self]
        cases = product((1.0, 0.0), repeat=min(len(settings), _MAX_SETTING_COUNT))
        return [replace(self, settings=dict(zip(settings, case, strict=False))) for case in cases]

    @cached_property
    def is_independent(self) -> bool:
        """Whether the proposal ignores the current value."""
        roots = [self.simplify(arg) for node in (*self.noise, *self.proposals) for arg in node.args]
        parts = graph.walk_nodes(
            roots,
            lambda candidate: (
                candidate.op is Op.DRAW or not self.varies(candidate) or candidate in self.currents
            ),
        )
        return not any(part in self.currents for part in parts)

    @cached_property
    def scores_all_rows(self) -> bool:
        """Whether the test sums over rows, as the update of a parameter does."""
        sums = (
            part
            for part in graph.walk_direct(self.test)
            if isinstance(part, SumNode) and part.axis in (None, 0)
        )
        return any(map(self.uses_proposal, sums))

    @cached_property
    def has_summed_data(self) -> bool:
        """Whether the test contains a sum over rows, other than the sum of squares of a variance estimate."""
        sums = (part for part in graph.walk_direct(self.test) if part.op is Op.SUM)
        return any(part.args[0].op is not Op.POW or self.uses_proposal(part) for part in sums)

    @cached_property
    def uses_proposal(self) -> Dependence:
        return Dependence([*self.proposals, *self.noise])

    def uses_current(self, value: Node) -> bool:
        """Return whether `value` depends on the current value other than through the proposal."""
        boundaries = {*self.proposals, *self.currents}
        parts = graph.walk_nodes(
            [value],
            lambda candidate: (
                candidate in boundaries or candidate.op is Op.DRAW or not self.varies(candidate)
            ),
        )
        return any(part in self.currents for part in parts)

    @cached_property
    def is_rejection_sampler(self) -> bool:
        if not self.moves:
            return True
        compares_states = self.uses_current(self.test) and self.uses_proposal(self.test)
        # A retry is a loop with an early exit, or a loop-carried mask of pending rows.
        conditions = (
            test for move in self.moves for test, _ in algebra.iter_atomic_conditions(move.condition)
        )
        has_pending_rows = any(
            graph.contains_op(test, {Op.CARRIED})
            for test in conditions
            if test is not self.acceptance_test.condition
        )
        retries = (
            has_pending_rows
            or self.retry_loop is not None
            or any(loop.exit_condition is not FALSE for loop in self.loops)
        )
        return self.is_independent and not compares_states and retries

    def create_evaluator(self, seed: int, facts: dict[Node, float] | None = None) -> Evaluator:
        return Evaluator(seed, {**self.facts, **(facts or {})})

    def normalize_ratio(self, evaluator: Evaluator) -> LogRatio | None:
        """Return the log ratio under `evaluator`, or None if the form of the test is not recognised."""
        state_nodes, draw = {*self.currents, *self.proposals}, self.acceptance_test.draw
        parameters = filterfalse(Dependence([draw]), self._parameters)
        expander = TermExpander(
            evaluator, Dependence([*state_nodes, *self.noise, draw], list(parameters)), state_nodes
        )
        try:
            if self.acceptance_test.probability:
                return ratios.normalize_bernoulli_test(expander, self.test, accepts_if=self.accepts_if)
            if self.test.op not in (Op.LT, Op.LE):
                return None
            low, high = self.test.args if self.accepts_if else self.test.args[::-1]
            return ratios.normalize_comparison(expander, low, high, draw)
        except algebra.TooManyTermsError:
            return None
