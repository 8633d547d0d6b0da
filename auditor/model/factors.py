"""Classifies the terms of an update's log ratio as covariate model or likelihood."""

from functools import cached_property

from auditor.ir import coefficients, graph
from auditor.ir.builder import substitute_nodes
from auditor.ir.events import Fit
from auditor.ir.nodes import ONE, Node
from auditor.ir.operations import BARRIERS, Op
from auditor.model import algebra
from auditor.model.algebra import Term
from auditor.model.noise import is_update_result
from auditor.model.roles import RoleAnalysis, VariableRole
from auditor.model.updates import Update


def find_fit_set(*values: Node) -> set[Fit]:
    """The fits whose coefficients enter, directly or as what a draw is centred on."""
    return set(coefficients.find_fits(*values))


class FactorAnalysis:
    def __init__(self, update: Update, roles: RoleAnalysis) -> None:
        self.update, self.roles = update, roles

    @cached_property
    def role(self) -> VariableRole | None:
        """The role of the incomplete variable that the update imputes, if any."""
        update, variables = self.update, self.roles.variables
        state_nodes = [
            *update.proposals,
            *update.currents,
            *(item for cache in update.caches for item in (cache.proposed, cache.current)),
        ]
        variable = next(filter(None, map(variables.of, state_nodes)), None)
        if variable is None and not update.scores_all_rows:
            imputations = (
                item
                for item in variables.imputations
                if any(
                    part in state_nodes
                    or part in update.noise
                    or (update.retry_loop and part.op is Op.DRAW and update.retry_loop.contains(part.order))
                    for part in graph.walk_nodes(
                        [item.new], lambda candidate: candidate.op in BARRIERS or candidate.op is Op.DRAW
                    )
                )
            )
            variable = next((item.variable for item in imputations), None)
        return self.roles.get_substantive_role(variable) if variable else None

    def depends_on_outcome(self, value: Node) -> bool:
        """Return whether `value` depends on an outcome or an outcome model, other than through the state."""
        if self.role is None:
            return False
        state_substitution = dict.fromkeys(
            (*self.update.proposals, *self.update.currents, *self.update.noise), ONE
        )
        remainder = substitute_nodes(value, state_substitution) if value not in state_substitution else ONE
        return self.roles.depends_on_columns(remainder, self.role.outcomes) or not find_fit_set(
            remainder
        ).isdisjoint(self.role.outcome_fits)

    def is_likelihood(self, term: Term) -> bool:
        return any(map(self.depends_on_outcome, (term.value, *term.branch_conditions)))

    def depends_on_covariate_fit(self, value: Node) -> bool:
        state_substitution = dict.fromkeys(
            (*self.update.proposals, *self.update.currents, *self.update.noise), ONE
        )
        return self.role is not None and not find_fit_set(
            substitute_nodes(value, state_substitution)
        ).isdisjoint(self.role.covariate_fits)

    @cached_property
    def proposal_inputs(self) -> list[Node]:
        """The operands of the proposal and of its draws."""
        return [arg for node in (*self.update.proposals, *self.update.noise) for arg in node.args]

    @cached_property
    def is_proposal_informed(self) -> bool:
        """Whether the proposal depends on the outcome."""
        parts = (part for part in self.proposal_inputs if part not in self.update.currents)
        return self.role is not None and any(
            self.roles.depends_on_columns(part, self.role.outcomes) for part in parts
        )

    def get_density_argument(self, term: Term) -> Node | None:
        """Return the argument of a library density, or the residual that a Gaussian kernel squares."""
        expression, varies = term.expression, self.update.varies
        if expression.op is Op.DENSITY:
            return (
                expression.args[0]
                if varies(expression.args[0]) and not any(map(varies, expression.args[1:]))
                else None
            )
        return algebra.get_squared_operand(expression)

    def is_covariate_density(self, term: Term) -> bool:
        """Return whether `term` is known to be a complete density of the state."""
        if self.is_likelihood(term):
            return False
        is_prior = (
            self.role is None
            and self.update.has_summed_data
            and not is_summed_over_rows(term)
            and self.get_density_argument(term) is not None
        )
        return (
            is_prior
            or self.depends_on_covariate_fit(term.value)
            or (self.depends_on_drawn_moments(term.value) and self.get_density_argument(term) is not None)
            or (
                term.expression.op is Op.DENSITY
                and term.expression.args[0] in self.update.proposals
                and self.get_density_argument(term) is not None
            )
        )

    def depends_on_drawn_moments(self, value: Node) -> bool:
        """Return whether `value` depends on a parameter that is drawn from summaries of the variable."""
        return any(draw in graph.walk_direct(value) for draw in self._moment_draws)

    @cached_property
    def _moment_draws(self) -> list[Node]:
        draws = self.roles.find_covariate_parameter_draws(self.role) if self.role else []
        return [draw for draw in draws if draw not in graph.walk_direct(*self.update.proposals)]


def is_summed_over_rows(term: Term) -> bool:
    """Return whether `term` aggregates all rows."""
    return term.is_summed or depends_on_summary(term.value, (Op.SUM, Op.SIZE))


def depends_on_summary(value: Node, kinds: tuple[Op, ...]) -> bool:
    """Return whether `value` depends on a summary of the data, other than through a parameter draw."""
    return any(
        part.op in kinds
        for part in graph.walk_nodes(
            [value],
            lambda candidate: (
                candidate.op is Op.DRAW or candidate.op in BARRIERS or is_update_result(candidate)
            ),
        )
    )
