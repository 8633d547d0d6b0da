"""Rank histograms and coverage plots."""

from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from auditor.report.svg_figures import FIGURE_STYLE, truncate_label
from auditor.validation.arrays import FloatArray
from auditor.validation.summaries import NOMINAL_COVERAGE, ColumnSummary, TermSummary

_WIDTH_INCHES = 11.0
_DATA_COLOR, _REFERENCE_COLOR = "#1756a9", "#566070"


@rc_context(FIGURE_STYLE)
def plot_column(column: ColumnSummary) -> Figure:
    figure = Figure(figsize=(_WIDTH_INCHES, 2.2), layout="constrained")
    histogram, coverage = figure.subplots(1, 2, width_ratios=(3, 2))
    shares = np.array(column.rank_counts) / column.hidden_count
    histogram.bar(np.arange(1, len(shares) + 1), shares, width=0.94, color=_DATA_COLOR, alpha=0.6)
    histogram.axhline(1 / len(shares), color=_REFERENCE_COLOR, linestyle="--", linewidth=1)
    histogram.set(xlabel="rank of the hidden value among its imputations", ylabel="share of hidden cells")
    histogram.xaxis.set_major_locator(MaxNLocator(integer=True))

    coverage.plot([0, 1], [0, 1], color=_REFERENCE_COLOR, linestyle="--", linewidth=1)
    coverage.errorbar(
        [interval.nominal for interval in column.intervals],
        [interval.observed for interval in column.intervals],
        yerr=_compute_error_bars([interval.monte_carlo_error for interval in column.intervals]),
        fmt="o-",
        markersize=4,
        color=_DATA_COLOR,
    )
    coverage.set(xlabel="nominal coverage", ylabel="observed coverage", xlim=(0, 1), ylim=(-0.04, 1.04))
    for axis in (histogram.yaxis, coverage.xaxis, coverage.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure


@rc_context(FIGURE_STYLE)
def plot_terms(terms: Sequence[TermSummary]) -> Figure:
    """Plot `terms`, all of which have a coverage."""
    figure = Figure(figsize=(_WIDTH_INCHES, 0.8 + 0.28 * len(terms)), layout="constrained")
    bias, coverage = figure.subplots(1, 2, sharey=True)
    coverages = [term.coverage for term in terms if term.coverage]
    panels = (
        (
            bias,
            0,
            [(term.bias / term.std_error, term.bias_monte_carlo_error / term.std_error) for term in terms],
        ),
        (coverage, NOMINAL_COVERAGE, [(item.observed, item.monte_carlo_error) for item in coverages]),
    )
    for axes, expected, points in panels:
        values, errors = zip(*points, strict=True)
        axes.axvline(expected, color=_REFERENCE_COLOR, linestyle="--", linewidth=1)
        axes.errorbar(
            values,
            range(len(terms)),
            xerr=_compute_error_bars(errors),
            fmt="o",
            markersize=4,
            color=_DATA_COLOR,
        )
    bias.set_yticks(range(len(terms)), [truncate_label(term.name) for term in terms])
    bias.set(xlabel="bias in complete-data standard errors", ylim=(len(terms) - 0.5, -0.5))
    coverage.set(xlabel="coverage of 95% intervals", xlim=(-0.02, 1.02))
    coverage.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _compute_error_bars(errors: Sequence[float]) -> FloatArray:
    return np.where(np.isfinite(errors), 2 * np.array(errors), 0)
