"""Builds and installs run offline, with the dependencies of the environment that runs the tests."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
SITE_PACKAGES = sysconfig.get_path("purelib")


def run_process(*command, cwd, env=None, check=True):
    # pip reads "0" here as "do not isolate".
    offline = {
        "PIP_NO_INDEX": "1",
        "PIP_NO_DEPS": "1",
        "PIP_NO_BUILD_ISOLATION": "0",
        "PIP_IGNORE_INSTALLED": "1",
    }
    author = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment = {**inherited, **offline, **author, "GIT_CONFIG_GLOBAL": os.devnull, **(env or {})}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not (check and process.returncode), process.stdout + process.stderr
    return process


@pytest.fixture(scope="session")
def run_command():
    return run_process


@pytest.fixture(scope="session")
def site_packages():
    return SITE_PACKAGES


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree, committed to a scratch repository."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("auditor", "rules", "fixtures", "tests", "docs"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    for step in (["init"], ["add", "."], ["commit", "-m", "Release"], ["tag", "v0.1"]):
        run_process("git", *step, cwd=copy)
    return copy
