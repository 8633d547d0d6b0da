"""Incomplete variables, the writes that impute them, and the versions that those writes create."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from auditor.ir import graph, tables
from auditor.ir.builder import build_not, split_conjuncts
from auditor.ir.draws import has_additive_noise, is_parameter_draw, is_simulated
from auditor.ir.events import Event, Selection
from auditor.ir.nodes import NAN, NONE, CarriedNode, DrawNode, Node
from auditor.ir.operations import BARRIERS, BOOLEANS, COMPARISONS, ELEMENTWISE, MISSINGNESS, Op
from auditor.model import acceptance_tests, algebra
from auditor.model.budget import Budget
from auditor.model.noise import is_update_result

# Operations whose result in one row depends only on the same row of their operands.
ROW_WISE_OPS = ELEMENTWISE | {Op.CALL, Op.TABLE, Op.ROWS, Op.FILL, Op.GATHER, Op.MATMUL}


@dataclass(frozen=True, eq=False)
class Imputation:
    """A write through a missingness mask, or a fill."""

    event: Selection
    # The column before any imputation. This node identifies the variable.
    variable: Node
    condition: Node
    new: Node
    old: Node

    @property
    def is_constant(self) -> bool:
        """Whether every row gets the same non-random value, such as a mean."""
        return not any(
            part.op in (Op.DRAW, Op.FIT, Op.CARRIED, Op.INPUT, Op.CALL, Op.OPAQUE, Op.INCOMPLETE)
            for part in graph.walk_direct(self.new)
        )


class VariableAnalysis:
    def __init__(self, events: list[Event]) -> None:
        self._selections = [event for event in events if isinstance(event, Selection)]
        self.budget = Budget()
        self._variable_by_node: dict[Node, Node | None] = {}
        # The random values that the imputations recorded so far wrote, or selected from.
        self._variable_by_candidate: dict[Node, Node] = {}
        self._is_row_reduction: dict[Node, bool] = {}
        self._version_choices: dict[Node, bool] = {}
        self._sources: dict[tuple[Node, ...], dict[Node, list[Node]]] = {}
        self.imputations: list[Imputation] = []
        # Columns that get a starting value and are then computed from other variables.
        self._derived_columns: set[Node] = set()
        for event in self._selections:
            self._record_imputation(event)
        if self._derived_columns:
            self._variable_by_node, self._variable_by_candidate, self.imputations = {}, {}, []
            for event in self._selections:
                self._record_imputation(event)
        for imputation in self.imputations:
            self._assign_to_variable(imputation.new, imputation.variable)

    def _record_imputation(self, event: Selection) -> None:
        write = self._match_masked_write(event.choice)
        if write is None:
            return
        condition, new, old = write
        if new is NAN or new is NONE:  # The cells remain missing.
            return
        root = self._find_original_column(old)
        if root.op in (Op.CONSTANT, Op.FILL) or root.has_fit or root in self._derived_columns:
            return
        if self._is_passive_write(new, root):
            if all(_is_starting_value(imputation, event) for imputation in self.iter_imputations(root)):
                self._derived_columns.add(root)
            return
        own_masks = {
            test
            for test, _ in algebra.iter_atomic_conditions(tables.build_missing_mask(root))
            if self.is_mask(test)
        }
        masks = filter(self._selects_missing_rows, split_conjuncts(condition))
        tests = {test for mask in masks for test, _ in algebra.iter_atomic_conditions(mask)}
        # A branch on another variable's missingness selects a method and is not an imputation.
        if not (
            event.masked_write
            or own_masks & tests
            or root.op in (Op.INPUT, Op.ITEM)
            or any(
                test.op is Op.FILLED_MASK or (self.is_mask(test) and test.op not in MISSINGNESS)
                for test in tests
            )
        ):
            return
        self._variable_by_node[root] = self._variable_by_node[event.choice] = root
        self._variable_by_node = {
            node: source_variable
            for node, source_variable in self._variable_by_node.items()
            if source_variable
        }
        self.imputations.append(Imputation(event, root, condition, new, old))
        for candidate in graph.find_reachable([new], self._get_selected_candidates):
            if candidate.has_draw:
                self._variable_by_candidate.setdefault(candidate, root)

    def _get_selected_candidates(self, node: Node) -> Sequence[Node]:
        return node.args[1:] if node.op is Op.WHERE and self.is_version_choice(node) else ()

    def _match_masked_write(self, choice: Node) -> tuple[Node, Node, Node] | None:
        """Return the mask, the new value and the old value of `choice`, if it writes to missing rows."""
        condition, yes, no = choice.args
        for test, new, old in ((condition, yes, no), (build_not(condition), no, yes)):
            if any(self._selects_missing_rows(part) for part in split_conjuncts(test)):
                return test, new, old
        return None

    def _selects_missing_rows(self, mask: Node) -> bool:
        if mask.op is Op.OR and mask not in self._amputation_masks:
            return all(map(self._selects_missing_rows, mask.args))
        return mask.op in MISSINGNESS or mask in self._amputation_masks

    def is_mask(self, test: Node) -> bool:
        return test.op in MISSINGNESS or not self._amputation_masks.isdisjoint((test, build_not(test)))

    @cached_property
    def _amputation_masks(self) -> set[Node]:
        """Random masks that set data to missing, or are fixed while a loop writes draws through them."""
        masks = {
            part.args[0]
            for part in graph.walk_nodes(event.choice for event in self._selections)
            if part.op is Op.BLANKING_MASK
        }
        masks.update(filter(None, map(_match_sentinel_mask, self._selections)))
        for event in self._selections:
            (condition, yes, no), loops = event.choice.args, event.context.loops
            for test, new, old in ((condition, yes, no), (build_not(condition), no, yes)) if loops else ():
                if (
                    new.has_draw
                    and new.order > loops[0].start
                    and (old.op is Op.CARRIED or old.order < loops[0].start)
                ):
                    invariant_conditions = (
                        part
                        for part in split_conjuncts(test)
                        if min(operand.order for operand in (part, *part.args[: part.op is Op.NOT]))
                        < loops[-1].start
                    )
                    masks.update(
                        part
                        for part in invariant_conditions
                        if _is_amputation_mask(part)
                        and (event.masked_write or any(acceptance_tests.iter_acceptance_tests(part)))
                    )
        return masks

    def _find_original_column(self, value: Node) -> Node:
        while not self._variable_by_node.get(value):
            write = self._match_masked_write(value) if value.op is Op.WHERE else None
            if write:
                value = write[2]
            elif isinstance(value, CarriedNode):
                value = value.initial
            elif value.op is Op.WHERE and (version := next(filter(self.of, value.args[:0:-1]), None)):
                value = version
            else:
                return value
        return self._variable_by_node[value] or value

    def _is_passive_write(self, new: Node, root: Node) -> bool:
        """Return whether `new` is a deterministic function of other incomplete variables."""

        def get_operands(node: Node) -> Sequence[Node]:
            if node.op not in ROW_WISE_OPS or self._belongs_to_other_variable(node, root):
                return ()
            # The draw of an acceptance test selects a version, and is no noise of the written value.
            return node.args[1:] if node.op is Op.WHERE and self.is_version_choice(node) else node.args

        parts = graph.find_reachable([new], get_operands)
        others = [part for part in parts if self._belongs_to_other_variable(part, root)]
        return bool(others) and not any(
            part.has_fit
            or part.op is Op.CALL
            or (part.op is Op.DRAW and part.order > min(other.order for other in others))
            for part in parts
            if part not in others and part.op not in ELEMENTWISE
        )

    def _belongs_to_other_variable(self, node: Node, root: Node) -> bool:
        source_variable = self.of(node) or self._variable_by_candidate.get(node)
        return source_variable is not None and source_variable is not root

    def _assign_to_variable(self, value: Node, variable: Node) -> None:
        """Record that `value`, and each candidate from which it is selected, is a value of `variable`."""
        is_data = is_simulated(value) or (value.order < variable.order and not isinstance(value, CarriedNode))
        if is_data or not (value.has_draw or value.has_fit or isinstance(value, CarriedNode)):
            return
        if self._variable_by_node.get(value):
            # `of` attributes an update's result by its current value, which leaves its proposal unassigned.
            for arm in value.args[1:] if is_update_result(value) else ():
                if not self._variable_by_node.get(arm):
                    self._assign_to_variable(arm, variable)
            return
        self._variable_by_node[value] = variable
        if isinstance(value, CarriedNode):
            for part in filter(None, (value.initial, value.back_edge)):
                self._assign_to_variable(part, variable)
        elif value.op is Op.ITEM or (isinstance(value, DrawNode) and value.event.kind == "choice"):
            # One of several candidates was picked.
            is_grid = value.args[0].op in (Op.POSITIONS, Op.CALL) and not value.args[0].has_draw
            if is_grid and (value.args[1].has_fit or value.args[1].has_draw):
                self._variable_by_node[value.args[0]] = variable
            if (
                not tables.is_coefficient_vector(value.args[0])
                and not self.of(value.args[0])
                and value.args[0].op is not Op.TABLE
            ):
                self._assign_to_variable(value.args[0], variable)
        elif value.op is Op.WHERE and self.is_version_choice(value):
            for arm in value.args[1:]:
                self._assign_to_variable(arm, variable)

    def is_version_choice(self, choice: Node) -> bool:
        """Return whether `choice` selects by a missingness mask or an acceptance test."""
        condition = choice.args[0]
        if condition not in self._version_choices:
            tests = (test for test, _ in algebra.iter_atomic_conditions(condition))
            self._version_choices[condition] = any(
                self.is_mask(test) or acceptance_tests.match_acceptance_test(test) for test in tests
            )
        return self._version_choices[condition]

    def is_version(self, value: Node) -> bool:
        """Return whether `value` is a whole column of a variable, and not only its missing rows."""
        source_variable = self.of(value)
        return value is source_variable or (
            source_variable is not None
            and (
                value.op in (Op.CARRIED, Op.GATHER)
                or (value.op is Op.WHERE and any(map(self.is_version, value.args[1:])))
            )
        )

    def of(self, value: Node) -> Node | None:
        """Return the variable of which `value` is a version or a proposed value."""
        if value not in self._variable_by_node and value.op in (Op.CARRIED, Op.WHERE, Op.GATHER, Op.ROWS):
            self._variable_by_node[value] = None
            if isinstance(value, CarriedNode):
                self._variable_by_node[value] = self.of(value.initial) or (
                    value.back_edge and self.of(value.back_edge)
                )
            elif value.op is not Op.WHERE:
                self._variable_by_node[value] = self.of(value.args[0])
            elif (owners := set(map(self.of, value.args[1:]))) and (
                len(owners) == 1 or self.is_version_choice(value)
            ):
                self._variable_by_node[value] = (
                    next(filter(None, owners), None) if len(owners - {None}) == 1 else None
                )
        return self._variable_by_node.get(value)

    def sources(self, *values: Node) -> Mapping[Node, Sequence[Node]]:
        """Return, by variable, the versions that one row of `values` is computed from."""
        if values not in self._sources:
            self._sources[values] = self._find_sources(values)
        return self._sources[values]

    def _find_sources(self, values: tuple[Node, ...]) -> dict[Node, list[Node]]:
        sources: dict[Node, list[Node]] = {}
        pending, seen = list(values), set()
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            if (node.op in BOOLEANS and self.is_mask(node)) or _is_leave_one_out_sum(node):
                continue
            if source_variable := self.of(node):
                sources.setdefault(source_variable, []).append(node)
            elif isinstance(node, CarriedNode):
                pending += filter(None, (node.initial, node.back_edge))
            elif node.op is Op.WHERE and self.is_version_choice(node):
                pending += node.args[1:]
            elif node.op is Op.ITEM and not node.args[1].has_draw:
                pending.append(node.args[1])
            elif (
                node.op in ROW_WISE_OPS
                and not is_simulated_with_noise(node)
                and not (node.op is Op.MATMUL and node.args[0].op is Op.CALL)
            ):
                pending += node.args
        self.budget.record_visits(len(seen))
        return sources

    def is_barrier(self, node: Node) -> bool:
        """Return whether `node` aggregates over rows. A sum over one row's candidates does not."""
        if node.op not in (Op.SUM, Op.STATISTIC):
            return node.op in BARRIERS
        if node not in self._is_row_reduction:
            parts = list(
                graph.walk_nodes(
                    node.args[:1],
                    lambda candidate: (
                        candidate.op in BARRIERS or candidate.op is Op.DRAW or self.is_version(candidate)
                    ),
                )
            )
            has_candidate_draws = any(
                isinstance(part, DrawNode) and part.event.context.loops and not is_parameter_draw(part)
                for part in parts
            )
            self._is_row_reduction[node] = node.payload not in (1, -1) and (
                not has_candidate_draws or any(map(self.is_version, parts))
            )
        return self._is_row_reduction[node]

    def iter_imputations(self, variable: Node) -> Iterator[Imputation]:
        return (imputation for imputation in self.imputations if imputation.variable is variable)

    def get_version_name(self, value: Node) -> str | None:
        return self.name(value) if self.of(value) else None

    def name(self, value: Node) -> str:
        variable = self.of(value) or value
        labels: Iterable[str | None] = (
            variable.label,
            *(imputation.event.choice.label for imputation in self.iter_imputations(variable)),
            value.label,
            # A variable that is imputed on a transformed scale takes the name of its data column.
            *(part.label for part in graph.walk_direct(variable) if part.op in (Op.INCOMPLETE, Op.ITEM)),
            *(
                imputation.new.label
                for imputation in self.iter_imputations(variable)
                if not imputation.is_constant
            ),
        )
        return next(filter(None, labels), "the variable")


