"""An update: its target's factors, its proposal, and the correction needed and found."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product

from auditor.explain.entry import Entry, Location, Row, get_locations
from auditor.explain.formulas import (
    assign_noise_symbols,
    format_formula,
    format_names,
    format_proposal,
    format_sum,
)
from auditor.explain.names import UserNames
from auditor.ir import graph
from auditor.ir.builder import substitute_nodes
from auditor.ir.nodes import Node
from auditor.ir.operations import Op
from auditor.model import acceptance_tests
from auditor.model.algebra import Term
from auditor.model.fault import NOT_UNDERSTOOD
from auditor.model.journal import Observation
from auditor.model.ratio_evaluation import RatioEvaluator
from auditor.model.review import UpdateReview

# Each test doubles the rows of the likelihood, so this allows four.
_MAX_CASE_TESTS = 2


class UpdateView:
    def __init__(self, review: UpdateReview, journal: list[Observation], names: UserNames) -> None:
        self.review, self.update, self.factors = review, review.update, review.factors
        self.journal, self.names = journal, names
        self.state_names = self._find_state_names()
        # A rejection sampler that only leaves its loop has a candidate, and no current value.
        self.candidates: list[Node] = (
            self.update.proposals if self.update.moves else [*self.update.noise[-1:]]
        )
        self._symbols = assign_noise_symbols(self.update.noise) | dict(
            zip(self.update.currents, self.state_names, strict=False)
        )

    def _find_state_names(self) -> list[str]:
        role, moves = self.factors.role, self.update.moves
        if role and len(moves) < 2:
            return [self.names.get_display_name(role.variable)]
        names = [self.names.find_name(move.current) or move.current.label or "x" for move in moves] or ["x"]
        return [name if names.count(name) == 1 else f"{name}{number}" for number, name in enumerate(names, 1)]

    def _get_target_name(self, value: Node, prime: str = "") -> str | None:
        """Name data and parameters. Return `None` for a function of the state, so that it is expanded."""
        if value in self.candidates:
            return self.state_names[self.candidates.index(value)] + prime
        return self._symbols.get(value) or (
            None if self.update.varies(value) else self.names.find_name(value)
        )

    def _get_ratio_name(self, value: Node) -> str | None:
        return self._get_target_name(value, "′")

    def _locate_terms(self, terms: Sequence[Term]) -> tuple[Location, ...]:
        """Return the location at which the first of `terms` was last computed."""
        terms = [term for term in terms if term.expression not in self.candidates]
        for term in terms:
            for observation in reversed(self.journal):
                if (
                    observation.value is term.expression
                    and not observation.is_lookup
                    and observation.site.syntax not in self._followed_calls
                ):
                    return get_locations(observation.site, observation.context)
        return get_locations(next((term.expression.site for term in terms if term.expression.site), None))

    @cached_property
    def _followed_calls(self) -> set[object]:
        return {call.syntax for observation in self.journal for call in observation.context.calls[-1:]}

    def build_entry(self) -> Entry:
        method = (
            "Rejection sampler for" if self.update.is_rejection_sampler else "Metropolis-Hastings update of"
        )
        rows = (
            *self._describe_target(),
            *self._describe_proposal(),
            *self._describe_correction(),
            *self._describe_not_understood(),
        )
        return Entry("update", f"{method} {format_names(self.state_names)}", self.update.site.span, rows)

    def _describe_target(self) -> Iterator[Row]:
        scoring, correction = self.review.ratio_evaluator, self.review.correction
        if scoring is None:
            yield Row("acceptance test", f"`{format_formula(self.update.test, self._get_ratio_name)}`")
            return
        terms, mixed = self._partition_terms(scoring)
        terms = [term for term in terms if term not in self._correction_terms]
        role = self.factors.role
        # Without a fit, the factors of a hand-written density cannot be distinguished.
        if role is None or not (role.outcome_fits or all(term.expression.op is Op.DENSITY for term in terms)):
            yield from self._describe_factor(
                "log target", terms, "no term of the ratio depends on the proposal"
            )
        else:
            likelihood = [term for term in terms if self.factors.is_likelihood(term)]
            supplied = self.update.is_rejection_sampler or bool(correction and correction.supplies_factor)
            absent_text = "not in the ratio; the proposal stands for it" if supplied else "not in the ratio"
            if not (supplied or correction) and self.update.is_independent:
                absent_text += "; the proposal may stand for it"
            yield from self._describe_factor(
                "log covariate model", [term for term in terms if term not in likelihood], absent_text
            )
            yield from self._describe_likelihood(likelihood)
        if unmatched_terms := [term for term in mixed if term not in self._correction_terms]:
            yield Row(
                "terms in both values",
                f"`{format_sum(unmatched_terms, self._get_ratio_name)}`",
                self._locate_terms(unmatched_terms),
            )

    def _describe_likelihood(self, terms: list[Term]) -> Iterator[Row]:
        """Yield one row for each kind of record that has its own likelihood terms."""
        update = self.update
        assert self.review.ratio_evaluator
        likelihood_terms = (
            term for term in self.review.ratio_evaluator.log_ratio.terms if self.factors.is_likelihood(term)
        )
        tests = _find_case_tests(likelihood_terms)
        if not tests or len(tests) > _MAX_CASE_TESTS:
            yield from self._describe_factor("log likelihood", terms, "not in the ratio")
            return
        for case in product((True, False), repeat=len(tests)):
            ratio = update.normalize_ratio(
                update.create_evaluator(0, dict(zip(tests, map(float, case), strict=True)))
            )
            case_terms = [
                term
                for term in (ratio.terms if ratio else ())
                if self.factors.is_likelihood(term)
                and update.uses_proposal(term.expression)
                and not update.uses_current(term.expression)
            ]
            condition = " and ".join(
                f"`{format_formula(test, self._get_target_name)}`{'' if is_true else ' is false'}"
                for test, is_true in zip(tests, case, strict=True)
            )
            formula = (
                f"`{format_sum(case_terms, self._get_target_name)}`" if case_terms else "not in the ratio"
            )
            yield Row("log likelihood", f"where {condition}: {formula}", self._locate_terms(case_terms))

    def _partition_terms(self, scoring: RatioEvaluator) -> tuple[list[Term], list[Term]]:
        """Return the terms that depend only on the proposal, and those that depend on both values."""
        update = self.update
        terms = [term for term in scoring.terms if update.uses_proposal(term.expression)]
        mixed = [term for term in terms if update.uses_current(term.expression)]
        if self.review.correction and scoring.transitions:
            # The current value may cancel, as in `predictor + slope * (proposed - current)`.
            mixed = [term for term in terms if term in scoring.mixed_terms]
        return [term for term in terms if term not in mixed], mixed

    def _describe_factor(self, label: str, terms: list[Term], absent_text: str) -> Iterator[Row]:
        if not terms:
            yield Row(label, absent_text)
            return
        tests = [format_formula(test, self._get_target_name) for test in _find_case_tests(terms)]
        case = f", in one of the cases that {format_names(tests)} distinguish" if tests else ""
        yield Row(label, f"`{format_sum(terms, self._get_target_name)}`{case}", self._locate_terms(terms))

    def _describe_proposal(self) -> Iterator[Row]:
        update = self.update
        for value, name in zip(self.candidates, self.state_names, strict=False):
            draws = [draw for draw in update.noise if graph.depends_on(value, draw)]
            text = format_proposal(value, update.noise, f"{name}′", self._get_ratio_name)
            yield Row("proposal", text, get_locations(draws[-1].event.site if draws else value.site))

    @property
    def _correction_terms(self) -> tuple[Term, ...]:
        correction = self.review.correction
        if correction is None:
            return ()
        return correction.incorrect_terms or correction.terms

    def _describe_correction(self) -> Iterator[Row]:
        correction = self.review.correction
        if self.update.is_rejection_sampler:
            yield Row("correction", "none applies: candidates are drawn until one is accepted")
        elif self.review.is_annealing:
            yield Row("correction", "not compared: the temperature changes, as in simulated annealing")
        elif correction is None or correction.unknown_reason:
            has_earlier_fault = self.review.fault is not None and self.review.fault.kind != NOT_UNDERSTOOD
            yield Row(
                "correction",
                "not compared, because of a finding below" if has_earlier_fault else "not compared",
            )
        else:
            needed = correction.required_formula and f"`{self._rename_state(correction.required_formula)}`"
            yield Row("correction needed", needed or "none")
            yield Row(
                "correction found", self._format_correction(), self._locate_terms(self._correction_terms)
            )

    def _format_correction(self) -> str:
        correction, scoring = self.review.correction, self.review.ratio_evaluator
        assert correction and scoring
        if not self._correction_terms:
            if correction.supplies_factor:
                return "none: it cancels against the factor that the ratio leaves out"
            if correction.required_formula and not correction.discrepancy:
                return "no separate term: the target is read as a density on the proposal's own scale"
            return "none"
        update = self.update
        swap = dict(
            zip((*update.currents, *update.proposals), (*update.proposals, *update.currents), strict=True)
        )
        reverse_terms = [
            term.with_expression(substitute_nodes(term.expression, swap)).negated
            for term in self._correction_terms
            if not any(
                part in update.noise and part not in swap
                for part in graph.walk_nodes([term.expression], swap.__contains__)
            )
            and term not in scoring.mixed_terms
        ]
        return f"`{format_sum([*self._correction_terms, *reverse_terms], self._get_ratio_name)}`"

    def _rename_state(self, formula: str) -> str:
        """Replace the `x` of `formula` with the user's name for the state."""
        return (
            re.sub(r"\bx\b", lambda _: self.state_names[0], formula)
            if len(self.state_names) == 1
            else formula
        )

    def _describe_not_understood(self) -> Iterator[Row]:
        fault = self.review.fault
        if fault and fault.kind == NOT_UNDERSTOOD:
            yield Row("not understood", fault.detail)


def _find_case_tests(terms: Iterable[Term]) -> list[Node]:
    """Return the conditions that select among `terms`, excluding other updates' acceptance tests."""
    tests = dict.fromkeys(test for term in terms for test in term.branch_conditions)
    return [
        test
        for test in tests
        if not (
            acceptance_tests.match_acceptance_test(test)
            and any(part.op is Op.CARRIED for part in graph.walk_direct(test))
        )
    ]
