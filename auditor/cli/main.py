"""The `auditor` command. Only the chosen subcommand is imported, to keep start-up short."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
lazy import traceback

from auditor.source.errors import UsageError
from auditor.version import get_version

COMMANDS = {
    "check": "find faults in scripts and notebooks, without running them",
    "rule": "list the rules, or explain one",
    "explain": "show the updates, derived terms and imputation models in the code",
    "trace": "run a script and audit what its sampler does",
    "diagnose": "judge whether imputation chains have settled",
    "validate": "hide observed values, and test whether an imputer's imputations of them are calibrated",
}
_EXIT_ERROR = 2
_EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0 for success, 1 for a fault, 2 for an error, 3 for
    incomplete.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    # The streams and the interpreter belong to the traced script.
    if argv is None and arguments[:1] != ["trace"]:
        _configure_process("".join(arguments[:1]))
    try:
        args = _parse_arguments(arguments)
        status: int = import_module(f"auditor.cli.{args.command}").run(args)
        sys.stdout.flush()
    except UsageError as error:
        print(f"auditor: error: {error}", file=sys.stderr)
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Redirect, or the flush at exit raises again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except Exception:  # Python's own status would be 1, which means that a fault was found.
        traceback.print_exc()
        print("auditor: error: this is a bug in auditor", file=sys.stderr)
    else:
        return status
    return _EXIT_ERROR


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="auditor", description="Finds statistical faults in imputation and Metropolis-Hastings code."
    )
    # Reading the package metadata is slow, so do it only for `--version`.
    parser.add_argument(
        "--version", action="version", version=get_version() if arguments[:1] == ["--version"] else ""
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            import_module(f"auditor.cli.{name}").add_arguments(subparser)
    args, extra = parser.parse_known_args(arguments)
    # argparse takes one run of positional arguments only, but people write `check a.py --strict b.py`.
    if (
        extra
        and isinstance(getattr(args, "paths", None), list)
        and not any(word.startswith("-") for word in extra)
    ):
        args.paths = [*args.paths, *extra]
    elif extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    return args


def _configure_process(command: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Messages use mathematical signs, and file names need not be valid in any encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    if command in ("check", "explain"):
        # Syntax trees are many small, long-lived objects, which the collector would scan again and again.
        gc.set_threshold(1_000_000, 2, 5)
    # Garbage collection at exit would take 10% of a short run.
    atexit.register(gc.freeze)
