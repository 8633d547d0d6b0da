"""Groups the reductions of a baseline into fits, each with a design and a response."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from auditor.tracer.runtime.dataset import Dataset
from auditor.tracer.runtime.events import Array, Event, Reduction, Write
from auditor.tracer.runtime.scales import Scale, fit_parametric_scale, fit_scale


@dataclass(eq=False)
class Fit:
    events: list[Reduction]
    # The design is operand `design_index` of the first event.
    design_index: int
    rows: Array
    # The responses that equal a data column on some scale, by column.
    responses: dict[int, tuple[Array, Scale]] = field(default_factory=dict)
    # The data columns on which each column of the design depends, and on which the response does.
    design_sources: list[set[int]] = field(default_factory=list)
    response_sources: set[int] = field(default_factory=set)
    # The response is known only from a wide operand, which may hold clusters as well as risk sets.
    is_response_doubtful: bool = False
    # The design columns that depend on other rows than their own.
    nonlocal_columns: set[int] = field(default_factory=set)

    @property
    def anchor(self) -> Reduction:
        return self.events[0]

    @property
    def design(self) -> Array:
        return self.anchor.operands[self.design_index]

    @property
    def sources(self) -> set[int]:
        return set().union(*self.design_sources)

    @cached_property
    def basis(self) -> Array:
        """An orthonormal basis of the design with an intercept."""
        return compute_basis(self.design)


def compute_basis(design: Array) -> Array:
    centred = design - design.mean(axis=0)
    spreads = centred.std(axis=0)
    is_varying = spreads > 1e-12 * (1 + np.abs(design).max(axis=0))
    matrix = np.column_stack([np.ones(len(design)), centred[:, is_varying] / spreads[is_varying]])
    vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
    return vectors[:, values > 1e-9 * values[0]]


def compute_residuals(basis: Array, values: Array) -> Array:
    return np.asarray(values - basis @ (basis.T @ values))


class ColumnMatcher:
    """Finds the data column that a vector holds, on some scale."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._matrix = dataset.build_matrix()
        self._cache: dict[tuple[bytes, bytes], tuple[int, Scale] | None] = {}

    def match_vector(self, values: Array, rows: Array) -> tuple[int, Scale] | None:
        is_complete = self._dataset.is_complete_row[rows]
        if is_complete.sum() > 4:
            values, rows = values[is_complete], rows[is_complete]
        key = values.tobytes(), rows.tobytes()
        if key not in self._cache:
            self._cache[key] = self._search_columns(values, rows)
        return self._cache[key]

    def _search_columns(self, values: Array, rows: Array) -> tuple[int, Scale] | None:
        order = np.argsort(values)
        changes = np.diff(self._matrix[rows[order]], axis=0)
        # A transformation is monotone, and a recoding changes value only between levels.
        is_monotone = ~(changes > 0).any(axis=0) | ~(changes < 0).any(axis=0)
        is_grouped = (changes != 0).sum(axis=0) == (np.diff(values[order]) != 0).sum()
        for index in np.flatnonzero(is_monotone | (is_grouped & (values % 1 == 0).all())).tolist():
            source = self._matrix[rows, index]
            if scale := fit_scale(source, values) or fit_parametric_scale(source, values):
                return index, scale
        return None

    def select_rows(self, event: Reduction, matrix: Array) -> Array | None:
        """Return the map from the rows of `matrix` to data rows under which it best resembles the data."""
        maps = list({rows.tobytes(): rows for rows in event.row_maps}.values())
        if len(maps) < 2:
            return maps[0] if maps else None
        vectors = [*matrix.T[:8], *(operand[:, 0] for operand in event.operands)]
        return max(
            maps, key=lambda rows: sum(self.match_vector(vector, rows) is not None for vector in vectors)
        )


def assemble_fits(events: list[Event], matcher: ColumnMatcher) -> list[Fit]:
    fits: list[Fit] = []
    current: Fit | None = None
    for event in events:
        if isinstance(event, Write):
            current = None
        if not isinstance(event, Reduction):
            continue
        is_explicit = event.response_index is not None
        is_continued = current and any(operand is current.design for operand in event.operands)
        index = None if is_continued and not is_explicit else _find_design(event, matcher)
        if index is not None and (rows := matcher.select_rows(event, event.operands[index])) is not None:
            current = Fit([event], index, rows)
            fits.append(current)
        elif current:
            current.events.append(event)
    fits = [
        fit
        for fit in fits
        if _is_estimation(fit) and np.isfinite(fit.design).all() | fit.anchor.is_library_imputer
    ]
    for fit in fits:
        _match_responses(fit, matcher)
    return fits


def _find_design(event: Reduction, matcher: ColumnMatcher) -> int | None:
    if event.design_index is not None:
        return event.design_index
    if event.name != "matmul":
        return None
    for index, operand in enumerate(event.operands):
        # A matrix of risk sets or of clusters is nearly as wide as it is long.
        if 4 * operand.shape[1] < len(operand) and (operand == 1).all(axis=0).any():
            return index
    is_gram = len(event.operands) == 2 and event.operands[0] is event.operands[1]
    # The cross-product of residuals holds no column of the data.
    vectors = event.operands[0].T if is_gram and event.operands[0].shape[1] > 1 else ()
    return (
        0
        if any(matcher.match_vector(vector, rows) for vector in vectors for rows in event.row_maps)
        else None
    )


def _is_estimation(fit: Fit) -> bool:
    """Return whether anything is reduced over the rows of `fit`, which would otherwise be a prediction."""
    names = ("matmul", "sum", "fit", "einsum", "norm")
    return fit.anchor.is_reducing or any(event.is_reducing and event.name in names for event in fit.events)


def _match_responses(fit: Fit, matcher: ColumnMatcher) -> None:
    matches = [matcher.match_vector(vector, fit.rows) for vector in fit.design.T]
    fit.design_sources = [{match[0]} if match else set() for match in matches]
    for event in fit.events:
        is_product = event.name == "matmul" and len(event.operands) == 2
        if not (is_product or event.response_index is not None):
            continue
        for operand in event.operands[event.response_index or 0 :]:
            if operand is fit.design or len(operand) != len(fit.rows):
                continue
            found = list(
                itertools.takewhile(bool, (matcher.match_vector(vector, fit.rows) for vector in operand.T))
            )
            if len(found) == operand.shape[1] and all(
                match and (event.response_index or {match[0]} not in fit.design_sources) for match in found
            ):
                fit.responses = {
                    match[0]: (vector, match[1])
                    for match, vector in zip(found, operand.T, strict=True)
                    if match
                }
                fit.response_sources = set(fit.responses)
                return
