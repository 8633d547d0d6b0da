"""A validation report as rich text. All text is wrapped in `Text`, so that no name is parsed as markup."""

import io
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from auditor.report.formatting import escape_unprintable
from auditor.validation.report import phrases
from auditor.validation.result import ValidationResult

_MAX_WIDTH = 110
_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def write_report(report: ValidationResult, stream: TextIO) -> None:
    console = Console(file=stream, force_jupyter=False, width=None if stream.isatty() else _MAX_WIDTH)

    def print_line(text: str, style: str = "") -> None:
        console.print(Text(escape_unprintable(text), style), width=_MAX_WIDTH)

    print_line(phrases.format_design(report))
    for table in phrases.build_tables(report):
        console.print()
        print_line(table.title, "bold")
        console.print(_build_rich_table(table))
        print_line(table.caption, "dim")
    console.print()
    for note in (*report.notes, phrases.SCOPE):
        print_line(note, "dim")
    console.print()
    print_line(phrases.format_headline(report), _VERDICT_STYLES[report.verdict])
    for reason in phrases.list_reasons(report):
        print_line(f"- {reason}")
    for advice in phrases.list_advice(report):
        print_line(f"help: {advice}")


def render_text(report: ValidationResult) -> str:
    stream = io.StringIO()
    write_report(report, stream)
    return stream.getvalue().rstrip("\n")


def _build_rich_table(source: phrases.TextTable) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in source.headings:
        table.add_column(Text(heading), overflow="fold")
    for row in source.rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    return table
