"""The colours, limits and titles that all the plots of a diagnosis share."""

from matplotlib.colors import TABLEAU_COLORS

from auditor.convergence.histogram_difference import HistogramDifference
from auditor.report.svg_figures import truncate_label

MAX_PANEL_COUNT = 20
MAX_COLUMN_COUNT = 5
OBSERVED_COLOUR, SETTLED_COLOUR = "#d3d7dd", "#e1f2e4"
# As fractions of a bin.
OBSERVED_BAR_WIDTH, IMPUTED_BAR_WIDTH = 0.92, 0.4
_CHAIN_COLOURS = [str(colour) for colour in TABLEAU_COLORS.values()]
# With more chains than colours, a legend would be ambiguous.
MAX_LEGEND_CHAINS = len(_CHAIN_COLOURS)


def get_chain_colour(index: int) -> str:
    return _CHAIN_COLOURS[index % len(_CHAIN_COLOURS)]


def format_chain_title(difference: HistogramDifference, index: int) -> str:
    label = truncate_label(f"chain {difference.chains[index]}")
    return f"{label}: {difference.cell_counts[index]:,.0f} imputed"
