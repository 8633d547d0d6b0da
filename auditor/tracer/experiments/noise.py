"""Checks the noise of direct draws: its scale, its independence between cells, and its back-
transformation.
"""

import numpy as np

from auditor.tracer.experiments.fits import Fit, compute_residuals
from auditor.tracer.experiments.study import Study
from auditor.tracer.experiments.updates import DIRECT, METROPOLIS, Step, Update
from auditor.tracer.runtime.events import Array, Intervention, Write
from auditor.tracer.runtime.executor import Execution

_SCORE_SHIFT = 0.25
# In standard errors of an estimate: a right sampler exceeds it about once in 500 million runs.
_MAX_STANDARD_ERRORS = 6


def shift_noise(study: Study, shift: float) -> Execution:
    """Re-execute with every row-level draw moved, and with decisions and stored values pinned."""
    updates = [update for update in study.updates if update.is_random and not update.library]
    draws = [draw for update in updates for step in study.select_steps(update) for draw in step.row_draws]
    return study.reexecute(
        Intervention(
            score_shifts={draw.location: shift for draw in draws},
            resampled_locations=frozenset(
                draw.location for draw in draws if draw.is_enumerable or not draw.parameters
            ),
            last_key=study.find_horizon(updates),
        )
    )


def run_noise_experiment(study: Study) -> Execution | None:
    updates = [update for update in study.updates if not update.library and update.steps[0].row_draws]
    if all(update.kind == METROPOLIS for update in updates):
        return None
    runs = [shift_noise(study, _SCORE_SHIFT)]
    for update in updates:
        step = study.select_steps(update)[-1]
        fit = study.find_fit(step, {update.column.index})
        is_normal = all(draw.family in ("normal", "lognormal") for draw in step.row_draws)
        if update.kind == DIRECT and fit and update.column.index in fit.responses and is_normal:
            runs += [shift_noise(study, -_SCORE_SHIFT)] if len(runs) == 1 else []
            _check_noise(study, update, step, fit, runs)
    return runs[0]


def read_written_values(step: Step, execution: Execution) -> Array:
    """Return the values that `step` gave its column in `execution`, before pinning, by data row."""
    values = np.full(step.column.values.size, np.nan)
    for write in step.writes:
        other = execution.log.by_key.get(write.key)
        if (
            write.column == step.column.index
            and isinstance(other, Write)
            and other.values.shape == write.values.shape
        ):
            values[write.rows[write.is_changed]] = other.values[write.is_changed]
    return values


def _check_noise(study: Study, update: Update, step: Step, fit: Fit, runs: list[Execution]) -> None:
    response, scale = fit.responses[update.column.index]
    middle, high, low = (
        scale.apply(read_written_values(step, run)[step.rows]) for run in (study.baseline, *runs)
    )
    slopes, curvatures = (high - low) / (2 * _SCORE_SHIFT), np.abs(high + low - 2 * middle)
    name, fitted_here = update.column.name, (fit.anchor.site, "fitted here")
    # Rounding and clipping give equal or whole values, and leave nothing to judge.
    is_smooth = np.isfinite(slopes) & (high != middle) & (low != middle)
    written = scale.invert(middle)
    if is_smooth.mean() < 0.5 or np.allclose(written, written.round(4), rtol=0, atol=1e-9):
        return
    if (curvatures > 1e-5 * np.abs(slopes))[is_smooth].mean() > 0.9:
        evidence = (
            f"the imputed `{name}` does not return to the normal draw on the scale on which it was fitted"
        )
        study.results.add_fault("TRF002", step.writes[0].site, evidence, name, fitted_here)
        return
    residuals = compute_residuals(fit.basis, response)
    degrees_of_freedom = len(response) - fit.basis.shape[1]
    spread, noise = np.sqrt(residuals @ residuals / degrees_of_freedom), np.median(np.abs(slopes[is_smooth]))
    if study.find_outcome_fit(step) or not is_least_squares(fit, residuals):
        return
    # The fitted values of the missing rows may differ from the others, but hardly by several times their
    # spread.
    is_displaced = abs(np.nanmean(middle) - response.mean()) > 3 * response.std() + 3 * noise
    # A parameter draw, a bootstrap and a prediction variance each widen the noise a little.
    allowance = (
        _MAX_STANDARD_ERRORS / np.sqrt(2 * degrees_of_freedom) + fit.basis.shape[1] / degrees_of_freedom
    )
    is_uniform = np.ptp(slopes[is_smooth]) < 0.2 * noise
    if is_displaced:
        evidence = (
            f"the imputed `{name}` lies far outside the values that were fitted, on the scale of the fit"
        )
        study.results.add_fault("TRF002", step.writes[0].site, evidence, name, fitted_here)
    elif is_uniform and abs(np.log(noise / spread)) > allowance:
        evidence = (
            f"the noise of `{name}` has {noise / spread:.3g} times the residual standard deviation of its fit"
        )
        study.results.add_fault("FCS008", update.site, evidence, name, fitted_here)
    else:
        update.checks.append("noise agrees with its fit")


def is_least_squares(fit: Fit, residuals: Array) -> bool:
    """Return whether the script's own residuals are about those of least squares, with no random effect."""
    if fit.anchor.name in ("lstsq", "polyfit", "linregress"):
        return True
    if fit.anchor.name == "fit":
        fitted = fit.anchor.result[0] if fit.anchor.result else None
        return (
            type(getattr(fitted, "model", None)).__name__ == "OLS"
            or "coef_" in (fit.anchor.result or ({}, {}))[1]
        )
    vectors = [
        operand[:, 0]
        for event in fit.events
        for operand in event.operands
        if operand.shape == (len(residuals), 1)
    ]
    return any(
        abs(np.corrcoef(vector, expected)[0, 1]) > 0.95
        for vector in vectors
        for expected in (residuals, residuals**2)
    )
