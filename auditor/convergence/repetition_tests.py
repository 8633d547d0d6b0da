"""Tests for repeated values: constant chains and duplicate chains.

Discrete summaries repeat by chance, so each test first estimates the variable's rate of ties.
"""

from collections.abc import Iterator, Sequence
from math import comb, exp, lgamma

import numpy as np

from auditor.convergence.evidence import CONSTANT_CHAIN, DUPLICATE_CHAINS, Evidence, Verdict
from auditor.convergence.run import BoolArray, Column, FloatArray, IntArray, Trace
from auditor.tables.errors import format_list
from auditor.tables.table import MAX_CODE_COUNT

# Chains with one seed and different starting values converge to each other without becoming equal, so values
# within this fraction of a mean step count as duplicates.
_DUPLICATE_STEP_FRACTION = 0.01
MIN_REPEAT_COUNT = 3
# Chains are stuck if they change in less than this fraction of their iterations, and fewer times than this.
# Metropolis-Hastings samplers are usually tuned to accept 20% to 50% of their proposals.
_MIN_MOVE_RATE, _MIN_MOVE_COUNT = 0.05, 20
# An upper bound on the probability that two proper imputations agree in a cell: 1/3 for matching with 3
# donors.
_CELL_MATCH_PROBABILITY = 0.35


