"""Names a fault by finding the incorrect log ratio that reproduces the measured moves.

In log r = a·Δ log f(x|z) + b·Δ log f(y|x,z) + h·[log q(x|x') − log q(x'|x)], a = b = h = 1 is correct.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from math import exp, inf, isfinite, log1p
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import optimize

from auditor.verifier.errors import InvalidTarget
from auditor.verifier.formatting import format_list, format_value
from auditor.verifier.model import LogTerms, RecordModel
from auditor.verifier.result import Array, Explanation
from auditor.verifier.support import Interval, Product, Support

# A cause must predict every log ratio this closely, in addition to the numerical error of the move.
_FIT_TOLERANCE = 1e-6
# A nonlinear fit evaluates the target at every move in each iteration.
_MAX_FITTED_MOVES = 20


class Move(NamedTuple):
    """A move and its reverse, on the log scale. `hastings` is -inf if the reverse is never proposed."""

    current: Any
    proposed: Any
    current_terms: LogTerms
    proposed_terms: LogTerms
    hastings: float
    log_acceptance: float
    reverse_log_acceptance: float
    # The log density of proposing this move.
    log_proposal: float = 0.0
    # A bound on the numerical error of the log quantities.
    error: float = 0.0

    @property
    def log_ratio(self) -> float:
        """The log ratio that the update applies, under Metropolis's rule or Barker's."""
        return self.log_acceptance - self.reverse_log_acceptance

    @property
    def terms(self) -> tuple[float, float, float]:
        before, after = self.current_terms, self.proposed_terms
        return after.covariate - before.covariate, after.likelihood - before.likelihood, self.hastings

    @property
    def imbalance(self) -> float:
        """The log of forward over reverse probability flow when x follows the target."""
        return self.log_ratio - sum(self.terms) if isfinite(self.hastings) else inf


class Fault(NamedTuple):
    cause: str
    term: int
    weight: float
    message: str


FAULTS = (
    Fault("likelihood-omitted", 1, 0, "The likelihood is left out"),
    Fault("covariate-omitted", 0, 0, "The covariate model is left out"),
    Fault("covariate-counted-twice", 0, 2, "The covariate model is counted twice"),
    Fault("likelihood-counted-twice", 1, 2, "The likelihood is counted twice"),
    Fault(
        "hastings-missing",
        2,
        0,
        "The proposal is not symmetric, and its Hastings ratio or Jacobian is missing",
    ),
    Fault("hastings-inverted", 2, -1, "The Hastings ratio or Jacobian is inverted"),
)
_CORRECT_WEIGHTS = (1.0, 1.0, 1.0)


def build_weights(faults: Sequence[Fault]) -> list[float]:
    weights = list(_CORRECT_WEIGHTS)
    for fault in faults:
        weights[fault.term] = fault.weight
    return weights


def _matches_acceptance(log_ratio: float, accept: float, error: float) -> bool:
    metropolis = min(0.0, log_ratio)
    barker = metropolis - log1p(exp(-abs(log_ratio)))
    return min(abs(accept - metropolis), abs(accept - barker)) <= _FIT_TOLERANCE + error


def _predict_log_ratio(weights: Sequence[float], move: Move) -> float:
    return sum(weight * term for weight, term in zip(weights, move.terms, strict=True) if weight)


def _fits_weights(weights: Sequence[float], moves: Sequence[Move]) -> bool:
    # A ratio that is only ever 0 or 1 cannot be shown to be inverted.
    if weights[2] < 0 and not any(_FIT_TOLERANCE < abs(move.hastings) < inf for move in moves):
        return False
    for move in moves:
        predicted = _predict_log_ratio(weights, move)
        if move.hastings == -inf:
            if not _matches_acceptance(predicted, move.log_acceptance, move.error):
                return False
        elif not (
            predicted == move.log_ratio or abs(predicted - move.log_ratio) <= _FIT_TOLERANCE + 2 * move.error
        ):
            return False
    return True


def is_balanced(moves: Sequence[Move]) -> bool:
    return _fits_weights(_CORRECT_WEIGHTS, moves)


def describe_faults(faults: Sequence[Fault]) -> Iterator[Explanation]:
    covariate, likelihood, hastings = build_weights(faults)
    consequence = f": your update targets {_format_density(covariate, likelihood)}" if hastings == 1 else ""
    if (covariate, likelihood, hastings) == (0, 1, 0):
        consequence = ": the ratio holds the likelihood alone, but the proposal is not the covariate model"
    for fault in faults:
        yield Explanation(fault.cause, f"{fault.message}{consequence}.")


def _format_density(covariate: float, likelihood: float) -> str:
    powers = {1.0: "", 2.0: "²"}
    factors = [
        name + powers.get(round(weight, 6), f"^{weight:.4g}")
        for name, weight in (("f(x|z)", covariate), ("f(y|x,z)", likelihood))
        if weight
    ]
    return " ".join(factors) + (" alone" if len(factors) == 1 else "") if factors else "a flat distribution"


def describe_jacobian_fault(weight: float, components: Sequence[int]) -> Explanation:
    """Describe a Jacobian that has the exponent `weight`. `components` is empty for a scalar."""
    subject = "The Jacobian"
    if components:
        subject += f" of component{'s' * (len(components) > 1)} {format_list(components, max_count=10)}"
    if weight in (0, -1):
        cause, problem = ("hastings-inverted", "inverted") if weight else ("hastings-missing", "missing")
        return Explanation(cause, f"{subject} is {problem}.")
    message = (
        f"{subject} has the exponent {weight:.4g}, where 1 is correct, or is applied where none is needed."
    )
    return Explanation("hastings-misweighted", message)


def explain_moves(model: RecordModel, support: Support, *evidence: Sequence[Move]) -> list[Explanation]:
    """Return the simplest explanations that fit any one list of moves. Several fit if terms are collinear."""
    evidence = tuple(moves for moves in evidence if not is_balanced(moves))
    fitters: list[Callable[[Sequence[Move]], list[Explanation]]] = [
        lambda moves: _fit_stale_passives(model, moves, 0) + _fit_standard_faults(support, moves, 1),
        lambda moves: _fit_stale_passives(model, moves, 1) or _fit_standard_faults(support, moves, 2),
        lambda moves: _fit_one_weight(moves, ()),
        _fit_likelihood_shape,
        lambda moves: _fit_jacobians(support, moves),
        lambda moves: [item for fault in FAULTS for item in _fit_one_weight(moves, (fault,))][:2],
        lambda moves: _fit_affine_error(model, moves),
        _fit_partial_fault,
    ]
    for fit_moves in fitters:
        if explanations := [explanation for moves in evidence for explanation in fit_moves(moves)]:
            return list({explanation.cause: explanation for explanation in reversed(explanations)}.values())[
                ::-1
            ]
    return []


def describe_unexplained(moves: Sequence[Move]) -> Explanation:
    message = (
        "No standard fault explains the difference: compare the update's own densities with the target's."
    )
    largest = max(moves, key=lambda move: abs(move.imbalance), default=None)
    if largest is None or is_balanced([largest]):
        return Explanation("unexplained", message)
    move = f"the move from {format_value(largest.current)} to {format_value(largest.proposed)}"
    if not isfinite(largest.imbalance):
        return Explanation("unexplained", f"{message} It makes {move}, but never the reverse.")
    ratios = f"applies a log ratio of {largest.log_ratio:.6g}, where {sum(largest.terms):.6g} is correct"
    return Explanation("unexplained", f"{message} For {move} it {ratios}.")


def is_balanced_for_other_target(support: Support, moves: Sequence[Move]) -> bool:
    """Return whether the moves balance for the target times powers of its factors and of the Jacobians."""
    if not all(isfinite(move.imbalance) for move in moves):
        return False
    features = np.column_stack(
        [[move.terms[:2] for move in moves], *_compute_jacobian_changes(support, moves).values()]
    )
    return _solve_exactly(features, np.array([move.imbalance for move in moves]), moves) is not None


def _generate_fault_sets(size: int) -> Iterator[tuple[Fault, ...]]:
    return (faults for faults in combinations(FAULTS, size) if len({fault.term for fault in faults}) == size)


def _fit_standard_faults(support: Support, moves: Sequence[Move], size: int) -> list[Explanation]:
    explanations: list[Explanation] = []
    for faults in _generate_fault_sets(size):
        if _fits_weights(build_weights(faults), moves):
            explanations += describe_faults(faults)
    if isinstance(support, Product) and any(item.cause.startswith("hastings") for item in explanations):
        by_component = {item.cause: item for item in _fit_jacobians(support, moves)}
        explanations = [by_component.get(item.cause, item) for item in explanations]
    return explanations


def _fit_stale_passives(model: RecordModel, moves: Sequence[Move], fault_count: int) -> list[Explanation]:
    """Test whether proposals are scored with the current value of some passives, and `fault_count` other
    faults.
    """
    names = list(model.passive)
    subsets = [
        *combinations(names, 1),
        *combinations(names, 2),
        *combinations(names, max(len(names) - 1, 1)),
        tuple(names),
    ]
    for subset in filter(None, dict.fromkeys(subsets)):
        try:
            stale = [
                model.compute_terms_with_record(
                    move.proposed,
                    model.build_record(move.proposed)
                    | {name: model.build_record(move.current)[name] for name in subset},
                )
                for move in moves
            ]
        except InvalidTarget:
            continue
        if all(terms == move.proposed_terms for move, terms in zip(moves, stale, strict=True)):
            continue
        # The covariate model may or may not read the passives too.
        variants = [
            [
                LogTerms(move.proposed_terms.covariate, terms.likelihood)
                for move, terms in zip(moves, stale, strict=True)
            ],
            stale,
        ]
        for faults, variant in product(_generate_fault_sets(fault_count), variants):
            weights = build_weights(faults)
            scored = [move._replace(proposed_terms=terms) for move, terms in zip(moves, variant, strict=True)]
            if weights[1] and (
                _accepts_by_weights(weights, scored) or (not faults and _draws_by_terms(scored))
            ):
                message = (
                    f"Proposals are scored with the current value's {format_list(subset)}, not their own."
                )
                return [Explanation("stale-passive", message), *describe_faults(faults)]
    return []


def _accepts_by_weights(weights: Sequence[float], moves: Sequence[Move]) -> bool:
    return all(
        _matches_acceptance(_predict_log_ratio(weights, move), move.log_acceptance, move.error)
        for move in moves
    )


def _draws_by_terms(moves: Sequence[Move]) -> bool:
    """Return whether, from each start, the probability of a value is proportional to its `proposed_terms`."""
    offsets = defaultdict(list)
    for move in moves:
        offsets[move.current].append(move.log_proposal + move.log_acceptance - move.proposed_terms.total)
    tolerance = _FIT_TOLERANCE + 2 * max(move.error for move in moves)
    return 2 * len(offsets) <= len(moves) and all(
        max(row) - min(row) <= tolerance for row in offsets.values()
    )


def _has_enough_values(moves: Sequence[Move], parameter_count: int) -> bool:
    """Return whether the moves can refute a cause with free parameters, which fits any `parameter_count` + 1
    values.
    """
    distinct = {move.current_terms for move in moves} | {move.proposed_terms for move in moves}
    return len(distinct) > parameter_count + 1 and all(isfinite(move.imbalance) for move in moves)


def _solve_exactly(features: Array, imbalances: Array, moves: Sequence[Move]) -> Array | None:
    """Return coefficients with which `features` predict every imbalance, or `None`."""
    if (
        not features.size
        or not np.isfinite(features).all()
        or not _has_enough_values(moves, int(np.linalg.matrix_rank(features)))
    ):
        return None
    tolerances = _FIT_TOLERANCE + 2 * np.array([move.error for move in moves])
    coefficients = np.linalg.lstsq(features / tolerances[:, None], imbalances / tolerances)[0]
    is_exact = np.all(np.abs(features @ coefficients - imbalances) <= tolerances)
    return coefficients if is_exact and len(moves) > np.linalg.matrix_rank(features) else None


def _compute_residuals(moves: Sequence[Move], faults: Sequence[Fault]) -> Array:
    """Return the imbalance that remains once `faults` are accounted for."""
    return np.array([move.log_ratio - _predict_log_ratio(build_weights(faults), move) for move in moves])


def _fit_one_weight(moves: Sequence[Move], faults: Sequence[Fault]) -> list[Explanation]:
    """Fit a free exponent to one term, or to the whole target, in addition to `faults`."""
    # Exponents of zero would fit any draw that has no acceptance test.
    if not _has_enough_values(moves, 1 + len(faults)) or not any(
        abs(move.log_ratio) > _FIT_TOLERANCE for move in moves
    ):
        return []
    terms, residuals = np.array([move.terms for move in moves]), _compute_residuals(moves, faults)
    for indices in ([1], [0], [2], [0, 1]):
        if any(fault.term in indices for fault in faults):
            continue
        if (
            change := _solve_exactly(terms[:, indices].sum(axis=1, keepdims=True), residuals, moves)
        ) is not None:
            weights = build_weights(faults)
            for index in indices:
                weights[index] += float(change[0])
            return [
                *(Explanation(fault.cause, f"{fault.message}.") for fault in faults),
                _describe_wrong_weight(weights, indices),
            ]
    return []


def _describe_wrong_weight(weights: Sequence[float], indices: Sequence[int]) -> Explanation:
    weight, density = weights[indices[0]], _format_density(*weights[:2])
    if indices == [2]:
        message = (
            f"The Hastings ratio or Jacobian is raised to the power {weight:.4g}, as when it uses "
            "another scale than the proposal."
        )
        return Explanation("hastings-misweighted", message)
    if weight < 0:
        hint = "the acceptance test is reversed"
    else:
        hint = f"a standard deviation is {weight**-0.5 if weight else inf:.4g} times its correct value"
    if len(indices) == 2:
        return Explanation(
            "wrong-scale" if weight > 0 else "acceptance-reversed",
            f"Your update targets {density}, as when {hint}.",
        )
    cause, factor = (("covariate-misweighted", "covariate model"), ("likelihood-misweighted", "likelihood"))[
        indices[0]
    ]
    return Explanation(
        cause, f"Your update targets {density}: the {factor} has the wrong weight, as when {hint}."
    )


def _compute_jacobian_changes(support: Support, moves: Sequence[Move]) -> dict[int, Array]:
    """Return, for each bounded component, the change in the log Jacobian of a log or logit transformation."""
    intervals = (
        support.intervals
        if isinstance(support, Product)
        else {0: support}
        if isinstance(support, Interval)
        else {}
    )
    changes = {}
    for index, interval in intervals.items():
        values = np.array([[x[index] if isinstance(x, tuple) else x for x in move[:2]] for move in moves])
        logs = [np.log(np.abs(values - bound)) for bound in (interval.low, interval.high) if isfinite(bound)]
        if logs and np.abs(change := np.diff(np.sum(logs, axis=0))[:, 0]).max() > _FIT_TOLERANCE:
            changes[index] = change
    return changes


def _fit_jacobians(support: Support, moves: Sequence[Move]) -> list[Explanation]:
    """Fit an exponent to the Jacobian of each component, alone or with one fault in the target's factors."""
    if not all(isfinite(move.imbalance) for move in moves) or not any(move.log_proposal for move in moves):
        return []
    changes = _compute_jacobian_changes(support, moves)
    for faults in [(), *((fault,) for fault in FAULTS if fault.term < 2)] if changes else ():
        coefficients = _solve_exactly(
            np.column_stack(list(changes.values())), _compute_residuals(moves, faults), moves
        )
        if coefficients is not None and any(move.hastings or move.reverse_log_acceptance for move in moves):
            by_weight = defaultdict(list)
            for index, coefficient in zip(changes, coefficients.tolist(), strict=True):
                by_weight[round(1 + coefficient, 3)].append(index)
            return [
                *(Explanation(fault.cause, f"{fault.message}.") for fault in faults),
                *(
                    describe_jacobian_fault(weight, components if isinstance(support, Product) else [])
                    for weight, components in by_weight.items()
                    if weight != 1
                ),
            ]
    return []


