"""Splits the log ratio of a Metropolis-Hastings decision into covariate model, likelihood and correction."""

from typing import Any

import numpy as np

from auditor.tracer.experiments.chain_survey import Term
from auditor.tracer.experiments.chains import Chain
from auditor.tracer.experiments.gradients import match_state
from auditor.tracer.experiments.study import Study
from auditor.tracer.experiments.terms import TermTable, compute_log_derivative, evaluate_term
from auditor.tracer.runtime.events import Array, Decision
from auditor.tracer.runtime.probing import Reading
from auditor.tracer.runtime.scales import TRANSFORMS

_FACTORS = ("covariate", "likelihood")


class ChainContributions:
    def __init__(self, study: Study | None, chain: Chain) -> None:
        self._chain, self._survey = chain, next(iter(chain.complete_surveys), None)
        self._probe = (self._survey or chain.surveys[0]).probe
        # By record: the loop, and each factor at the state that the latest decision left.
        self._current: dict[int, tuple[object, dict[str, float]]] = {}
        self._proposed_terms: dict[str, list[Term]] = {name: [] for name in _FACTORS}
        self._current_terms: dict[str, list[Term]] = {name: [] for name in _FACTORS}
        self._cached_terms: list[Term] = []
        if self._survey is None:
            return
        self._matches = match_state(study, chain, self._survey) if study else None
        table, tape = TermTable(self._survey), self._survey.moves[0, 1].reading.tape
        terms = self._survey.terms
        self._applied_terms = [term for term in terms if term.key in chain.correction_keys]
        inverted = (
            ()
            if self._applied_terms or self._probe.is_independent
            else table.find_sum(-table.correction) or ()
        )
        self._inverted_terms = (
            [terms[index] for index in inverted]
            if any(not table.is_varying(index) for index in inverted)
            else []
        )
        self._is_symmetric = table.is_zero(table.correction)
        self._walk_transform = next(
            (
                name
                for name in TRANSFORMS
                if table.is_zero(np.nan_to_num(table.correction + table.compute_log_jacobian(name), nan=1))
            ),
            None,
        )
        for index, term in enumerate(terms):
            if term.is_nested or term in self._applied_terms or term in self._inverted_terms:
                continue
            name = "likelihood" if term.key in (chain.likelihood_keys or ()) else "covariate"
            if table.is_varying(index):
                self._proposed_terms[name].append(term)
            else:
                (self._current_terms[name] if tape[term.key].origin else self._cached_terms).append(term)

    def find_acceptances(self, decision: Decision) -> Array:
        return np.asarray(decision.outcomes == self._probe.accepted_outcome)

    def _read_point(self, decision: Decision, element: int, key: Any) -> Array | None:
        values = self._probe.read_value(Reading(decision.tapes[0]), key, decision) if decision.tapes else None
        return None if values is None else values[element]

    def _convert_point(self, point: Array | None) -> Array | None:
        if point is not None and self._matches:
            # One test can serve blocks of several widths, and only one of them was probed.
            scales = [scale for _, scale in self._matches]
            if len(scales) != len(point):
                return scales[0].invert(point).squeeze() if len(set(scales)) == 1 else None
            point = np.array([scale.invert(value) for value, scale in zip(point, scales, strict=True)])
        return None if point is None else point.squeeze()

    def describe_element(self, decision: Decision, element: int) -> dict[str, Any]:
        log_ratio = float(decision.log_probabilities.flat[element])
        if self._survey is None or decision.tapes is None:
            return {"log_ratio": log_ratio}
        tape = decision.tapes[0]

        def add_terms(terms: list[Term]) -> float:
            return float(sum(evaluate_term(term, tape, decision.outcomes.size)[element] for term in terms))

        proposed = {name: add_terms(self._proposed_terms[name]) for name in _FACTORS}
        current = {name: -add_terms(self._current_terms[name]) for name in _FACTORS}
        entry: dict[str, Any] = {"log_ratio": log_ratio}
        if self._cached_terms:
            stored = -add_terms(self._cached_terms)
            current = self._recall_current(decision, element, proposed, current, stored)
            fresh = sum(current[name] for name in _FACTORS if not self._current_terms[name])
            if abs(stored - fresh) > 1e-8:
                entry["cache"] = {"stored": stored, "fresh": fresh}
        points = [
            self._read_point(decision, element, key)
            for key in (self._probe.state_key, self._probe.candidate_key)
        ]
        applied = add_terms(self._applied_terms + self._inverted_terms)
        total = sum(proposed.values()) - sum(current.values()) + applied
        entry |= {"current": self._convert_point(points[0]), "proposed": self._convert_point(points[1])}
        entry |= {
            name: {"current": current[name], "proposed": proposed[name]}
            if self._proposed_terms[name]
            else None
            for name in _FACTORS
        }
        entry |= {"hastings": {"needed": self._compute_needed(applied, *points), "applied": applied}}
        entry |= {
            "explained": bool(np.isclose(total, log_ratio, atol=1e-6)) or (log_ratio == 0 and total > 0)
        }
        return entry | ({"proposal_is_a_factor": True} if self._chain.is_proposal_a_factor else {})

    def _recall_current(
        self,
        decision: Decision,
        element: int,
        proposed: dict[str, float],
        computed: dict[str, float],
        stored: float,
    ) -> dict[str, float]:
        """Split a cached density: it was computed at the last acceptance, or by the same code before
        the loop.
        """
        assert self._survey and decision.tapes
        row, loop = int(decision.rows.flat[element]), decision.iteration and decision.iteration.loop
        known_loop, current = self._current.get(row, (None, {}))
        if known_loop != loop:
            tape = self._survey.moves[0, 1].reading.tape
            latest = {(entry.site, key.position): entry for key, entry in decision.tapes[1].items()}
            current = {
                name: float(
                    sum(
                        evaluate_term(term, {term.key: entry} if entry else {}, decision.outcomes.size)[
                            element
                        ]
                        for term in self._proposed_terms[name]
                        for entry in [latest.get((tape[term.key].site, term.key.position))]
                    )
                )
                for name in _FACTORS
            }
            # The first density may come from a line of its own. Its one unknown factor is then the remainder.
            unknown = [name for name in _FACTORS if np.isnan(current[name])]
            if len(unknown) == 1:
                current[unknown[0]] = stored - np.nansum(list(current.values()))
        self._current[row] = loop, proposed if self.find_acceptances(decision).flat[element] else current
        return {name: computed[name] if self._current_terms[name] else current[name] for name in _FACTORS}

    def _compute_needed(self, applied: float, current: Array | None, proposed: Array | None) -> float | None:
        """Return log q(x | x') - log q(x' | x), from the form that the probes showed it to have."""
        if self._is_symmetric:
            return 0.0
        if self._walk_transform and current is not None and proposed is not None:
            before, after = compute_log_derivative(self._walk_transform, np.array([current, proposed]))
            return float(before - after)
        if self._inverted_terms:
            return -applied
        return applied if self._applied_terms and self._chain.is_verified else None
