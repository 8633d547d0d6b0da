import json
import os
import subprocess
import sys
import textwrap
from typing import NamedTuple

import pytest

from auditor.cli.main import main


class TracedRun(NamedTuple):
    status: int
    report: dict
    log: list
    stdout: str

    @property
    def codes(self):
        return sorted(finding["code"] for finding in self.report["findings"])


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """Write files into an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_source(source, name="script.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"), "utf-8")
        return name

    return write_source


@pytest.fixture
def run_trace(write_file, tmp_path, capsys):
    """Run `auditor trace` in this process."""

    def trace_script(*arguments, log=False):
        report_path, log_path = tmp_path / "report.json", tmp_path / "log.jsonl"
        options = ["--format", "json", "--output", str(report_path), *["--log", str(log_path)] * log]
        status = main(["trace", *options, *map(str, arguments)])
        entries = [json.loads(line) for line in log_path.read_text().splitlines()] if log else []
        return TracedRun(status, json.loads(report_path.read_text()), entries, capsys.readouterr().out)

    return trace_script


@pytest.fixture
def run_python(write_file):
    def run_process(*arguments):
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(
            [sys.executable, *arguments], capture_output=True, encoding="utf-8", env=environment
        )

    return run_process
