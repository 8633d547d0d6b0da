"""The context of each imputation: its loops, its fits, its noise, and whether a later write replaces it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from auditor.ir import graph, tables
from auditor.ir.draws import is_parameter_draw
from auditor.ir.events import Fit, Loop, Site
from auditor.ir.nodes import (
    EACH_COLUMN,
    FALSE,
    CarriedNode,
    DrawNode,
    FitNode,
    IncompleteNode,
    IndexNode,
    Node,
)
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.model import algebra
from auditor.model.acceptance_tests import match_acceptance_test
from auditor.model.axes import Axis, infer_axis, iter_coefficient_draws
from auditor.model.certainty import Answer, is_unresolved
from auditor.model.roles import RoleAnalysis
from auditor.model.updates import Update
from auditor.model.variables import Imputation

_SHAPE_PRESERVING_OPS = ELEMENTWISE - {Op.MUL, Op.DIV}


@dataclass(eq=False)
class ImputationStep:
    imputation: Imputation
    roles: RoleAnalysis
    updates: list[Update]

    @property
    def name(self) -> str:
        return self.roles.variables.name(self.imputation.variable)

    def is_imputation_draw(self, node: Node) -> bool:
        """Return whether `node` is a draw that was made for imputing, and not for simulating the data."""
        loops, variable = self.imputation.event.context.loops, self.imputation.variable
        if not isinstance(node, DrawNode):
            return False
        is_after_data = node.order > variable.order
        return (
            node.order > loops[0].start or (is_after_data and bool(node.event.context.loops))
            if loops
            else is_after_data
        )

    @property
    def roots(self) -> list[Node]:
        """The expressions that determine the new value."""
        return [self.imputation.new, *([self.update.source_test] if self.update else [])]

    @cached_property
    def dependencies(self) -> list[Node]:
        """The dependencies of the new value, excluding earlier versions and the data behind parameters."""

        def get_inputs(node: Node) -> Iterable[Node]:
            if self._is_earlier_version(node) or self.roles.variables.is_barrier(node):
                return ()
            return graph.get_inputs(node)

        return graph.find_reachable([self.imputation.condition, self.imputation.new], get_inputs)

    def _is_earlier_version(self, node: Node) -> bool:
        """Return whether `node` is a version of a variable from before this step."""
        is_older = node.order <= self.imputation.old.order
        return self.roles.variables.is_version(node) and (is_older or not self._belongs_to_variable(node))

    @cached_property
    def update(self) -> Update | None:
        """The update whose result or proposal this step writes."""
        parts = {
            *self.dependencies,
            *(test for test, _ in algebra.iter_atomic_conditions(self.imputation.event.context.guard)),
        }
        for update in reversed(self.updates):
            is_retried = update.retry_loop and any(
                part.op is Op.DRAW and update.retry_loop.contains(part.order) for part in parts
            )
            is_related = (
                is_retried
                or update.acceptance_test.condition in parts
                or not parts.isdisjoint(update.proposals)
            )
            if is_related and not self._updates_other_state(update):
                return update
        return None

    def _updates_other_state(self, update: Update) -> bool:
        """Return whether `update` changes a parameter or another variable."""
        variables = {self.roles.variables.of(node) for node in (*update.proposals, *update.currents)} - {None}
        return self.imputation.variable not in variables if variables else update.scores_all_rows

    @cached_property
    def fits(self) -> list[Fit]:
        """The fits with this variable as response that the new value depends on."""
        role = self.roles.get_role(self.imputation.variable)
        return [
            part.event
            for part in self.dependencies
            if isinstance(part, FitNode) and part.event in role.covariate_fits
        ]

    @property
    def is_by_imputer(self) -> bool:
        return any(fit.by_imputer for fit in self.fits)

    @cached_property
    def noise(self) -> list[DrawNode]:
        """The draws that vary between rows."""
        variables = self.roles.variables
        parts = graph.walk_nodes(
            [self.imputation.new],
            lambda candidate: (
                variables.is_barrier(candidate)
                or self._is_earlier_version(candidate)
                or _is_parameter_node(candidate)
            ),
        )
        draws = (part for part in parts if isinstance(part, DrawNode) and self.is_imputation_draw(part))
        # A draw around fitted values that is written without multiplying data is not a coefficient.
        written_draws = {
            part for part in graph.walk_through(self.imputation.new, _SHAPE_PRESERVING_OPS) if part.has_fit
        }
        row_draws = (
            draw
            for draw in draws
            if (draw in written_draws and (draw is self.imputation.new or is_parameter_draw(draw)))
            or not (is_parameter_draw(draw) or _is_shared_by_rows(draw, self.imputation.new))
        )
        return sorted(row_draws, key=lambda draw: draw.order)

    @property
    def is_random(self) -> bool:
        return bool(self.noise)

    @cached_property
    def blocker(self) -> Node | None:
        """A result of unresolved code in the imputation model. Code that only prepares the data is none."""
        unresolved = [] if self.is_by_imputer else list(filter(is_unresolved, self.dependencies))
        designs = (node.event.design for node in self.dependencies if isinstance(node, FitNode))
        data = set(graph.walk_nodes([self.imputation.variable, *designs])) if unresolved else set()
        return next((node for node in unresolved if node not in data), None)

    @cached_property
    def is_selected_by_random_test(self) -> bool:
        """Whether an acceptance test on the new value's own draws decides which value is written."""
        imputation = self.imputation
        outputs = graph.walk_through(imputation.new, (Op.WHERE, Op.ITEM, Op.ROWS))
        candidates = [
            node for node in outputs if isinstance(node, DrawNode) and node.order > imputation.old.order
        ]
        if not candidates or self._is_resampled:
            return False
        first_order = min(draw.order for draw in candidates)
        nodes = graph.walk_nodes(
            [imputation.new, imputation.event.context.guard], lambda node: node.order < first_order
        )
        tests = filter(None, map(match_acceptance_test, nodes))
        return any(
            draw is not test.draw and graph.depends_on(test.condition, draw)
            for test in tests
            for draw in candidates
        )

    @property
    def _is_resampled(self) -> bool:
        """Whether the value is the candidate at a computed index, as in importance resampling."""
        new = graph.strip_row_selection(self.imputation.new)
        return new.op is Op.ITEM and new.args[1].op is Op.CALL

    @property
    def has_noise(self) -> Answer:
        """Whether the imputed values vary randomly between rows with the same predictors."""
        if self.noise or self.update or self.is_matching:
            return Answer.YES
        return Answer.UNKNOWN if self.blocker or self.is_selected_by_random_test else Answer.NO

    @property
    def draw_site(self) -> Site:
        return self.noise[-1].event.site if self.noise else self.imputation.event.site

    def find_unknown_columns(self, fit: Fit) -> list[Node]:
        """Return the entries of the design of `fit` that represent columns which the code does not name."""
        remainder, variable = tables.get_remainder(fit.design), self.imputation.variable
        source_tables = () if variable.op in ELEMENTWISE else variable.args[:1]
        return [
            column
            for column in tables.flatten_columns(fit.design)
            if column is remainder
            or column.op in (Op.OPAQUE, Op.CALL)
            or tables.is_column_block(column)
            or column in source_tables
        ]

    @property
    def has_unknown_predictors(self) -> bool:
        has_opaque_value = graph.contains_op(self.imputation.new, {Op.OPAQUE})
        return has_opaque_value or any(map(self.find_unknown_columns, self.fits))

    @property
    def _masks(self) -> list[Node]:
        tests = (test for test, _ in algebra.iter_atomic_conditions(self.imputation.condition))
        return list(filter(self.roles.variables.is_mask, tests))

    @cached_property
    def is_chained(self) -> bool:
        """Whether its model is fitted on the observed rows alone, as in MICE."""
        masks = self._masks
        on_observed = any(
            algebra.get_implied_facts(fit.rows).get(mask) is False for fit in self.fits for mask in masks
        )
        return on_observed or any(fit.response is self.imputation.variable for fit in self.fits)

    @cached_property
    def cycle(self) -> Loop | None:
        """The innermost loop over which the variable is carried from one imputation to the next."""
        loops = self.imputation.event.context.loops
        carrying_loops = [part.loop for part in self.history if isinstance(part, CarriedNode)]
        if cycle := next(
            (loop for loop in carrying_loops if loop and loop in loops and not loop.iterates_rows), None
        ):
            return cycle
        carried_versions = filter(self._belongs_to_variable, _find_carried_inputs(self.imputation.new))
        return next((part.loop for part in carried_versions if part.loop in loops), None)

    def _belongs_to_variable(self, value: Node) -> bool:
        return self.roles.variables.of(value) is self.imputation.variable

    @cached_property
    def history(self) -> list[Node]:
        """The earlier versions of the column that this step writes to."""

        def get_previous_versions(node: Node) -> Iterable[Node]:
            arms = node.args[1:] if node.op is Op.WHERE else ()
            values = [node.initial] if isinstance(node, CarriedNode) else arms
            return filter(self.roles.variables.of, values)

        old = self.imputation.old
        return graph.find_reachable([old], get_previous_versions) if self.roles.variables.of(old) else []

    @cached_property
    def completion(self) -> Loop | None:
        """The loop that creates several imputed data sets from the same data."""
        chain_loops = self._find_chain_loops()
        for loop in reversed(self.imputation.event.context.loops):
            is_repetition = loop not in chain_loops and loop.exit_condition is FALSE and loop.count != 1
            if (
                is_repetition
                and (not loop.iterates_rows or self._iterates_over_seeds(loop))
                and not self._varies_data(loop)
            ):
                return loop
        return None

    def _find_chain_loops(self) -> set[Loop | None]:
        """Return the loops in which an iteration reads the imputations of the previous one."""
        imputation = self.imputation
        carried_inputs = _find_carried_inputs(imputation.new, imputation.condition)
        # A fit to the observed rows does not read its own earlier imputations. Those of a symbolic column are
        # also the predictors of the other columns.
        is_symbolic = EACH_COLUMN in imputation.variable.args
        ignores_previous_values = (
            self.is_chained and not is_symbolic and all(map(self._belongs_to_variable, carried_inputs))
        )
        is_drawn = any(isinstance(part, DrawNode) and part.event.context.loops for part in self.dependencies)
        if not (carried_inputs or is_symbolic) or (ignores_previous_values and is_drawn and not self.update):
            return set()
        return {part.loop for part in self.history if isinstance(part, CarriedNode)} | {self.cycle}

    def _varies_data(self, loop: Loop) -> bool:
        """Return whether each iteration of `loop` has its own data or settings, as in a simulation study."""
        imputation = self.imputation
        data = graph.walk_nodes([imputation.variable, *self._masks])
        if any(
            loop.contains(part.order) and part.op in (Op.DRAW, Op.INDEX, Op.INPUT, Op.OPAQUE) for part in data
        ):
            return True
        roots = [imputation.new, imputation.condition, imputation.variable]
        return any(
            (isinstance(part, IncompleteNode) and loop.contains(part.order))
            or (isinstance(part, IndexNode) and part.loop is loop)
            for part in graph.walk_nodes(roots, lambda candidate: candidate.op is Op.CARRIED)
        )

    def _iterates_over_seeds(self, loop: Loop) -> bool:
        """Return whether `loop` iterates over an array of seeds."""
        seedings = (draw.event.seeding for draw in self.noise if draw.event.seeding)
        return any(seeding.context.loops[-1:] == (loop,) for seeding in seedings)

    @cached_property
    def is_final(self) -> bool:
        """Whether no later write to the same rows replaces this one, as it would a starting value."""
        return not any(
            map(self._is_replaced_by, self.roles.variables.iter_imputations(self.imputation.variable))
        )

    def _is_replaced_by(self, other: Imputation) -> bool:
        imputation, loops, other_loops = (
            self.imputation,
            _get_iteration_loops(self.imputation),
            _get_iteration_loops(other),
        )
        if (
            other.event.order <= imputation.event.order
            or other.new is imputation.new
            or other_loops[: len(loops)] != loops
        ):
            return False
        written = imputation.event.choice
        is_deeper = len(other_loops) > len(loops)
        replaces = is_deeper or (
            other.condition is imputation.condition and written not in graph.walk_direct(other.new)
        )
        return replaces and written in ImputationStep(other, self.roles, self.updates).history

    @cached_property
    def is_matching(self) -> bool:
        """Whether the step copies the observed value of a donor."""
        pools = (
            graph.strip_row_selection(part.args[0]) for part in self.dependencies if _selects_entries(part)
        )
        return any(
            self._belongs_to_variable(pool) and self.roles.variables.is_version(pool) for pool in pools
        )


