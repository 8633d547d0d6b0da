"""The matplotlib figures of a diagnosis."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, StepPatch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from auditor.convergence.histogram_difference import HistogramDifference
from auditor.convergence.report.plot_style import (
    IMPUTED_BAR_WIDTH,
    MAX_COLUMN_COUNT,
    MAX_LEGEND_CHAINS,
    MAX_PANEL_COUNT,
    OBSERVED_BAR_WIDTH,
    OBSERVED_COLOUR,
    SETTLED_COLOUR,
    format_chain_title,
    get_chain_colour,
)
from auditor.convergence.run import FloatArray, Trace
from auditor.report.svg_figures import FIGURE_STYLE, NotebookFigure, truncate_label

_WIDTH_INCHES = 11.0


@rc_context(FIGURE_STYLE)
def plot_traces(trace: Trace, settled_from: int | None) -> Figure:
    """Plot one panel for each summary, with every chain on its axes and the settled window shaded."""
    panel_count = min(len(trace.summaries), MAX_PANEL_COUNT)
    figure, panels = _create_panel_grid(
        panel_count, min(max(panel_count, 2), MAX_COLUMN_COUNT), bottom_margin=0.45, column_spacing=0.3
    )
    for panel, summary, values in zip(panels, trace.summaries, trace.values, strict=False):
        if settled_from is not None:
            panel.axvspan(settled_from, trace.iterations[-1], color=SETTLED_COLOUR, linewidth=0)
        marker = "." if len(trace.iterations) < 8 else ""
        for index, chain in enumerate(values):
            panel.plot(trace.iterations, chain, color=get_chain_colour(index), linewidth=1, marker=marker)
        panel.set(title=truncate_label(summary), xlabel="iteration")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        panel.yaxis.set_major_locator(MaxNLocator(4))
    window = [] if settled_from is None else [Patch(color=SETTLED_COLOUR, label="settled window")]
    _add_legend(figure, [*_create_chain_handles(trace.chains), *window])
    return figure


@rc_context(FIGURE_STYLE)
def plot_chain_histograms(difference: HistogramDifference) -> Figure:
    """Plot one panel for each chain, with the same bins, axes and observed histogram."""
    panel_count = min(len(difference.chains), MAX_PANEL_COUNT)
    labels = [truncate_label(label) for label in difference.bins]
    bottom_margin = 0.25 + 0.055 * max(map(len, labels))
    column_count = min(max(panel_count, 3), MAX_COLUMN_COUNT)
    figure, panels = _create_panel_grid(
        panel_count, column_count, bottom_margin, column_spacing=0.1, shares_x_labels=True
    )
    y_limit = 1.05 * max(difference.imputed_shares.max(), difference.observed_shares.max())
    for index, panel in enumerate(panels):
        _draw_bars(panel, difference.observed_shares, OBSERVED_BAR_WIDTH, OBSERVED_COLOUR)
        _draw_bars(panel, difference.imputed_shares[index], IMPUTED_BAR_WIDTH, get_chain_colour(index))
        panel.set(
            title=format_chain_title(difference, index), xlim=(-0.7, len(labels) - 0.3), ylim=(0, y_limit)
        )
        panel.set_xticks(
            range(len(labels)), labels, rotation=55, ha="right", rotation_mode="anchor", size=7.5
        )
        panel.xaxis.set_visible(index + column_count >= panel_count)
        panel.yaxis.set_visible(index % column_count == 0)
        panel.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _add_legend(figure, [Patch(color=OBSERVED_COLOUR, label=f"{difference.observed.sum():,} observed")])
    return figure


def _draw_bars(panel: Axes, heights: FloatArray, width: float, colour: str) -> None:
    """Draw all the bars as one artist, which is much faster than a rectangle for each."""
    edges = (np.arange(len(heights))[:, np.newaxis] + [-width / 2, width / 2]).ravel()
    steps = np.column_stack([heights, np.zeros(len(heights))]).ravel()[:-1]
    panel.add_artist(StepPatch(steps, edges, color=colour, linewidth=0))


def _create_panel_grid(
    panel_count: int,
    column_count: int,
    bottom_margin: float,
    column_spacing: float,
    *,
    shares_x_labels: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Create the figure with margins in inches, because an automatic layout would draw it twice."""
    row_count, panel_height, title_height, legend_height = ceil(panel_count / column_count), 1.35, 0.4, 0.3
    row_spacing = title_height + (0.1 if shares_x_labels else bottom_margin)
    height = (
        legend_height
        + title_height
        + row_count * panel_height
        + (row_count - 1) * row_spacing
        + bottom_margin
    )
    figure = NotebookFigure(figsize=(_WIDTH_INCHES, height))
    grid = figure.add_gridspec(
        row_count,
        column_count,
        left=0.06,
        right=0.99,
        top=1 - (legend_height + title_height) / height,
        bottom=bottom_margin / height,
        wspace=column_spacing,
        hspace=row_spacing / panel_height,
    )
    return figure, [figure.add_subplot(grid[divmod(index, column_count)]) for index in range(panel_count)]


def _create_chain_handles(chains: tuple[str, ...]) -> list[Line2D]:
    labelled_chains = chains if len(chains) <= MAX_LEGEND_CHAINS else ()
    return [
        Line2D([], [], color=get_chain_colour(index), label=truncate_label(f"chain {name}"))
        for index, name in enumerate(labelled_chains)
    ]


def _add_legend(figure: Figure, handles: list[Any]) -> None:
    if handles:
        figure.legend(handles=handles, loc="upper right", ncols=len(handles), frameon=False, columnspacing=1)