def _match_sentinel_mask(event: Selection) -> Node | None:
    """Return the mask, such as `column == code`, through which `event` writes modelled values to `column`."""
    mask, new, old = event.choice.args
    is_modelled = new.has_fit or (new.has_draw and bool(event.context.loops))
    if not (event.masked_write and is_modelled):
        return None
    # The column may have been given starting values through the same mask.
    while isinstance(old, CarriedNode) or old.args[:1] == (mask,):
        old = old.initial if isinstance(old, CarriedNode) else old.args[-1]
    # An inequality selects codes only if the code itself filled the missing cells with a constant.
    has_codes = old.op is Op.WHERE and old.args[0].op in MISSINGNESS and old.args[1].op is Op.CONSTANT
    comparisons = COMPARISONS if has_codes else {Op.EQ}
    tests = [test for test in graph.walk_through(mask, {Op.OR}) if test.op is not Op.OR]
    is_sentinel_test = all(
        test.op in comparisons and [arg for arg in test.args if arg.op is not Op.CONSTANT] == [old]
        for test in tests
    )
    return mask if is_sentinel_test else None


def _is_starting_value(imputation: Imputation, later_write: Selection) -> bool:
    """Return whether `imputation` is constant, or has no fit and precedes the loop of `later_write`."""
    is_before_loop = len(imputation.event.context.loops) < len(later_write.context.loops)
    return imputation.is_constant or (is_before_loop and not imputation.new.has_fit)


