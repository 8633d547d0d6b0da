"""Writes a pytest file that traces the same program again."""

import os
from pathlib import Path

from auditor.report import outputs
from auditor.tracer.options import Options

_SCRIPT_TEMPLATE = '''{start}, format 2.

It traces the program again, and so follows later changes to it.
"""

import subprocess
import sys
from pathlib import Path

WORKING_DIRECTORY = Path(__file__).parent / {directory!r}
ARGUMENTS = {arguments!r}


def test_trace_finds_no_fault():
    command = [sys.executable, "-m", "auditor", "trace", *ARGUMENTS]
    run = subprocess.run(command, cwd=WORKING_DIRECTORY, capture_output=True, encoding="utf-8")
    assert run.returncode == 0, run.stderr
'''
_FUNCTION_TEMPLATE = '''{start}, format 2.

It traces the function again on the saved arguments, which hold values of the data.
"""

import base64
import pickle
import sys
from pathlib import Path

import auditor

IMPORT_DIRECTORY = Path(__file__).parent / {directory!r}
SAVED_CALL = {call!r}


def test_trace_finds_no_fault():
    sys.path.insert(0, str(IMPORT_DIRECTORY))
    function, args, kwargs = pickle.loads(base64.b64decode(SAVED_CALL))
    auditor.trace(function, *args, trace_outcome={outcome!r}, **kwargs).assert_ok()
'''


def _write_test(path: Path, template: str, directory: Path, **fields: object) -> None:
    relative = Path(os.path.relpath(directory, path.absolute().parent)).as_posix()
    with outputs.writing(path):
        outputs.write_with_checksum(
            path, template.format(start=outputs.WRITTEN_TEST_START, directory=relative, **fields)
        )


def write_script_test(options: Options, command: list[str]) -> None:
    arguments = [*([f"--outcome={options.outcome}"] if options.outcome else []), *command]
    if options.test_path:
        _write_test(options.test_path, _SCRIPT_TEMPLATE, Path.cwd(), arguments=arguments)


def write_function_test(options: Options, encoded_call: str, import_directory: Path) -> None:
    if options.test_path:
        _write_test(
            options.test_path,
            _FUNCTION_TEMPLATE,
            import_directory,
            call=encoded_call,
            outcome=options.outcome,
        )
