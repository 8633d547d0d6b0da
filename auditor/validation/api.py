"""`auditor.validate`."""

import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing
from numbers import Integral
from typing import Any

import pandas as pd

from auditor.report.progress import ProgressLine
from auditor.validation.adapters import adapt_imputer
from auditor.validation.analysis import Analyze, build_analysis
from auditor.validation.cell_statistics import ColumnEvaluator
from auditor.validation.checks import collect_evidence
from auditor.validation.dataset import build_dataset
from auditor.validation.errors import ValidationError
from auditor.validation.features import build_features, select_predictors
from auditor.validation.masking import build_masking_plan
from auditor.validation.replication import Replication, Study
from auditor.validation.scheduling import run_replications
from auditor.validation.summaries import ColumnSummary, summarize_column, summarize_terms
from auditor.validation.validation_report import ValidationReport
from auditor.validation.verdict import LOOK_INTERVAL, decide_verdict

_NOTABLE_COVERAGE_GAP = 0.1


def validate(
    impute: Any,
    data: pd.DataFrame,
    columns: Iterable[Hashable] | None = None,
    analyze: Analyze | None = None,
    replications: int = 100,
    seed: int = 0,
    *,
    fraction: float = 0.2,
    depends_on: Iterable[Hashable] | None = None,
    imputations: int | None = None,
    n_jobs: int | None = None,
    stop_early: bool = True,
    progress: bool = True,
) -> ValidationReport:
    """Hide observed cells, impute them, and check the imputations against the hidden values.

    Args:
        impute: a function `impute(incomplete_frame, rng)` that returns an iterable of imputed data frames,
            or an `IterativeImputer`, a `MICEData` or a miceforest `ImputationKernel`.
        data: a data frame, with or without missing values.
        columns: the columns to mask; by default those that have missing values.
        analyze: a function of a complete frame that returns a statsmodels result or `(estimates, variances)`.
        replications: the maximum number of masks.
        seed: determines the masks and the generators that `impute` receives.
        fraction: the share of each masked column's observed cells that one replication hides.
        depends_on: complete columns with which the masking probability rises; by default it is constant.
        imputations: the number of imputed data sets that a library imputer makes.
        n_jobs: the number of joblib workers. It does not affect the result.
        stop_early: whether to stop as soon as the verdict is clear.
        progress: whether a long run shows its progress on standard error.

    Raises:
        ValidationError: an argument is invalid, or `impute` or `analyze` raised or broke its contract.
    """
    _require_integer("replications", replications, minimum=1)
    _require_integer("seed", seed, minimum=0)
    if imputations is not None:
        _require_integer("imputations", imputations, minimum=2)
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValidationError(f"n_jobs must be a positive integer, or -1 for all cores, got {n_jobs!r}")
    if analyze is not None and not callable(analyze):
        raise ValidationError(f"analyze must be a function, got {type(analyze).__name__}")
    imputer, imputer_notes = adapt_imputer(impute, imputations)
    dataset = build_dataset(data, columns)
    masking = build_masking_plan(dataset, fraction, depends_on, seed)
    analysis = None if analyze is None else build_analysis(analyze, imputer, dataset, seed)
    features = build_features(dataset)
    relevant_columns = analysis.find_relevant_columns(dataset, seed) if analysis else range(data.shape[1])
    evaluators = [
        ColumnEvaluator(dataset, column, features, predictors)
        for column, predictors in select_predictors(dataset, features, relevant_columns).items()
    ]
    study = Study(imputer, dataset, masking, evaluators, analysis, seed)

    completed = _run_until_decided(study, replications, n_jobs, stop_early, progress)
    evidence = collect_evidence(study, completed)
    decision = decide_verdict(evidence, replications)
    summaries = [summarize_column(study, completed, evidence, index) for index in range(len(evaluators))]
    return ValidationReport(
        verdict=decision.verdict,
        failures=decision.failures,
        inconclusive_reasons=decision.inconclusive_reasons,
        detectable_errors={criterion.name: size for criterion, size in decision.detectable_errors.items()},
        columns={summary.name: summary for summary in summaries},
        terms={summary.name: summary for summary in summarize_terms(study, completed)},
        notes=(
            *dataset.notes,
            *imputer_notes,
            *_build_notes(completed[0], summaries, bool(decision.failures)),
        ),
        replications=len(completed),
        replication_limit=int(replications),
        imputation_count=completed[0].imputation_count,
        row_count=len(data),
        fraction=float(fraction),
        depends_on=masking.depends_on,
        seed=int(seed),
    )


def _require_integer(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValidationError(f"{name} must be an integer of at least {minimum}, got {value!r}")


def _run_until_decided(
    study: Study, limit: int, n_jobs: int | None, stop_early: bool, show_progress: bool
) -> list[Replication]:
    completed: list[Replication] = []
    progress = ProgressLine(sys.stderr, unit="replications")
    try:
        with closing(run_replications(study, limit, n_jobs)) as results:
            for replication in results:
                completed.append(replication)
                if show_progress:
                    progress("Validating", len(completed), limit)
                is_look = stop_early and len(completed) % LOOK_INTERVAL == 0
                if is_look and decide_verdict(collect_evidence(study, completed), limit).is_final:
                    break
    finally:
        progress.clear()
    return completed


def _build_notes(first: Replication, summaries: list[ColumnSummary], has_failed: bool) -> Iterator[str]:
    if has_failed:
        return
    if first.has_fixed_seed:
        yield "The imputer ignores rng and repeats its draws, which makes the checks less sensitive."
    for summary in summaries:
        gap = max(
            abs(item.observed - item.nominal) - 2 * item.monte_carlo_error for item in summary.intervals
        )
        if gap > _NOTABLE_COVERAGE_GAP:
            yield (
                f"The ranks of {summary.name!r} are not uniform, so the shape of its imputation model may be "
                "wrong. The verdict covers means, variances and correlations only."
            )