def _fit_likelihood_shape(moves: Sequence[Move]) -> list[Explanation]:
    if not _has_enough_values(moves, 1):
        return []
    if (bound := _fit_likelihood_constant(min, moves)) is not None:
        message = (
            f"The log likelihood is cut off at {bound:.4g}, as when a rejection sampler's bound is too low."
        )
        return [Explanation("rejection-bound-too-low", message)]
    if (floor := _fit_likelihood_constant(np.logaddexp, moves)) is not None:
        message = (
            f"Your update targets f(x|z) [f(y|x,z) + {exp(min(floor, 700)):.4g}]: some draws skip the "
            "likelihood, as when a rejection sampler keeps its last proposal at its retry limit."
        )
        return [Explanation("rejected-proposal-kept", message)]
    return []


def _fit_likelihood_constant(combine: Callable[[float, float], float], moves: Sequence[Move]) -> float | None:
    """Return the c for which the update uses `combine(log likelihood, c)` as the log likelihood, if any."""

    def compute_residual(move: Move, constant: float) -> float:
        before, after = (
            combine(terms.likelihood, constant) for terms in (move.current_terms, move.proposed_terms)
        )
        return move.imbalance + move.terms[1] - (after - before)

    largest = max(moves, key=lambda move: abs(move.imbalance))
    low, high = sorted((largest.current_terms.likelihood, largest.proposed_terms.likelihood))
    # Beyond 40, the constant changes no double-precision sum of exponentials.
    low, high = low - 40, high + 40
    is_increasing = compute_residual(largest, high) > compute_residual(largest, low)
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (
            (low, middle) if (compute_residual(largest, middle) > 0) == is_increasing else (middle, high)
        )
    return (
        low
        if all(abs(compute_residual(move, low)) <= _FIT_TOLERANCE + 2 * move.error for move in moves)
        else None
    )


