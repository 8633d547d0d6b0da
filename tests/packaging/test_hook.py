"""The hook, run by the real pre-commit from `git commit`."""

import json
import re
import sys

import pytest

STEP = "import numpy as np\n\n\ndef propose(current, rng):\n    return {}\n"
ASYMMETRIC = "current * np.exp(rng.normal(0, 0.5, current.size))"
SYMMETRIC = "current + rng.normal(0, 0.5, current.size)"


@pytest.fixture(scope="module")
def hook_home(tmp_path_factory):
    return tmp_path_factory.mktemp("pre-commit")


@pytest.fixture
def commit_files(repository, run_command, site_packages, hook_home, tmp_path):
    """Commits files in a scratch repository that has the hook; gives the status and what was printed."""
    env = {"PRE_COMMIT_HOME": str(hook_home), "PYTHONPATH": site_packages}
    configuration = {"repos": [{"repo": str(repository), "rev": "v0.1", "hooks": [{"id": "auditor"}]}]}
    (tmp_path / ".pre-commit-config.yaml").write_text(json.dumps(configuration))
    run_command("git", "init", cwd=tmp_path)
    run_command(sys.executable, "-m", "pre_commit", "install", "--install-hooks", cwd=tmp_path, env=env)

    def try_commit(files):
        for name, content in files.items():
            (tmp_path / name).write_text(content, "utf-8")
        run_command("git", "add", ".", cwd=tmp_path)
        process = run_command("git", "commit", "--quiet", "-m", "Work", cwd=tmp_path, env=env, check=False)
        return process.returncode, process.stdout + process.stderr

    return try_commit


@pytest.fixture
def faulty_sampler(repository):
    return (repository / "fixtures/MH001/faulty.py").read_text("utf-8")


def test_hook_passes_correct_code_and_rejects_a_helper_that_breaks_its_caller(commit_files, faulty_sampler):
    assert ASYMMETRIC in faulty_sampler
    caller = "from step import propose\n" + faulty_sampler.replace(ASYMMETRIC, "propose(current, rng)")
    status, output = commit_files({"main.py": caller, "step.py": STEP.format(SYMMETRIC)})
    assert status == 0
    assert re.fullmatch(r"imputation auditor\.+Passed\n(- (hook id|duration): .*\n)*", output)

    status, output = commit_files({"step.py": STEP.format(ASYMMETRIC)})
    assert status == 1
    assert "error[MH001]" in output
    assert "main.py" in output


def test_hook_rejects_a_faulty_notebook(commit_files, faulty_sampler):
    notebook = {"cells": [{"cell_type": "code", "source": "%matplotlib inline\n" + faulty_sampler}]}
    status, output = commit_files({"analysis.ipynb": json.dumps(notebook)})
    assert status == 1
    assert "analysis.ipynb:cell 1:" in output


def test_hook_shows_a_warning_and_allows_the_commit(commit_files, repository):
    code = (repository / "fixtures/MH001/faulty_handwritten_density.py").read_text("utf-8")
    status, output = commit_files({"a.py": code})
    assert status == 0
    assert "warning[" in output
