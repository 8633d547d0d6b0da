"""Turns the replications' sums into estimated errors with their variances.

Each error has two variances. The Monte Carlo variance is estimated between replications, since the
cells of one replication share their parameter draws. The shared variance does not shrink with more
replications, since all of them use the same data.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.validation.analysis import NEGLIGIBLE_CHANGE, Analysis
from auditor.validation.arrays import FloatArray
from auditor.validation.cell_statistics import CellStatistics, ColumnEvaluator
from auditor.validation.criteria import (
    ASSOCIATION,
    DISPERSION,
    MEAN_BIAS,
    NOISE_CORRELATION,
    TERM_BIAS,
    TERM_DISPERSION,
    Criterion,
)
from auditor.validation.replication import Replication, Study

# With fewer values, the shared variance is itself too uncertain to support a pass.
MIN_OBSERVED_TO_PASS = 50
_MAX_DISCRETE_VALUES = 10
# Added to both variances of a discrete column, so that the ratio of two rare error rates decides nothing.
_DISCRETE_VARIANCE_OFFSET = 0.05
# Three times that of a normal residual. Outliers add no more, because the imputer is fitted to them too.
_MAX_RELATIVE_VARIANCE = 6.0
_MAX_VARIANCE_RATIO = 1e6
_MAX_EXPONENT = 700
_EXACT_SQUARED_ERROR = 1e-12


@dataclass(frozen=True)
class Check:
    """One estimated error of the column or term `subject`. It counts as `multiplicity` tests."""

    criterion: Criterion
    subject: str
    estimate: float
    monte_carlo_variance: float
    shared_variance: float
    predictor: str | None = None
    multiplicity: float = 1

    def convert_to_unit(self, error: float) -> float:
        """Convert `error` from the scale of `estimate` to the criterion's unit."""
        if not self.criterion.is_ratio:
            return error
        return math.exp(error) if error < _MAX_EXPONENT else math.inf

    def convert_bound(self, bound: float) -> float:
        """Convert the criterion's tolerance or limit to a size on the scale of `estimate`."""
        return math.log(bound) if self.criterion.is_ratio else bound


@dataclass(frozen=True, kw_only=True)
class DispersionCheck(Check):
    """Noise that is k times too wide also adds to the error of the mean of m imputations.

    `estimate` is therefore log ρ, where ρ² = (m + 1)·k² / (m + k²). The criterion's unit is k.
    """

    imputation_count: int

    def convert_to_unit(self, error: float) -> float:
        ratio = super().convert_to_unit(error)
        remainder = self.imputation_count + 1 - ratio * ratio
        return ratio * math.sqrt(self.imputation_count / remainder) if remainder > 0 else math.inf

    def convert_bound(self, bound: float) -> float:
        squared = bound**2 if self.estimate > 0 else bound**-2
        return abs(math.log((self.imputation_count + 1) * squared / (self.imputation_count + squared))) / 2


@dataclass(frozen=True)
class Evidence:
    """`unverifiable` explains each column or analysis that no number of replications can pass."""

    replication_count: int
    checks: list[Check]
    duplicate_evidence: dict[str, float]
    unverifiable: list[str]


def collect_evidence(study: Study, replications: Sequence[Replication]) -> Evidence:
    # With fixed seeds, all replications share one set of m draws, and so the error of its mean and variance.
    seed_variance = 1 / (replications[0].imputation_count - 1) if replications[0].has_fixed_seed else 0
    checks: list[Check] = []
    duplicates, unverifiable = {}, []
    for index, evaluator in enumerate(study.evaluators):
        name = study.dataset.get_name(evaluator.column)
        cells = [replication.columns[index] for replication in replications]
        if sum(item.dispersion.sum() / item.cell_count for item in cells) < _EXACT_SQUARED_ERROR * len(cells):
            unverifiable.append(
                f"Every hidden value of {name!r} was recovered exactly: other columns determine it, "
                "or the imputer reads the unmasked data."
            )
            continue
        if (
            observed_count := len(study.dataset.get_observed_values(evaluator.column))
        ) < MIN_OBSERVED_TO_PASS:
            unverifiable.append(
                f"Column {name!r} has {observed_count} observed values; "
                f"a pass requires {MIN_OBSERVED_TO_PASS}."
            )
        if all(item.duplicate_evidence is not None for item in cells):
            duplicates[name] = sum(item.duplicate_evidence or 0 for item in cells)
        checks += _check_dispersion(study, evaluator, cells, seed_variance)
        checks += _check_moments(study, evaluator, cells)
    if study.analysis:
        term_checks = list(_check_terms(study.analysis, replications, study.masking.fraction, seed_variance))
        checks += term_checks
        if not term_checks:
            unverifiable.append("No estimate of analyze depends on the imputed values.")
    return Evidence(len(replications), checks, duplicates, unverifiable)


def stack_terms(replications: Sequence[Replication]) -> tuple[FloatArray, FloatArray]:
    """Return the differences and their variances, each as term × replication."""
    terms = [replication.terms for replication in replications if replication.terms]
    return np.array([item.differences for item in terms]).T, np.array([item.variances for item in terms]).T


