"""`auditor trace`."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from auditor.report import outputs, terminal
from auditor.report.formatting import escape_unprintable
from auditor.source.errors import UsageError
from auditor.tracer.options import BACKENDS, DEFAULT_RECORD_COUNT, Options
from auditor.tracer.scripts import trace_script

_SOURCE_SUFFIXES = (".py", ".ipynb")
_OPTIONS = (
    "--log",
    "--records",
    "--replay",
    "--write-test",
    "--format",
    "--output",
    "--outcome",
    "--backend",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--log",
        metavar="FILE",
        type=Path,
        help="write each decision for the logged records, one JSON line each",
    )
    add(
        "--records",
        metavar="N",
        type=int,
        default=DEFAULT_RECORD_COUNT,
        help="how many records of each update to log (default: %(default)s)",
    )
    add("--replay", action="store_true", help="also give a verdict on the target of each update")
    add("--write-test", metavar="FILE", type=Path, help="save a pytest file that traces the script again")
    add("--outcome", metavar="COLUMN", help="the outcome, in place of the one inferred from the analysis")
    add(
        "--backend",
        choices=BACKENDS,
        help="how to start the process that re-executes (default: fork where safe)",
    )
    add("--format", choices=("full", "json"), default="full")
    add("--output", metavar="FILE", type=Path, help="write the report here instead of to standard error")
    add("-m", dest="is_module", action="store_true", help="SCRIPT names a module, as in `python -m`")
    add(
        "command_line",
        metavar="SCRIPT [ARG ...]",
        nargs=argparse.PARSER,
        help="a script or notebook, and its arguments",
    )


def run(args: argparse.Namespace) -> int:
    script, *arguments = args.command_line[args.command_line[0] == "--" :]
    _check_outputs(args, Path(script))
    log_path, test_path = (path and path.absolute() for path in (args.log, args.write_test))
    options = Options(args.records, log_path, test_path, args.replay, args.outcome, args.backend)
    result = trace_script(script, arguments, options, is_module=args.is_module)
    if args.output:
        text = result.to_json() if args.format == "json" else result.to_text()
        try:
            with (
                outputs.writing(args.output),
                outputs.open_output(args.output, outputs.TRACE_REPORT) as stream,
            ):
                stream.write(text)
        except UsageError:
            # The script may have written a file of that name meanwhile. The report is not to be lost.
            sys.stderr.write(text)
            raise
    elif args.format == "json":
        sys.stderr.write(result.to_json())
    else:
        color, width = terminal.supports_color(sys.stderr), terminal.get_terminal_width(sys.stderr)
        sys.stderr.write(result.to_text(color=color, width=width))
        for hint in _list_hints(Path(script), arguments, is_log_empty=bool(args.log and not result.updates)):
            print(f"auditor: note: {hint}", file=sys.stderr)
    return result.status


def _list_hints(script: Path, arguments: list[str], *, is_log_empty: bool) -> Iterator[str]:
    given = {argument.partition("=")[0] for argument in arguments}
    for option in _OPTIONS:
        if option in given and not (script.is_file() and option.encode() in script.read_bytes()):
            yield f"{option} went to the script. Options of `trace` go before it."
    if is_log_empty:
        yield "the log is empty, since no accept test or weighted draw was seen to run."


def _check_outputs(args: argparse.Namespace, script: Path) -> None:
    """Refuse a bad output path before the run, which may be long."""
    paths = {"--log": args.log, "--output": args.output, "--write-test": args.write_test}
    taken = {script.resolve(): "the script"}
    for flag, path in paths.items():
        if path is None:
            continue
        name = escape_unprintable(str(path))
        if path.resolve() in taken:
            raise UsageError(f"{flag} would overwrite {taken[path.resolve()]}, {name}")
        if flag != "--write-test" and path.suffix in _SOURCE_SUFFIXES and path.exists():
            raise UsageError(f"{flag} would overwrite the source file {name}")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise UsageError(
                f"cannot write {name}: {'it is a directory' if path.is_dir() else 'no such directory'}"
            )
        taken[path.resolve()] = f"the file of {flag}"
    if args.output:
        with outputs.writing(args.output):
            outputs.require_replaceable(args.output, outputs.TRACE_REPORT)
