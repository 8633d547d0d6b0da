"""An imputation model: its predictors, whether the outcome enters, and its scheme."""

from collections.abc import Hashable, Iterator

from auditor.explain.derived_terms import DerivedTerms
from auditor.explain.entry import Entry, Row, get_locations, merge_rows
from auditor.explain.formulas import format_formula, format_names
from auditor.ir import graph, tables
from auditor.ir.events import Fit, Loop
from auditor.ir.nodes import TRUE, Node
from auditor.ir.operations import ELEMENTWISE, REDUCTIONS, Op
from auditor.model.program import Program
from auditor.model.steps import ImputationStep
from auditor.model.variables import VariableAnalysis


class ImputationView:
    def __init__(self, step: ImputationStep, program: Program, derived: DerivedTerms) -> None:
        self.step, self.program, self.derived = step, program, derived
        self.roles, self.variables, self.names = program.roles, program.variables, derived.names
        self.role = self.roles.get_role(step.imputation.variable)
        imputing = {fit for other_step in program.steps for fit in other_step.fits}
        # The fits that use this variable as a predictor and impute nothing.
        self.outcome_fits = [fit for fit in self.role.outcome_fits if fit not in imputing]
        self.outcomes = frozenset().union(*map(self.roles.get_responses, self.outcome_fits))
        if not self.role.outcome_fits:
            self.outcomes = self.role.outcomes

    def build_entry(self) -> Entry:
        event = self.step.imputation.event
        title = f"`{self.names.get_display_name(self.role.variable)}`"
        rows = (
            *self._describe_scheme(),
            *self._describe_predictors(),
            *self._describe_outcome(),
            *self._describe_draw(),
            *self._describe_loops(),
        )
        return Entry("imputation model", title, event.site.span, merge_rows(rows))

    def _describe_scheme(self) -> Iterator[Row]:
        step = self.step
        on_all_rows = all(fit.rows is TRUE for fit in step.fits)
        if step.imputation.is_constant:
            text = f"filled with `{format_formula(step.imputation.new, self._get_data_name)}`; no model"
        elif step.is_chained:
            name = (
                "MICE" if step.cycle or any(fit.by_imputer for fit in step.fits) else "MICE-type regression"
            )
            text = f"{name}: the model is fitted on the rows where the variable is observed"
        elif step.fits and step.cycle and on_all_rows:
            text = "Gibbs-type sampler: the model is fitted on all rows, current imputations included"
        elif step.fits:
            text = (
                "the model is fitted on all rows"
                if on_all_rows
                else "the model is fitted on a selection of rows"
            )
        elif step.cycle and (step.update or self.outcomes):
            text = "Gibbs-type sampler; no fit of the variable's own model was recognised"
        else:
            text = "no fit of the variable's own model was recognised"
        yield Row("scheme", text)

    def _describe_predictors(self) -> Iterator[Row]:
        for fit in self.step.fits:
            yield Row("predictors", self._format_design(fit), get_locations(fit.site, fit.context))

    def _format_design(self, fit: Fit) -> str:
        known_columns = tables.get_columns(fit.design)
        names = [
            self._format_predictor(key if cell is column else None, graph.strip_row_selection(cell))
            for key, column in known_columns.items()
            for cell in tables.flatten_columns(column)
            if graph.get_numeric_constant(graph.strip_row_selection(cell)) is None
            and cell.op is not Op.OPAQUE
        ]
        if not tables.is_closed(fit.design) or any(cell.op is Op.OPAQUE for cell in fit.design.args):
            names.append(f"{'further ' * bool(names)}columns that the code does not name")
        return ", ".join(dict.fromkeys(names)) or "none, only an intercept"

    def _format_predictor(self, key: Hashable, column: Node) -> str:
        # The text of a formula term holds a placeholder for each statistic that was formatted into it.
        is_named = isinstance(key, str) and (
            key.isidentifier() or not _has_own_statistic(column, self.variables)
        )
        name = key if is_named else self.derived.format_column(column)
        return f"`{name}`{' (outcome)' * self._is_outcome(column)}"

    def _is_outcome(self, column: Node) -> bool:
        return any(
            part in self.outcomes or self.variables.of(part) in self.outcomes
            for part in self._walk_inputs(column)
        )

    def _walk_inputs(self, column: Node) -> Iterator[Node]:
        """Yield `column` and the nodes of which it is an elementwise function."""
        is_resampled = column.op is Op.ITEM and column.args[1].op is Op.DRAW
        return graph.walk_nodes(
            [column.args[0] if is_resampled else column],
            lambda part: part.op not in ELEMENTWISE or bool(self.variables.of(part)) or part in self.outcomes,
        )

    def _get_data_name(self, value: Node) -> str | None:
        return None if value.op in REDUCTIONS else self.names.find_name(value)

    def _describe_outcome(self) -> Iterator[Row]:
        if not self.outcomes:
            yield Row("outcome", "no model that explains an outcome by this variable was recognised")
            return
        step = self.step
        names = format_names(sorted(self.names.get_display_name(data) for data in self.outcomes))
        predictors = [
            graph.strip_row_selection(column)
            for fit in step.fits
            for column in tables.flatten_columns(fit.design)
        ]
        acceptance_tests = [step.update.test] if step.update else []
        if any(map(self._is_outcome, predictors)):
            usage = "among the predictors"
        elif any(
            self.roles.depends_on_columns(value, self.outcomes, self.role.variable)
            for value in (*acceptance_tests, step.imputation.new)
        ):
            usage = "in the acceptance test" if step.update else "in the draw"
        elif not all(tables.is_closed(fit.design) for fit in step.fits) or any(
            part.op is Op.OPAQUE for part in step.dependencies
        ):
            usage = "not seen, but the code was not fully understood"
        else:
            usage = "not used to impute"
        yield Row("outcome", f"{names}: {usage}")
        for fit in self.outcome_fits:
            response = format_names(
                sorted(self.names.get_display_name(data) for data in self.roles.get_responses(fit))
            )
            yield Row(
                "outcome model",
                f"{response} on {self._format_design(fit)}",
                get_locations(fit.site, fit.context),
            )

    def _describe_draw(self) -> Iterator[Row]:
        step = self.step
        if step.imputation.is_constant:
            return
        if step.update:
            method = (
                "rejection sampling" if step.update.is_rejection_sampler else "a Metropolis-Hastings update"
            )
            yield Row("values", f"drawn by {method}", get_locations(step.update.site))
        elif step.is_by_imputer and step.noise:
            yield Row("values", "drawn by the library's imputer", get_locations(step.draw_site))
        elif step.is_matching:
            yield Row("values", "copied from observed donors")
        elif step.noise:
            draw = step.noise[-1].event
            distribution = (
                f"a {draw.signature.family.name} distribution"
                if draw.signature
                else "a discrete distribution"
                if draw.kind == "choice"
                else f"`{draw.kind}`"
            )
            yield Row("values", f"drawn from {distribution}", get_locations(draw.site))
        elif not any(part.op in (Op.OPAQUE, Op.CALL) for part in step.dependencies):
            yield Row("values", "computed, with no random draw")

    def _describe_loops(self) -> Iterator[Row]:
        step = self.step
        for other in self.program.steps:
            if not other.is_final and other.imputation.variable is self.role.variable:
                yield Row(
                    "starting values",
                    "set before the first iteration",
                    get_locations(other.imputation.event.site),
                )
        if cycle := self._find_cycle_loop():
            yield Row("cycles", _format_iteration_count(cycle), get_locations(cycle.site))
        if step.completion:
            yield Row(
                "imputed data sets",
                _format_iteration_count(step.completion),
                get_locations(step.completion.site),
            )

    def _find_cycle_loop(self) -> Loop | None:
        """Return the loop that refits the models, skipping inner loops that only repeat the update."""
        step = self.step
        loops = step.imputation.event.context.loops
        refitting_loops = {loop for fit in (*step.fits, *self.outcome_fits) for loop in fit.context.loops}
        enclosing_loops = loops[: loops.index(step.cycle) + 1] if step.cycle in loops else ()
        return next(
            (
                loop
                for loop in reversed(enclosing_loops)
                if loop in refitting_loops and loop is not step.completion
            ),
            step.cycle,
        )


def _has_own_statistic(column: Node, variables: VariableAnalysis) -> bool:
    """Return whether `column` applies a statistic to its data, outside any imputation of that data."""
    nodes = graph.walk_nodes([column], lambda node: node.op not in ELEMENTWISE or variables.is_version(node))
    return any(node.op is Op.STATISTIC for node in nodes)


def _format_iteration_count(loop: Loop) -> str:
    return "not known until the code runs" if loop.count is None else f"{loop.count:,}"
