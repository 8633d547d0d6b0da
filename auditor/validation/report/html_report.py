"""A validation report as one HTML page of aggregates."""

from collections.abc import Iterator

from auditor.report import html_page
from auditor.report.html_page import escape_text, render_aside, render_image, render_paragraph
from auditor.report.svg_figures import render_svg
from auditor.validation.report import figures, phrases
from auditor.validation.result import ValidationResult

_MAX_PLOTS = 30


def render_page(report: ValidationResult) -> str:
    return html_page.render_page("Imputation validation", _render_blocks(report))


def render_fragment(report: ValidationResult) -> str:
    return html_page.render_fragment(_render_blocks(report))


def _render_blocks(report: ValidationResult) -> Iterator[str]:
    badge = html_page.render_badge(report.verdict, {"pass": True, "fail": False}.get(report.verdict))
    yield f"<h1>Imputation validation {badge}</h1>"
    yield f"<p><b>{escape_text(phrases.format_headline(report))}</b></p>"
    if reasons := phrases.list_reasons(report):
        yield f"<ul>{''.join(f'<li>{escape_text(reason)}</li>' for reason in reasons)}</ul>"
    yield from map(render_paragraph, (*phrases.list_advice(report), *report.notes))
    yield from map(render_aside, (phrases.format_design(report), phrases.SCOPE))
    for table in phrases.build_tables(report):
        yield f"<h2>{escape_text(table.title)}</h2>"
        rows = (map(escape_text, row) for row in table.rows)
        yield html_page.render_table(map(escape_text, table.headings), rows)
        yield render_aside(table.caption)
    yield from _render_plots(report)


def _render_plots(report: ValidationResult) -> Iterator[str]:
    failed = {failure.subject for failure in report.failures}
    columns = sorted(report.columns.values(), key=lambda column: column.name not in failed)
    terms = sorted(
        (term for term in report.terms.values() if term.coverage), key=lambda term: term.name not in failed
    )
    yield "<h2>Calibration</h2>"
    yield render_aside(
        "Under proper imputation, a hidden value's rank among its imputations is uniform (dashed line). "
        "A U shape means too little spread, a central peak too much, and a slope a shift. "
        "Error bars are two Monte Carlo errors."
    )
    if max(len(columns), len(terms)) > _MAX_PLOTS:
        yield render_aside(
            f"At most {_MAX_PLOTS} columns and {_MAX_PLOTS} terms are plotted, failures first."
        )
    for column in columns[:_MAX_PLOTS]:
        yield f"<h3>Column {escape_text(column.name)}</h3>"
        yield render_image(render_svg(figures.plot_column(column)), "Rank histogram and interval coverage")
    if terms:
        yield "<h3>Terms</h3>"
        yield render_image(
            render_svg(figures.plot_terms(terms[:_MAX_PLOTS])), "Bias and coverage of each term"
        )
