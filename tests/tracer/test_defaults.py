"""Runs that must not pass, and outputs that must not be lost."""

import json
import re
import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest

import auditor

CORRECT_SAMPLER = """\
import numpy as np
from scipy import stats


def sample_chain(seed):
    rng = np.random.default_rng(seed)
    x = 1.0
    for _ in range(200):
        proposed = x * np.exp(rng.normal(0, 0.5))
        log_ratio = stats.gamma.logpdf(proposed, 3) - stats.gamma.logpdf(x, 3)
        log_ratio += np.log(proposed) - np.log(x)
        if np.log(rng.random()) < log_ratio:
            x = proposed
    return x


"""
# MH001: the Jacobian of the multiplicative proposal is missing.
FAULTY_SAMPLER = CORRECT_SAMPLER.replace("        log_ratio += np.log(proposed) - np.log(x)\n", "")
SAMPLER_CALL = "sample_chain(0)\n"


def run_python(directory, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8", timeout=60)


def run_trace(directory, *arguments):
    return run_python(directory, "-m", "auditor", "trace", *arguments)


def read_check_codes(directory, file_name):
    result = run_python(directory, "-m", "auditor", "check", "--no-cache", "--format", "json", file_name)
    return [finding["code"] for finding in json.loads(result.stdout)["findings"]]


def write_notebook(path, *sources):
    cells = [
        {"cell_type": "code", "source": source, "metadata": {}, "outputs": [], "execution_count": None}
        for source in sources
    ]
    path.write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}))


# auditor.trace

IMPUTATION_PRELUDE = """\
import numpy as np


def draw_parameters(design, response, rng):
    inverse = np.linalg.inv(design.T @ design)
    estimate = inverse @ design.T @ response
    sd = np.sqrt(np.sum((response - design @ estimate) ** 2) / rng.chisquare(len(response) - 2))
    return rng.multivariate_normal(estimate, sd**2 * inverse), sd


def run_analysis():
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, 300)
    y = 1 + 0.8 * x + rng.normal(0, 0.5, 300)
    x[rng.random(300) < 0.3] = np.nan
    missing = np.isnan(x)
    design = np.column_stack([np.ones(300), y])
    datasets = []
"""
FAULTY_IMPUTATION_LOOPS = {
    # Every imputation uses the same parameter estimates.
    "FCS001": """\
        beta = np.linalg.lstsq(design[~missing], x[~missing])[0]
        sd = np.std(x[~missing] - design[~missing] @ beta)
        for _ in range(10):
            completed = x.copy()
            completed[missing] = rng.normal(design[missing] @ beta, sd)
            datasets.append(completed)
        """,
    # Every imputation uses the same seed.
    "FCS003": """\
        for _ in range(10):
            generator = np.random.default_rng(42)
            beta, sd = draw_parameters(design[~missing], x[~missing], generator)
            completed = x.copy()
            completed[missing] = generator.normal(design[missing] @ beta, sd)
            datasets.append(completed)
        """,
    # Every element of `datasets` is the same array.
    "FCS004": """\
        for _ in range(10):
            beta, sd = draw_parameters(design[~missing], x[~missing], rng)
            x[missing] = rng.normal(design[missing] @ beta, sd)
            datasets.append(x)
        """,
}


@pytest.mark.parametrize("code", FAULTY_IMPUTATION_LOOPS)
def test_assert_ok_raises_for_fault_that_check_reports(tmp_path, code):
    loop = textwrap.indent(textwrap.dedent(FAULTY_IMPUTATION_LOOPS[code]), "    ")
    analysis = "    return [np.polyfit(completed, y, 1)[0] for completed in datasets]\n"
    (tmp_path / "analysis.py").write_text(IMPUTATION_PRELUDE + loop + analysis)
    assert read_check_codes(tmp_path, "analysis.py") == [code]

    report = auditor.trace(runpy.run_path(str(tmp_path / "analysis.py"))["run_analysis"])

    with pytest.raises(AssertionError):
        report.assert_ok()


