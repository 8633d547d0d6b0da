import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from auditor import registry
from auditor.check import analysis
from auditor.findings import Edit

FIXTURES = Path(__file__).parents[2] / "fixtures"
FAULT = [("a.py", "MH001")]


def patch_rule(monkeypatch, change):
    rules = [
        replace(rule, query=change(rule.query)) if rule.code == "MH001" else rule
        for rule in registry.load_rules()
    ]
    monkeypatch.setattr(registry, "load_rules", lambda: rules)


def test_fault_gives_status_1_and_shows_its_line(workspace, samplers):
    workspace.write_files({"a.py": samplers.faulty})
    status, out, _ = workspace.run_command("check")
    assert status == 1
    assert "error[MH001]" in out
    assert f"--> a.py:{samplers.accept_line}:" in out
    assert "accept = np.log(rng.random(current.size))" in out


def test_correct_code_gives_status_0_and_only_the_summary(workspace, samplers):
    workspace.write_files({"a.py": samplers.right})
    status, out, err = workspace.run_command("check", "a.py")
    assert (status, err, out.count("\n")) == (0, "", 1)
    assert out.startswith("Checked 1 file (")
    assert "1 update" in out
    assert workspace.run_command("check", "--quiet") == (0, "", "")


@pytest.mark.parametrize("name", ["full", "concise", "json", "sarif", "github", "markdown"])
def test_every_format_shows_the_finding(workspace, samplers, name):
    workspace.write_files({"a.py": samplers.faulty})
    status, out, err = workspace.run_command("check", "--format", name)
    assert (status, err) == (1, "")
    assert "MH001" in out
    assert "a.py" in out


def test_warnings_fail_only_a_strict_run(workspace):
    workspace.write_files({"a.py": (FIXTURES / "MH001/faulty_handwritten_density.py").read_bytes()})
    status, out, _ = workspace.run_command("check", "--quiet")
    assert status == 0
    assert "warning[MH001]" in out
    assert workspace.run_command("check", "--strict").status == 1
    workspace.write_files({"pyproject.toml": "[tool.auditor]\nstrict = true"})
    assert workspace.run_command("check").status == 1


def test_crashing_rule_is_a_failure_unless_it_is_ignored(workspace, samplers, monkeypatch):
    patch_rule(monkeypatch, lambda query: lambda program: 1 / 0)
    workspace.write_files({"a.py": samplers.right})
    [failure] = workspace.get_report()["failures"]
    assert "rule MH001 crashed" in failure["message"]
    assert workspace.run_command("check").status == 2
    assert workspace.run_command("check", "--ignore", "MH001").status == 0


def test_stack_overflow_fails_only_its_own_file(workspace, samplers, monkeypatch):
    def run_rules(analyzer, result, file, original=analysis.Analyzer._run_rules):
        (run_rules if file.path == "deep.py" else original)(analyzer, result, file)

    monkeypatch.setattr(analysis.Analyzer, "_run_rules", run_rules)
    workspace.write_files({"deep.py": samplers.faulty, "z.py": samplers.faulty})
    report = workspace.get_report("--jobs", "1")
    assert [(entry["path"], "too complex" in entry["message"]) for entry in report["failures"]] == [
        ("deep.py", True)
    ]
    assert [finding["path"] for finding in report["findings"]] == ["z.py"]


def test_rules_are_selected_and_ignored(workspace, samplers):
    workspace.write_files({"a.py": samplers.faulty})
    assert workspace.get_findings("--select", "mh") == FAULT
    assert workspace.get_findings("--select", "PAS,LIK") == workspace.get_findings("--ignore", "MH001") == []
    workspace.write_files({"pyproject.toml": "[tool.auditor.per-file-ignores]\n'a.py' = ['MH']"})
    assert workspace.get_findings() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "--select", "HM001"], "HM001"),
        (["check", "--select", ""], "names no rule"),
        (["check", "--since", "main"], "git repository"),
        (["check", "--baseline", "absent.json"], "absent.json"),
        (["check", "a.py", "--stdin-filename", "b.py"], "standard input"),
        (["rule", "MH999"], "MH999"),
    ],
)
def test_usage_error_gives_status_2_and_names_its_cause(workspace, arguments, cause):
    status, out, err = workspace.run_command(*arguments)
    assert (status, out) == (2, "")
    assert cause in err
    assert "Traceback" not in err


