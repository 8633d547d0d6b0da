"""Judges a surveyed Metropolis-Hastings step: does it satisfy detailed balance for the target that it
states?
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from auditor.tracer.experiments.chain_probe import MAX_SCORE
from auditor.tracer.experiments.chain_survey import TOLERANCE, Survey
from auditor.tracer.experiments.terms import TermTable
from auditor.tracer.runtime.events import Array, Draw, find_differences
from auditor.tracer.runtime.tape import ADDITIVE_OPERATIONS


class Verdict(NamedTuple):
    """A fault has a `code`. Without one, `evidence` says why the step could not be judged."""

    code: str
    evidence: str
    is_certain: bool = True


class Context(NamedTuple):
    # The transform of the candidate that the covariate model is fitted on, if there is such a fit.
    fitted_transform: str | None
    # The ratio holds a term that is neither likelihood nor correction. None if that is unknown.
    has_covariate_term: bool | None
    # The proposal's parameters respond to the covariate model. None if that is unknown.
    follows_covariate_model: bool | None
    observed_levels: Array | None


def _describe_share(is_faulty: Array, is_tested: Array) -> str:
    return f"in {is_faulty.sum()} of {is_tested.sum()} moves"


def _find_largest(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(finite[np.abs(finite).argmax()]) if finite.size else 0.0


class HastingsJudge:
    def __init__(self, survey: Survey, context: Context) -> None:
        self._survey, self._probe, self._context = survey, survey.probe, context
        self.table = TermTable(survey)
        self.correction_terms: tuple[int, ...] = ()
        self.is_proposal_a_factor = False

    def judge_step(self) -> Verdict | None:
        """Return the first verdict, which is the root cause, or None for a right step."""
        verdict = next(self._iterate_verdicts(), None)
        is_doubtful = verdict and verdict.code in ("MH001", "MH002", "MH003", "MH011")
        if is_doubtful and self._survey.has_auxiliary_draws:
            return Verdict(
                "", "its proposal mixes several draws, and the step is not right for each of them alone"
            )
        return verdict

    def _iterate_verdicts(self) -> Iterator[Verdict]:
        yield from self._check_test()
        yield from self._check_history()
        yield from self._check_proposal_range()
        # One move cannot show how a term varies with the candidate.
        if self.table.is_valid.sum(axis=0).max() < 2 - self._probe.is_discrete:
            yield Verdict("", "the density of its proposal could not be found")
        yield from self._check_cycle()
        yield from self._check_fitted_scale()
        yield from self._check_correction()
        yield from self._check_direction()
        if self._survey.accepts_undefined:
            yield Verdict("MH008", "a candidate whose density is undefined (NaN) is accepted")
        if self._probe.counts_acceptances:
            yield Verdict("MH010", "the loop counts accepted steps only, so it always ends on an acceptance")
        counts = self._probe.append_counts
        if counts.get(True) and counts.get(False) == 0 and self._probe.size == 1:
            yield Verdict("MH010", "a value is appended after an acceptance, and none after a rejection")

    def _read_thresholds(self, pair: tuple[int, int]) -> Array:
        move = self._survey.moves[pair]
        decision = move.reading.decision
        if decision is None or decision.threshold is None or decision.threshold.size != self._probe.size:
            return np.full(self._probe.size, np.nan)
        return np.where(np.isfinite(move.log_density), decision.threshold.ravel(), np.nan)

    def _check_test(self) -> Iterator[Verdict]:
        """Swapping the two points must invert the ratio, on the scale of the uniform draw."""
        if self._probe.decision.has_shared_threshold:
            yield Verdict("MH012", f"one ratio decides each of {self._probe.size} separate uniform draws")
        forward, backward = (
            np.concatenate([self._read_thresholds(pair) for pair in pairs])
            for pairs in (((0, 1), (0, 2), (0, 3)), ((1, 0), (2, 0), (3, 0)))
        )
        is_known = np.isfinite(forward + backward) & (np.abs(forward - backward) > 1e-3)
        forward, backward = forward[is_known], backward[is_known]
        are_opposite = is_known.any() and np.allclose(forward, -backward, atol=1e-6)
        are_reciprocal = is_known.any() and np.allclose(forward * backward, 1)
        is_log_scale = self._probe.decision.is_log_scale
        if is_log_scale and are_reciprocal:
            yield Verdict(
                "MH007", "the logarithm of a uniform draw is compared with a ratio that is not a logarithm"
            )
        if not is_log_scale and are_opposite:
            yield Verdict("MH007", "a uniform draw is compared with the logarithm of a ratio")
        is_clipped = is_known.any() and np.allclose(np.maximum(forward, backward), 0 if is_log_scale else 1)
        if not self._probe.accepted_outcome and (are_opposite or are_reciprocal or is_clipped):
            yield Verdict("MH008", "the candidate is accepted when the uniform draw exceeds the ratio")

    def _check_history(self) -> Iterator[Verdict]:
        survey = self._survey
        identity = survey.moves[1, 1]
        is_tested = np.isfinite(identity.log_density + identity.log_acceptance)
        # Barker's rule accepts a move to the same point with probability one half.
        is_biased = (
            is_tested
            & (np.abs(identity.log_acceptance) > TOLERANCE)
            & (np.abs(identity.log_acceptance + np.log(2)) > TOLERANCE)
        )
        share = _describe_share(is_biased, is_tested)
        repeated = survey.repeated_move
        differences = (repeated or survey.moves[0, 1]).log_acceptance - survey.moves[0, 1].log_acceptance
        is_repeatable = not (np.abs(differences[self.table.is_valid[0]]) > TOLERANCE).any()
        if is_biased.any() and self._has_stale_term(is_biased):
            yield Verdict(
                "MH009",
                f"after an acceptance, a stored density differs from a fresh one at the same point {share}",
            )
        initial = survey.initial_identity
        if (
            is_biased.any()
            and initial
            and not (np.abs(initial.log_acceptance[np.isfinite(initial.log_density)]) > TOLERANCE).any()
        ):
            yield Verdict(
                "PAS001",
                "after an acceptance, the current state is scored with a value "
                f"derived from an earlier one {share}",
            )
        if not is_repeatable:
            yield Verdict(
                "", "the same move has another ratio after other moves, so its target could not be found"
            )

    def _has_stale_term(self, is_biased: Array) -> bool:
        """Return whether a value from before the step differs from a fresh one by the whole bias of the
        ratio.
        """
        identity, size = self._survey.moves[1, 1], self._probe.size
        entries = [(key, entry) for key, entry in identity.reading.tape.items() if entry.value.size == size]
        stored = [entry for key, entry in entries if key.position >= 0 and not entry.origin]
        fresh = [entry.value.ravel()[is_biased] for key, entry in entries if key.position < 0]
        bias = np.abs(identity.log_acceptance[is_biased])
        for entry in stored:
            values = entry.value.ravel()[is_biased]
            for other in fresh:
                difference = (
                    other - values if entry.operation in ADDITIVE_OPERATIONS else np.log(other / values)
                )
                if np.abs(values).max() > 0 and np.allclose(np.abs(difference), bias, atol=TOLERANCE):
                    return True
        return False

    def _check_proposal_range(self) -> Iterator[Verdict]:
        survey, tails = self._survey, self._survey.tail_moves
        for sign in (1, -1) if tails else ():
            near, far, median = tails[sign * 2.0], tails[sign * 3.0], tails[0.0]
            is_clipped = ((near.candidates == far.candidates) & (near.candidates != median.candidates)).any(
                axis=1
            )
            is_clipped &= self._probe.is_active & (far.log_acceptance > np.log(1e-6))
            if is_clipped.any():
                yield Verdict(
                    "MH004",
                    f"different draws give the same candidate, at a bound, in {is_clipped.sum()} rows",
                )
        levels, reachable = self._context.observed_levels, survey.reachable_values.get(0)
        if levels is not None and reachable is not None and self._probe.is_independent:
            unreachable = np.setdiff1d(levels, reachable)
            if 0 < unreachable.size < levels.size:
                yield Verdict(
                    "MH011", f"{unreachable.size} of the {levels.size} observed levels can never be proposed"
                )
        is_bounded = all(
            isinstance(event, Draw) and event.family == "uniform" for event in self._probe.proposal
        )
        if is_bounded and tails and self.table.is_zero(self.table.correction) and not self._is_folded():
            # A window of constant width must reach equally far on both sides.
            high, low = tails[MAX_SCORE], tails[-MAX_SCORE]
            offsets = ((high.candidates + low.candidates) / 2 - survey.points[0]) / (
                high.candidates - low.candidates
            )
            is_shifted = (np.abs(offsets) > 1e-3).any(axis=1) & np.isfinite(
                high.log_acceptance + low.log_acceptance
            )
            if not self._probe.is_independent and is_shifted[self._probe.is_active].mean() > 0.9:
                yield Verdict(
                    "MH001", "the window of the proposal is off centre, so some moves cannot be reversed"
                )
        for point in (1, 2, 3) if is_bounded or self._probe.is_discrete else ():
            is_one_way = survey.moves[point, 0].is_unreachable & np.isfinite(
                survey.moves[0, point].log_acceptance
            )
            if is_one_way.any() and not self._is_folded():
                yield Verdict("MH001", "a move can be accepted although its reverse can never be proposed")

    def _is_folded(self) -> bool:
        """Return whether two draws can give one candidate, as where a step is reflected at a bound."""
        tails = self._survey.tail_moves
        if not tails or tails[0.0].candidates.shape[1] > 1:
            return False
        changes = np.diff([tails[score].candidates[:, 0] for score in sorted(tails)], axis=0)
        return (
            bool(((changes > 0).any(axis=0) & (changes < 0).any(axis=0)).any())
            and not self._survey.log_valid_masses
        )

    def _check_cycle(self) -> Iterator[Verdict]:
        """Around a cycle of points the implied log target must add up to zero."""
        survey, cycle = self._survey, ((0, 1), (1, 2), (2, 0))
        ratio, correction = (
            np.sum([compute(*pair) for pair in cycle], axis=0)
            for compute in (survey.compute_log_ratio, survey.compute_correction)
        )
        residual = np.where(self._probe.is_active, ratio - correction, np.nan)
        is_tested = np.isfinite(residual)
        is_faulty = is_tested & (np.abs(residual) > TOLERANCE)
        if not is_faulty.any():
            return
        if self._is_folded() or (is_tested.sum() > 4 and is_faulty.sum() < is_tested.sum() / 4):
            # A step across a kink or a bound has another density than the local one that was measured.
            if is_faulty.sum() > is_tested.sum() / 4:
                yield Verdict("", "its proposal is folded at a bound, and is not symmetric")
            return
        evidence = (
            "around a cycle of three points the implied log target changes "
            f"by up to {_find_largest(residual):.2g} "
            f"instead of 0, in {is_faulty.sum()} of {is_tested.sum()} cycles"
        )
        if not (np.abs(ratio[is_tested]) > TOLERANCE).any():
            yield Verdict("MH001", evidence)
        yield Verdict(
            "MH003" if (np.abs((ratio + correction)[is_tested]) > TOLERANCE).any() else "MH002", evidence
        )

    def _list_density_scales(self, *, is_applied: bool) -> set[str]:
        """Return the transforms of the candidate for which the code may state its target's density."""
        if self._probe.is_discrete:
            return {"identity"}
        fitted = self._context.fitted_transform
        called = self.table.find_variates(needs_density_call=True)
        standardised = self.table.find_variates(needs_density_call=False)
        if fitted is not None:
            return called | {fitted if fitted in standardised else "identity"}
        return called if called and not is_applied else standardised | {"identity"}

    def _check_fitted_scale(self) -> Iterator[Verdict]:
        fitted = self._context.fitted_transform
        if fitted in (None, "identity") or self.table.find_variates(needs_density_call=True):
            return
        standardised = self.table.find_variates(needs_density_call=False) - {"identity"}
        if standardised and fitted not in standardised and self._context.has_covariate_term:
            evidence = (
                f"the covariate model is fitted on the {fitted} scale, and "
                f"scored on the {min(standardised)} scale"
            )
            yield Verdict("TRF004", evidence)

    def _check_correction(self) -> Iterator[Verdict]:
        """An error that passes the cycle test only shifts the target, so the code's own terms must show
        it.
        """
        table, correction = self.table, self.table.correction
        if self._is_folded():
            return
        applied, inverted = table.find_sum(correction), table.find_sum(-correction)
        self.correction_terms = applied or ()
        scales = sorted(self._list_density_scales(is_applied=applied is not None))
        jacobians = [np.nan_to_num(table.compute_log_jacobian(scale)) for scale in scales]
        for jacobian in jacobians:
            if table.is_zero(correction + jacobian):
                if (applied is None) == (inverted is None):
                    return
            elif table.find_sum(correction + jacobian) or (applied and table.find_sum(jacobian)):
                return
        needed = _find_largest(np.where(table.is_valid, correction + jacobians[0], np.nan))
        context = self._context
        if self._probe.is_independent and not table.is_zero(correction) and not applied:
            if inverted or any(table.find_sum(-correction - jacobian) for jacobian in jacobians):
                yield Verdict(
                    "MH006",
                    "the log density of the proposal is added to the log "
                    "ratio, where it cancels or is absent",
                )
            elif (
                context.has_covariate_term
                and context.fitted_transform
                and context.follows_covariate_model is False
            ):
                yield Verdict(
                    "MH001",
                    "the proposal is not the covariate model, and needs up to "
                    f"{needed:.2g} added to the log ratio",
                )
            self.is_proposal_a_factor = True
            return
        if (
            not applied
            and context.has_covariate_term is False
            and context.follows_covariate_model is not False
        ):
            # The proposal is reversible with respect to the covariate model, which the ratio rightly leaves
            # out.
            self.is_proposal_a_factor = True
            return
        is_certain = context.fitted_transform is not None or bool(
            table.find_variates(needs_density_call=True)
        )
        if applied or table.is_zero(correction):
            evidence = (
                f"the target is a density of the {scales[0]} of the state, and the "
                "ratio has the Jacobian of another scale"
            )
            yield Verdict("MH003" if applied else "MH001", evidence, is_certain)
        evidence = (
            "the draws that were made need up to "
            f"{_find_largest(np.where(table.is_valid, correction, np.nan)):.3g} "
            "added to the log ratio, and no term adds that"
        )
        if self._survey.log_valid_masses:
            yield Verdict("MH005", evidence)
        is_reversed = inverted is not None and any(not self.table.is_varying(index) for index in inverted)
        yield Verdict(
            "MH002" if is_reversed else "MH001",
            evidence,
            is_certain or is_reversed or self._probe.is_discrete,
        )

    def _check_direction(self) -> Iterator[Verdict]:
        """A ratio that is upside down accepts every large step, in both directions."""
        tails = self._survey.tail_moves
        if not tails or not self.table.is_zero(self.table.correction):
            return
        values = np.array(
            [tails[sign * score].log_acceptance for score in (2.0, 3.0, 4.0, MAX_SCORE) for sign in (1, -1)]
        )
        is_tested = np.isfinite(values).all(axis=0) & self._probe.is_active
        is_rising = is_tested & (values[-2:] > 1).all(axis=0) & (values[-2:] > values[-4:-2]).all(axis=0)
        if (
            is_rising.any()
            and is_rising.sum() > is_tested.sum() / 2
            and find_differences(values[-1], values[-3]).any()
        ):
            yield Verdict(
                "MH008",
                "the implied target grows without bound in both directions, so the ratio is upside down",
            )
