"""Runs the experiments on a program, in order."""

from dataclasses import dataclass, field

import numpy as np

from auditor.tracer.experiments import factors, imputations, metropolis
from auditor.tracer.experiments.chains import Chain, ChainFinder
from auditor.tracer.experiments.dependence import find_outcome, measure_dependence
from auditor.tracer.experiments.designs import check_designs
from auditor.tracer.experiments.noise import run_noise_experiment
from auditor.tracer.experiments.pooling import check_pooling
from auditor.tracer.experiments.staleness import check_staleness
from auditor.tracer.experiments.study import Results, Study
from auditor.tracer.experiments.transformations import check_transformations
from auditor.tracer.runtime.events import Decision, Intervention
from auditor.tracer.runtime.executor import KEPT_CHAIN_ITERATIONS, KEPT_ITERATIONS, Execution, Executor
from auditor.tracer.runtime.loops import LoopPlan

_MAX_BASELINE_ATTEMPTS = 4
# Every experiment repeats a loop that is kept whole, so a longer one would cost many times the run itself.
_MAX_WHOLE_LENGTH = 50


@dataclass
class Audit:
    baseline: Execution
    results: Results
    study: Study | None = None
    chains: list[Chain] = field(default_factory=list)


def run_audit(executor: Executor, outcome_name: str | None) -> Audit:
    executor.find_data()
    results, dataset = Results(), executor.dataset
    baseline = _record_baseline(executor, KEPT_ITERATIONS if dataset else KEPT_CHAIN_ITERATIONS)
    study = Study(executor, baseline, dataset, results) if dataset and baseline.hooks.writes else None
    if study and dataset and _has_parameter_chain(study):
        baseline = _record_baseline(executor, KEPT_CHAIN_ITERATIONS)
        study = Study(executor, baseline, dataset, results)
    finder = ChainFinder(executor, baseline)
    if study is None or not study.updates:
        decisions = [event for event in baseline.log.events if isinstance(event, Decision)]
        audit = Audit(baseline, results, None, metropolis.find_free_chains(decisions, finder, results))
    elif _is_reproducible(study):
        audit = Audit(baseline, results, study, _audit_updates(study, finder, outcome_name))
    else:
        return Audit(baseline, results)
    for chain in audit.chains:
        metropolis.judge_chain(audit.study, chain, finder, results)
    return audit


def _record_baseline(executor: Executor, kept_count: int) -> Execution:
    """Record a run with shortened loops. Where the code relies on a loop's length, keep that loop whole."""
    excluded: frozenset[int] = frozenset()
    first = baseline = executor.record_baseline(LoopPlan(kept_count))
    for _ in range(_MAX_BASELINE_ATTEMPTS - 1):
        plan = baseline.plan
        if not (baseline.error and plan.cuts and executor.dataset):
            break
        # The loop that was cut last is the outermost, or the one whose result was just used.
        loop = list(plan.cuts)[-1]
        if plan.lengths[loop] > _MAX_WHOLE_LENGTH:
            break
        excluded |= {plan.sites[loop]}
        baseline = executor.record_baseline(LoopPlan(kept_count, excluded))
    return first if baseline.error or baseline.is_over_limit else baseline


def _has_parameter_chain(study: Study) -> bool:
    return any(
        event.key.occurrence > 1 and event.threshold is not None for event in study.parameter_decisions
    )


def _is_reproducible(study: Study) -> bool:
    """Re-execute with nothing changed. If anything responds, no experiment can be trusted."""
    execution = study.reexecute(Intervention(last_key=study.find_horizon(study.updates, 1)))
    for update in study.updates:
        response = (
            None if update.library else study.measure_response(study.select_steps(update)[:1], execution)
        )
        if not update.library and (response is None or response.has_responded):
            reason = (
                "a re-execution with nothing changed did not reproduce this update, so it was not checked"
            )
            study.results.add_unchecked(update.site, reason)
    return not study.results.unchecked


def _audit_updates(study: Study, finder: ChainFinder, outcome_name: str | None) -> list[Chain]:
    measure_dependence(study)
    find_outcome(study, outcome_name)
    _, dataset_count, _ = imputations.count_analyses(study)

    restart_count = imputations.count_restarts(study)
    study.has_multiple_imputations = dataset_count > 1 or (restart_count > 1 and not study.analysis_fits)
    chains = metropolis.find_update_chains(study, finder)
    check_staleness(study)
    local_updates = factors.check_likelihood(study)
    if noise_run := run_noise_experiment(study):
        factors.check_candidates(study, noise_run)
    factors.check_covariate_models(study)
    check_designs(study, local_updates, chains, finder)
    check_transformations(study)
    imputations.check_imputations(study)
    check_pooling(study, dataset_count)
    _report_unrecognised_tests(study)
    for chain in chains:
        metropolis.separate_likelihood(study, chain, finder)
    return chains + metropolis.find_free_chains(study.parameter_decisions, finder, study.results)


def _report_unrecognised_tests(study: Study) -> None:
    """A draw of a continuous column that leaves some cells as they were has passed an accept test."""
    for update in study.updates:
        step, column = update.steps[-1], update.column
        uses_uniform = any(draw.family in ("uniform", "gamma") for draw in step.row_draws)
        is_continuous = not np.isin(step.writes[-1].values, column.levels).all()
        if (
            uses_uniform
            and not step.decisions
            and len({draw.location for draw in step.row_draws}) > 1
            and is_continuous
        ):
            study.results.add_unchecked(
                update.site, f"`{column.name}` seems to pass an accept test that was not recognised"
            )
