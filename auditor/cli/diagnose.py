"""`auditor diagnose`."""

import argparse
import sys
from pathlib import Path

from auditor.report import outputs
from auditor.report.formatting import escape_unprintable
from auditor.source.errors import UsageError
from auditor.tables.errors import InputError
lazy from auditor.convergence.api import diagnose
lazy from auditor.convergence.report.json_report import render_failure, render_json
lazy from auditor.convergence.report.terminal import write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        metavar="FILE",
        nargs="+",
        help="one run's traces and imputed data sets, from R, Stata, SAS, SPSS, pandas or ArviZ",
    )
    add(
        "--derived",
        metavar="NAME=FORMULA",
        action="append",
        default=[],
        help="check an identity in the imputed cells, as in 'bmi=wgt/(hgt/100)**2'; may be repeated",
    )
    add("--by", metavar="COLUMN", help="also compare imputed and observed values within this column's groups")
    add("--html", metavar="FILE", type=Path, help="also write a self-contained report with plots")
    add("--format", choices=("full", "json"), default="full")


def run(args: argparse.Namespace) -> int:
    if args.html and args.html.resolve() in [Path(path).resolve() for path in args.paths]:
        raise UsageError(f"--html would overwrite the input {escape_unprintable(str(args.html))}")
    if args.html:
        with outputs.writing(args.html):
            outputs.require_replaceable(args.html, outputs.DIAGNOSIS_PAGE)
    try:
        diagnosis = diagnose(args.paths, derived=args.derived, by=args.by)
    except ImportError as error:
        raise UsageError(str(error)) from error
    except InputError as error:
        if args.format == "json":
            sys.stdout.write(render_failure(error.path, error.message))
        raise UsageError(escape_unprintable(str(error))) from error
    if args.html:
        with outputs.writing(args.html):
            diagnosis.to_html(args.html)
    if args.format == "json":
        sys.stdout.write(render_json(diagnosis))
    else:
        write_report(diagnosis, sys.stdout)
    return 0 if diagnosis.ok else 1
