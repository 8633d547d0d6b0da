"""Checks that traces and completed data from different files belong to one run."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from auditor.convergence import rounding
from auditor.convergence.run import FloatArray, Imputations, Trace
from auditor.tables.errors import InputError, format_list

# Each maps chain × cell values to the candidate summaries, with a divisor of n or of n − 1.
_SUMMARY_FUNCTIONS: dict[str, Callable[[FloatArray], list[FloatArray]]] = {
    "mean": lambda cells: [cells.mean(axis=1)],
    "var": lambda cells: [cells.var(axis=1, ddof=ddof) for ddof in (0, 1)],
    "sd": lambda cells: [cells.std(axis=1, ddof=ddof) for ddof in (0, 1)],
}


def are_imputations_equal(first: Imputations, second: Imputations) -> bool:
    return list(first.columns) == list(second.columns) and all(
        np.array_equal(first_column.imputed, second_column.imputed)
        for first_column, second_column in zip(first.columns.values(), second.columns.values(), strict=True)
    )


def identify_summary(traces: Sequence[Trace], imputations: Imputations) -> str | None:
    """Return the summary of the imputed cells that equals the traces' last values, or None if several do."""
    pairs = list(_pair_with_final_cells(traces, imputations))
    matches = [
        summary
        for summary in _SUMMARY_FUNCTIONS
        if all(_matches_final_summary(trace.values[0], summary, cells) for trace, cells in pairs)
    ]
    if not matches:
        raise _create_mismatch_error("the last iteration is no mean, variance or sd of the completed data")
    return matches[0] if len(matches) == 1 else None


def require_same_run(traces: Sequence[Trace], imputations: Imputations) -> None:
    imputed_names = [column.name for column in imputations.imputed_columns]
    traced_names = [trace.variable for trace in traces]
    if traced_names and not set(traced_names) & set(imputed_names):
        raise _create_mismatch_error(
            f"the traces are of {format_list(traced_names)}, "
            f"but the data impute {format_list(imputed_names) or 'nothing'}"
        )
    for trace, cells in _pair_with_final_cells(traces, imputations):
        for summary, values in zip(trace.summaries, trace.values, strict=True):
            if summary in _SUMMARY_FUNCTIONS and not _matches_final_summary(values, summary, cells):
                raise _create_mismatch_error(
                    f"the {summary} of '{trace.variable}' at iteration {trace.iterations[-1]} "
                    "is not that of its imputed cells"
                )


def _pair_with_final_cells(
    traces: Sequence[Trace], imputations: Imputations
) -> Iterator[tuple[Trace, FloatArray]]:
    """Yield each numeric trace with its final cells. R's codes for categories are unknown."""
    for trace in traces:
        if len(trace.chains) != len(imputations.chains):
            raise _create_mismatch_error(
                f"'{trace.variable}' has {len(trace.chains)} chains, "
                f"but there are {len(imputations.chains)} completed data sets"
            )
        column = imputations.columns.get(trace.variable)
        if column and column.rows.size > 1 and not column.is_categorical:
            yield trace, column.imputed[:, -1]


def _matches_final_summary(values: FloatArray, summary: str, cells: FloatArray) -> bool:
    # Either file may be rounded: allow the trace's resolution, and 1% of the cells' spread.
    tolerance = rounding.infer_resolution(values) + 0.01 * cells.std() ** (2 if summary == "var" else 1)
    # Sorted, because the files may label the chains differently.
    return any(
        np.allclose(np.sort(values[:, -1]), np.sort(expected), rtol=1e-5, atol=tolerance)
        for expected in _SUMMARY_FUNCTIONS[summary](cells)
    )


def _create_mismatch_error(detail: str) -> InputError:
    return InputError(f"the traces and the completed data are not from one run: {detail}")
