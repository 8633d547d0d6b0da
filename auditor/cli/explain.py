"""The `auditor explain` command."""

import argparse
import sys

from auditor.check import Check, Options
from auditor.explain import rendering
from auditor.explain.run import build_explanation
from auditor.report import terminal
from auditor.report.progress import ProgressLine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="scripts, notebooks or directories")
    parser.add_argument("--format", choices=["text", "markdown"], default="text")


def run(args: argparse.Namespace) -> int:
    progress = ProgressLine(sys.stderr)
    try:
        check = Check(args.paths, Options(importers=False, progress=progress))
        explanation = build_explanation(check)
    finally:
        progress.clear()
    if args.format == "markdown":
        sys.stdout.write(rendering.render_markdown(explanation.entries, explanation.report))
    else:
        color, width = terminal.supports_color(sys.stdout), terminal.get_terminal_width(sys.stdout)
        sys.stdout.write(
            rendering.render_text(explanation.entries, explanation.report, color=color, width=width)
        )
    return explanation.report.get_exit_status(strict=check.settings.strict)