def test_function_defined_in_running_script_can_be_traced(tmp_path):
    call = "import auditor\n\nauditor.trace(sample_chain, 0).assert_ok()\n"
    (tmp_path / "script.py").write_text(CORRECT_SAMPLER + call)

    result = run_python(tmp_path, "script.py")

    assert result.returncode == 0, result.stderr


# Exit status of a faulty run

HANDWRITTEN_TARGET_SAMPLER = """\
import numpy as np

rng = np.random.default_rng(0)
shape, rate, y = 3.0, 1.0, 2.5


def compute_log_target(x):
    return (shape - 1) * np.log(x) - rate * x - 0.5 * (y - 0.8 * x) ** 2


x = 1.0
for _ in range(500):
    proposed = x * np.exp(rng.normal(0, 0.6))
    if np.log(rng.random()) < compute_log_target(proposed) - compute_log_target(x):
        x = proposed
"""


def test_missing_jacobian_with_handwritten_target_gives_nonzero_status(tmp_path):
    (tmp_path / "script.py").write_text(HANDWRITTEN_TARGET_SAMPLER)

    result = run_trace(tmp_path, "--format", "json", "script.py")

    assert [finding["code"] for finding in json.loads(result.stderr)["findings"]] == ["MH001"]
    assert result.returncode != 0


CONCURRENT_CALLS = {
    "joblib": """\
        from joblib import Parallel, delayed

        Parallel(n_jobs=2)(delayed(sample_chain)(seed) for seed in range(2))
        """,
    "process-pool-executor": """\
        from concurrent.futures import ProcessPoolExecutor

        with ProcessPoolExecutor(1) as executor:
            executor.submit(sample_chain, 0).result()
        """,
    "multiprocessing-spawn": """\
        import multiprocessing

        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.map(sample_chain, range(2))
        """,
    "thread": """\
        import threading

        thread = threading.Thread(target=sample_chain, args=(0,))
        thread.start()
        thread.join()
        """,
}


@pytest.mark.parametrize("backend", CONCURRENT_CALLS)
def test_faulty_update_in_worker_gives_nonzero_status(tmp_path, backend):
    call = textwrap.indent(textwrap.dedent(CONCURRENT_CALLS[backend]), "    ")
    (tmp_path / "script.py").write_text(
        f'{FAULTY_SAMPLER}if __name__ == "__main__":\n{call}    print("done")\n'
    )

    result = run_trace(tmp_path, "script.py")

    assert result.stdout == "done\n", result.stderr
    assert result.returncode != 0


def test_faulty_update_selected_by_argv_gives_nonzero_status(tmp_path):
    call = 'import sys\n\nif sys.argv[1] == "mi":\n    sample_chain(0)\n    print("done")\n'
    (tmp_path / "script.py").write_text(FAULTY_SAMPLER + call)

    result = run_trace(tmp_path, "script.py", "mi")

    assert result.stdout == "done\n", result.stderr
    assert result.returncode != 0


def test_faulty_update_in_exception_handler_gives_nonzero_status(tmp_path):
    call = (
        'try:\n    np.load("cache.npy")\nexcept FileNotFoundError:\n    sample_chain(0)\n    print("done")\n'
    )
    (tmp_path / "script.py").write_text(FAULTY_SAMPLER + call)

    result = run_trace(tmp_path, "script.py")

    assert result.stdout == "done\n", result.stderr
    assert result.returncode != 0


# --replay and --write-test