def build_steps(roles: RoleAnalysis, updates: list[Update]) -> list[ImputationStep]:
    return [ImputationStep(imputation, roles, updates) for imputation in roles.variables.imputations]


def _get_iteration_loops(imputation: Imputation) -> list[Loop]:
    return [loop for loop in imputation.event.context.loops if not loop.iterates_rows]


def _find_carried_inputs(*values: Node) -> list[CarriedNode]:
    return [
        part
        for part in graph.walk_nodes(values, lambda candidate: candidate.op is Op.CARRIED)
        if isinstance(part, CarriedNode)
    ]


def _is_parameter_node(node: Node) -> bool:
    """Return whether `node` is a coefficient, a parameter draw, or the product of a covariance factor and a
    draw.
    """
    return (
        (node.op is Op.ITEM and node.args[1].op is Op.CONSTANT and node.has_fit)
        or (isinstance(node, DrawNode) and is_parameter_draw(node))
        or (node.op is Op.MATMUL and node.args[0].op in (Op.CALL, Op.MUL))
    )


def _is_shared_by_rows(draw: DrawNode, value: Node) -> bool:
    """Return whether `draw` is known to contribute the same number to every row of `value`."""
    if draw.event.kind == "choice" or infer_axis(draw) is Axis.ROWS:
        return False
    if draw.event.size is None:
        return infer_axis(draw) in (Axis.SCALAR, Axis.PARAMETERS)
    size = graph.get_integer_constant(draw.event.size)
    return size == 1 or (size is not None and draw in iter_coefficient_draws(value))


def _selects_entries(node: Node) -> bool:
    is_selection = node.op in (Op.ITEM, Op.CALL) or (
        isinstance(node, DrawNode) and node.event.kind == "choice"
    )
    return is_selection and bool(node.args) and not tables.is_coefficient_vector(node)
