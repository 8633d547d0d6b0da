"""The analysis of library-sized code terminates, and reports the calls that it did not follow."""

import gc
from pathlib import Path

import pytest

from auditor.ir import context
from auditor.ir.events import Draw
from auditor.source import limits

UPDATE = """
    proposed = current * np.exp(rng.normal(0, 0.5))
    log_ratio = stats.gamma.logpdf(proposed, 3) - stats.gamma.logpdf(current, 3)
    if np.log(rng.random()) < log_ratio:
        current = proposed
    return current
"""
IMPORTS = "import numpy as np\nfrom scipy import stats\n"
CHAIN = "rng, x = np.random.default_rng(), 1.0\nfor _ in range(99):\n    x = step(x, rng)\n"


def build_large_module(function_count):
    helpers = "".join(f"def part{index}():\n    return {index}\n" for index in range(function_count))
    calls = "".join(f"    part{index}()\n" for index in range(function_count))
    return f"{IMPORTS}{helpers}def prepare():\n{calls}def step(current, rng):\n    prepare(){UPDATE}"


@pytest.mark.parametrize(("function_count", "note_count"), [(20, 0), (limits.MAX_REACHABLE_FUNCTIONS, 1)])
def test_call_that_is_not_followed_is_listed_beside_an_update(workspace, function_count, note_count):
    user = f"{IMPORTS}from big import prepare\ndef move(current, rng):\n    prepare(){UPDATE}"
    workspace.write_files({"big.py": build_large_module(function_count), "user.py": user})
    report = workspace.get_report("user.py")
    assert [finding["code"] for finding in report["findings"]] == ["MH001"]
    assert sum("was not followed" in note["message"] for note in report["not_understood"]) == note_count


def test_call_limit_does_not_apply_to_scripts(workspace):
    workspace.write_files(
        {
            "big.py": build_large_module(limits.MAX_REACHABLE_FUNCTIONS),
            "user.py": f"{IMPORTS}from big import step\n{CHAIN}",
        }
    )
    assert workspace.get_findings("user.py") == [("big.py", "MH001")]


@pytest.mark.parametrize(
    "code",
    [
        "class Node:\n    def __init__(self):\n        self.next = self\nheld = Node() if flag else other\n",
        "import pandas as pd\nsizes = [[pd.read_csv('a').groupby('g').keys()]] * 99\nnp.array(sizes)\n",
    ],
    ids=["an object that holds itself", "an attribute named like a handler's own slot"],
)
def test_unusual_objects_do_not_hide_a_fault(workspace, code):
    workspace.write_files({"a.py": f"{IMPORTS}{code}def step(current, rng):{UPDATE}{CHAIN}"})
    assert workspace.get_findings("a.py") == [("a.py", "MH001")]


def test_self_referential_list_is_not_understood(workspace):
    loops = "items = []\nfor _ in range(9):\n    for _ in range(9):\n        items.append(items)\n"
    workspace.write_files({"a.py": f"{IMPORTS}{loops}print(np.random.rand() < min(items, items))\n"})
    report = workspace.get_report("a.py")
    assert not report["failures"]
    assert "steps to follow" in report["not_understood"][0]["message"]


def test_analysed_file_is_not_kept_in_memory(workspace):
    def count_live_draws():
        gc.collect()
        return sum(isinstance(value, Draw) for value in gc.get_objects())

    symmetric = UPDATE.replace("current * np.exp(rng.normal(0, 0.5))", "rng.normal(current, 0.5)")
    workspace.write_files(
        {f"a{index}.py": f"{IMPORTS}def step(current, rng):{symmetric}{CHAIN}" for index in range(6)}
    )
    before = count_live_draws()
    assert workspace.get_report("--jobs", "1")["checked"]["update"] == 6
    assert count_live_draws() <= before


def test_top_level_over_the_step_limit_is_reported(workspace):
    loops = "items = []\nfor _ in range(9):\n    for _ in range(9):\n        items.append(items)\n"
    workspace.write_files({"a.py": f"{IMPORTS}{loops}min(items, items)\ndef step(current, rng):{UPDATE}"})
    assert "steps to follow" in workspace.get_report("a.py")["not_understood"][0]["message"]


def test_unrecognized_acceptance_test_is_reported(workspace):
    flip = """
def sweep(spins, i, j, heat):
    change = 2 * spins[i, j] * (spins[i + 1, j] + spins[i, j + 1])
    if change <= 0 or np.random.rand() < np.exp(-change / heat):
        spins[i, j] *= -1
"""
    workspace.write_files({"a.py": IMPORTS + flip})
    assert [note["line"] for note in workspace.get_report("a.py")["not_understood"]] == [6]


@pytest.mark.parametrize("max_visits", [0, 30, 300, 3_000])
def test_analysis_over_the_visit_limit_never_passes(workspace, monkeypatch, max_visits):
    monkeypatch.setattr(context, "MAX_VISITS", max_visits)
    workspace.write_files({"a.py": f"{IMPORTS}def step(current, rng):{UPDATE}{CHAIN}"})
    status, out, _ = workspace.run_command("check", "--strict")
    assert status != 0
    assert "crashed" not in out
    assert "checked; run" in out or "too complex" in out or (max_visits > 0 and "MH001" in out)


def test_documented_limits_are_those_of_the_source_package():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text("utf-8")
    for name, value in vars(limits).items():
        if name.isupper():
            assert (f"{value // 10**6} MB" if name.endswith("BYTES") else f"{value:,}") in page, name
