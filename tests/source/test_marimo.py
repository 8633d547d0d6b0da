from pathlib import Path

import pytest

from auditor.source.marimo import convert_marimo_notebook

# The cells are not in dependency order, and two of them have the same name.
NOTEBOOK = """\
import marimo

app = marimo.App(width="medium")

with app.setup:
    import numpy as np
    from scipy import stats


@app.cell(hide_code=True)
def _(propose, rng):
    x = 1.0
    for _ in range(100):
        proposed = propose(x, rng)
        if np.log(rng.random()) < log_density(proposed) - log_density(x):
            x = proposed
    return (x,)


@app.function
def log_density(value):
    return stats.gamma.logpdf(value, 3)


@app.cell
def _():
    rng = np.random.default_rng(1)

    def propose(current, rng):
        return {proposal}

    return propose, rng


if __name__ == "__main__":
    app.run()
"""


@pytest.mark.parametrize(
    ("proposal", "expected"),
    [("current * np.exp(rng.normal(0, 0.8))", [("MH001", 15)]), ("current + rng.normal(0, 0.8)", [])],
)
def test_values_flow_between_cells_in_dependency_order(workspace, proposal, expected):
    workspace.write_files({"a.py": NOTEBOOK.format(proposal=proposal)})
    report = workspace.get_report()
    assert [(finding["code"], finding["line"]) for finding in report["findings"]] == expected
    assert (report["checked"]["update"], report["not_understood"]) == (1, [])


def test_patch_leaves_the_notebook_structure_unchanged(workspace):
    original = NOTEBOOK.format(proposal="current * np.exp(rng.normal(0, 0.8))").replace(
        "propose(x, rng)", "x * np.exp(rng.normal(0, 0.8))"
    )
    workspace.write_files({"a.py": original})
    assert workspace.run_command("check", "--fix").status == 0
    assert set(original.splitlines()) - set(Path("a.py").read_text().splitlines()) == {
        original.splitlines()[14]
    }


@pytest.mark.parametrize("code", ["app = flask.App()\n", "app = marimo.App(\n"])
def test_other_code_is_unchanged(code):
    assert convert_marimo_notebook(code) == code
