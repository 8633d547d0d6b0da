"""Builds the report of the pointwise method from the moves that it measured."""

from collections.abc import Iterator, Sequence
from math import isfinite

from auditor.verifier.causes import Move
from auditor.verifier.formatting import format_value
from auditor.verifier.model import Record
from auditor.verifier.result import Explanation, RecordReport, Row, Step

_MAX_ROWS = 12


def build_move_report(
    record: Record, moves: Sequence[Move], explanations: Sequence[Explanation], *, is_unbalanced: bool
) -> RecordReport:
    max_imbalance = max((abs(move.imbalance) for move in moves), default=None)
    summary = "No move could be compared with the target."
    if max_imbalance is not None:
        values = [value for move in moves for value in (move.current, move.proposed)]
        coverage = f"{len(moves)} pairs of values"
        if not isinstance(values[0], tuple):
            coverage += f" from {format_value(min(values))} to {format_value(max(values))}"
        if not isfinite(max_imbalance):
            summary = f"Of {coverage}, some are connected in one direction only."
        elif is_unbalanced:
            summary = f"The log ratio is off by up to {max_imbalance:.2g} over {coverage}."
        else:
            summary = f"The log ratio is correct, to within the tolerance and rounding, for {coverage}."
    return RecordReport(
        record,
        "fail" if explanations else "pass",
        "pointwise",
        summary,
        tuple(explanations),
        rows_hold="log ratio",
        log_ratio_error=max_imbalance,
    )


def select_table_moves(moves: Sequence[Move]) -> list[Move]:
    """Return evenly spaced moves, including the one with the largest imbalance."""
    largest = sorted(moves, key=lambda move: abs(move.imbalance) - move.error)[-1:]
    # The levels of a vector need not be comparable.
    is_ordered = not any(isinstance(move.current, tuple) for move in moves)
    selected = dict.fromkeys(
        [*(sorted(moves) if is_ordered else moves)[:: len(moves) // _MAX_ROWS + 1], *largest]
    )
    return sorted(selected) if is_ordered else list(selected)


def build_ratio_rows(moves: Sequence[Move]) -> Iterator[Row]:
    for move in select_table_moves(moves):
        actual = move.log_ratio if isfinite(move.hastings) else move.log_acceptance
        yield Row(Step(move.current, move.proposed), *move.terms[:2], sum(move.terms), actual)
