"""Builds traces from tidy tables, from arrays and from imputed cells."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd

from auditor.convergence import disclosure
from auditor.convergence.run import Column, FloatArray, Imputations, IntArray, Trace, require_bounded_values
from auditor.tables.errors import InputError, format_list

TIDY_COLUMNS = ("variable", "summary", "chain", "iteration", "value")
UNNAMED_SUMMARY = "value"
MAX_CHAIN_COUNT = 1000

_QUANTILES = {"5% quantile": 0.05, "median": 0.5, "95% quantile": 0.95}
# With fewer cells than this, quantiles only repeat single cells.
_MIN_CELLS_FOR_QUANTILES = 10
_MAX_TRACED_CATEGORIES = 20


def require_equal_sets(
    item_name: str, items_by_chain: Mapping[str, Set[Any]], variable: str | None = None
) -> None:
    """Raise `InputError`, naming the differences, unless all chains have the same iterations or summaries."""
    modal_items = Counter(frozenset(items) for items in items_by_chain.values()).most_common(1)[0][0]
    reference_chain = next(chain for chain, items in items_by_chain.items() if items == modal_items)
    for chain, items in items_by_chain.items():
        if items == modal_items:
            continue
        comparisons = [
            (reference_chain, chain, modal_items - items),
            (chain, reference_chain, items - modal_items),
        ]
        differences = [
            f"chain {owner} has {format_list(sorted(extra_items))}, which chain {other} lacks"
            for owner, other, extra_items in comparisons
            if extra_items
        ]
        subject = f" for '{variable}'" if variable else ""
        raise InputError(f"the chains do not have the same {item_name}{subject}: {'; '.join(differences)}")


def build_tidy_traces(frame: pd.DataFrame) -> list[Trace]:
    """Build traces from a frame of `TIDY_COLUMNS`, with text labels and integer iterations, none missing."""
    variable_codes, variables = pd.factorize(frame["variable"])
    summary_codes, summaries = pd.factorize(frame["summary"])
    chain_codes, chains = _encode_chains(frame["chain"])
    iterations, values = frame["iteration"].to_numpy(np.int64), frame["value"].to_numpy(float)
    order = np.argsort(variable_codes, kind="stable")
    summary_names = list(summaries)
    traces = []
    for name, rows in zip(
        variables, np.split(order, np.cumsum(np.bincount(variable_codes))[:-1]), strict=True
    ):
        # A complete variable has no values, and a single cell has no variance.
        has_values = np.bincount(summary_codes[rows], weights=~np.isnan(values[rows])) > 0
        valid_rows = rows[has_values[summary_codes[rows]]]
        if valid_rows.size:
            index = _TraceIndex(
                summary_names,
                summary_codes[valid_rows],
                chains,
                chain_codes[valid_rows],
                iterations[valid_rows],
            )
            traces.append(index.build_trace(name, values[valid_rows]))
    return traces


class _TraceIndex:
    """The summary, chain and iteration index of each value of one variable."""

    def __init__(
        self,
        summaries: list[str],
        summary_codes: IntArray,
        chains: tuple[str, ...],
        chain_codes: IntArray,
        iterations: IntArray,
    ) -> None:
        used_codes, self._summary_indices = np.unique(summary_codes, return_inverse=True)
        self._summaries = tuple(summaries[code] for code in used_codes)
        self._chains, self._chain_indices = chains, chain_codes
        self._iterations, self._iteration_indices = np.unique(iterations, return_inverse=True)

    def build_trace(self, variable: str, values: FloatArray) -> Trace:
        shape = (len(self._summaries), len(self._chains), len(self._iterations))
        flat_indices = np.ravel_multi_index(
            (self._summary_indices, self._chain_indices, self._iteration_indices), shape
        )
        order = np.argsort(flat_indices)
        if (is_duplicate := np.diff(flat_indices[order]) == 0).any():
            raise InputError(
                f"'{variable}' has two values for {self._describe_row(order[is_duplicate.argmax()])}. "
                "Give one run at a "
                "time, and tell summaries apart with a summary column"
            )
        if len(values) != np.prod(shape):
            self._reject_incomplete_grid(variable)
        if (is_missing := np.isnan(values)).any():
            raise InputError(f"'{variable}' has no value for {self._describe_row(is_missing.argmax())}")
        require_bounded_values(variable, values)
        return Trace(variable, self._summaries, self._chains, self._iterations, values[order].reshape(shape))

    def _describe_row(self, row: np.intp) -> str:
        summary = self._summaries[self._summary_indices[row]]
        prefix = "" if summary == UNNAMED_SUMMARY else f"the {summary} of "
        chain, iteration = (
            self._chains[self._chain_indices[row]],
            self._iterations[self._iteration_indices[row]],
        )
        return f"{prefix}chain {chain} at iteration {iteration}"

    def _reject_incomplete_grid(self, variable: str) -> None:
        chain_masks = {chain: self._chain_indices == code for code, chain in enumerate(self._chains)}
        if empty_chains := [chain for chain, mask in chain_masks.items() if not mask.any()]:
            raise InputError(
                f"the chains do not match: '{variable}' has no values in chain {format_list(empty_chains)}"
            )
        summary = np.array(self._summaries)[self._summary_indices]
        iteration = self._iterations[self._iteration_indices]
        require_equal_sets(
            "summary", {chain: set(summary[mask].tolist()) for chain, mask in chain_masks.items()}, variable
        )
        for name in self._summaries:
            by_chain = {
                chain: set(iteration[mask & (summary == name)].tolist())
                for chain, mask in chain_masks.items()
            }
            require_equal_sets("iterations", by_chain, variable)
        counts = (f"{name} has {len(set(iteration[summary == name]))}" for name in self._summaries)
        raise InputError(
            f"the summaries of '{variable}' do not have the same iterations: {format_list(counts)}"
        )


def _encode_chains(labels: pd.Series) -> tuple[IntArray, tuple[str, ...]]:
    """Return the chain index of each row, and the chain labels in natural order, with 2 before 10."""
    codes, distinct_labels = pd.factorize(labels)
    require_chain_limit(len(distinct_labels))
    chains = tuple(sorted(distinct_labels, key=lambda chain: (len(chain), chain)))
    return np.array([chains.index(chain) for chain in distinct_labels], dtype=np.int64)[codes], chains


def require_chain_limit(chain_count: int) -> None:
    if chain_count > MAX_CHAIN_COUNT:
        raise InputError(f"there are {chain_count} chains, and the limit is {MAX_CHAIN_COUNT}")


def build_array_traces(arrays: Mapping[Any, Any]) -> list[Trace]:
    """Build one trace from each chain × iteration array."""
    traces = []
    for name, array in arrays.items():
        try:
            values = np.array(array, dtype=float, ndmin=2, order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"'{name}' needs numbers, and the same iterations in every chain") from error
        if values.ndim != 2 or not values.size or np.isnan(values).any():
            raise InputError(f"'{name}' must be a chain × iteration array of numbers, with none missing")
        require_bounded_values(name, values)
        require_chain_limit(len(values))
        chains = tuple(str(chain + 1) for chain in range(len(values)))
        iterations = np.arange(1, values.shape[1] + 1)
        traces.append(Trace(str(name), (UNNAMED_SUMMARY,), chains, iterations, values[np.newaxis]))
    return traces


def summarise_imputations(imputations: Imputations) -> list[Trace]:
    """Return the trace of each imputed column, or nothing if only the final iteration is known."""
    if imputations.iterations is None:
        return []
    traces = []
    for column in imputations.imputed_columns:
        names, values = zip(*_compute_summaries(column), strict=True)
        traces.append(Trace(column.name, names, imputations.chains, imputations.iterations, np.stack(values)))
    return traces


def _compute_summaries(column: Column) -> Iterator[tuple[str, FloatArray]]:
    values = column.imputed
    if column.levels is not None:
        counts = np.bincount(values.astype(int).ravel())
        frequent_codes = np.argsort(-counts, kind="stable")[
            : min(np.count_nonzero(counts), _MAX_TRACED_CATEGORIES)
        ]
        # With two categories, one proportion determines the other.
        for code in np.sort(frequent_codes)[len(frequent_codes) == 2 :].tolist():
            yield f"share of {column.format_value(code)}", (values == code).mean(axis=2)
        return
    if column.is_numeric_identifier and values.shape[2] < disclosure.MIN_RECORD_COUNT:
        # The mean of one or two cells would disclose them. No verdict depends on the origin or the unit.
        yield "standardised mean", (values.mean(axis=2) - values.mean()) / (values.std() or 1)
        return
    yield "mean", values.mean(axis=2)
    if values.shape[2] == 1 or np.isin(values, (values.min(), values.max())).all():
        return
    yield "sd", values.std(axis=2, ddof=1)
    if values.shape[2] >= _MIN_CELLS_FOR_QUANTILES:
        yield from zip(_QUANTILES, np.quantile(values, list(_QUANTILES.values()), axis=2), strict=True)


def build_tidy_frame(traces: Sequence[Trace]) -> pd.DataFrame:
    parts = []
    for trace in traces:
        axes: list[Any] = [[trace.variable], trace.summaries, trace.chains, trace.iterations]
        index = pd.MultiIndex.from_product(axes, names=TIDY_COLUMNS[:-1])
        parts.append(index.to_frame(index=False).assign(value=trace.values.ravel()))
    return pd.concat(parts, ignore_index=True)
