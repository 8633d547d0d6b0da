"""The `auditor check` command."""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

from auditor.check import Check, Options, baseline_filter
from auditor.findings import Report
from auditor.report.formatting import escape_unprintable, format_count, format_location, format_single_line
from auditor.report.progress import ProgressLine
from auditor.source import cache
from auditor.source.errors import UsageError
from auditor.source.import_resolver import ImportResolver
from auditor.source.project import resolve_path
lazy from auditor.check.fingerprints import get_relative_name
lazy from auditor.check.fix_plan import plan_fixes
lazy from auditor.check.patch_validation import PatchChecker
lazy from auditor.registry import load_rules
lazy from auditor.report import concise, diff, github, json_format, markdown, sarif, terminal
lazy from auditor.report.paths import map_paths
lazy from auditor.version import get_version

_FORMATS = ("full", "concise", "json", "sarif", "github", "markdown")
_DEFAULT_STDIN_NAME = "<stdin>"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        metavar="PATH",
        nargs="*",
        help="files or directories; the default is `.`, and `-` is standard input",
    )
    add("--stdin-filename", metavar="PATH", help="read standard input as if it were this file")
    add("--no-importers", action="store_true", help="do not analyze the files that import a named file")
    add(
        "--select",
        metavar="CODES",
        action="append",
        help="report only these codes or families, as in MH,PAS001",
    )
    add(
        "--ignore", metavar="CODES", action="append", default=[], help="do not report these codes or families"
    )
    add(
        "--strict",
        action="store_true",
        help="give status 1 for a warning, for code that is not understood, or if no file was checked",
    )

    add = parser.add_argument_group("output").add_argument
    add("--format", choices=_FORMATS, default="full")
    add(
        "-q",
        "--quiet",
        action="store_true",
        help="show no progress, and print nothing if there is nothing to report",
    )

    add = parser.add_argument_group("new findings only").add_argument
    add("--since", metavar="REV", help="leave out the findings that this git commit already had")
    add("--baseline", metavar="FILE", type=Path, help="leave out the findings that this file lists")

    add = parser.add_argument_group("changing files").add_mutually_exclusive_group().add_argument
    add("--write-baseline", metavar="FILE", type=Path, help="accept the present findings into this file")
    add("--diff", action="store_true", help="print the suggested patches, and change nothing")
    add("--fix", action="store_true", help="apply the suggested patches, and report what is left")

    add = parser.add_argument_group("speed").add_argument
    add("--no-cache", action="store_true", help="neither read nor write the cache")
    add(
        "--cache-dir",
        metavar="DIR",
        type=Path,
        help=f"the default is {cache.DIRECTORY_NAME} in the project root",
    )
    add(
        "-j",
        "--jobs",
        metavar="N",
        type=_parse_positive_integer,
        help="the maximum number of processes; the default is one per core",
    )


def run(args: argparse.Namespace) -> int:
    progress = ProgressLine(sys.stderr)
    paths, unsaved = _read_inputs(args)
    options = Options(
        select=None if args.select is None else tuple(args.select),
        ignore=tuple(args.ignore),
        cache_directory=None if args.no_cache else args.cache_dir or _get_default_cache_directory(),
        jobs=args.jobs or os.process_cpu_count() or 1,
        importers=not (args.no_importers or unsaved),
        unsaved=unsaved,
        progress=None if args.quiet else progress,
    )

    def run_check() -> tuple[Check, Report]:
        try:
            check = Check(paths, options)
            return check, _filter_known_findings(check, args)
        finally:
            progress.clear()

    check, report = run_check()
    if (args.diff or args.fix) and _process_patches(check, report, apply=args.fix):
        check, report = run_check()
    _print_report(report, check, args)
    return report.get_exit_status(strict=args.strict or check.settings.strict)


def _read_inputs(args: argparse.Namespace) -> tuple[list[str], dict[str, bytes]]:
    if args.stdin_filename is None and "-" not in args.paths:
        return args.paths or ["."], {}
    if args.paths not in ([], ["-"]):
        raise UsageError("standard input cannot be checked together with other paths")
    if args.fix:
        raise UsageError("--fix cannot change standard input; use --diff")
    path = args.stdin_filename or _DEFAULT_STDIN_NAME
    return [path], {path: sys.stdin.buffer.read()}