def test_paths_may_surround_options(workspace, samplers):
    workspace.write_files({"a.py": samplers.faulty, "b.py": samplers.faulty})
    assert workspace.get_findings("a.py", "--strict", "b.py", "./a.py") == [*FAULT, ("b.py", "MH001")]


def test_suppression_hides_its_finding_and_is_reported_if_unused(workspace, samplers):
    comment = "auditor: ignore[MH001] the steps are tiny"
    workspace.write_files(
        {
            "a.py": samplers.faulty.replace("ACCEPT", comment),
            "b.py": samplers.right.replace("ACCEPT", comment),
        }
    )
    report = workspace.get_report()
    assert (report["findings"], report["left_out"]) == ([], {"suppressed": 1})
    assert [(note["path"], note["line"]) for note in report["unused_suppressions"]] == [
        ("b.py", samplers.accept_line)
    ]
    assert workspace.get_report("--ignore", "MH")["unused_suppressions"] == []


def test_notebook_finding_has_its_cell_and_line(workspace, samplers):
    setup, loop = samplers.faulty.split("for _")
    cells = [
        ("markdown", "# Title"),
        ("code", "%matplotlib inline\n" + setup),
        ("code", "%%time\nfor _" + loop),
    ]
    workspace.write_files(
        {"a.ipynb": json.dumps({"cells": [{"cell_type": kind, "source": code} for kind, code in cells]})}
    )
    assert [(finding["cell"], finding["line"]) for finding in workspace.get_report()["findings"]] == [(3, 6)]
    assert "6 |     accept = " in workspace.run_command("check").out


def test_standard_input_replaces_a_project_file(workspace, samplers, monkeypatch):
    workspace.write_files({"lib/a.py": samplers.right, "lib/helper.py": samplers.faulty_helper})
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(samplers.caller.encode())))
    assert workspace.get_findings("--stdin-filename", "lib/a.py") == [("lib/a.py", "MH001")]


def test_importers_of_an_explicit_file_are_checked(workspace, samplers):
    workspace.write_files(
        {
            "pyproject.toml": "",
            "src/helper.py": "from steps import propose",
            "src/steps.py": samplers.faulty_helper,
            "scripts/a.py": samplers.caller,
            "scripts/unrelated.py": "import helper\n" + samplers.faulty,
        }
    )
    assert workspace.get_findings("src/steps.py") == [("scripts/a.py", "MH001")]
    assert workspace.get_findings("src/steps.py", "--no-importers") == []
    workspace.write_files({"src/steps.py": samplers.right_helper})
    assert workspace.get_findings("src/steps.py") == []


def test_fault_reached_from_several_files_is_reported_once(workspace, samplers):
    setup, loop = samplers.faulty.split("for _")
    function = "def impute():\n    " + ("for _" + loop).replace("\n", "\n    ")
    caller = "import a\na.impute()\n"
    workspace.write_files({"a.py": setup + function, "b.py": caller, "c.py": caller})
    assert workspace.get_findings() == workspace.get_findings("b.py") == FAULT


def test_fault_reached_from_several_entries_is_reported_and_patched_once(workspace, samplers):
    setup, loop = samplers.faulty.split("for _")
    function = "def impute(y):\n    " + ("for _" + loop).replace("\n", "\n    ")
    workspace.write_files(
        {"a.py": f"{setup}{function}\ndef first():\n    impute(y)\ndef second():\n    impute(y + 1)\n"}
    )
    assert workspace.get_findings() == FAULT
    assert workspace.run_command("check", "--fix").status == 0
    assert Path("a.py").read_text().count("log_ratio +=") == 1


