"""A diagnosis as one HTML page, without scripts or external resources. It holds aggregates, never rows."""

from collections.abc import Iterator

from auditor.convergence.distributions import Comparison
from auditor.convergence.evidence import Verdict
from auditor.convergence.histogram_difference import HistogramDifference
from auditor.convergence.report import phrases
from auditor.convergence.report.histogram_svg import render_chain_histograms, render_group_histograms
from auditor.convergence.report.plot_style import MAX_PANEL_COUNT
from auditor.convergence.result import RunResult, VariableResult
from auditor.report.formatting import format_count
from auditor.report.html_page import (
    escape_text,
    render_aside,
    render_badge,
    render_fragment,
    render_image,
    render_page,
    render_paragraph,
    render_table,
)
from auditor.report.svg_figures import render_svg
lazy from auditor.convergence.report.figures import plot_traces

MAX_PLOTTED_VARIABLES = 30


def render_html(diagnosis: RunResult) -> str:
    return render_page("Imputation chains", _render_blocks(diagnosis))


def render_notebook_html(diagnosis: RunResult) -> str:
    return render_fragment(_render_blocks(diagnosis))


def _render_blocks(diagnosis: RunResult) -> Iterator[str]:
    variables = diagnosis.variables_by_severity
    yield f"<h1>{escape_text(phrases.format_headline(diagnosis))}</h1>"
    yield from map(
        render_paragraph,
        (phrases.describe_run_size(diagnosis), *phrases.list_advice(diagnosis), *diagnosis.notes),
    )
    yield render_table(
        ("Variable", "Verdict", "R-hat", "Lag&nbsp;1", "ESS", "Reason"),
        (_render_overview_row(index, variable) for index, variable in enumerate(variables)),
    )
    yield render_aside(phrases.MIXING_NOTE)
    yield from (render_aside(line) for line in phrases.list_difference_notes(diagnosis))
    if diagnosis.identities:
        yield "<h2>Identities</h2>"
    for identity in diagnosis.identities:
        badge = render_badge(phrases.format_identity_status(identity), identity.holds)
        yield f"<p><code>{escape_text(identity.formula)}</code> {badge} {escape_text(identity.message)}</p>"
    if len(variables) > MAX_PLOTTED_VARIABLES:
        yield render_aside(
            f"Only the first {MAX_PLOTTED_VARIABLES} variables are plotted, most severe first."
        )
    for index, variable in enumerate(variables):
        yield from _render_variable(index, variable)


def _render_overview_row(index: int, variable: VariableResult) -> list[str]:
    link = f'<a href="#variable-{index}">{escape_text(variable.name)}</a>'
    return [
        link,
        _render_verdict(variable),
        *map(escape_text, (*phrases.format_mixing_statistics(variable), variable.judgement.reason)),
    ]


def _render_variable(index: int, variable: VariableResult) -> Iterator[str]:
    is_plotted = index < MAX_PLOTTED_VARIABLES
    yield f'<h2 id="variable-{index}">{escape_text(variable.name)} {_render_verdict(variable)}</h2>'
    yield from map(render_paragraph, phrases.list_reasons(variable))
    if variable.trace and is_plotted:
        yield render_image(
            render_svg(plot_traces(variable.trace, variable.settled_from)), "Traces of every chain"
        )
    if variable.comparison:
        yield from _render_comparison(variable.comparison, is_plotted)


def _render_comparison(comparison: Comparison, is_plotted: bool) -> Iterator[str]:
    yield "<h3>Imputed against observed</h3>"
    yield render_paragraph(comparison.basis)
    yield from (render_paragraph(anomaly.message) for anomaly in comparison.oddities)
    if (difference := comparison.gap) is None:
        return
    yield render_paragraph(phrases.describe_difference(difference))
    if is_plotted:
        yield render_image(
            render_chain_histograms(difference), "Each chain's imputed values against the observed ones"
        )
        if len(difference.chains) > MAX_PANEL_COUNT:
            yield render_aside(f"The first {MAX_PANEL_COUNT} chains are drawn. The counts cover all.")
    yield _render_counts(difference)
    if comparison.groups:
        yield "<h3>Within groups</h3>"
    groups = {label: group for label, group in comparison.groups.items() if group}
    if is_plotted and groups:
        yield render_image(render_group_histograms(groups), "Imputed against observed values in each group")
    for label, group_difference in comparison.groups.items():
        description = phrases.describe_difference(group_difference)
        yield f"<p><b>{escape_text(label)}</b>. {escape_text(description)}</p>"
        if group_difference:
            yield _render_counts(group_difference)


def _render_counts(difference: HistogramDifference) -> str:
    counts = [
        ("observed", difference.observed),
        *zip((f"chain {name}" for name in difference.chains), difference.imputed, strict=True),
    ]
    rows = [[escape_text(name), *(f"{count:,}" for count in values)] for name, values in counts]
    rows += [
        ["mean difference in share", *(f"{value:+.3f}" for value in difference.mean_difference)],
        ["squared gap, shared", *(f"{value:.5f}" for value in difference.shared_part)],
        ["squared gap, chain-specific", *(f"{value:.5f}" for value in difference.chain_part)],
    ]
    table = render_table(["", *map(escape_text, difference.bins)], rows)
    caption = f"Counts, over {format_count(difference.iterations, 'iteration')}"
    return f"<details><summary>{caption}</summary>{table}</details>"


def _render_verdict(variable: VariableResult) -> str:
    passed = False if variable.verdict.is_fault else variable.verdict is Verdict.SETTLED or None
    return render_badge(phrases.format_verdict(variable), passed)
