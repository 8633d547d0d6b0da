"""The shared analyses of one update."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice

from auditor.ir import graph
from auditor.ir.events import Event
from auditor.ir.nodes import CarriedNode, IndexNode, Node
from auditor.ir.notation import format_number
from auditor.model.factors import FactorAnalysis
from auditor.model.fault import Fault, build_update_fault
from auditor.model.hastings.analysis import analyze_correction
from auditor.model.hastings.comparison import Correction, Discrepancy
from auditor.model.likelihood import LikelihoodAnalysis
from auditor.model.proposals import UnknownProposalError
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.roles import RoleAnalysis
from auditor.model.updates import Update

# The largest rounding error that is expected in a sum of log densities.
_IDENTITY_TOLERANCE = 1e-7
_IDENTITY_POINT_COUNT = 3


class UpdateReview:
    def __init__(self, update: Update, roles: RoleAnalysis, events: list[Event]) -> None:
        self.update, self.events = update, events
        self.factors = FactorAnalysis(update, roles)
        # The fault with the highest precedence, or the reason why the update is not understood.
        self.fault: Fault | None = None
        # The first reason why a part of the update could not be analysed.
        self.unknown_reason: str | None = None
        evaluator = update.create_evaluator(0)
        log_ratio = None if update.is_slice else update.normalize_ratio(evaluator)
        self.ratio_evaluator = RatioEvaluator(update, evaluator, log_ratio) if log_ratio else None
        if log_ratio is None:
            self.unknown_reason = (
                "it is a slice sampler" if update.is_slice else "its acceptance test has an unknown form"
            )

    @property
    def ratio(self) -> RatioEvaluator:
        """The log ratio. Rules are given only the updates that have one."""
        assert self.ratio_evaluator
        return self.ratio_evaluator

    @property
    def variable_name(self) -> str:
        """The name of the imputed variable, or an empty string if the update imputes none."""
        role = self.factors.role
        return self.factors.roles.variables.name(role.variable) if role else ""

    @contextmanager
    def catch_unknown_proposal(self) -> Iterator[None]:
        """Record a failure to derive or evaluate the proposal's density as `unknown_reason`."""
        try:
            yield
        except UnknownProposalError as error:
            self.unknown_reason = self.unknown_reason or str(error)
        except ArithmeticError, ValueError:
            self.unknown_reason = self.unknown_reason or "its proposal has invalid parameters"

    @cached_property
    def is_annealing(self) -> bool:
        """Whether every term is scaled by a temperature that changes between iterations."""
        if self.ratio_evaluator is None or self.update.is_rejection_sampler:
            return False
        weights = [term.weight for term in self.ratio.terms]
        return bool(weights) and all(any(map(_is_temperature, graph.walk_direct(w))) for w in weights)

    @property
    def is_metropolis(self) -> bool:
        """Whether the update is Metropolis-Hastings, and not rejection sampling or simulated annealing."""
        return bool(self.ratio_evaluator) and not (self.update.is_rejection_sampler or self.is_annealing)

    @cached_property
    def identity_values(self) -> list[float]:
        """The log ratio at a few points where the proposal equals the current value."""
        if not self.update.is_rejection_sampler:
            with self.catch_unknown_proposal():
                points = islice(self.ratio.iter_identity_points(), _IDENTITY_POINT_COUNT)
                return [self.ratio.evaluate_sum(point) for point in points]
        return []

    @property
    def is_unbalanced(self) -> bool:
        """Whether the log ratio is known not to be 0 when the proposal equals the current value."""
        return any(abs(value) >= _IDENTITY_TOLERANCE for value in self.identity_values)

    @property
    def is_balanced(self) -> bool:
        """Whether the log ratio is known to be 0 when the proposal equals the current value."""
        return bool(self.identity_values) and not self.is_unbalanced

    @cached_property
    def correction(self) -> Correction | None:
        """The comparison of the required and the applied Hastings correction.

        It is None if the proposal is unknown, or if a fault with precedence invalidates the comparison.
        """
        if self.is_metropolis and self.is_balanced and not self.fault:
            with self.catch_unknown_proposal():
                return analyze_correction(self.ratio, self.factors)
        return None

    def report_discrepancy(self, discrepancy: Discrepancy) -> Fault | None:
        """Return a fault with the witness and evidence of `correction`, if that shows `discrepancy`."""
        correction = self.correction
        if correction is None or correction.discrepancy is not discrepancy:
            return None
        terms = correction.incorrect_terms
        evidence = (
            *((term.expression.site, "the applied correction") for term in terms[:2]),
            *correction.evidence,
        )
        return build_update_fault(
            self.update, correction.witness, *evidence, is_certain=correction.is_certain, terms=terms
        )

    @cached_property
    def likelihood(self) -> LikelihoodAnalysis:
        return LikelihoodAnalysis(self.ratio, self.factors)

    def describe_unknown(self) -> str | None:
        """Return the reason why the update was not fully checked, if there is one."""
        if not self.is_metropolis:
            return self.unknown_reason
        if self.is_unbalanced:
            value = format_number(self.identity_values[0])
            return f"its log ratio is {value}, not 0, when the proposal equals the current value"
        if not self.is_balanced:
            return self.unknown_reason or "its ratio could not be evaluated"
        return (self.correction and self.correction.unknown_reason) or self.unknown_reason


def _is_temperature(node: Node) -> bool:
    if isinstance(node, IndexNode):
        return not node.loop.iterates_rows
    return (
        isinstance(node, CarriedNode) and node.back_edge not in (None, node) and not node.back_edge.has_draw
    )
