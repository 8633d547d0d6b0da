"""An imputation that is drawn without an acceptance test, and how it uses the outcome."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from auditor.ir import graph, tables
from auditor.ir.builder import split_conjuncts
from auditor.ir.events import Fit
from auditor.ir.nodes import NONE, CarriedNode, FitNode, Node
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.model import algebra
from auditor.model.fault import Evidence
from auditor.model.likelihood import describe_outcome_fit
from auditor.model.roles import VariableRole
from auditor.model.steps import ImputationStep


@dataclass(eq=False)
class DirectDraw:
    step: ImputationStep
    role: VariableRole

    @cached_property
    def _has_likelihood(self) -> bool:
        """Whether the step is a Gibbs step for rows with an observed outcome."""
        facts = algebra.get_implied_facts(self.step.imputation.condition)
        masks = (
            graph.strip_row_selection(tables.build_missing_mask(outcome)) for outcome in self.role.outcomes
        )
        return not self.step.is_chained and not all(algebra.evaluate_condition(mask, facts) for mask in masks)

    @cached_property
    def _depends_on_outcome(self) -> bool:
        imputation, noise = self.step.imputation, self.step.noise
        exits = (loop.exit_condition for draw in noise for loop in draw.event.context.loops)
        guards = (imputation.condition, imputation.event.context.guard, *exits)
        conditions = (condition for guard in guards for condition in split_conjuncts(guard))
        # A draw may be kept only if an outcome that is simulated from it matches the observed one.
        filters = (test for test in conditions if any(graph.depends_on(test, draw) for draw in noise))
        # The other incomplete covariates are responses of their own models, and are not outcomes.
        role = self.step.roles.get_substantive_role(imputation.variable)
        return self.step.roles.depends_on_outcomes(role, imputation.new, *filters)

    @cached_property
    def _is_in_joint_sampler(self) -> bool:
        """Whether the parameters of the outcome model are estimated in the same loop."""
        step = self.step
        if not self.role.outcome_fits:
            return step.cycle is not None
        return any(
            step.cycle in fit.context.loops
            or (step.completion in fit.context.loops and fit.order < step.imputation.event.order)
            for fit in self.role.outcome_fits
        )

    @property
    def is_full_conditional(self) -> bool:
        """Whether the step is a Gibbs step that depends on the outcome."""
        return self._has_likelihood and self._depends_on_outcome

    @property
    def omits_likelihood(self) -> bool:
        """Whether the step is a Gibbs step with known predictors that does not depend on the outcome."""
        is_independent = self._has_likelihood and not self._depends_on_outcome
        return (
            is_independent
            and self._is_in_joint_sampler
            and not (self.step.has_unknown_predictors or self.step.blocker)
        )

    @property
    def is_regression_imputation(self) -> bool:
        """Whether the outcome can enter only as a predictor, as in chained equations."""
        is_independent = self._has_likelihood and not self._depends_on_outcome
        return self.step.is_chained or (is_independent and not self._is_in_joint_sampler)

    @property
    def is_weighted(self) -> bool:
        """Whether the value is selected from candidates or levels by their weights."""
        step = self.step
        return any(draw.event.kind == "choice" and draw.args[1] is not NONE for draw in step.noise) or any(
            node.op in (Op.LT, Op.LE) for node in graph.walk_through(step.imputation.new, ELEMENTWISE)
        )

    def describe_models(self) -> tuple[Evidence, ...]:
        return (*describe_outcome_fit(self.role), (self.step.imputation.event.site, "imputed here"))

    @cached_property
    def unused_covariate_fits(self) -> list[Fit]:
        """The covariate models of the cycle, if this full conditional is known to use none of them."""
        if not self.is_full_conditional or self.role.is_inferred_without_fit:
            return []
        variables = self.step.roles.variables
        fits = [fit for fit in self.role.covariate_fits if self.step.cycle in fit.context.loops]

        def may_use_fit(node: Node) -> bool:
            return (
                (node.op in (Op.OPAQUE, Op.CALL) and not graph.is_call_to(node, "inverse", "cholesky"))
                or (isinstance(node, FitNode) and node.event in fits)
                or (isinstance(node, CarriedNode) and not variables.of(node))
            )

        nodes = graph.walk_nodes(
            [self.step.imputation.new],
            lambda node: node.op in (Op.FIT, Op.CARRIED) or variables.is_version(node),
        )
        return [] if any(map(may_use_fit, nodes)) else fits

    @property
    def uses_marginal_moments(self) -> bool:
        """Whether the value depends on a summary of the variable that involves no fit."""
        nodes, variables = graph.walk_direct(self.step.imputation.new), self.step.roles.variables
        operands = (node.args[0] for node in nodes if node.op in (Op.STATISTIC, Op.SUM))
        return any(
            self.role.variable in variables.sources(operand) and not operand.has_fit for operand in operands
        )


def find_direct_draws(steps: list[ImputationStep]) -> Iterator[DirectDraw]:
    """Yield the final random steps that have no acceptance test and impute a predictor of some outcome."""
    for step in steps:
        role = step.roles.get_role(step.imputation.variable)
        if step.is_final and step.is_random and not step.update and role.outcomes:
            yield DirectDraw(step, role)