def _fit_affine_error(model: RecordModel, moves: Sequence[Move]) -> list[Explanation]:
    """Test whether the update evaluates the target, or one factor, at (x - shift) / scale instead of at x."""
    if not _has_enough_values(moves, 3) or not all(isinstance(x, float) for move in moves for x in move[:2]):
        return []
    moves = moves[:: len(moves) // _MAX_FITTED_MOVES + 1]
    values = np.array([move[:2] for move in moves])
    tolerances = _FIT_TOLERANCE + 2 * np.array([move.error for move in moves])
    subjects = {"The update's distribution": [0, 1], "The covariate model": [0], "The likelihood": [1]}
    for has_shift, (subject, indices) in product((False, True), subjects.items()):

        def compute_residuals(parameters: Array, indices: list[int] = indices) -> Array:
            transformed = (values - parameters[1:].sum() * values.std()) / np.exp(parameters[0])
            try:
                terms = np.array([[model.compute_terms(x) for x in pair] for pair in transformed.tolist()])
            except InvalidTarget:
                return np.full(len(moves), 1e6)
            changes = (terms[:, 1] - terms[:, 0] - [move.terms[:2] for move in moves])[:, indices].sum(axis=1)
            return np.asarray(
                np.nan_to_num(changes - [move.imbalance for move in moves], nan=1e6, posinf=1e6, neginf=1e6)
            )

        fit = optimize.least_squares(
            compute_residuals, np.zeros(1 + has_shift), xtol=1e-13, ftol=1e-13, gtol=1e-13, max_nfev=40
        )
        if np.all(np.abs(fit.fun) <= tolerances):
            scale, shift = exp(fit.x[0]), float(fit.x[1:].sum() * values.std())
            if abs(scale - 1) < 1e-4 and has_shift:
                return [Explanation("wrong-location", f"{subject} is shifted by {shift:.4g} in x.")]
            suffix = (
                f", and shifted by {shift:.4g}" if has_shift else ", as when a rate is passed for a scale"
            )
            return [
                Explanation("wrong-scale", f"{subject} is stretched by a factor of {scale:.4g} in x{suffix}.")
            ]
    return []


def _fit_partial_fault(moves: Sequence[Move]) -> list[Explanation]:
    """Test for a standard fault that affects only some moves, as one on a branch of the update does."""
    unbalanced = [move for move in moves if not is_balanced([move])]
    if not _has_enough_values(unbalanced, 1):
        return []
    example = f"such as {format_value(unbalanced[0].current)} to {format_value(unbalanced[0].proposed)}"
    return [
        Explanation(fault.cause, f"{fault.message} for some moves, {example}.")
        for fault in FAULTS
        if _fits_weights(build_weights([fault]), unbalanced)
    ]
