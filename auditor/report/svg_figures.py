"""Renders matplotlib figures as inline SVG. Figures are created without pyplot, so they need no display."""

import io
import warnings
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from auditor.report.formatting import escape_unprintable

FIGURE_STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    # A fixed position avoids measuring every artist under the title.
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # Dollar signs in a variable's name must not start mathtext.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "auditor",
}
# The number of characters that fit above one of five panels in a row.
_MAX_LABEL_LENGTH = 22


class NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot was never imported."""

    def _repr_svg_(self) -> str:
        return render_svg(self)


def render_svg(figure: Figure) -> str:
    stream = io.StringIO()
    with rc_context(FIGURE_STYLE), warnings.catch_warnings():
        # The browser renders the text with its own fonts.
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = stream.getvalue()
    return document[document.index("<svg") :]


def truncate_label(text: str) -> str:
    text = escape_unprintable(text)
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 1]}…"
