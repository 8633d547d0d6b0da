"""The histograms of the HTML report, written directly as SVG.

A report has up to several hundred of these panels, and matplotlib takes about 25 ms to build and draw each.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from auditor.convergence.histogram_difference import HistogramDifference
from auditor.convergence.report.plot_style import (
    IMPUTED_BAR_WIDTH,
    MAX_COLUMN_COUNT,
    MAX_LEGEND_CHAINS,
    MAX_PANEL_COUNT,
    OBSERVED_BAR_WIDTH,
    OBSERVED_COLOUR,
    format_chain_title,
    get_chain_colour,
)
from auditor.convergence.run import FloatArray
from auditor.report.html_page import escape_text
from auditor.report.svg_figures import truncate_label

# Lengths are in SVG user units, which are pixels at the full width of the page.
_IMAGE_WIDTH, _PANEL_HEIGHT = 1100, 135
_LEFT_MARGIN, _COLUMN_SPACING, _TITLE_HEIGHT, _LEGEND_HEIGHT = 66, 20, 44, 20
_FONT_SIZE = 12
# The mean advance of a character, which sizes the legend and the margin for the bin labels.
_CHARACTER_WIDTH = 0.55 * _FONT_SIZE


@dataclass(frozen=True, eq=False)
class _Panel:
    """`chain_indices` selects the chains to draw: one as bars, or several as points."""

    title_lines: tuple[str, ...]
    difference: HistogramDifference
    chain_indices: range


def render_chain_histograms(difference: HistogramDifference) -> str:
    """Return one panel for each chain, with the same bins, axes and observed histogram."""
    panels = [
        _Panel((format_chain_title(difference, index),), difference, range(index, index + 1))
        for index in range(min(len(difference.chains), MAX_PANEL_COUNT))
    ]
    return _render_grid(panels, [(f"{difference.observed.sum():,} observed", OBSERVED_COLOUR)])


def render_group_histograms(groups: Mapping[str, HistogramDifference]) -> str:
    """Return one panel for each group, with the chains side by side over the group's observed histogram."""
    chains = next(iter(groups.values())).chains
    panels = [
        _Panel(
            (
                truncate_label(label),
                f"{group.observed.sum():,} observed, {group.cell_counts.mean():,.0f} imputed",
            ),
            group,
            range(len(chains)),
        )
        for label, group in groups.items()
    ]
    legend = [(truncate_label(f"chain {name}"), get_chain_colour(index)) for index, name in enumerate(chains)]
    return _render_grid(panels, [*legend * (len(chains) <= MAX_LEGEND_CHAINS), ("observed", OBSERVED_COLOUR)])


def _render_grid(panels: list[_Panel], legend: list[tuple[str, str]]) -> str:
    labels = [truncate_label(label) for label in panels[0].difference.bins]
    column_count = min(max(len(panels), 3), MAX_COLUMN_COUNT)
    width = (_IMAGE_WIDTH - _LEFT_MARGIN) / column_count - _COLUMN_SPACING
    y_limit = 1.05 * max(
        max(panel.difference.imputed_shares.max(), panel.difference.observed_shares.max()) for panel in panels
    )
    elements = list(_render_legend(legend))
    for index, panel in enumerate(panels):
        row, column = divmod(index, column_count)
        x = _LEFT_MARGIN + column * (width + _COLUMN_SPACING)
        baseline = _LEGEND_HEIGHT + (row + 1) * (_TITLE_HEIGHT + _PANEL_HEIGHT)
        elements.append(f'<g transform="translate({x:.1f} {baseline})">')
        elements += _render_panel(panel, width, _PANEL_HEIGHT / y_limit)
        if column == 0:
            elements += _render_y_ticks(y_limit)
        if index + column_count >= len(panels):
            elements += _render_bin_labels(labels, width)
        elements.append("</g>")
    height = baseline + _LEGEND_HEIGHT + _CHARACTER_WIDTH * max(map(len, labels))
    return (
        f'<svg viewBox="0 0 {_IMAGE_WIDTH} {height:.0f}" font-size="{_FONT_SIZE}">{"".join(elements)}</svg>'
    )


def _render_panel(panel: _Panel, width: float, y_scale: float) -> Iterator[str]:
    """Yield the elements of `panel`, with the origin at its lower left corner."""
    bin_width = width / len(panel.difference.bins)
    yield _render_bars(
        panel.difference.observed_shares * y_scale, bin_width, OBSERVED_BAR_WIDTH, OBSERVED_COLOUR
    )
    for index in panel.chain_indices:
        heights, colour = panel.difference.imputed_shares[index] * y_scale, get_chain_colour(index)
        if len(panel.chain_indices) == 1:
            yield _render_bars(heights, bin_width, IMPUTED_BAR_WIDTH, colour)
        else:
            offset = (index + 1) / (len(panel.chain_indices) + 1)
            # A segment of length zero with round caps is a point. The style is inline because matplotlib's
            # SVG sets the caps of every element of the page.
            path = "".join(
                f"M{(i + offset) * bin_width:.1f} {-height:.1f}h0" for i, height in enumerate(heights)
            )
            yield f'<path d="{path}" stroke="{colour}" stroke-width="5" style="stroke-linecap:round"/>'
    yield f'<path d="M0 {-_PANEL_HEIGHT}V0H{width:.1f}" fill="none" stroke="black"/>'
    for index, line in enumerate(reversed(panel.title_lines)):
        yield _render_text(line, width / 2, -_PANEL_HEIGHT - (index + 0.5) * (_FONT_SIZE + 2), "middle")


def _render_bars(heights: FloatArray, bin_width: float, width_fraction: float, colour: str) -> str:
    path = "".join(
        f"M{(index + (1 - width_fraction) / 2) * bin_width:.1f} 0"
        f"V{-height:.1f}h{width_fraction * bin_width:.1f}V0z"
        for index, height in enumerate(heights)
    )
    return f'<path d="{path}" fill="{colour}"/>'


def _render_y_ticks(y_limit: float) -> Iterator[str]:
    """Yield at most four ticks, at round percentages."""
    step = next(step for step in (1, 2, 5, 10, 20, 50) if 100 * y_limit < 4 * step)
    for percentage in range(0, math.ceil(100 * y_limit), step):
        y = -percentage / 100 / y_limit * _PANEL_HEIGHT
        yield f'<path d="M-4 {y:.1f}H0" stroke="black"/>'
        yield _render_text(f"{percentage}%", -7, y + _FONT_SIZE / 3, "end")


def _render_bin_labels(labels: list[str], width: float) -> Iterator[str]:
    for index, label in enumerate(labels):
        transform = f"translate({(index + 0.5) * width / len(labels):.1f} {_FONT_SIZE}) rotate(-55)"
        yield f'<g transform="{transform}">{_render_text(label, 0, 0, "end")}</g>'


def _render_legend(entries: list[tuple[str, str]]) -> Iterator[str]:
    x = float(_IMAGE_WIDTH)
    for label, colour in reversed(entries):
        x -= _CHARACTER_WIDTH * len(label) + 3 * _FONT_SIZE
        yield f'<rect x="{x:.1f}" y="2" width="{_FONT_SIZE}" height="{_FONT_SIZE}" fill="{colour}"/>'
        yield _render_text(label, x + 1.4 * _FONT_SIZE, _FONT_SIZE, "start")


def _render_text(text: str, x: float, y: float, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape_text(text)}</text>'