def test_diff_patches_standard_input(workspace, samplers, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(samplers.faulty.encode())))
    out = workspace.run_command("check", "--diff", "--stdin-filename", "a.py").out
    assert "\n+    log_ratio += np.log(proposed) - np.log(current)\n" in out


def test_unparsable_import_is_reported_as_not_understood(workspace, samplers):
    workspace.write_files({"a.py": samplers.caller, "helper.py": "def propose(:"})
    report = workspace.get_report("a.py")
    assert not report["failures"]
    assert "helper.py" in [note["path"] for note in report["not_understood"]]


def test_fix_applies_what_diff_shows(workspace, samplers):
    original = samplers.faulty.replace("\n", "\r\n").encode()
    workspace.write_files({"a.py": original})
    status, patch, _ = workspace.run_command("check", "--diff")
    assert (status, Path("a.py").read_bytes()) == (1, original)
    subprocess.run(["git", "apply"], input=patch.encode(), check=True, capture_output=True)
    previewed = Path("a.py").read_bytes()

    workspace.write_files({"a.py": original})
    status, out, err = workspace.run_command("check", "--fix")
    assert (status, Path("a.py").read_bytes()) == (0, previewed)
    assert "patched MH001" in err
    assert "no findings" in out
    assert previewed.count(b"\n") == previewed.count(b"\r\n")


@pytest.mark.parametrize(
    ("code", "forbidden"), [("faulty", {"numpy", "scipy"}), (None, {"libcst", "auditor_rules", "auditor.ir"})]
)
def test_unneeded_libraries_are_not_imported(workspace, samplers, code, forbidden):
    workspace.write_files({"a.py": getattr(samplers, code) if code else "print('no imputation here')"})
    script = "import sys; from auditor.cli.main import main; main(['check']); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "Checked 1 file" in output
    assert forbidden.isdisjoint(output.split())


def test_strict_check_fails_if_no_file_was_checked(workspace):
    workspace.write_files({"impute.R": "library(mice)"})
    status, out, _ = workspace.run_command("check")
    assert (status, out) == (0, "Checked 0 files: no findings, but the check is incomplete.\n")
    assert workspace.run_command("check", "--strict").status == 1


def test_strict_check_fails_if_an_update_is_not_understood(workspace, samplers):
    workspace.write_files({"a.py": samplers.caller})
    status, out, _ = workspace.run_command("check")
    assert status == 0
    assert "no findings, but the check is incomplete; 1 location not understood" in out
    assert workspace.run_command("check", "--strict").status == 1

    workspace.write_files({"helper.py": samplers.right_helper})
    status, out, _ = workspace.run_command("check", "--strict")
    assert (status, out.endswith(": no findings.\n")) == (0, True)


def test_ci_formats_use_paths_relative_to_the_repository_root(workspace, samplers, monkeypatch):
    workspace.commit_files({"analysis/a.py": samplers.faulty})
    monkeypatch.chdir("analysis")
    [result] = json.loads(workspace.run_command("check", "--format", "sarif").out)["runs"][0]["results"]
    locations = [*result["locations"], *result["relatedLocations"]]
    assert {entry["physicalLocation"]["artifactLocation"]["uri"] for entry in locations} == {"analysis/a.py"}
    assert "file=analysis/a.py," in workspace.run_command("check", "--format", "github").out


@pytest.mark.parametrize("is_valid", [True, False])
def test_json_has_a_patch_only_if_diff_prints_it(workspace, samplers, monkeypatch, is_valid):
    def break_patches(query):
        return lambda program: (
            replace(finding, patch=(Edit(finding.span, "insert-after", "pass"),))
            for finding in query(program)
        )

    if not is_valid:
        patch_rule(monkeypatch, break_patches)
    workspace.write_files({"a.py": samplers.faulty})
    [finding] = workspace.get_report()["findings"]
    assert bool(finding["patch"]) == bool(workspace.run_command("check", "--diff").out) == is_valid
