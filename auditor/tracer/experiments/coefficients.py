"""Finds the vector that holds the coefficients of a fit, so that an experiment can move it."""

import numpy as np

from auditor.tracer.experiments.fits import Fit, compute_residuals
from auditor.tracer.experiments.noise import is_least_squares
from auditor.tracer.experiments.study import Study
from auditor.tracer.experiments.updates import Step
from auditor.tracer.runtime.events import Array, Coefficients, Draw, Key
from auditor.tracer.runtime.tables import convert_to_floats

# A draw of coefficients predicts nearly what their estimate predicts.
_MIN_CORRELATION = 0.9


def find_coefficients(study: Study, fit: Fit, step: Step) -> Key | None:
    """Return the last vector after `fit` and before the rows of `step` that is close to the fit's
    estimate.
    """
    width = fit.design.shape[1]
    if not step.row_events or width < 2:
        return None
    end = step.row_events[0].time if step.decisions else step.writes[0].time
    window = study.events[
        fit.anchor.time : max(end, fit.events[-1].time if fit.events[-1].time < step.writes[0].time else 0)
    ]
    draws = [
        event
        for event in window
        if isinstance(event, Draw) and event.family == "multivariate_normal" and event.shape == (width,)
    ]
    vectors = [event for event in window if isinstance(event, Coefficients) and event.value.size == width]
    estimates = _list_estimates(study, fit, [event.value for event in vectors if draws])
    for draw in draws:
        if _is_close_to_any(fit, draw.parameters[0], estimates, 0.999):
            return draw.key
    return next(
        (event.key for event in reversed(vectors) if _is_close_to_any(fit, event.value, estimates)), None
    )


def _list_estimates(study: Study, fit: Fit, iterates: list[Array]) -> list[Array]:
    responses = [
        study.dataset.columns[index].values[fit.rows] for index in fit.response_sources - fit.responses.keys()
    ]
    responses += [values for values, _ in fit.responses.values()]
    if len(responses) == 1 and np.isfinite(responses[0]).all():
        iterates = [*iterates, np.linalg.lstsq(fit.design, responses[0])[0]]
    results = [event.result[0] if isinstance(event.result, tuple) else event.result for event in fit.events]
    results = [
        getattr(result, "params", getattr(result, "x", result))
        for result in [*results, *study.baseline.log.optima.values()]
    ]
    values = [convert_to_floats(result) for result in results]
    return [*iterates, *(item for item in values if item is not None and item.size == fit.design.shape[1])]


def _is_close_to_any(
    fit: Fit, vector: Array, estimates: list[Array], minimum: float = _MIN_CORRELATION
) -> bool:
    predicted = fit.design @ vector.ravel()
    for estimate in estimates:
        other = fit.design @ estimate.ravel()
        if np.corrcoef(predicted, other)[0, 1] > minimum:
            return True
    return False


def build_directions(study: Study, fit: Fit) -> Array:
    """Return three random directions in which the linear predictor moves by about 1, as columns.

    A design column that holds the outcome, such as log time in a Weibull model, stays as it is.
    """
    is_moved = np.array(
        [
            not sources & study.outcome or bool(fit.response_sources - study.outcome)
            for sources in fit.design_sources
        ]
    )
    _, values, vectors = np.linalg.svd(
        fit.design[:, is_moved] / np.sqrt(len(fit.design)), full_matrices=False
    )
    is_kept = values > 1e-8 * values[0]
    weights = np.random.default_rng(0).normal(size=(is_kept.sum(), 3)) / np.sqrt(is_kept.sum())
    directions = np.zeros((is_moved.size, 3))
    directions[is_moved] = (vectors[is_kept].T / values[is_kept]) @ weights
    # A normal likelihood changes on the scale of its residuals.
    for response, _ in fit.responses.values():
        if is_least_squares(fit, residuals := compute_residuals(fit.basis, response)):
            return np.asarray(directions * residuals.std())
    return directions
