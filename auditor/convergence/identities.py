"""Checks that a derived variable equals its formula in the imputed cells."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from auditor.convergence import rounding
from auditor.convergence.formulas import Formula
from auditor.convergence.run import BoolArray, FloatArray, Imputations, IntArray
from auditor.tables.errors import InputError

# About 8 units in the last place of float32.
_RELATIVE_TOLERANCE = 1e-6
# The rounding error of an imputed cell may exceed the largest observed one by this factor.
_ROUNDING_MARGIN = 1.5
# Rounding affects most rows. Discrepancies in a smaller fraction of the rows are data errors.
_MIN_ROUNDED_FRACTION = 0.1


@dataclass(frozen=True)
class IdentityResult:
    """Cells are counted once in each chain and recorded iteration. `holds` is None if there were none."""

    formula: str
    variable: str
    holds: bool | None
    cells: int
    broken: int
    broken_by_chain: dict[str, int]
    largest_error: float
    observed_rounding: float
    message: str


@np.errstate(invalid="ignore", over="ignore")
def check_identity(formula: Formula, imputations: Imputations) -> IdentityResult:
    target = imputations.columns[formula.target]
    if target.levels is not None:
        raise InputError(f"'{target.name}' holds categories, and a formula gives numbers")
    involved = [imputations.columns[name] for name in (target.name, *formula.sources)]
    is_complete = np.logical_and.reduce([column.observed_mask for column in involved])
    tolerance = _RoundingTolerance(
        formula, {column.name: column.incomplete[is_complete] for column in involved}, imputations
    )

    rows = np.unique(np.concatenate([column.rows for column in involved]))
    # Starting values need not obey the formula.
    iteration_slice = _skip_initial_values(imputations.iterations)
    values = {column.name: column.get_completed_values(rows)[:, iteration_slice] for column in involved}
    is_defined = np.logical_and.reduce([~np.isnan(values[name]) for name in formula.sources])
    expected = formula.evaluate(values)
    is_checked = is_defined & ~(np.isnan(expected) & np.isnan(values[target.name]))
    errors = np.abs(values[target.name] - expected)
    is_violated = is_checked & ~(np.isfinite(errors) & (errors <= tolerance.compute_tolerance(values)))

    # An imputer must not change an observed value. But a derived column with no missing values was computed
    # before the run, and is checked in every row.
    is_observed = target.observed_mask[rows] & bool(target.rows.size)
    cell_count, is_broken = int((is_checked & ~is_observed).sum()), is_violated & ~is_observed
    largest_error = float(np.max(errors, where=is_checked & ~is_observed & np.isfinite(errors), initial=0))
    return IdentityResult(
        formula=formula.text,
        variable=target.name,
        holds=not is_broken.any() if cell_count else None,
        cells=cell_count,
        broken=int(is_broken.sum()),
        broken_by_chain=dict(zip(imputations.chains, is_broken.sum(axis=(1, 2)).tolist(), strict=True)),
        largest_error=largest_error,
        observed_rounding=tolerance.observed_error,
        message=" ".join(
            filter(
                None,
                [
                    _describe_outcome(cell_count, is_broken, largest_error),
                    tolerance.remark,
                    _describe_observed_violations(is_violated & is_observed),
                ],
            )
        ),
    )


def _skip_initial_values(iterations: IntArray | None) -> slice:
    return slice(1 if iterations is not None and len(iterations) > 1 and iterations[0] == 0 else 0, None)


class _RoundingTolerance:
    """The error that rounding can cause in a formula, estimated from the fully observed rows."""

    def __init__(
        self, formula: Formula, observed: Mapping[str, FloatArray], imputations: Imputations
    ) -> None:
        self._formula = formula
        self._continuous_sources = [
            name for name in formula.sources if not imputations.columns[name].is_categorical
        ]
        self._resolutions = {
            name: rounding.infer_resolution(observed[name])
            for name in (formula.target, *self._continuous_sources)
        }
        errors = np.abs(observed[formula.target] - formula.evaluate(observed))
        is_inexact = ~(errors <= self._compute_float_error(observed))
        is_explained = errors <= self._compute_max_rounding_error(observed)
        is_rounded = bool((is_inexact & is_explained).sum() > _MIN_ROUNDED_FRACTION * errors.size)
        self.observed_error = float(errors[is_explained].max()) if is_rounded else 0.0
        self.remark = (
            f"Observed rows are up to {self.observed_error:.2g} off, which is allowed as rounding."
            * is_rounded
        )
        violation_count = int((is_inexact & ~is_explained).sum())
        row_description = f"{violation_count:,} of {errors.size:,} observed rows"
        if violation_count > errors.size / 2:
            self.remark = f"It fails in {row_description}: check the formula and its units."
        elif violation_count:
            self.remark += " " * is_rounded + f"In {row_description} it fails beyond rounding."

    def compute_tolerance(self, values: Mapping[str, FloatArray]) -> FloatArray:
        if not self.observed_error:
            return self._compute_float_error(values)
        resolution, upper_bound = (
            self._resolutions[self._formula.target],
            self._compute_max_rounding_error(values),
        )
        # Errors above the target's resolution, with 1% for floating-point error, show that the sources were
        # rounded after the target was computed.
        tolerance = (
            upper_bound
            if self.observed_error > 1.01 * resolution
            else np.clip(_ROUNDING_MARGIN * self.observed_error, resolution / 2, upper_bound)
        )
        return np.asarray(tolerance + self._compute_float_error(values))

    def _compute_float_error(self, values: Mapping[str, FloatArray]) -> FloatArray:
        perturbations = {name: _RELATIVE_TOLERANCE * np.abs(values[name]) for name in self._resolutions}
        # The smaller of the two directions, so that a value on a threshold gains no tolerance.
        return np.asarray(
            perturbations[self._formula.target]
            + self._propagate_perturbations(values, perturbations, np.fmin)
        )

    def _compute_max_rounding_error(self, values: Mapping[str, FloatArray]) -> FloatArray:
        """Allow just under one unit of the target, which may be truncated, and half a unit of each source."""
        half_units = {name: resolution / 2 for name, resolution in self._resolutions.items()}
        return 0.999 * self._resolutions[self._formula.target] + self._propagate_perturbations(
            values, half_units, np.fmax
        )

    def _propagate_perturbations(
        self,
        values: Mapping[str, FloatArray],
        perturbations: Mapping[str, FloatArray | float],
        combine: np.ufunc,
    ) -> FloatArray:
        """Sum the formula's changes when each source is perturbed. `combine` selects a direction."""
        unperturbed = self._formula.evaluate(values)
        total = np.zeros_like(unperturbed)
        for name in self._continuous_sources:
            increased, decreased = (
                self._formula.evaluate({**values, name: values[name] + sign * perturbations[name]})
                for sign in (1, -1)
            )
            total += np.nan_to_num(
                combine(np.abs(increased - unperturbed), np.abs(decreased - unperturbed)), posinf=0
            )
        return total


def _describe_outcome(cell_count: int, is_broken: BoolArray, largest_error: float) -> str:
    if not cell_count:
        return "Not checked: no cell of it or of its sources was imputed."
    cell_description = f"{cell_count:,} imputed cells" + (
        f" over {is_broken.shape[1]} iterations" if is_broken.shape[1] > 1 else ""
    )
    if not is_broken.any():
        return f"Holds in all {cell_description}."
    error_description = f", by up to {largest_error:.3g}" if largest_error else ""
    return (
        f"Fails in {is_broken.sum():,} of {cell_description}{error_description}. "
        "Recompute it after every change to a source."
    )


def _describe_observed_violations(is_violated: BoolArray) -> str:
    row_count = is_violated.any(axis=(0, 1)).sum()
    return (
        f"In {row_count:,} rows it is observed, and the imputed sources disagree with it."
        if row_count
        else ""
    )
