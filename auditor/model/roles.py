"""The role of each incomplete variable: its covariate model, and the outcomes that it predicts."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from auditor.ir import graph, tables
from auditor.ir.draws import is_simulated
from auditor.ir.events import Density, Draw, Event, Fit, Loop, Selection
from auditor.ir.nodes import EACH_COLUMN, CallNode, CarriedNode, FitNode, Node
from auditor.ir.operations import BARRIERS, BOOLEANS, ELEMENTWISE, MISSINGNESS, Op
from auditor.model.variables import VariableAnalysis


@dataclass(frozen=True)
class VariableRole:
    variable: Node
    # Fits with the variable as response, and with it among the predictors.
    covariate_fits: list[Fit]
    outcome_fits: list[Fit]
    # The data columns that the variable predicts.
    outcomes: frozenset[Node]
    # Those outcomes that are themselves predictors in another fit.
    covariates: frozenset[Node]
    # No fit identifies the outcome, so `outcomes` holds every column that shares a sum with the variable.
    is_inferred_without_fit: bool = False


class RoleAnalysis:
    def __init__(
        self, events: list[Event], variables: VariableAnalysis, outcome_names: Collection[str] = ()
    ) -> None:
        self.variables, self._outcome_names = variables, outcome_names
        self.fits = [event for event in events if isinstance(event, Fit)]
        for fit in self.fits:
            # The interpreter emits a fit before the back edges of its loop are known.
            fit.linear = fit.linear and not _reads_own_fitted_mean(fit)
        self._densities = [event.value for event in events if isinstance(event, Density)]
        self._draws = [event.value for event in events if isinstance(event, Draw) and event.value]
        self._selections = [event for event in events if isinstance(event, Selection)]
        self._roles: dict[Node, VariableRole] = {}
        self._responses: dict[Fit, frozenset[Node]] = {}

    def get_role(self, variable: Node) -> VariableRole:
        if variable not in self._roles:
            covariate_fits = [fit for fit in self.fits if variable in self.get_responses(fit)]
            outcome_fits = [
                fit
                for fit in self.fits
                if fit not in covariate_fits and variable in self.get_incomplete_predictors(fit)
            ]
            density_outcomes = (
                self._find_data_columns(density.args[0], set())
                for density in self._densities
                if variable in self.variables.sources(*density.args[1:])
                and variable not in self.variables.sources(density.args[0])
            )
            outcomes = frozenset().union(
                *map(self.get_responses, outcome_fits),
                *density_outcomes,
                self.find_declared_outcomes(variable),
            )
            self._roles[variable] = VariableRole(
                variable,
                covariate_fits,
                outcome_fits,
                frozenset(outcomes),
                frozenset(outcomes)
                & {predictor for fit in outcome_fits for predictor in self.get_incomplete_predictors(fit)},
            )
            if (
                not outcomes
                and (variable.op not in (Op.INPUT, Op.ITEM, Op.CALL, Op.OPAQUE) or _is_named_column(variable))
                and (summed_columns := self._find_jointly_summed_columns(variable, covariate_fits))
            ):
                self._roles[variable] = VariableRole(
                    variable, covariate_fits, [], summed_columns, summed_columns, is_inferred_without_fit=True
                )
        return self._roles[variable]

    def find_declared_outcomes(self, variable: Node) -> frozenset[Node]:
        """Return the columns beside `variable` that `[tool.auditor] outcome` names."""
        if not self._outcome_names:
            return frozenset()
        frames = [node for node in graph.find_dependents([variable]) if tables.get_kind(node) == "frame"]
        columns = [
            column
            for frame in frames
            for name, column in tables.get_columns(frame).items()
            if name in self._outcome_names
        ]
        if not columns and variable.op is Op.ITEM and tables.is_loaded_frame(variable.args[0]):
            columns = [tables.select_column(variable.args[0], name) for name in self._outcome_names]
        outcomes = frozenset().union(*(self._find_data_columns(column, set()) for column in columns))
        return frozenset() if variable in outcomes else outcomes

    def get_substantive_role(self, variable: Node) -> VariableRole:
        """Return the role of `variable` without the covariate models of its own predictors.

        In SMC-FCS each incomplete covariate is regressed on the others, and those fits are not likelihood.
        """
        role = self.get_role(variable)
        predictors = {
            predictor for fit in role.covariate_fits for predictor in self.get_incomplete_predictors(fit)
        }
        excluded = [
            fit
            for fit in role.outcome_fits
            if self.get_responses(fit) and self.get_responses(fit) <= predictors
        ]
        fits = [fit for fit in role.outcome_fits if fit not in excluded]
        if not fits:
            return role
        outcomes = role.outcomes.difference(*map(self.get_responses, excluded))
        return replace(role, outcome_fits=fits, outcomes=outcomes, covariates=role.covariates & outcomes)

    def _find_jointly_summed_columns(self, variable: Node, covariate_fits: list[Fit]) -> frozenset[Node]:
        """Return the data columns that share a hand-written sum with `variable` in a parameter draw."""
        cycles = {
            imputation.old.loop
            for imputation in self.variables.iter_imputations(variable)
            if isinstance(imputation.old, CarriedNode)
        }
        roots = [
            arg
            for draw in self._draws
            if not cycles.isdisjoint(draw.event.context.loops)
            for arg in draw.args
        ]
        roots += [
            event.choice.args[0] for event in self._selections if not cycles.isdisjoint(event.context.loops)
        ]
        columns: set[Node] = set()
        for part in graph.walk_nodes(
            roots, lambda candidate: candidate.op in (Op.DRAW, Op.FIT, Op.INCOMPLETE, Op.BLANKING_MASK)
        ):
            if (
                part.op in (Op.SUM, Op.STATISTIC)
                and not graph.is_statistic(part, "gram")
                and any(
                    version is not variable
                    for version in self.variables.sources(part.args[0]).get(variable, ())
                )
            ):
                columns |= {
                    data for data in self._iter_other_columns(part.args[0], variable) if data is not variable
                }
        predictors = {
            data
            for fit in covariate_fits
            for cell in tables.flatten_columns(fit.design)
            for data in self._find_data_columns(cell, set())
        }
        return frozenset(columns - predictors)

    def _iter_other_columns(self, value: Node, variable: Node) -> Iterator[Node]:
        writes = list(self.variables.iter_imputations(variable))
        # A value that is drawn inside the variable's cycle is a parameter, even if it precedes the
        # imputation.
        cycles = filter(
            None, (imputation.old.loop for imputation in writes if isinstance(imputation.old, CarriedNode))
        )
        first_serial = min(
            [*(imputation.event.order for imputation in writes), *(cycle.start for cycle in cycles)]
        )
        for part in graph.walk_nodes(
            [value],
            lambda candidate: (
                candidate.order < first_serial
                or self.variables.of(candidate) is not None
                or candidate.op not in ELEMENTWISE | {Op.ROWS}
            ),
        ):
            if part.order < first_serial and part.op not in MISSINGNESS and not part.has_missing_mask:
                yield from (data for data in self._find_data_columns(part, set()) if data.op is not Op.INPUT)

    def find_covariate_parameter_draws(self, role: VariableRole) -> list[Node]:
        """Return the parameter draws that depend on summaries of the variable and not on an outcome."""

        def is_covariate_parameter(draw: Node) -> bool:
            summaries = [
                part.args[0]
                for part in graph.walk_direct(*draw.args)
                if part.op in (Op.SUM, Op.STATISTIC, Op.CALL) and part.args
            ]
            variable_summaries = [
                summary
                for summary in summaries
                if any(
                    version is not role.variable
                    for version in self.variables.sources(summary).get(role.variable, ())
                )
            ]
            return bool(variable_summaries) and not any(
                part in role.outcomes or part.op is Op.FIT
                for part in graph.walk_nodes(
                    draw.args,
                    lambda candidate: (
                        candidate.op is Op.CARRIED
                        or candidate in role.outcomes
                        or self.variables.is_version(candidate)
                    ),
                )
            )

        return [
            draw
            for draw in self._draws
            if draw.event.context.loops and not self.variables.of(draw) and is_covariate_parameter(draw)
        ]

    def depends_on_outcomes(self, role: VariableRole, *values: Node) -> bool:
        """Return whether `values` depend on an outcome of `role`, or on all of them if no fit identifies the
        outcome.
        """
        groups = (
            [{outcome} for outcome in role.outcomes] if role.is_inferred_without_fit else [set(role.outcomes)]
        )
        return all(
            any(self.depends_on_columns(value, group, role.variable) for value in values) for group in groups
        )

    def get_incomplete_predictors(self, fit: Fit) -> set[Node]:
        """Return the incomplete variables that the design of `fit` depends on."""
        return set(self.variables.sources(*tables.flatten_columns(fit.design)))

    def get_responses(self, fit: Fit) -> frozenset[Node]:
        """Return the response columns of `fit`, excluding the predictors in the working response of a Newton
        step.
        """
        if fit not in self._responses:
            columns = (
                set()
                if fit.linear
                else {*tables.flatten_columns(fit.design), *self.get_incomplete_predictors(fit)}
            )
            self._responses[fit] = frozenset(self._find_data_columns(fit.response, columns))
        return self._responses[fit]

    def _find_data_columns(self, value: Node, ignored: set[Node]) -> set[Node]:
        columns: set[Node] = set()
        pending, seen = [value], set()
        while pending:
            node = pending.pop()
            owner = self.variables.of(node)
            if node in seen or node in ignored or owner in ignored:
                continue
            seen.add(node)
            if owner or is_simulated(node):
                columns.add(owner or node)
            elif node.op in ELEMENTWISE | {Op.ROWS, Op.TABLE, Op.CALL, Op.GATHER}:
                data = [arg for arg in node.args if self._depends_on_data(arg)]
                if (
                    (len(data) == 1 and node.op not in BOOLEANS)
                    or isinstance(node, CallNode)
                    or (node.op in BOOLEANS and not node.has_draw)
                    or not self._is_raw_column(node)
                ):
                    pending += data
                else:
                    columns.add(node)
            elif isinstance(node, CarriedNode) and node.back_edge and self.variables.sources(node):
                pending.append(node.back_edge)
            elif self._depends_on_data(node):
                columns.add(node)
        return columns

    def _depends_on_data(self, value: Node) -> bool:
        return any(self._iter_data_leaves(value))

    def _iter_data_leaves(self, value: Node) -> Iterator[Node]:
        for part in graph.walk_nodes(
            [value], lambda candidate: candidate.op not in ELEMENTWISE | {Op.ROWS, Op.TABLE, Op.CALL}
        ):
            is_parameter = part.has_fit or (
                part.op is Op.ITEM
                and part.args[0].op in (Op.CARRIED, Op.FILL)
                and not self.variables.sources(part.args[0])
            )
            if (
                self.variables.of(part)
                or (
                    part.op in (Op.INPUT, Op.ITEM, Op.DRAW, Op.INCOMPLETE, Op.OPAQUE, Op.GATHER)
                    and not is_parameter
                )
                or (
                    isinstance(part, CarriedNode)
                    and (self.variables.sources(part) or self._is_simulation_loop(part.loop))
                )
            ):
                yield part

    def _is_simulation_loop(self, loop: Loop | None) -> bool:
        """Return whether `loop` ends before the first imputation."""
        return loop is not None and all(
            loop.end < imputation.event.order for imputation in self.variables.imputations
        )

    def _is_raw_column(self, value: Node) -> bool:
        """Return whether `value` depends on no estimate and no imputation."""
        parts = graph.walk_nodes(
            [value],
            lambda candidate: candidate.op in BARRIERS or candidate.op is Op.DRAW or is_simulated(candidate),
        )
        return not any(
            part.has_fit or part.op is Op.CARRIED or (self.variables.of(part) and part.op is not Op.DRAW)
            for part in parts
        )

    def depends_on_columns(
        self, value: Node, columns: frozenset[Node] | set[Node], imputed_variable: Node | None = None
    ) -> bool:
        """Return whether one row of `value` depends on any of `columns`, with parameters held fixed.

        If `imputed_variable` is given, the search also enters newly drawn values.
        """
        pending, seen = [value], set()
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            owner = self.variables.of(node)
            if node in columns or owner in columns:
                return True
            if is_simulated(node) and not owner:
                continue
            if isinstance(node, CarriedNode) and not owner:
                pending += filter(None, (node.initial, node.back_edge))
            elif not self.variables.is_barrier(node) and (
                not owner or (imputed_variable and not self.variables.is_version(node))
            ):
                pending += node.args
        return False


def _reads_own_fitted_mean(fit: Fit) -> bool:
    """Return whether the response of `fit` reads an inverse link of its previous estimate, as in IRLS."""
    arithmetic = ELEMENTWISE - {Op.WHERE} | {Op.ROWS}
    return any(
        isinstance(estimate, FitNode) and estimate.event is fit
        for mean in graph.walk_through(fit.response, arithmetic)
        if isinstance(mean, CarriedNode) and mean.back_edge
        for link in graph.walk_through(mean.back_edge, arithmetic)
        if link.op in (Op.EXP, Op.EXPIT, Op.NDTR)
        and not any(part.op is Op.DRAW for part in graph.walk_through(link, arithmetic))
        for estimate in graph.walk_nodes([link], lambda node: node.op in (Op.FIT, Op.DRAW, Op.CARRIED))
    )


def _is_named_column(variable: Node) -> bool:
    """Return whether `variable` is one column with a constant key, and not a table or a symbolic column."""
    key = variable.args[1] if variable.op is Op.ITEM else variable
    return key.op is Op.CONSTANT and key is not EACH_COLUMN
