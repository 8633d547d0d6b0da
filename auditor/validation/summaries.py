"""The descriptive figures of each column and term. They do not decide the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from auditor.validation.checks import Evidence, estimate_total_variance, is_term_affected, stack_terms
from auditor.validation.criteria import DISPERSION
from auditor.validation.replication import Replication, Study

NOMINAL_COVERAGE = 0.95


@dataclass(frozen=True)
class Coverage:
    nominal: float
    observed: float
    monte_carlo_error: float


@dataclass(frozen=True)
class ColumnSummary:
    """`intervals` run from the k-th smallest to the k-th largest imputation, widest first."""

    name: str
    kind: Literal["numeric", "categorical"]
    observed_count: int
    hidden_count: int
    rank_counts: tuple[int, ...]
    intervals: tuple[Coverage, ...]
    spread_ratio: float | None
    score_name: Literal["crps", "brier"]
    score: float
    baseline_score: float
    rmse: float | None
    baseline_rmse: float | None

    @property
    def coverage(self) -> Coverage:
        """The interval whose nominal coverage is closest to 95%."""
        return min(self.intervals, key=lambda interval: abs(interval.nominal - NOMINAL_COVERAGE))


@dataclass(frozen=True)
class TermSummary:
    """`estimate` and `std_error` are before masking. A term unaffected by masking has no `coverage`."""

    name: str
    estimate: float
    std_error: float
    bias: float
    bias_monte_carlo_error: float
    coverage: Coverage | None


def summarize_column(
    study: Study, replications: Sequence[Replication], evidence: Evidence, index: int
) -> ColumnSummary:
    evaluator = study.evaluators[index]
    name = study.dataset.get_name(evaluator.column)
    observed = study.dataset.get_observed_values(evaluator.column)
    cells = [replication.columns[index] for replication in replications]
    ranks = np.array([item.rank_counts for item in cells])
    hidden_count, rank_count = int(ranks.sum()), ranks.shape[1]

    def compute_coverage(order: int) -> Coverage:
        covered = ranks[:, order:-order].sum(axis=1)
        share = covered.sum() / hidden_count
        variance = estimate_total_variance((covered - share * ranks.sum(axis=1)) / hidden_count)
        return Coverage(1 - 2 * order / rank_count, float(share), math.sqrt(variance))

    def compute_rmse(standardized_sum: float) -> float | None:
        return (
            None if evaluator.is_categorical else math.sqrt(standardized_sum / hidden_count * observed.var())
        )

    spread_ratios = (
        check.convert_to_unit(check.estimate)
        for check in evidence.checks
        if check.criterion == DISPERSION and check.subject == name
    )
    return ColumnSummary(
        name=name,
        kind="categorical" if evaluator.is_categorical else "numeric",
        observed_count=len(observed),
        hidden_count=hidden_count,
        rank_counts=tuple(ranks.sum(axis=0).tolist()),
        intervals=tuple(map(compute_coverage, range(1, (rank_count + 1) // 2))),
        spread_ratio=next(spread_ratios, None),
        score_name="brier" if evaluator.is_categorical else "crps",
        score=sum(item.score for item in cells) / hidden_count,
        baseline_score=sum(item.baseline_score for item in cells) / hidden_count,
        rmse=compute_rmse(sum(item.dispersion[0] for item in cells)),
        baseline_rmse=compute_rmse(sum(item.baseline_squared_error for item in cells)),
    )


def summarize_terms(study: Study, replications: Sequence[Replication]) -> list[TermSummary]:
    if (analysis := study.analysis) is None:
        return []
    count = len(replications)
    quantile = stdtrit(replications[0].imputation_count - 1, (1 + NOMINAL_COVERAGE) / 2)
    summaries = []
    for term, estimate, std_error, differences, variances in zip(
        analysis.terms,
        analysis.reference_values,
        analysis.std_errors,
        *stack_terms(replications),
        strict=True,
    ):
        share = float(np.mean(np.abs(differences) <= quantile * np.sqrt(variances)))
        # Agresti and Coull's adjustment, so that a coverage of 0 or 1 does not claim an error of 0.
        adjusted = (share * count + 2) / (count + 4)
        coverage = Coverage(NOMINAL_COVERAGE, share, math.sqrt(adjusted * (1 - adjusted) / (count + 4)))
        bias = float(differences.mean())
        summaries.append(
            TermSummary(
                name=str(term),
                estimate=float(estimate),
                std_error=float(std_error),
                bias=bias,
                bias_monte_carlo_error=math.sqrt(estimate_total_variance(differences - bias)) / count,
                coverage=coverage if is_term_affected(differences, variances, std_error) else None,
            )
        )
    return summaries
