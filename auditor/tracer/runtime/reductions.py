"""Records the operations that fit a model to the data's rows, and pins their results."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from auditor.tracer.runtime.events import MAX_STORED_ROWS, Array, Coefficients, EventLog, Reduction
from auditor.tracer.runtime.rows import RowTracker
from auditor.tracer.runtime.tables import convert_to_floats, is_pandas

PRODUCTS = frozenset({"matmul", "dot"})
# The first argument of these is a design, and the second, if any, its response.
_REGRESSIONS = frozenset({"lstsq", "polyfit", "linregress", "linear_regression", "qr", "pinv", "svd"})
_SUMMARIES = frozenset(
    """
    sum fsum mean fmean average var std variance stdev pvariance pstdev median quantile percentile min
    max cov corrcoef corr norm bincount einsum tensordot inner vdot allclose agg sumprod cumsum
    """.split()  # noqa: SIM905
)
REDUCTIONS = _REGRESSIONS | _SUMMARIES | {f"nan{name}" for name in _SUMMARIES}
# Longer vectors are not recorded as possible coefficients.
_MAX_COEFFICIENT_COUNT = 100


class ReductionRecorder:
    def __init__(self, log: EventLog, rows: RowTracker) -> None:
        self._log, self._rows = log, rows
        # Equal operands are one object, so that a design can be recognised by identity.
        self._operands: dict[tuple[tuple[int, ...], int], Array] = {}

    def _store_operand(self, values: Array, length: int) -> Array | None:
        if length not in values.shape or values.ndim > 2:
            return None
        matrix = (values if len(values) == length else values.T).reshape(length, -1)
        if matrix.shape[1] >= length:
            return None
        self._log.work += matrix.size // 200
        matrix = np.array(matrix[:MAX_STORED_ROWS], order="C")
        return self._operands.setdefault((matrix.shape, hash(matrix.tobytes())), matrix)

    def add_reduction(
        self, site: int, name: str, length: int, operands: list[Array], **fields: Any
    ) -> Reduction | None:
        """Record an operation, and return the baseline's event if this one is pinned to it."""
        stored = [
            matrix for values in operands if (matrix := self._store_operand(values, length)) is not None
        ]
        if len(stored) < len(operands):
            fields |= {"design_index": None, "response_index": None}
        self._rows.forget_short_selections(min((matrix.shape[1] for matrix in stored), default=0))
        row_maps = fields.pop("row_maps", None) or self._rows.get_row_maps(length)
        event = Reduction(
            name=name,
            row_count=length,
            operands=stored,
            row_maps=[rows[:MAX_STORED_ROWS] for rows in row_maps],
            **fields,
        )
        key = self._log.create_key("reduction", site)
        recorded = self._log.get_recorded(self._log.add_event(event, key, site).key, Reduction)
        return recorded if recorded and not self._log.intervention.is_unpinned(recorded) else None

    def observe_product(self, site: int, left: Any, right: Any, result: Any) -> Any:
        first, second = convert_to_floats(left), convert_to_floats(right)
        if first is None or second is None or not (0 < first.ndim <= 2 and 0 < second.ndim <= 2):
            return result
        if self._is_reducible(len(second)):
            return self._pin_result(site, "matmul", len(second), [first.T, second], result)
        if first.ndim == 2 and self._is_reducible(len(first)):
            is_prediction = second.ndim == 1 or second.shape[0] != second.shape[1]
            self.add_reduction(
                site,
                "matmul",
                len(first),
                [first],
                is_reducing=False,
                design_index=0 if is_prediction else None,
            )
        elif second.ndim == 2 and self._is_reducible(second.shape[1]):
            self.add_reduction(site, "matmul", second.shape[1], [second.T], is_reducing=False)
        return result

    def _is_reducible(self, length: int) -> bool:
        return self._rows.current_row is None and self._rows.is_fit_length(length)

    def observe_call(self, site: int, name: str, arguments: tuple[Any, ...], result: Any) -> Any:
        values = [
            convert_to_floats(getattr(item, "obj", item)) for item in arguments if not isinstance(item, str)
        ]
        arrays = [item for item in values if item is not None and item.ndim]
        length = next((size for item in arrays[:2] for size in item.shape if self._is_reducible(size)), None)
        if length is None:
            return result
        operands = [item for item in arrays if length in item.shape]
        if name in _REGRESSIONS:
            response_index = 1 if len(operands) > 1 else None
            return self._pin_result(
                site, name, length, operands, result, design_index=0, response_index=response_index
            )
        is_running_sum = name == "cumsum" and np.ndim(result) == 1
        if length in getattr(result, "shape", ()) and not is_running_sum:
            return result
        return self._pin_result(site, name, length, operands, result)

    def _pin_result(
        self, site: int, name: str, length: int, operands: list[Array], result: Any, **fields: Any
    ) -> Any:
        saved = None if self._log.baseline else copy.deepcopy(self._drop_row_parts(name, length, result))
        recorded = self.add_reduction(site, name, length, operands, result=saved, **fields)
        return self._merge_results(recorded.result, result) if recorded else result

    def _drop_row_parts(self, name: str, length: int, result: Any) -> Any:
        """Replace the parts of `result` that belong to single rows by None, so that they are not pinned."""
        if isinstance(result, tuple) and name in ("qr", "svd", "lstsq"):
            return tuple(self._drop_row_parts(name, length, part) for part in result)
        shape: tuple[int, ...] = getattr(result, "shape", ())
        is_row_level = name in _REGRESSIONS and length in shape
        is_imputed = name in PRODUCTS and len(shape) == 1 and shape[0] in self._rows.missing_counts
        return None if is_row_level or is_imputed else result

    def _merge_results(self, recorded: Any, result: Any) -> Any:
        if type(recorded) is tuple and isinstance(result, tuple):
            return tuple.__new__(type(result), map(self._merge_results, recorded, result, strict=True))
        is_compatible = recorded is not None and getattr(recorded, "shape", ()) == getattr(
            result, "shape", ()
        )
        return copy.deepcopy(recorded) if is_compatible else result

    def observe_coefficients(self, site: int, result: Any) -> Any:
        """Record a short vector, and add the intervention's offset to it."""
        size = result.size
        if (
            not 1 < size <= _MAX_COEFFICIENT_COUNT
            or size not in result.shape
            or self._rows.is_row_count(size)
        ):
            return result
        values = convert_to_floats(result)
        if values is None:
            return result
        key = self._log.create_key("coefficients", site)
        self._log.add_event(Coefficients(value=values.copy()), key, site)
        offset = self._log.intervention.coefficient_offsets.get(key)
        return result if offset is None else result + offset.reshape(values.shape)

    def fit_estimator(
        self,
        site: int,
        estimator: Any,
        arguments: tuple[Any, ...],
        fit: Callable[[], Any],
        find_filled_rows: Callable[[Any], Array],
    ) -> Any:
        """Record the `fit` method of a statsmodels model or a scikit-learn estimator."""
        is_model = hasattr(estimator, "exog")
        inputs = (estimator.exog, estimator.endog) if is_model else arguments[:2]
        operands = [
            values for item in inputs if (values := convert_to_floats(item)) is not None and values.ndim
        ]
        if not operands or len(operands) < len(inputs):
            return fit()
        length, row_maps, dropped_rows = len(operands[0]), None, None
        if is_model:
            row_maps, dropped_rows = self._locate_model_rows(estimator.data, find_filled_rows)
        elif is_pandas(inputs[0]):
            self._rows.observe_labels(inputs[0])
        if not (row_maps or self._rows.get_row_maps(length)):
            return fit()
        recorded = self.add_reduction(
            site,
            "fit",
            length,
            operands,
            design_index=0,
            response_index=1 if len(operands) > 1 else None,
            row_maps=row_maps,
            dropped_rows=dropped_rows,
        )
        event = self._log.events[-1]
        if recorded and recorded.result is not None and recorded.operands[0].shape[1] == operands[0][:1].size:
            result, attributes = recorded.result
            vars(estimator).update(_copy_arrays(attributes))
            return estimator if result is None else result
        result = fit()
        if isinstance(event, Reduction):
            event.result = (
                None if result is estimator else result,
                {} if is_model else _copy_arrays(vars(estimator)),
            )
        return result

    def _locate_model_rows(
        self, data: Any, find_filled_rows: Callable[[Any], Array]
    ) -> tuple[list[Array] | None, Array | None]:
        """Return the data rows of a model, and the rows that it dropped although their sources were
        filled.
        """
        rows = self._rows.locate_labels(data.row_labels)
        frame = getattr(data, "frame", None)
        if rows is None:
            return None, None
        maps = [rows, *self._rows.get_row_maps(len(rows))]
        return maps, None if frame is None else np.setdiff1d(find_filled_rows(frame), rows)


def _copy_arrays(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.copy() if isinstance(value, np.ndarray) else value for name, value in attributes.items()
    }
