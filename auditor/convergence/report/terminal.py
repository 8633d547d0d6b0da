"""A diagnosis for the terminal. Everything goes through `Text`, so that no name is read as markup."""

import io
from collections.abc import Iterator
from typing import TextIO

import numpy as np
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from auditor.convergence.evidence import Verdict
from auditor.convergence.report import phrases
from auditor.convergence.result import RunResult, VariableResult
from auditor.report.formatting import escape_unprintable, format_count

_MAX_WIDTH = 110
_UNICODE_GLYPHS, _ASCII_GLYPHS = "▁▂▃▄▅▆▇█", "_.-=*#"
_SPARKLINE_LENGTH = 10
_MAX_SPARKLINE_COUNT = 5


def write_report(diagnosis: RunResult, stream: TextIO) -> None:
    console = Console(file=stream)
    console.width = min(console.width, _MAX_WIDTH) if stream.isatty() else _MAX_WIDTH
    _print_report(diagnosis, console)


def render_text(diagnosis: RunResult) -> str:
    stream = io.StringIO()
    _print_report(diagnosis, Console(file=stream, width=_MAX_WIDTH, color_system=None, force_jupyter=False))
    return stream.getvalue().rstrip("\n")


def _print_report(diagnosis: RunResult, console: Console) -> None:
    for part in _build_renderables(
        diagnosis, _ASCII_GLYPHS if console.options.ascii_only else _UNICODE_GLYPHS
    ):
        console.print(part)


def _build_renderables(diagnosis: RunResult, glyphs: str) -> Iterator[RenderableType]:
    variables = diagnosis.variables_by_severity
    yield _create_text(phrases.describe_run_size(diagnosis))
    yield ""
    yield _build_overview_table(variables, glyphs)
    chain_lines = [
        (result.name, _create_text(reason))
        for result in variables
        if (result.verdict is not Verdict.SETTLED and result.trace) or result.verdict.is_fault
        for reason in phrases.list_reasons(result)
    ]
    yield from _build_section("Chains", chain_lines)
    comparison_lines = [(result.name, line) for result in variables for line in _describe_comparison(result)]
    yield from _build_section("Imputed against observed", comparison_lines)
    identity_lines = [
        (
            result.variable,
            _create_text(f"{result.formula}: {result.message}", "red" if result.holds is False else ""),
        )
        for result in diagnosis.identities
    ]
    yield from _build_section("Identities", identity_lines)
    yield ""
    if any(result.judgement.mixing for result in variables):
        yield _create_text(phrases.MIXING_NOTE, "dim")
    yield from (_create_text(line, "dim") for line in phrases.list_difference_notes(diagnosis))
    for line in (*diagnosis.notes, *phrases.list_advice(diagnosis)):
        yield _create_text(line)
    yield _create_text(phrases.format_headline(diagnosis), "bold" if diagnosis.ok else "bold red")


def _build_overview_table(variables: list[VariableResult], glyphs: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("variable", overflow="fold")
    table.add_column("verdict", no_wrap=True)
    for heading in ("R-hat", "lag 1", "ESS"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("summary", overflow="fold")
    table.add_column("chains, on one scale")
    for variable in variables:
        colour = (
            "bold red"
            if variable.verdict.is_fault
            else "green"
            if variable.verdict is Verdict.SETTLED
            else "yellow"
        )
        summary = variable.trace.summaries[variable.decisive_summary_index] if variable.trace else ""
        table.add_row(
            _create_text(variable.name),
            _create_text(phrases.format_verdict(variable), colour),
            *phrases.format_mixing_statistics(variable),
            _create_text(summary),
            _create_text(_render_sparklines(variable, glyphs), "cyan"),
        )
    return table


def _render_sparklines(variable: VariableResult, glyphs: str) -> str:
    if variable.trace is None:
        return ""
    values = variable.trace.values[variable.decisive_summary_index]
    # Evenly spaced ranks of the chain means, so that the lowest and the highest chain are always shown.
    ranks = np.linspace(0, len(values) - 1, min(len(values), _MAX_SPARKLINE_COUNT)).round().astype(int)
    selected_chains = values[np.sort(np.argsort(values.mean(axis=1))[ranks])]
    segments = np.array_split(selected_chains, min(selected_chains.shape[1], _SPARKLINE_LENGTH), axis=1)
    points = np.column_stack([segment.mean(axis=1) for segment in segments])
    heights = ((points - points.min()) / (np.ptp(points) or 1) * (len(glyphs) - 1)).round().astype(int)
    return " ".join("".join(glyphs[height] for height in chain) for chain in heights)


def _describe_comparison(variable: VariableResult) -> Iterator[Text]:
    if (comparison := variable.comparison) is None:
        return
    notable_groups = {
        label: difference
        for label, difference in comparison.groups.items()
        if not phrases.is_negligible(difference)
    }
    negligible_count = len(comparison.groups) - len(notable_groups)
    groups = format_count(negligible_count, "other group" if notable_groups else "group")
    if negligible_count and phrases.is_negligible(comparison.gap):
        lines = [f"No notable gap, overall or in {groups}."]
    else:
        lines = [phrases.describe_difference(comparison.gap) if comparison.gap else comparison.basis]
        lines += [f"No notable gap in {groups}."] * bool(negligible_count)
    group_lines = [
        f"[{label}] {phrases.describe_difference(difference)}" for label, difference in notable_groups.items()
    ]
    yield from map(
        _create_text, [*lines[:-1], *group_lines, lines[-1]] if negligible_count else [*lines, *group_lines]
    )
    for anomaly in comparison.oddities:
        yield _create_text(anomaly.message, "yellow")
    if comparison.gap and variable.trace and variable.verdict is not Verdict.SETTLED:
        yield _create_text(comparison.basis, "dim")


def _build_section(title: str, lines: list[tuple[str, Text]]) -> Iterator[RenderableType]:
    if not lines:
        return
    grid = Table.grid(padding=(0, 2))
    grid.add_column(overflow="fold", max_width=30)
    grid.add_column(overflow="fold")
    previous = None
    for name, line in lines:
        grid.add_row(_create_text("" if name == previous else name), line)
        previous = name
    yield ""
    yield _create_text(title, "bold")
    yield grid


def _create_text(text: str, style: str = "") -> Text:
    return Text(escape_unprintable(text), style)