def is_term_affected(differences: FloatArray, variances: FloatArray, std_error: float) -> bool:
    return bool(np.mean(differences**2 + variances) > (NEGLIGIBLE_CHANGE * std_error) ** 2)


def estimate_total_variance(deviations: FloatArray) -> FloatArray:
    """Return the variance of a total over replications (axis 0), from their deviations around 0."""
    count = len(deviations)
    squares: FloatArray = np.asarray((deviations**2).sum(axis=0))
    return squares * count / (count - 1) if count > 1 else np.full_like(squares, np.inf)


def _estimate_log_spread_ratio(pairs: FloatArray) -> tuple[float, float]:
    """Return the log of a ratio of SDs and its variance, from rows of (denominator², numerator²)."""
    totals = np.maximum(pairs.sum(axis=0), pairs.sum() / _MAX_VARIANCE_RATIO)
    shares = pairs / totals
    deviations = shares[:, 1] - shares[:, 0]
    variance = estimate_total_variance(deviations - deviations.mean())
    return math.log(totals[1] / totals[0]) / 2, float(variance) / 4


def _check_dispersion(
    study: Study, evaluator: ColumnEvaluator, cells: list[CellStatistics], seed_variance: float
) -> Iterator[Check]:
    name = study.dataset.get_name(evaluator.column)
    distinct_count = len(np.unique(study.dataset.get_observed_values(evaluator.column)))
    is_discrete = evaluator.is_categorical or distinct_count <= _MAX_DISCRETE_VALUES
    counts = np.array([[item.cell_count] for item in cells])
    offsets = counts * (_DISCRETE_VARIANCE_OFFSET if is_discrete else 0)
    pairs = np.array([item.dispersion for item in cells]) + offsets
    estimate, variance = _estimate_log_spread_ratio(pairs)

    gradient = (
        np.array([1, -1]) * counts.sum() / np.maximum(pairs.sum(axis=0), pairs.sum() / _MAX_VARIANCE_RATIO)
    )
    products = np.sum([item.dispersion_products for item in cells], axis=0) / counts.sum()
    relative_variance = float(gradient @ products @ gradient)
    if not is_discrete:
        relative_variance = min(relative_variance, _MAX_RELATIVE_VARIANCE)
    size = study.masking.compute_effective_size(study.dataset, evaluator.column)
    imputation_count = len(cells[0].rank_counts) - 1
    yield DispersionCheck(
        DISPERSION, name, estimate, variance, relative_variance / size / 4, imputation_count=imputation_count
    )

    # With independent noise, the variance of the cells' total is close to the sum of their variances.
    variance_pairs = np.array([(item.dispersion[1], item.total_variance) for item in cells]) + offsets
    if variance_pairs.sum() > _EXACT_SQUARED_ERROR * counts.sum():
        yield Check(NOISE_CORRELATION, name, *_estimate_log_spread_ratio(variance_pairs), seed_variance / 2)


def _check_moments(study: Study, evaluator: ColumnEvaluator, cells: list[CellStatistics]) -> Iterator[Check]:
    name = study.dataset.get_name(evaluator.column)
    counts = np.array([[item.cell_count] for item in cells])
    errors = np.array([item.errors for item in cells])
    estimates = errors.sum(axis=0) / counts.sum()
    variances = estimate_total_variance((errors - estimates * counts) / counts.sum())
    cell_variances = np.sum([item.squared_errors for item in cells], axis=0) / counts.sum() - estimates**2
    size = study.masking.compute_effective_size(study.dataset, evaluator.column)
    rows = np.column_stack([estimates, variances, np.maximum(cell_variances, 0) / size]).tolist()

    feature_count, predictors = len(evaluator.feature_indices), evaluator.predictors
    for estimate, variance, shared in rows[:feature_count]:
        yield Check(MEAN_BIAS, name, estimate, variance, shared)
    names = [study.dataset.get_name(column) for column in predictors.columns] * feature_count
    for (estimate, variance, shared), predictor in zip(rows[feature_count:], names, strict=True):
        multiplicity = predictors.candidate_count / len(predictors.columns)
        yield Check(ASSOCIATION, name, estimate, variance, shared, predictor, multiplicity)


def _check_terms(
    analysis: Analysis, replications: Sequence[Replication], fraction: float, seed_variance: float
) -> Iterator[Check]:
    count = len(replications)
    for term, std_error, differences, variances in zip(
        analysis.terms, analysis.std_errors, *stack_terms(replications), strict=True
    ):
        if not is_term_affected(differences, variances, std_error):
            continue
        standardized = differences / std_error
        bias = float(standardized.mean())
        spread = float(estimate_total_variance(standardized - bias)) / count
        # The mean over all masks is `fraction` times a sum over all rows, of which one mask takes `fraction`.
        yield Check(TERM_BIAS, str(term), bias, spread / count, spread * (fraction + seed_variance))
        estimate, variance = _estimate_log_spread_ratio(np.column_stack([differences**2, variances]))
        # Few replications can underestimate the variance, so it is at least that of normal differences.
        yield Check(TERM_DISPERSION, str(term), estimate, max(variance, 1 / (2 * count)), seed_variance / 2)