def _filter_known_findings(check: Check, args: argparse.Namespace) -> Report:
    if args.write_baseline:
        baseline_filter.update_baseline(check, args.write_baseline)
        name = escape_unprintable(str(args.write_baseline))
        advice = (
            ""
            if check.settings.baseline
            else " Name it as `baseline` under [tool.auditor] in pyproject.toml."
        )
        print(f"Wrote {name}.{advice}", file=sys.stderr)
    report = check.report
    if baseline := args.write_baseline or args.baseline or check.settings.baseline:
        report = baseline_filter.filter_by_baseline(check, report, baseline)
    return report if args.since is None else baseline_filter.filter_by_revision(check, report, args.since)


def _process_patches(check: Check, report: Report, *, apply: bool) -> bool:
    """Print the patches of `report`, or write them if `apply` is set. Return whether a file changed."""
    if not any(finding.patch for finding in report.findings):
        return False
    plan = plan_fixes(report.findings, check.project, PatchChecker(check).validate_patch)
    for note in plan.skipped:
        print(f"{format_location(note.span)}: {format_single_line(note.message)}", file=sys.stderr)
    if not apply:
        for file, change in plan.changes.items():
            _write_diff(diff.render_diff(os.path.relpath(file.location), *change))
        return False
    plan.write_files()
    for finding in plan.fixed:
        print(f"{format_location(finding.span)}: patched {finding.code}", file=sys.stderr)
    if plan.changes:
        names = ", ".join(escape_unprintable(file.path) for file in plan.changes)
        print(f"Changed {format_count(len(plan.changes), 'file')}: {names}", file=sys.stderr)
    return bool(plan.changes)


def _write_diff(patch: bytes) -> None:
    if sys.stdout.isatty():
        for line in patch.splitlines():
            print(escape_unprintable(line.decode(errors="replace").expandtabs()))
    else:
        sys.stdout.buffer.write(patch)
        sys.stdout.buffer.flush()


def _print_report(report: Report, check: Check, args: argparse.Namespace) -> None:
    if args.quiet and report.is_empty and args.format not in ("json", "sarif"):
        return
    # With --diff, standard output contains only the patch.
    stream = sys.stderr if args.diff else sys.stdout
    reader = check.project.get_text
    match args.format:
        case "full":
            terminal.write_report(report, stream, reader)
        case "concise":
            stream.write(concise.render_report(report))
        case "markdown":
            stream.write(markdown.render_report(report, reader))
        case "json":
            stream.write(json_format.render_report(_remove_invalid_patches(report, check)))
        case "github":
            stream.write(github.render_report(_make_paths_relative_to_root(report, check)))
        case "sarif":
            report = _make_paths_relative_to_root(report, check)
            stream.write(sarif.render_report(report, load_rules(), get_version()))


def _remove_invalid_patches(report: Report, check: Check) -> Report:
    """Keep only the patches that `--diff` would print."""
    if not any(finding.patch for finding in report.findings):
        return report
    valid = set(plan_fixes(report.findings, check.project, PatchChecker(check).validate_patch).fixed)
    findings = [finding if finding in valid else replace(finding, patch=()) for finding in report.findings]
    return replace(report, findings=findings)


def _make_paths_relative_to_root(report: Report, check: Check) -> Report:
    """Make paths relative to the git repository that contains the working directory, if there is one."""
    root = check.project.import_resolver.find_project_root(resolve_path("."))
    if root is None or not (root / ".git").exists():
        return report
    return map_paths(report, lambda path: get_relative_name(resolve_path(path), root))


def _get_default_cache_directory() -> Path:
    if configured := os.environ.get("AUDITOR_CACHE_DIR"):
        return Path(configured)
    return (ImportResolver().find_project_root(Path.cwd()) or Path.cwd()) / cache.DIRECTORY_NAME


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)
