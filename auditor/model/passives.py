"""Finds derived values that are read after their source has changed: in fits, in draws and in summaries."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from auditor.ir import graph, tables
from auditor.ir.evaluator import Dependence, Evaluator
from auditor.ir.events import Event, Fit, Overwrite, Summary
from auditor.ir.nodes import CarriedNode, Node
from auditor.ir.operations import BOOLEANS, ELEMENTWISE, Op
from auditor.model import algebra
from auditor.model.definitions import find_data_columns, is_evaluable
from auditor.model.roles import RoleAnalysis
from auditor.model.stale_reads import StaleRead, StaleReadAnalysis, writes_candidate
from auditor.model.staleness import StalenessAnalysis
from auditor.model.steps import ImputationStep
from auditor.model.variables import ROW_WISE_OPS


class PassiveAnalysis:
    def __init__(
        self, roles: RoleAnalysis, steps: list[ImputationStep], events: list[Event], escaped: frozenset[Node]
    ) -> None:
        self.roles, self.variables, self.steps, self.events = roles, roles.variables, steps, events
        self._reads = StaleReadAnalysis(roles.variables, steps, escaped)

    def iter_stale_reads(self) -> Iterator[StaleRead]:
        """Yield each variable's stale reads in fits, or else in draws, or else in summaries."""
        reported: set[Node] = set()
        for candidates in (
            chain.from_iterable(map(self._check_fit, self.roles.fits)),
            filter(None, map(self._check_draw, self.steps)),
            self._check_summaries(),
        ):
            reads = [read for read in candidates if read.variable not in reported and not _is_unchanged(read)]
            reported |= {read.variable for read in reads}
            yield from reads

    def _check_fit(self, fit: Fit) -> Iterator[StaleRead]:
        cells = _find_design_columns([fit.design, *([fit.response, *fit.gram] if fit.linear else [])])
        # A derived column says more about the cause than a stale copy of its source does.
        cells.sort(key=lambda cell: self.variables.of(cell) is not None)
        return self._reads.iter_stale_columns(fit, cells, fit.rows, ROW_WISE_OPS)

    def _check_draw(self, step: ImputationStep) -> StaleRead | None:
        """Check the cached predictors that the draw of `step` reads."""
        update, reads = step.update, self._reads
        # A library's imputer builds its own predictors each time.
        if not (update or step.noise) or not step.cycle or writes_candidate(step) or step.is_by_imputer:
            return None
        draw = update.acceptance_test.draw if update else step.noise[-1]
        value, draws = (update.test, update.noise) if update else (step.imputation.new, [draw])
        # A mean plus noise is a value of the imputed variable, so its operands are searched separately.
        parts = value.args if value.op is Op.ADD else ()
        roots = [value, *parts, *(arg for noise_draw in draws for arg in noise_draw.args)]
        for variable in reads.imputed_variables:
            latest = self._is_imputed_in_same_cycle(step, variable) and reads.find_latest_version(
                draw.event.stored, variable
            )
            if not latest:
                continue
            facts = algebra.get_implied_facts(step.imputation.condition)
            for cell in self._find_cached_values(roots):
                analysis = StalenessAnalysis(self.variables, variable, ELEMENTWISE | {Op.ROWS, Op.TABLE})
                if reads.find_source_versions(cell, variable) and (
                    staleness := analysis.find_staleness(cell, latest, facts)
                ):
                    return reads.describe_read(draw.event, cell, variable, staleness)
        return None

    def _is_imputed_in_same_cycle(self, step: ImputationStep, variable: Node) -> bool:
        """Return whether `variable` is imputed by separate steps in the cycle of `step`."""
        variable_steps = [other for other in self.steps if other.imputation.variable is variable]
        return (
            variable is not step.imputation.variable
            and any(other.cycle is step.cycle for other in variable_steps)
            and not any(_are_drawn_jointly(step, other) for other in variable_steps)
        )

    def _find_cached_values(self, roots: list[Node]) -> list[Node]:
        """Return `roots` and each cached value in them, since each can be stale separately."""
        variables = self.variables

        def is_partly_refreshed(value: Node) -> bool:
            """Return whether `value` is recomputed in some rows, so that its arms are checked together."""
            return value.op is Op.WHERE and not variables.of(value) and variables.is_version_choice(value)

        parts = graph.walk_nodes(
            roots,
            lambda candidate: (
                candidate.op not in ELEMENTWISE
                or variables.is_version(candidate)
                or is_partly_refreshed(candidate)
            ),
        )
        return [*roots, *(part for part in parts if self._is_cache(part) or is_partly_refreshed(part))]

    def _is_cache(self, value: Node) -> bool:
        return value.op is Op.CARRIED and not self.variables.of(value)

    def _check_summaries(self) -> Iterator[StaleRead]:
        """Check the sums that a cycle draws parameters from, and the summaries of a table after its last
        imputation.
        """
        cycles = {step.cycle for step in self.steps}
        for summary in (event for event in self.events if isinstance(event, Summary)):
            cell, rows = graph.strip_row_selection(summary.value), graph.get_row_mask(summary.value)
            is_relevant = (
                self._summarizes_final_table
                if cycles.isdisjoint(summary.context.loops)
                else self._is_read_by_cycle
            )
            if not self.variables.of(cell) and is_relevant(summary, cell):
                # If the column has no imputed source, only its row mask can be stale.
                read = cell if self.variables.sources(cell) else rows
                yield from self._reads.iter_stale_columns(summary, [read], rows, ELEMENTWISE)

    def _summarizes_final_table(self, summary: Summary, cell: Node) -> bool:
        """Return whether `summary` reads a column of the final imputed table."""
        sources = self.variables.sources(cell, graph.get_row_mask(summary.value))
        writes = (write for variable in sources for write in self.variables.iter_imputations(variable))
        last_order = max(
            (
                write.event.order
                for write in (writes if summary.exported_table else self.variables.imputations)
            ),
            default=0,
        )
        if (
            summary.order <= last_order
            or cell in self._columns_summed_for_draws
            or summary.tables.keys().isdisjoint(graph.walk_through(cell, BOOLEANS))
        ):
            return False
        is_complete_case = tables.build_missing_mask(cell).op not in (Op.CONSTANT, Op.FILLED_MASK)
        later_overwrites = (
            item for item in self.events if isinstance(item, Overwrite) and item.order > summary.order
        )
        # A summary of a column that still has missing values may be a deliberate complete-case analysis.
        return (bool(summary.exported_table) or not is_complete_case) and not any(
            item.old is cell for item in later_overwrites
        )

    def _is_read_by_cycle(self, summary: Summary, cell: Node) -> bool:
        variables = self.variables
        if cell not in self._columns_summed_for_draws:
            return False
        sources = chain.from_iterable(variables.sources(cell).values())
        is_of_whole_columns = all(map(variables.is_version, sources))
        scores_one_row = summary.context.loops[-1].iterates_rows and cell in self._row_wise_test_nodes
        has_imputed_rows = bool(variables.sources(graph.get_row_mask(summary.value)))
        return (is_of_whole_columns and not scores_one_row) or has_imputed_rows

    @cached_property
    def _columns_summed_for_draws(self) -> set[Node]:
        """The columns whose summaries an imputation depends on, in the same iteration or the next."""
        roots = (
            part
            for imputation in self.variables.imputations
            for part in (imputation.new, imputation.condition)
        )
        dependencies = list(graph.walk_nodes(roots))
        carried = [
            part.back_edge
            for part in dependencies
            if isinstance(part, CarriedNode) and self._is_cache(part) and part.back_edge
        ]
        parts = graph.walk_nodes([*dependencies, *carried])
        return {
            graph.strip_row_selection(part.args[0]) for part in parts if part.op in (Op.SUM, Op.STATISTIC)
        }

    @cached_property
    def _row_wise_test_nodes(self) -> set[Node]:
        updates = (step.update for step in self.steps if step.update)
        return set(graph.walk_nodes(update.source_test for update in updates if not update.scores_all_rows))