CONFIGURED_SAMPLER = """\
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special


@dataclass
class Config:
    methods: dict


class OutcomeModel:
    def draw_coefficients(self, data, rng):
        design, beta = np.column_stack([np.ones(len(data)), data["dose"]]), np.zeros(2)
        for _ in range(8):
            p = special.expit(design @ beta)
            information = design.T @ (design * (p * (1 - p))[:, None])
            beta = beta + np.linalg.solve(information, design.T @ (data["y"].to_numpy() - p))
        self.beta = rng.multivariate_normal(beta, np.linalg.inv(information))

    def compute_log_likelihood(self, dose, y):
        eta = self.beta[0] + self.beta[1] * dose
        return y * eta - np.logaddexp(0, eta)


def compute_gamma_log_density(x, shape, scale):
    return (shape - 1) * np.log(x) - x / scale


def update_column(data, column, missing, model, rng):
    values, y = data[column].to_numpy(copy=True), data["y"].to_numpy()
    mean = values.sum() / values.size
    shape, scale = mean**2 / values.var(), values.var() / mean
    for row in np.flatnonzero(missing):
        current = values[row]
        proposed = current * np.exp(rng.normal(0, 0.5))
        log_ratio = compute_gamma_log_density(proposed, shape, scale)
        log_ratio -= compute_gamma_log_density(current, shape, scale)
        log_ratio += model.compute_log_likelihood(proposed, y[row])  # likelihood
        log_ratio -= model.compute_log_likelihood(current, y[row])  # likelihood
        log_ratio += np.log(proposed) - np.log(current)  # jacobian
        if np.log(rng.random()) < log_ratio:
            values[row] = proposed
    data[column] = values


def impute_data(data, config, rng):
    missing = {column: data[column].isna().to_numpy() for column in list(config.methods)}
    data, model = data.fillna(data.median()), OutcomeModel()
    for _ in range(10):
        for column in list(config.methods):
            model.draw_coefficients(data, rng)
            if config.methods[column] == "metropolis":
                update_column(data, column, missing[column], model, rng)
    return data


data = pd.read_csv("data.csv")
config = Config({column: "metropolis" for column in data.columns if data[column].isna().any()})
impute_data(data, config, np.random.default_rng(1))
"""


@pytest.fixture(params=["likelihood", "jacobian"])
def faulty_project(request, tmp_path):
    """A directory with `data.csv` and `script.py`, whose log ratio lacks the term `request.param`."""
    rng = np.random.default_rng(0)
    dose = rng.gamma(4, 0.25, 200)
    y = rng.binomial(1, 1 / (1 + np.exp(2 - 2 * dose)))
    dose[rng.random(200) < 0.3] = np.nan
    pd.DataFrame({"dose": dose, "y": y}).to_csv(tmp_path / "data.csv", index=False)
    lines = [line for line in CONFIGURED_SAMPLER.splitlines() if not line.endswith(f"# {request.param}")]
    (tmp_path / "script.py").write_text("\n".join(lines) + "\n")
    return tmp_path


def test_replay_of_faulty_update_does_not_pass(faulty_project):
    result = run_trace(faulty_project, "--replay", "--format", "json", "--output", "report.json", "script.py")

    (update,) = json.loads((faulty_project / "report.json").read_text("utf-8"))["updates"]
    assert update["replay"]["verdict"] != "pass"
    assert result.returncode != 0


def test_written_test_of_faulty_update_fails(faulty_project):
    trace_result = run_trace(faulty_project, "--write-test", "test_written.py", "script.py")

    pytest_result = run_python(faulty_project, "-m", "pytest", "-p", "no:cacheprovider", "test_written.py")

    assert pytest_result.returncode == pytest.ExitCode.TESTS_FAILED, pytest_result.stdout
    assert trace_result.returncode != 0


# Output files

DISCRETE_SAMPLER = """\
import numpy as np

rng = np.random.default_rng(0)
x = 0
for _ in range(200):
    proposed = rng.integers(5)
    if np.log(rng.random()) < 0.5 * (x - 1) ** 2 - 0.5 * (proposed - 1) ** 2:
        x = proposed
"""


def test_write_test_preserves_edits_to_earlier_written_file(tmp_path):
    (tmp_path / "script.py").write_text(DISCRETE_SAMPLER)
    test_file = tmp_path / "test_written.py"
    run_trace(tmp_path, "--write-test", test_file.name, "script.py")
    edit = "\n\ndef test_added_by_user():\n    pass\n"
    test_file.write_text(test_file.read_text("utf-8") + edit, "utf-8")

    run_trace(tmp_path, "--write-test", test_file.name, "script.py")

    # A backup copy in the same directory also preserves the edit.
    assert any(edit in path.read_text("utf-8") for path in tmp_path.iterdir() if path.is_file())


@pytest.fixture
def log_path(tmp_path):
    """The non-empty log of an earlier run of `script.py`."""
    (tmp_path / "script.py").write_text(CORRECT_SAMPLER + SAMPLER_CALL)
    path = tmp_path / "run.jsonl"
    assert run_trace(tmp_path, "--log", path.name, "script.py").returncode == 0
    assert path.stat().st_size > 0
    return path


