"""Shared fixtures, and hooks that skip a test whose system program or library is absent."""

import json
import subprocess
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import pytest

from auditor.cli.main import main
from auditor.ir.context import open_analysis_context
lazy from auditor.model.program import analyze_module
lazy from auditor.prefilter.loader import load_module
lazy from auditor.stubs.library import STUBS

SCRIPT_HEADER = """
import math
import numpy as np
import patsy
import pandas as pd
from scipy import special, stats
rng = np.random.default_rng(0)
"""


@pytest.fixture
def analysis_context():
    with open_analysis_context() as context:
        yield context


@pytest.fixture
def interpret_script(tmp_path, analysis_context):
    """Return a function from code to the program of its top level. `SCRIPT_HEADER` precedes the code."""

    def interpret(code):
        path = tmp_path / "script.py"
        path.write_text(SCRIPT_HEADER + code, "utf-8")
        return next(analyze_module(load_module(path), STUBS))

    return interpret


# A multiplicative proposal needs log(proposed) - log(current). ACCEPT marks the reported line.
SETUP = """\
import numpy as np
from scipy import stats

rng = np.random.default_rng(0)
x = rng.lognormal(0, 0.5, 50)
y = 1 + x + rng.normal(0, 1, 50)
x[:10] = np.nan
missing = np.isnan(x)
x[missing] = 1.0


def log_target(x, y):
    return stats.lognorm.logpdf(x, 0.5) + stats.norm.logpdf(y, 1 + x, 1)


"""
LOOP = """\
for _ in range(20):
    current = x[missing]
    proposed = {proposal}
    log_ratio = log_target(proposed, y[missing]) - log_target(current, y[missing])
    accept = np.log(rng.random(current.size)) < log_ratio  # ACCEPT
    x[missing] = np.where(accept, proposed, current)
"""
ASYMMETRIC = "current * np.exp(rng.normal(0, 0.5, current.size))"
SYMMETRIC = "current + rng.normal(0, 0.5, current.size)"
HELPER = "import numpy as np\n\n\ndef propose(current, rng):\n    return {}\n"


class Samplers(NamedTuple):
    faulty: str = SETUP + LOOP.format(proposal=ASYMMETRIC)
    right: str = SETUP + LOOP.format(proposal=SYMMETRIC)
    caller: str = "from helper import propose\n" + SETUP + LOOP.format(proposal="propose(current, rng)")
    faulty_helper: str = HELPER.format(ASYMMETRIC)
    right_helper: str = HELPER.format(SYMMETRIC)
    accept_line: int = SETUP.count("\n") + 5


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


class Workspace:
    """An empty working directory in which to run commands."""

    def __init__(self, capsys):
        self._capsys = capsys

    def write_files(self, files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    def run_command(self, *arguments):
        return CommandResult(main(arguments), *self._capsys.readouterr())

    def get_report(self, *arguments):
        result = self.run_command("check", "--format", "json", *arguments)
        assert result.out, result.err
        return json.loads(result.out)

    def get_findings(self, *arguments):
        report = self.get_report(*arguments)
        assert not report["failures"]
        return [(Path(finding["path"]).as_posix(), finding["code"]) for finding in report["findings"]]

    def run_git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    def commit_files(self, files):
        self.write_files(files)
        for step in (["init"], ["add", "."], ["commit", "-m", "Work"]):
            self.run_git(*step)


@pytest.fixture
def workspace(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("AUDITOR_CACHE_DIR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    return Workspace(capsys)


@pytest.fixture
def samplers():
    return Samplers()


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Return a function that writes files, given by name, under a new working directory."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(dedent(content).encode() if isinstance(content, str) else content)
        return tmp_path

    return write


def _skip_if_unavailable():
    try:
        return (yield)
    except OSError as error:
        if error.filename == "git":
            pytest.skip("needs git")
        if "libgomp" in str(error) or "libomp" in str(error):
            pytest.skip("LightGBM needs the OpenMP runtime")
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_if_unavailable())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_unavailable())
