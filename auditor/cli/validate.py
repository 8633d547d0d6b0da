"""`auditor validate`."""

import argparse
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from auditor.report import outputs
from auditor.report.formatting import format_single_line
from auditor.source.errors import UsageError

# Lazy, so that --help works without the extra.
lazy from auditor.tables.errors import InputError
lazy from auditor.tables.reader import read_table
lazy from auditor.validation.api import validate
lazy from auditor.validation.errors import ValidationError
lazy from auditor.validation.loading import load_object
lazy from auditor.validation.report import json_report, terminal
lazy from auditor.validation.validation_report import ValidationReport

_EXIT_STATUSES = {"pass": 0, "fail": 1, "inconclusive": 3}
_STDOUT_DESCRIPTOR, _STDERR_DESCRIPTOR = 1, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "imputer",
        metavar="MODULE:FUNCTION",
        help="impute(frame, rng) or a library imputer, as in mi.py:impute",
    )
    add("data", metavar="DATA", type=Path, help="delimited text, a workbook, Parquet, Stata, SAS or SPSS")
    add(
        "--columns",
        metavar="NAME",
        nargs="+",
        action="extend",
        help="the columns to mask (default: those with missing values)",
    )
    add("--analyze", metavar="MODULE:FUNCTION", help="also check the bias and coverage of this analysis")
    add(
        "--depends-on",
        metavar="NAME",
        nargs="+",
        action="extend",
        help="complete columns with which the masking probability rises (default: completely at random)",
    )
    add("--fraction", type=float, default=0.2, help="the share of observed cells to hide (default: 0.2)")
    add(
        "--replications",
        metavar="N",
        type=int,
        default=100,
        help="the maximum number of masks (default: 100)",
    )
    add("--imputations", metavar="M", type=int, help="data sets that a library imputer makes (default: 5)")
    add("--seed", metavar="N", type=int, default=0, help="seeds the masks and the imputer (default: 0)")
    add("--jobs", metavar="N", type=int, help="worker processes, or -1 for one on each core (default: 1)")
    add("--no-early-stop", action="store_true", help="run all replications, even once the verdict is clear")
    add("--html", metavar="FILE", type=Path, help="also write a self-contained report with plots")
    add("--format", choices=("full", "json"), default="full")


def run(args: argparse.Namespace) -> int:
    try:
        importlib.import_module("auditor.validation")
    except ImportError as error:
        raise UsageError(str(error)) from error
    if args.html:
        _check_output_path(args.html)
    try:
        with _redirect_user_output():
            report = _validate_file(args)
    except (InputError, ValidationError) as error:
        if args.format == "json":
            print(json_report.render_error(str(error)))
        raise UsageError(format_single_line(str(error))) from error
    # Printed first, so that a long run's result survives a failure to write the page.
    if args.format == "json":
        print(json_report.render_json(report))
    else:
        terminal.write_report(report, sys.stdout)
    if args.html:
        with outputs.writing(args.html):
            report.to_html(args.html)
    return _EXIT_STATUSES[report.verdict]


def _check_output_path(path: Path) -> None:
    with outputs.writing(path):
        path.parent.stat()
        outputs.require_replaceable(path, outputs.VALIDATION_PAGE)


def _validate_file(args: argparse.Namespace) -> ValidationReport:
    data = read_table(args.data)
    return validate(
        load_object(args.imputer),
        data,
        columns=args.columns,
        analyze=load_object(args.analyze) if args.analyze else None,
        replications=args.replications,
        seed=args.seed,
        fraction=args.fraction,
        depends_on=args.depends_on,
        imputations=args.imputations,
        n_jobs=args.jobs,
        stop_early=not args.no_early_stop,
    )


@contextmanager
def _redirect_user_output() -> Iterator[None]:
    """Send what user code prints to standard error. Workers and native code write to the descriptor."""
    saved_descriptor = os.dup(_STDOUT_DESCRIPTOR)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved_descriptor, _STDOUT_DESCRIPTOR)
        os.close(saved_descriptor)