def test_nonexistent_script_leaves_log_unchanged(tmp_path, log_path):
    expected = log_path.read_bytes()

    result = run_trace(tmp_path, "--log", log_path.name, "scirpt.py")

    assert result.returncode == 2
    assert log_path.read_bytes() == expected


def test_output_option_does_not_overwrite_log(tmp_path, log_path):
    expected = log_path.read_bytes()

    result = run_trace(tmp_path, "--output", log_path.name, "script.py")

    assert log_path.read_bytes() == expected
    assert result.returncode == 2


# Equivalence with an untraced run

ATEXIT_SCRIPT = """\
import atexit
import os
import pickle


class Checkpoint:
    pass


def save_checkpoint():
    content = pickle.dumps(Checkpoint())
    with open("checkpoint.pickle", "wb") as stream:
        stream.write(content)


os.chdir("results")
atexit.register(save_checkpoint)
"""


def test_atexit_handler_runs_with_main_module_and_working_directory_of_script(tmp_path):
    (tmp_path / "script.py").write_text(ATEXIT_SCRIPT)
    checkpoint = tmp_path / "results" / "checkpoint.pickle"
    checkpoint.parent.mkdir()
    run_python(tmp_path, "script.py")
    expected = checkpoint.read_bytes()
    checkpoint.unlink()

    result = run_trace(tmp_path, "script.py")

    assert checkpoint.exists(), result.stderr
    assert checkpoint.read_bytes() == expected


# Notebooks


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("display(1)\n", id="display"),
        pytest.param("import asyncio\n\nawait asyncio.sleep(0)\n", id="top-level-await"),
    ],
)
def test_notebook_with_ipython_feature_is_traced(tmp_path, source):
    write_notebook(tmp_path / "analysis.ipynb", source, CORRECT_SAMPLER, SAMPLER_CALL)

    result = run_trace(tmp_path, "--format", "json", "--output", "report.json", "analysis.ipynb")

    assert result.returncode == 0, result.stderr
    assert len(json.loads((tmp_path / "report.json").read_text("utf-8"))["updates"]) == 1


def test_faulty_sampler_under_unknown_cell_magic_gives_nonzero_status(tmp_path):
    write_notebook(tmp_path / "analysis.ipynb", f"%%pyinstrument\n{FAULTY_SAMPLER}{SAMPLER_CALL}")

    assert run_trace(tmp_path, "analysis.ipynb").returncode != 0


# Privacy

ZERO_FILL_SCRIPT = """\
import numpy as np
import pandas as pd

rng = np.random.default_rng(1)
data = pd.DataFrame({"hgt": rng.normal(1.7, 0.1, 200), "wgt": rng.normal(75, 10, 200)})
data["sbp"] = 100 + data["wgt"] / data["hgt"] ** 2 + rng.normal(0, 3, 200)
data.loc[rng.random(200) < 0.3, "wgt"] = np.nan
missing = data["wgt"].isna()
data["bmi"] = data["wgt"] / data["hgt"] ** 2
data["bmi"] = data["bmi"].fillna(0)
data.loc[missing, "wgt"] = rng.normal(75, 10, missing.sum())
np.polyfit(data["bmi"], data["sbp"], 1)
np.save("bmi.npy", data["wgt"] / data["hgt"] ** 2)
"""


def test_report_omits_derived_value_after_zero_fill(tmp_path):
    """The stored `bmi` is 0, so the residual is the negated derived value of that row."""
    (tmp_path / "script.py").write_text(ZERO_FILL_SCRIPT)

    result = run_trace(tmp_path, "--format", "json", "script.py")

    (finding,) = json.loads(result.stderr)["findings"]
    assert finding["code"] == "PAS004"
    derived_values = np.load(tmp_path / "bmi.npy")
    printed_numbers = map(float, re.findall(r"\d+\.\d+", finding["message"]))
    assert [number for number in printed_numbers if np.isclose(derived_values, number, rtol=1e-3).any()] == []
