"""Builds a self-contained HTML report, with no scripts and no external resources.

A parameter whose name ends in `_html` is inserted verbatim. All other text is escaped.
"""

import html
from collections.abc import Iterable

from auditor.report.formatting import escape_unprintable

_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLESHEET = """
.auditor { font: 15px/1.45 system-ui, sans-serif; color: #1d2430; background: #fff; max-width: 1100px;
  margin: 0 auto; padding: 8px 20px 32px; overflow-wrap: anywhere }
.auditor h1 { font-size: 22px; margin: 16px 0 4px }
.auditor h2 { font-size: 18px; margin: 26px 0 6px; padding-top: 14px; border-top: 1px solid #d9dde3 }
.auditor h3 { font-size: 15px; margin: 14px 0 2px }
.auditor p { margin: 4px 0 }
.auditor a { color: #1756a9 }
.auditor table { border-collapse: collapse; margin: 10px 0; font-variant-numeric: tabular-nums }
.auditor th, .auditor td { padding: 3px 14px 3px 0; text-align: left; vertical-align: top;
  border-bottom: 1px solid #eceef1; overflow-wrap: normal }
.auditor th { white-space: nowrap }
.auditor svg { width: 100%; min-width: 760px; height: auto }
.auditor .wide { overflow-x: auto }
.auditor .aside, .auditor summary { color: #566070; font-size: 13px }
.auditor summary { cursor: pointer }
.auditor .badge { font-size: 13px; font-weight: 600; padding: 1px 9px; border-radius: 10px;
  white-space: nowrap }
.auditor .passed { background: #e1f2e4; color: #17602a }
.auditor .failed { background: #fde3e1; color: #a01c12 }
.auditor .undecided { background: #fdf1cf; color: #6d5100 }
"""


def render_page(title: str, blocks_html: Iterable[str]) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">\n'
        f"<title>{escape_text(title)}</title>\n</head>\n"
        f"<body>\n{render_fragment(blocks_html)}\n</body>\n</html>\n"
    )


def render_fragment(blocks_html: Iterable[str]) -> str:
    """Return the content of a page, with styles that do not affect a notebook that embeds it."""
    return "\n".join([f'<style>{_STYLESHEET}</style>\n<main class="auditor">', *blocks_html, "</main>"])


def render_table(headings_html: Iterable[str], rows_html: Iterable[Iterable[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings_html)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows_html)
    return f'<div class="wide"><table><tr>{head}</tr>\n{body}</table></div>'


def render_image(svg_html: str, description: str) -> str:
    return f'<div class="wide" role="img" aria-label="{escape_text(description)}">{svg_html}</div>'


def render_badge(label: str, passed: bool | None) -> str:
    """Return a green, red or yellow label, for `passed` of True, False or None."""
    css_class = {True: "passed", False: "failed", None: "undecided"}[passed]
    return f'<span class="badge {css_class}">{escape_text(label)}</span>'


def render_paragraph(text: str) -> str:
    return f"<p>{escape_text(text)}</p>"


def render_aside(text: str) -> str:
    return f'<p class="aside">{escape_text(text)}</p>'


def escape_text(text: str) -> str:
    return html.escape(escape_unprintable(text))
