"""Collects what the program computes after its last imputation, which is where it pools."""

from typing import Any

import numpy as np

from auditor.tracer.runtime.events import Array
from auditor.tracer.runtime.tables import convert_to_floats, is_pandas

# A covariance matrix of 20 terms. Larger results are not pooled estimates.
_MAX_RESULT_SIZE = 400
_MAX_RESULT_COUNT = 50_000
_AVERAGING_OPERATIONS = frozenset({"mean", "nanmean", "fmean", "average", "sum", "fsum", "agg"})


class SummaryRecorder:
    def __init__(self) -> None:
        self.results: list[Array] = []
        self.square_roots: list[Array] = []
        # By site: matrices whose rows were averaged.
        self.averages: list[tuple[int, Array]] = []

    def clear(self) -> None:
        if self.results:
            self.results, self.square_roots, self.averages = [], [], []

    def observe_operation(self, site: int, name: str, operands: tuple[Any, ...], result: Any) -> None:
        if len(self.results) > _MAX_RESULT_COUNT:
            return
        if name == "fit" and hasattr(result, "bse"):
            name, result = "sqrt", result.bse
        size = getattr(result, "size", 1)
        values = _select_numbers(result) if isinstance(size, int) and size <= _MAX_RESULT_SIZE else None
        if values is None:
            return
        self.results.append(values.flatten())
        if name == "sqrt" or (name == "pow" and isinstance(operands[1], float) and operands[1] == 0.5):
            self.square_roots.append(self.results[-1])
        elif name in _AVERAGING_OPERATIONS and operands:
            self.averages += [(site, matrix) for matrix in _stack_averaged(operands[0], values, result)]


def _select_numbers(value: Any) -> Array | None:
    return convert_to_floats(value.select_dtypes("number") if is_pandas(value) and value.ndim == 2 else value)


def _stack_averaged(operand: Any, means: Array, result: Any) -> list[Array]:
    """Return the values that were averaged, with one column for each mean."""
    if hasattr(operand, "ngroups"):
        selected = [_select_numbers(operand.obj.iloc[rows]) for rows in operand.indices.values()]
        groups = [group.reshape(len(group), -1) for group in selected if group is not None]
        return [np.hstack(groups)] if groups and len({len(group) for group in groups}) == 1 else []
    if isinstance(operand, list | tuple):
        parts = [convert_to_floats(part) for part in operand]
        is_regular = (
            len({None if part is None else part.shape for part in parts}) == 1 and parts[0] is not None
        )
        values = np.array(parts) if is_regular else None
    else:
        values = _select_numbers(operand)
    if values is None or not values.ndim or not values.size:
        return []
    if not np.ndim(result):
        return [values.reshape(-1, 1).copy()]
    stacks = [
        np.moveaxis(values, axis, 0).reshape(length, -1).copy() for axis, length in enumerate(values.shape)
    ]
    return [stack for stack in stacks if stack.shape[1] == means.size]
