"""Checks that coefficients meet the design row that their own fit would build for the same record.

A likelihood depends on its coefficients only through the linear predictor. So its gradient in them is a
multiple of the design row, and that of a ratio is a combination of the rows of its two points.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from auditor.tracer.experiments.chains import Chain, ChainFinder
from auditor.tracer.experiments.coefficients import build_directions, find_coefficients
from auditor.tracer.experiments.fits import Fit
from auditor.tracer.experiments.gradients import Gradient, measure_chain_gradients, measure_step_gradients
from auditor.tracer.experiments.study import Study
from auditor.tracer.experiments.twins import TwinRun, count_available_twins, run_twins
from auditor.tracer.experiments.updates import Update
from auditor.tracer.runtime.events import Array, Intervention, Key

_STEP = 1e-4
# The residual of a gradient that finite differences explain: relative to its size, and absolute.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 0.01, 2e-3
_MAX_FROZEN_SUBSETS = 64


@dataclass
class _DesignTest:
    update: Update
    fit: Fit
    key: Key
    directions: Array
    gradients: list[Gradient]
    has_inconsistent_ratio: bool = False


def check_designs(study: Study, updates: set[Update], chains: list[Chain], finder: ChainFinder) -> None:
    tests = list(_find_tests(study, updates))
    chain_by_update = {chain.update: chain for chain in chains}
    direct = [test for test in tests if test.update not in chain_by_update]
    if direct:
        last_key = study.find_horizon([test.update for test in direct], 1)
        runs = [
            study.reexecute(
                Intervention(
                    coefficient_offsets={test.key: _STEP * test.directions[:, index] for test in direct},
                    follows_parameters=True,
                    fixed_locations=frozenset(
                        draw.location for step in study.steps if step.decisions for draw in step.row_draws
                    ),
                    last_key=last_key,
                )
            )
            for index in range(3)
        ]
        for test in direct:
            test.gradients = measure_step_gradients(study, test.update, runs, _STEP)
    for test in tests:
        if chain := chain_by_update.get(test.update):
            # Three moves from one point constrain their gradients with one direction fewer.
            test.directions = test.directions[:, :2]
            interventions = [
                Intervention(coefficient_offsets={test.key: _STEP * item}) for item in test.directions.T
            ]
            surveys = [finder.survey_chain(chain, item, is_repeat=True)[0] for item in interventions]
            test.has_inconsistent_ratio = not all(survey.is_reversible for survey in chain.complete_surveys)
            test.gradients = measure_chain_gradients(study, chain, surveys, _STEP)
    tests = [test for test in tests if test.gradients]
    for test in tests:
        capacity = count_available_twins(study) // len(tests)
        test.gradients = test.gradients[: capacity // len(test.gradients[0].records)]
    if tests:
        records = [record for test in tests for gradient in test.gradients for record in gradient.records]
        twins = run_twins(
            study, records, max((test.fit.anchor for test in tests), key=lambda item: item.time).key
        )
        for test in tests:
            _judge_test(study, test, twins)


def _find_tests(study: Study, updates: set[Update]) -> Iterator[_DesignTest]:
    for update in (item for item in study.updates if item in updates):
        step = study.select_steps(update)[0]
        fit = study.find_outcome_fit(step) or study.find_fit(step, {update.column.index})
        key = fit and find_coefficients(study, fit, step)
        if fit and key and not fit.nonlocal_columns and not fit.sources & study.passive_sources.keys():
            yield _DesignTest(update, fit, key, build_directions(study, fit), [])


def _compute_residual(gradient: Gradient, rows: Array, directions: Array) -> float:
    """Return how far the gradient is from every combination of `rows`, relative to its tolerance."""
    projected = rows @ directions
    system = (gradient.signs[:, None, :] * projected.T[None, :, : gradient.signs.shape[1]]).reshape(
        -1, gradient.signs.shape[1]
    )
    observed = gradient.values.ravel()
    residual = observed - system @ np.linalg.lstsq(system, observed, rcond=1e-7)[0]
    return float(
        np.linalg.norm(residual) / (_RELATIVE_TOLERANCE * np.linalg.norm(observed) + _ABSOLUTE_TOLERANCE)
    )


def _judge_test(study: Study, test: _DesignTest, twins: TwinRun) -> None:
    fit, update = test.fit, test.update
    design = twins.read_design(fit, study.dataset.row_count)
    if design is None or twins.has_moved_design(fit, design):
        return
    cases = [
        (gradient, rows)
        for gradient in test.gradients
        if np.isfinite(
            rows := design[[twins.twin_rows[record.tobytes()] for record in gradient.records]]
        ).all()
        and np.abs(gradient.values).max() > 5 * _ABSOLUTE_TOLERANCE
    ]
    failing = [case for case in cases if _compute_residual(*case, test.directions) > 1]
    if len(failing) < max(2, len(cases) / 10):
        update.checks += ["scores the design row of its fit"] * bool(cases)
        return
    name, share = update.column.name, f"in {len(failing)} of {len(cases)} rows"
    related = fit.anchor.site, "the coefficients are fitted here"
    if frozen := _find_frozen_columns(test, failing):
        columns = " and ".join(study.name_design_column(fit, index) for index in frozen)
        evidence = f"a candidate for `{name}` is scored with {columns} of the current value, {share}"
        study.results.add_fault("PAS002", update.site, evidence, name, related)
    elif test.has_inconsistent_ratio:
        return  # The check of its Hastings ratio names the cause.
    elif _is_explained_by_history(study, test, failing):
        evidence = (
            f"`{name}` is imputed from a design row that was built before another column was imputed, {share}"
        )
        study.results.add_fault("PAS001", update.site, evidence, name, related)
    else:
        evidence = (
            f"the coefficients of the fit at {study.describe_site(fit.anchor.site)} "
            "meet another design row in the "
            f"update of `{name}` than that fit builds for the same record, {share}"
        )
        study.results.add_fault("TRF004", update.site, evidence, name, related)


def _find_frozen_columns(test: _DesignTest, failing: list[tuple[Gradient, Array]]) -> tuple[int, ...]:
    """Return design columns that explain the gradients if they keep their value at a current state."""
    index = test.update.column.index
    columns = [position for position, sources in enumerate(test.fit.design_sources) if index in sources]
    subsets = itertools.chain(*(itertools.combinations(columns, size) for size in range(1, len(columns) + 1)))
    for subset, state in itertools.product(itertools.islice(subsets, _MAX_FROZEN_SUBSETS), (-1, 0)):
        residuals = []
        for gradient, rows in failing:
            hybrid = rows.copy()
            hybrid[:, subset] = rows[state, subset]
            residuals.append(_compute_residual(gradient, hybrid, test.directions))
        if max(residuals) <= 1:
            return subset
    return ()


def _is_explained_by_history(study: Study, test: _DesignTest, failing: list[tuple[Gradient, Array]]) -> bool:
    """Return whether only rows with another imputed column fail, which a fixed definition would not cause."""
    others = test.fit.sources & study.incomplete - {test.update.column.index}
    is_imputed = np.any([study.dataset.columns[index].is_missing for index in others], axis=0)
    has_plain_rows = bool(others) and sum(not is_imputed[gradient.row] for gradient in test.gradients) > 1
    return has_plain_rows and all(is_imputed[gradient.row] for gradient, _ in failing)
