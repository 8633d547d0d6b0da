"""Judges a deterministic imputer, which has converged when its changes between iterations vanish."""

import math
from dataclasses import replace

import numpy as np

from auditor.convergence import repetition_tests
from auditor.convergence.evidence import ConvergenceTest, Evidence, Verdict
from auditor.convergence.run import Column, FloatArray, Imputations, IntArray
from auditor.convergence.verdicts import FAMILY_ALPHA, Judgement, judge_faults

# The distance from the fixed point that counts as converged: in standard deviations of the observed values
# for a number, and as a proportion of the cells for a category. It is far below the sampling error of a cell.
_TOLERANCE = 0.01
# Changes below this are floating-point or solver error, and have no trend.
_NEGLIGIBLE_CHANGE = 1e-6
# Changes can grow while the starting values are replaced, so fewer changes than this never give a fault.
_MIN_CHANGE_COUNT = 6
# Above this ratio of consecutive changes, halving them would take more than 700 iterations.
_MAX_CONTRACTION_RATE = 0.999
_CONTRACTION = ConvergenceTest("contraction", 1)


def judge_variables(imputations: Imputations, *, check_duplicates: bool) -> dict[str, Judgement]:
    """Judge each imputed column. With `check_duplicates`, chains that end on equal values are a fault."""
    assert imputations.iterations is not None
    columns = imputations.imputed_columns
    judgements = {column.name: _judge_column(column, imputations.iterations) for column in columns}
    if check_duplicates:
        for name, evidence in repetition_tests.find_duplicate_imputations(columns, imputations.chains):
            judgements[name] = judge_faults([evidence], FAMILY_ALPHA / len(columns)) or judgements[name]
    return judgements


def _judge_column(column: Column, iterations: IntArray) -> Judgement:
    changes = _measure_changes(column)
    undecided = Judgement(Verdict.TOO_SHORT, "Too few iterations show whether its changes shrink.")
    if not changes.size:
        return undecided
    # The last half of the changes, and at least two.
    recent = changes[max(min(len(changes) // 2, len(changes) - 2), 0) :]
    rate = _estimate_contraction_rate(recent)
    # Changes that shrink geometrically sum to at most change / (1 − rate).
    distances = changes / (1 - rate) if rate < _MAX_CONTRACTION_RATE else np.full(len(changes), np.inf)
    is_converged = (distances <= _TOLERANCE) | (changes <= _NEGLIGIBLE_CHANGE)
    unit = "of its cells" if column.levels else "standard deviations"
    last_change = f"the last is {changes[-1]:.2g} {unit}"
    if is_converged[-1]:
        start = int(iterations[np.flatnonzero(np.append(True, ~is_converged))[-1]])
        reason = f"Settled from iteration {start}: its changes shrink, and {last_change}."
        return Judgement(Verdict.SETTLED, reason, settled_from=start)
    if rate < _MAX_CONTRACTION_RATE:
        step_count = math.log(_TOLERANCE / distances[-1]) / math.log(rate)
        remaining_count = math.ceil(step_count * (iterations[-1] - iterations[-2]))
        reason = f"Its changes shrink, but {last_change}: about {remaining_count} more iterations are needed."
        return Judgement(Verdict.TOO_SHORT, reason, is_borderline=True)
    if len(changes) < _MIN_CHANGE_COUNT:
        return replace(undecided, is_borderline=True)
    if recent.max() <= _TOLERANCE:
        reason = f"Its changes are small but do not shrink: {last_change}."
        return Judgement(Verdict.TOO_SHORT, reason, is_borderline=True)
    message = f"has changes between iterations that do not shrink: {last_change}"
    evidence = Evidence(_CONTRACTION, Verdict.DRIFTING, None, 0, message)
    return Judgement(Verdict.DRIFTING, evidence.sentence, faults=(evidence,))


def _measure_changes(column: Column) -> FloatArray:
    """Return the largest change between each pair of consecutive iterations, in the units of `_TOLERANCE`."""
    steps = np.abs(np.diff(column.imputed, axis=1))
    if column.levels is not None:
        return np.asarray((steps > 0).mean(axis=2).max(axis=0))
    scale = column.observed.std() if column.observed.size else 0
    return np.asarray(steps.max(axis=(0, 2)) / (scale or np.abs(column.imputed).max() or 1))


def _estimate_contraction_rate(changes: FloatArray) -> float:
    """Return the geometric mean ratio of consecutive `changes`, or 1 if they only fluctuate."""
    if len(changes) < 2 or not changes[0]:
        return 1
    # Irregular changes shrink only if the last is well below the earlier ones, and not by chance.
    if not (np.diff(changes) < 0).all() and changes[-1] > changes[0] / 2:
        return 1
    return float((changes[-1] / changes[0]) ** (1 / (len(changes) - 1)))
