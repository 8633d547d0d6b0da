"""The result of comparing corrections, and the helpers that all kinds of proposal share."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from auditor.ir import graph
from auditor.ir.notation import format_number
from auditor.ir.operations import Op
from auditor.model.algebra import Term
from auditor.model.factors import FactorAnalysis
from auditor.model.fault import Evidence
from auditor.model.profiles import (
    Profile,
    add_profiles,
    are_profiles_close,
    find_scale_factor,
    is_zero_profile,
    negate_profile,
)
from auditor.model.ratio_evaluation import RatioEvaluator

GENERAL_FORMULA = "log q(x | x′) − log q(x′ | x)"
EXP_JACOBIAN = "x′ − x"
# The formula of each common log Jacobian, and the log derivative of its transform.
_LOG_DERIVATIVES: dict[str, Callable[[float], float]] = {
    "log x′ − log x": math.log,
    "log x′(1 − x′) − log x(1 − x)": lambda x: math.log(x * (1 - x)),
    EXP_JACOBIAN: lambda x: x,
    "log expit′(x′) − log expit′(x)": lambda x: -x - 2 * math.log1p(math.exp(-x)),
}


class Discrepancy(Enum):
    """How the correction in the log ratio differs from the required one."""

    MISSING = auto()
    INVERTED = auto()
    MISMATCH = auto()
    # The proposal replaces a factor of the target, and the ratio contains that factor too.
    DUPLICATED = auto()


@dataclass(frozen=True)
class Correction:
    """The result of comparing the required correction with the log ratio."""

    # Empty if no correction is required.
    required_formula: str = ""
    # The terms that supply the required correction.
    terms: tuple[Term, ...] = ()
    # The proposal replaces a factor of the target that the ratio omits.
    supplies_factor: bool = False
    # Why the comparison is inconclusive.
    unknown_reason: str | None = None
    discrepancy: Discrepancy | None = None
    # The remaining fields describe the discrepancy.
    incorrect_terms: tuple[Term, ...] = ()
    witness: str = ""
    evidence: tuple[Evidence, ...] = ()
    is_certain: bool = True


def classify_discrepancy(applied: Profile, required: Profile) -> Discrepancy:
    if is_zero_profile(applied):
        return Discrepancy.MISSING
    return (
        Discrepancy.INVERTED
        if are_profiles_close(applied, negate_profile(required))
        else Discrepancy.MISMATCH
    )


class CorrectionComparison:
    def __init__(self, ratio_evaluator: RatioEvaluator, factors: FactorAnalysis) -> None:
        self.ratio_evaluator, self.factors, self.update = ratio_evaluator, factors, ratio_evaluator.update

    @cached_property
    def non_likelihood_terms(self) -> list[Term]:
        """The terms that vary with the proposal and are not likelihood, and so may be the correction."""
        return [term for term in self.ratio_evaluator.proposal_terms if not self.factors.is_likelihood(term)]

    @cached_property
    def common_jacobians(self) -> dict[str, Profile]:
        """The profiles of the common log Jacobians that are defined at all transitions, by formula."""
        profiles = {}
        for formula, log_derivative in _LOG_DERIVATIVES.items():
            with suppress(ValueError, OverflowError):
                profiles[formula] = [
                    sum(map(log_derivative, transition.end)) - sum(map(log_derivative, transition.start))
                    for transition in self.ratio_evaluator.transitions
                ]
        return profiles

    def get_formula(self, required: Profile) -> str:
        if is_zero_profile(required):
            return ""
        return next(
            (
                name
                for name, jacobian in self.common_jacobians.items()
                if are_profiles_close(required, jacobian)
            ),
            GENERAL_FORMULA,
        )

    def has_unknown_function(self, term: Term) -> bool:
        """Return whether `term` applies a function that cannot be evaluated to the state."""
        varies = self.update.varies
        parts = graph.walk_nodes(
            [term.expression], lambda candidate: not varies(candidate) or candidate in self.update.proposals
        )
        return any(part.op in (Op.CALL, Op.OPAQUE, Op.SIZE, Op.STATISTIC) and varies(part) for part in parts)

    @cached_property
    def has_unknown_terms(self) -> bool:
        return any(
            self.has_unknown_function(term)
            for term in self.ratio_evaluator.proposal_terms
            if not self.factors.is_likelihood(term) or term.expression.op in (Op.CALL, Op.OPAQUE)
        )

    def build_unknown_result(self, reason: str) -> Correction:
        return Correction(GENERAL_FORMULA, unknown_reason=reason)

    def build_unresolved_result(self) -> Correction:
        return self.build_unknown_result("its correction comes from an unresolved function")

    def build_discrepancy(
        self,
        kind: Discrepancy,
        required: Profile,
        terms: list[Term],
        *evidence: Evidence,
        is_certain: bool = True,
    ) -> Correction:
        """Return the result that `terms` differ from `required`, unless unknown code could explain that."""
        if (
            kind is Discrepancy.MISSING
            and self.has_unknown_terms
            and self.ratio_evaluator.is_correction_separable
        ):
            return self.build_unknown_result("the required correction may be inside an unresolved function")
        if kind is not Discrepancy.MISSING and any(map(self._selects_coordinate, terms)):
            return self.build_unknown_result("its correction treats the coordinates of the state separately")
        if kind is Discrepancy.MISMATCH and self._may_be_rescaled(terms, required):
            return self.build_unknown_result("its correction is multiplied by an unknown value")
        return Correction(
            self.get_formula(required),
            discrepancy=kind,
            incorrect_terms=tuple(terms),
            witness=self._describe_witness(required, terms),
            evidence=evidence,
            is_certain=is_certain,
        )

    def _may_be_rescaled(self, terms: list[Term], required: Profile) -> bool:
        """Return whether some value of an unknown weight would make `terms` the required correction."""
        weights = graph.walk_direct(*(term.weight for term in terms))
        unknowns = {node for node in weights if node.op in (Op.INPUT, Op.CALL, Op.OPAQUE)}
        if unknowns <= set(graph.walk_nodes(self.update.proposals)):
            return False
        applied = add_profiles(*map(self.ratio_evaluator.compute_profile, terms))
        return find_scale_factor(applied, required) is not None

    def _selects_coordinate(self, term: Term) -> bool:
        return any(
            part.op is Op.ITEM and self.update.varies(part.args[0])
            for part in graph.walk_direct(term.expression)
        )

    def _describe_witness(self, required: Profile, terms: list[Term]) -> str:
        """Describe the required and the applied correction at the transition where the required one is
        largest.
        """
        index = max(range(len(required)), key=lambda index: round(abs(required[index]), 6))
        transition, applied = (
            self.ratio_evaluator.transitions[index],
            sum(self.ratio_evaluator.compute_profile(term)[index] for term in terms),
        )
        transition_text = (
            f"a move from {format_number(transition.start[0])} to {format_number(transition.end[0])}"
        )
        applied_text = f"the code adds {format_number(round(applied, 9) + 0.0)}"
        if formula := self.get_formula(required):
            value = format_number(required[index])
            return f"it needs {formula}, which is {value} for {transition_text}; {applied_text}"
        return f"it needs none; {applied_text} for {transition_text}"