def _is_amputation_mask(mask: Node) -> bool:
    """Return whether `mask` is random and depends on no estimate and no loop-carried value."""
    is_random = mask.args[0].has_draw if mask.op is Op.POSITION_MASK else mask.has_draw
    return (
        is_random and not mask.has_fit and not any(part.op is Op.CARRIED for part in graph.walk_direct(mask))
    )


def _is_leave_one_out_sum(node: Node) -> bool:
    """Return whether `node` is `sum(x) - x`, which does not depend on the row's own value."""
    return node.op is Op.SUB and node.args[0].op is Op.SUM and node.args[0].args[0] is node.args[1]


def is_simulated_with_noise(node: Node) -> bool:
    """Return whether `node` is a simulated column with its own noise, and so is not derived from imputed
    values.
    """
    if node.op not in (Op.LT, Op.LE, Op.ADD) or not node.has_draw or node.has_fit:
        return False
    if is_simulated(node):
        return True
    if node.op is Op.ADD:
        last_draw = max(
            (part for part in graph.walk_direct(node) if isinstance(part, DrawNode)),
            key=lambda draw: draw.order,
        )
        is_before_cycles = node.has_missing_mask and not last_draw.event.context.loops
        has_noise = is_before_cycles and _is_drawn_after_data(last_draw, node) and has_additive_noise(node)
    else:
        draw_operands = (operand for operand in node.args if operand.op is Op.DRAW and node.has_missing_mask)
        has_noise = acceptance_tests.match_acceptance_test(node) is not None or any(
            _is_drawn_after_data(operand, node) for operand in draw_operands
        )
    return has_noise and not graph.contains_op(node, {Op.CARRIED})


def _is_drawn_after_data(draw: Node, column: Node) -> bool:
    """Return whether `draw` follows all incomplete data in `column` and does not fill it."""
    parts = graph.walk_nodes([column], lambda candidate: candidate.op in BARRIERS or candidate.op is Op.DRAW)
    return all(part.order < draw.order for part in parts if part.op is Op.INCOMPLETE) and not _is_fill_value(
        draw, column
    )


def _is_fill_value(draw: Node, column: Node) -> bool:
    return any(
        part.op is Op.WHERE and part.args[0].has_missing_mask and graph.depends_on(part, draw)
        for part in graph.walk_direct(column)
    )