def find_repetitions(trace: Trace) -> Iterator[Evidence]:
    """Yield the evidence of constant or duplicate chains in a trace that changes at least once."""
    steps = np.abs(np.diff(trace.values, axis=2))
    is_unchanged = (steps == 0).all(axis=0)
    if is_unchanged[:, -1].any():
        yield from _check_constant_tails(trace, is_unchanged)
    if len(trace.chains) > 1:
        yield from _check_move_rate(trace, is_unchanged)
        tolerance = _DUPLICATE_STEP_FRACTION * steps[..., steps.shape[2] // 2 :].mean(axis=(1, 2))
        yield from _check_duplicate_chains(trace, tolerance[:, np.newaxis], is_unchanged)


def is_constant(trace: Trace) -> bool:
    return bool((trace.values == trace.values[..., :1]).all())


def check_constant_trace(trace: Trace, *, other_traces_vary: bool) -> Iterator[Evidence]:
    """Yield the evidence from a constant trace. One category imputed in every iteration is not a fault."""
    initial_values = trace.values[..., 0]
    chains_agree = bool((initial_values == initial_values[:, :1]).all())
    could_be_category = chains_agree and np.isin(initial_values, np.arange(MAX_CODE_COUNT + 1)).all()
    if len(trace.iterations) > MIN_REPEAT_COUNT and not (could_be_category and other_traces_vary):
        suffix = ", and is the same in every chain" if chains_agree and len(trace.chains) > 1 else ""
        yield Evidence(
            CONSTANT_CHAIN,
            Verdict.STUCK,
            None,
            0,
            f"never changes in {len(trace.iterations)} iterations{suffix}",
        )


def _check_constant_tails(trace: Trace, is_unchanged: BoolArray) -> Iterator[Evidence]:
    tail_lengths = _count_trailing_true(is_unchanged)
    final_values = trace.values[..., -1]
    visits_final_value = (
        (trace.values[:, np.newaxis] == final_values[..., np.newaxis, np.newaxis]).all(axis=0).any(axis=2)
    )
    # A constant tail at a value that other chains also take is consistent with a discrete summary.
    unexplained_lengths = np.where(visits_final_value.sum(axis=1) > 1, 0, tail_lengths)
    chain = int(np.lexsort((tail_lengths, unexplained_lengths))[-1])
    if tail_lengths[chain] < MIN_REPEAT_COUNT:
        return
    excluded_tie_count = int(unexplained_lengths.sum() - unexplained_lengths[chain] + tail_lengths[chain])
    # A shared value has an above-average probability of ties, so its run length is halved.
    run_length = unexplained_lengths[chain] or tail_lengths[chain] // 2
    p_value = _compute_tie_run_probability(
        run_length, int(is_unchanged.sum()) - excluded_tie_count, is_unchanged.size - excluded_tie_count
    )
    chain_names = _format_chain_names(trace.chains, np.flatnonzero(tail_lengths == tail_lengths[chain]))
    message = f"has not changed in {chain_names} since iteration {trace.iterations[-1 - tail_lengths[chain]]}"
    yield Evidence(CONSTANT_CHAIN, Verdict.STUCK, None, min(p_value * len(trace.chains), 1), message)


def _check_move_rate(trace: Trace, is_unchanged: BoolArray) -> Iterator[Evidence]:
    """Detect long constant runs at values unique to each chain, as when most proposals are rejected."""
    move_rate = 1 - is_unchanged.mean()
    if move_rate > _MIN_MOVE_RATE or not 0 < move_rate * is_unchanged.shape[1] < _MIN_MOVE_COUNT:
        return
    visited = np.concatenate([np.unique(chain) for chain in trace.values[0, :, is_unchanged.shape[1] // 2 :]])
    if len(np.unique(visited)) == len(visited) > len(trace.chains):
        yield Evidence(
            CONSTANT_CHAIN, Verdict.STUCK, None, 0, f"changes in only {move_rate:.1%} of its iterations"
        )


def _check_duplicate_chains(
    trace: Trace, tolerance: FloatArray, is_unchanged: BoolArray
) -> Iterator[Evidence]:
    final_values = trace.values[..., -1]
    ends_equal = (
        np.abs(final_values[:, :, np.newaxis] - final_values[:, np.newaxis]) <= tolerance[..., np.newaxis]
    ).all(axis=0)
    first, second = np.nonzero(np.triu(ends_equal, k=1))
    if not first.size:
        return
    differences = np.abs(trace.values[:, first] - trace.values[:, second])
    match_lengths = _count_trailing_true(np.asarray((differences <= tolerance[..., np.newaxis]).all(axis=0)))
    length = int(match_lengths.max())
    if length < MIN_REPEAT_COUNT:
        return
    pair = match_lengths.argmax()
    # Two constant chains match trivially, so only iterations with a change count.
    move_count = 1 + int(np.sum(~is_unchanged[first[pair], 1 - length :]))
    p_value = _compute_tie_run_probability(move_count, int(is_unchanged.sum()), is_unchanged.size) * comb(
        len(trace.chains), 2
    )
    is_duplicate_pair = match_lengths >= max(length / 2, MIN_REPEAT_COUNT)
    chain_names = _format_chain_names(
        trace.chains, np.union1d(first[is_duplicate_pair], second[is_duplicate_pair])
    )
    message = f"takes the same values in {chain_names} from iteration {trace.iterations[-length]} on"
    yield Evidence(DUPLICATE_CHAINS, Verdict.IDENTICAL, None, min(p_value, 1), message)


def find_duplicate_imputations(
    columns: Sequence[Column], chains: tuple[str, ...]
) -> Iterator[tuple[str, Evidence]]:
    """Yield the variables whose final imputations are equal in every cell in two or more chains."""
    final_values_by_name = {column.name: column.imputed[:, -1] for column in columns}
    representatives_by_name = {
        name: _find_first_equal_rows(final_values) for name, final_values in final_values_by_name.items()
    }
    all_chains_equal = not any(representatives.any() for representatives in representatives_by_name.values())
    for column in columns:
        final_values, representatives = (
            final_values_by_name[column.name],
            representatives_by_name[column.name],
        )
        original = int(np.bincount(representatives).argmax())
        duplicates = np.flatnonzero(representatives == original)
        if len(duplicates) < 2:
            continue
        counts = np.unique(final_values[original], return_counts=True)[1]
        # Cells at the modal value often agree by chance, and are not counted.
        informative_count = float(counts.sum() - counts.max())
        if len(duplicates) < len(chains):
            informative_count = min(
                informative_count,
                (final_values[representatives != original] != final_values[original]).sum(axis=1).min(),
            )
        elif not all_chains_equal:
            # A well-predicted category may rightly come out the same in every chain.
            informative_count = 0 if column.levels or len(counts) <= MAX_CODE_COUNT else len(counts)
        elif column.levels is None and len(np.unique(column.observed)) > MAX_CODE_COUNT:
            # A single value in every cell of a continuous variable, as in mean imputation.
            informative_count = max(
                informative_count,
                final_values.shape[1] if final_values[original, 0] not in column.observed else 0,
            )
        p_value = _CELL_MATCH_PROBABILITY ** (informative_count * (len(duplicates) - 1)) * comb(
            len(chains), len(duplicates)
        )
        chain_names = _format_chain_names(chains, duplicates)
        message = f"has the same {final_values.shape[1]} imputed values in {chain_names}"
        yield column.name, Evidence(DUPLICATE_CHAINS, Verdict.IDENTICAL, None, min(p_value, 1), message)


def _find_first_equal_rows(rows: FloatArray) -> IntArray:
    first_indices: dict[bytes, int] = {}
    return np.array([first_indices.setdefault(row.tobytes(), index) for index, row in enumerate(rows)])


def _count_trailing_true(mask: BoolArray) -> IntArray:
    """Return the length of the run of true values that ends each row of `mask`."""
    return np.asarray(np.logical_and.accumulate(mask[:, ::-1], axis=1).sum(axis=1))


def _compute_tie_run_probability(run_length: int, tie_count: int, trial_count: int) -> float:
    """Return the posterior predictive probability of `run_length` consecutive ties.

    The Beta(0.1, 1) prior on the tie rate has most of its mass near 0, as suits a continuous series.
    """
    posterior_ties, posterior_trials = tie_count + 0.1, trial_count + 1.1
    return exp(
        lgamma(posterior_ties + run_length)
        - lgamma(posterior_ties)
        + lgamma(posterior_trials)
        - lgamma(posterior_trials + run_length)
    )


def _format_chain_names(chains: tuple[str, ...], indices: IntArray) -> str:
    return f"chain{'s' if len(indices) > 1 else ''} {format_list(chains[index] for index in indices)}"
