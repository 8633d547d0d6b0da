"""Sentences and tables that the text and HTML reports share. None of them is escaped yet."""

import math
from dataclasses import dataclass

from auditor.report.formatting import format_count
from auditor.validation.criteria import CRITERIA
from auditor.validation.result import ValidationResult
from auditor.validation.summaries import Coverage
from auditor.validation.verdict import POWER

SCOPE = "The verdict holds for this masking mechanism. It shows nothing about values missing not at random."
_ADVICE = {
    "identical-imputations": "Give each imputation its own random draws, and return a copy of each data set. "
    "IterativeImputer needs sample_posterior=True.",
    "underdispersed": "Intervals will be too narrow. Add residual noise with the right standard deviation.",
    "overdispersed": "Check the scale of the noise, such as a variance used as a standard deviation.",
    "correlated-noise": "Draw the noise separately for each cell.",
    "distorted-association": "An imputation model needs every variable of the analysis, the outcome too.",
    "undercoverage": "Rubin's intervals are too narrow. Remove any bias, and draw the model's parameters "
    "anew for each imputation.",
}


@dataclass(frozen=True)
class TextTable:
    title: str
    headings: list[str]
    rows: list[list[str]]
    caption: str


def format_headline(report: ValidationResult) -> str:
    if report.verdict == "fail":
        return f"Fail: {', '.join(report.causes)}."
    if report.verdict == "pass":
        return "Pass: the imputations are calibrated, within the detectable errors."
    return "Inconclusive: no fault was shown, but the evidence is too weak for a pass."


def format_design(report: ValidationResult) -> str:
    mechanism = (
        f"depending on {', '.join(report.depends_on)}" if report.depends_on else "completely at random"
    )
    is_stopped = report.replications < report.replication_limit
    stopping = f" (stopped early, of {report.replication_limit:,})" if is_stopped else ""
    return (
        f"{format_count(report.replications, 'replication')}{stopping} with {report.imputation_count} "
        f"imputations of {report.row_count:,} rows. Each hid {100 * report.fraction:g}% of the observed "
        f"cells of {format_count(len(report.columns), 'column')}, {mechanism}. Seed {report.seed}."
    )


def list_reasons(report: ValidationResult) -> list[str]:
    return [*(failure.message for failure in report.failures), *report.inconclusive_reasons]


def list_advice(report: ValidationResult) -> list[str]:
    return [_ADVICE[cause] for cause in report.causes if cause in _ADVICE]


def build_tables(report: ValidationResult) -> list[TextTable]:
    tables = [_build_column_table(report), _build_term_table(report), _build_sensitivity_table(report)]
    return [table for table in tables if table.rows]


def _build_column_table(report: ValidationResult) -> TextTable:
    rows = [
        [
            column.name,
            f"{column.hidden_count:,}",
            _format_number(column.spread_ratio, ".2f"),
            _format_coverage(column.coverage),
            f"{column.coverage.nominal:.0%}",
            f"{'CRPS' if column.score_name == 'crps' else 'Brier'} "
            + _format_with_baseline(column.score, column.baseline_score),
            _format_with_baseline(column.rmse, column.baseline_rmse),
        ]
        for column in report.columns.values()
    ]
    return TextTable(
        "Hidden values",
        ["Column", "Hidden", "Spread", "Coverage", "Nominal", "Score (marginal)", "RMSE (marginal)"],
        rows,
        "Spread is the imputations' SD over the correct SD, ideally 1. A lower score is better; the "
        "marginal baseline ignores the other columns. ± is the Monte Carlo error.",
    )


def _build_term_table(report: ValidationResult) -> TextTable:
    rows = [
        [
            term.name,
            _format_number(term.estimate),
            _format_number(term.std_error),
            f"{term.bias:+.3g} ± {_format_number(term.bias_monte_carlo_error, '.2g')}"
            if term.coverage
            else "0",
            _format_coverage(term.coverage) if term.coverage else "not affected by masking",
        ]
        for term in report.terms.values()
    ]
    return TextTable(
        "Terms of the analysis",
        ["Term", "Estimate", "Std. error", "Bias", "Coverage of 95% intervals"],
        rows,
        "Bias and coverage compare the pooled estimate after masking with the estimate before it.",
    )


def _build_sensitivity_table(report: ValidationResult) -> TextTable:
    rows = []
    for criterion in CRITERIA:
        if (size := report.detectable_errors.get(criterion.name)) is not None:
            text = f"a factor of {size:.2f}" if criterion.is_ratio else f"{size:.2f} {criterion.unit}".strip()
            rows.append([criterion.label, text if math.isfinite(size) else "none"])
    return TextTable(
        "Smallest detectable errors",
        ["Error", "Size"],
        rows,
        f"With these data and settings, an error of this size in any column or term fails with {POWER:.0%} "
        "probability. A smaller error may go unnoticed.",
    )


def _format_number(value: float | None, specification: str = ".3g") -> str:
    return format(value, specification) if value is not None and math.isfinite(value) else "n/a"


def _format_with_baseline(value: float | None, baseline: float | None) -> str:
    return "n/a" if value is None else f"{_format_number(value)} ({_format_number(baseline)})"


def _format_coverage(coverage: Coverage) -> str:
    return f"{coverage.observed:.1%} ± {_format_number(coverage.monte_carlo_error, '.1%')}"