def _is_unchanged(read: StaleRead) -> bool:
    """Return whether the derived value is the same for NaN as for the constant that replaced it."""
    derived, write = read.staleness.derived, read.staleness.write
    fill = graph.get_numeric_constant(write.args[1]) if write.op is Op.WHERE else None
    if fill is None or write.args[2] is not read.variable or find_data_columns(derived) != {read.variable}:
        return False
    evaluate = Evaluator(0).compile_function(derived, Dependence([read.variable]))
    return is_evaluable(derived) and evaluate({read.variable: math.nan}) == evaluate({read.variable: fill})


def _are_drawn_jointly(step: ImputationStep, other: ImputationStep) -> bool:
    """Return whether both steps share an update or a draw."""
    shares_update = step.update is not None and step.update is other.update
    return shares_update or not set(step.noise).isdisjoint(other.noise)


def _find_design_columns(values: list[Node]) -> list[Node]:
    """Return the columns in `values`, including those behind a library call or a row slice."""

    def is_boundary(node: Node) -> bool:
        # Unresolved code that computes one column from a frame may read any subset of that frame.
        is_computed_from_frame = node.op is Op.OPAQUE and "frame" in map(tables.get_kind, node.args)
        return _is_column(node) or (is_computed_from_frame and node is not values[0])

    return [
        part
        for part in graph.walk_nodes(values, is_boundary)
        if _is_column(part) and part.op is not Op.CONSTANT
    ]


def _is_column(node: Node) -> bool:
    container_ops = (Op.TABLE, Op.CALL, Op.OPAQUE, Op.WITHOUT, Op.ROWS)
    if node.op is Op.ITEM:
        if tables.get_kind(node.args[0]) == "frame" and node.args[1].op is Op.POSITIONS:
            # Unknown flags select the columns, so no particular one is known to be read.
            return True
        return not graph.is_call_to(node.args[1], "slice") and node.args[0].op not in container_ops
    return node.op not in container_ops
