import io
import json
import re
from pathlib import Path

import pytest
from rich.console import Console

import auditor
from auditor.verifier import progress as verify_progress

from .suite import continuous, finite
from .suite.case import GAMMA, LEVELS


def bind_fault(update, fault):
    return lambda x, record, rng: update(x, record, rng, fault)


def test_failure_names_distribution_and_lists_each_value():
    report = LEVELS.verify_update(bind_fault(finite.propose_from_covariate_model, "twice"))
    with pytest.raises(AssertionError) as failure:
        report.assert_ok()
    lines = str(failure.value).splitlines()
    assert "targets f(x|z)² f(y|x,z)" in " ".join(str(failure.value).split())
    assert [line.split()[0] for line in lines[-5:]] == list("01234")
    assert lines[-1].split()[1:] == [f"{number:.6g}" for number in report.records[0].rows[-1][1:]]


def test_the_records_that_fail_are_described():
    report = finite.CATEGORIES.verify_update(bind_fault(finite.draw_labelled_category, "controls_ignored"))
    assert "Only records with y = 0 fail." in str(report)


def test_an_unreachable_value_is_named():
    assert "4 is never reached" in str(LEVELS.verify_update(bind_fault(finite.invert_cdf, "off_by_one")))


def test_json_contains_verdict_kernel_and_moves():
    report = LEVELS.verify_update(bind_fault(finite.draw_weighted_choice, "no_likelihood"))
    document = json.loads(report.to_json())
    assert (document["version"], document["verdict"], document["causes"]) == (
        1,
        "fail",
        ["likelihood-omitted"],
    )
    assert document["records"][0]["kernel"] == report.records[0].kernel.tolist()
    moves = json.loads(
        GAMMA.verify_update(bind_fault(continuous.propose_log_scale_step, "missing")).to_json()
    )["records"][0]["rows"]
    assert moves[0]["value"].keys() == {"current", "proposed"}


def test_markup_and_control_characters_are_escaped():
    levels = ["<b>x</b>", "[red]y[/red]"]
    report = auditor.verify(
        lambda x, record, rng: levels[rng.integers(2)],
        covariate=lambda x, record: 0,
        likelihood=lambda x, record: 0,
        support=levels,
        records=[{"\x1b[2J": 1}],
    )
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<b>" not in report._repr_html_()
    console = Console(file=io.StringIO(), width=100)
    console.print(report)
    assert "[red]y[/red]" in console.file.getvalue()
    assert "\x1b" not in console.file.getvalue()


def test_only_long_runs_show_progress(monkeypatch):
    stream = io.StringIO()
    progress = verify_progress.ProgressDisplay(stream, 3)
    progress.show_progress(0, 10)
    monkeypatch.setattr(verify_progress.time, "monotonic", lambda: float("inf"))
    progress.show_progress(1, 2_000)
    assert stream.getvalue() == "verify: 1 of 3 records done, 2,000 calls\n"


@pytest.mark.parametrize(
    ("removed", "cause"),
    [
        ('record["bmi"] = compute_bmi(x, record)', "stale-passive"),
        (" + np.log(proposed[1] / x[1])", "hastings-missing: The Jacobian of component 1 is missing"),
    ],
)
def test_documented_continuous_example_detects_removed_line(removed, cause):
    page = (Path(__file__).parents[2] / "docs" / "verify.md").read_text("utf-8")
    example = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1]
    exec(example, {})
    with pytest.raises(AssertionError, match=cause):
        exec(example.replace(removed, ""), {})


def test_documented_examples_run_and_print_documented_report(capsys):
    page = (Path(__file__).parents[2] / "docs" / "verify.md").read_text("utf-8")
    first, _, frame_example = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(first, {})
    assert capsys.readouterr().out in page
    exec(frame_example, {})
