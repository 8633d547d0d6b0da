import json
from contextlib import chdir
from pathlib import Path

import pytest

from auditor.check.fingerprints import add_fingerprints
from auditor.check.revision import Revision
from auditor.findings import Finding, Span
from auditor.source.project import Project


def shift_lines(code):
    return "# A new comment.\n\nimport math\n" + code.replace(" < log_ratio", "  <  (log_ratio)")


def test_baseline_ignores_line_numbers_and_reports_new_faults(workspace, samplers):
    workspace.write_files({"a.py": samplers.faulty})
    assert workspace.run_command("check", "--write-baseline", "known.json").status == 0
    workspace.write_files({"a.py": shift_lines(samplers.faulty), "b.py": samplers.faulty})
    assert workspace.get_findings("--baseline", "known.json") == [("b.py", "MH001")]
    assert workspace.get_report("--baseline", "known.json")["left_out"] == {"in the baseline": 1}


def test_second_copy_of_an_accepted_fault_is_new(workspace, samplers):
    workspace.write_files({"a.py": samplers.faulty})
    workspace.run_command("check", "--write-baseline", "known.json")
    workspace.write_files({"a.py": samplers.faulty + samplers.faulty})
    assert workspace.get_findings("--baseline", "known.json") == [("a.py", "MH001")]


def test_configured_baseline_applies_in_any_directory(workspace, samplers, monkeypatch):
    workspace.write_files(
        {"lib/a.py": samplers.faulty, "pyproject.toml": "[tool.auditor]\nbaseline = 'known.json'"}
    )
    workspace.run_command("check", "--write-baseline", "known.json")
    monkeypatch.chdir("lib")
    assert workspace.get_findings("a.py") == []


def test_writing_a_baseline_for_some_files_keeps_the_entries_of_the_others(workspace, samplers):
    workspace.write_files({"a.py": samplers.faulty, "b.py": samplers.faulty})
    workspace.run_command("check", "--write-baseline", "known.json")
    workspace.write_files({"a.py": samplers.right})
    workspace.run_command("check", "a.py", "--write-baseline", "known.json")
    assert [entry["path"] for entry in json.loads(Path("known.json").read_text())["findings"]] == ["b.py"]


def test_file_that_is_not_a_baseline_is_rejected(workspace, samplers):
    workspace.write_files({"a.py": samplers.faulty, "later.json": '{"version": 3}'})
    assert workspace.run_command("check", "--write-baseline", "a.py").status == 2
    assert Path("a.py").read_text() == samplers.faulty
    assert "version 3" in workspace.run_command("check", "--baseline", "later.json").err


def test_version_1_fingerprints_never_change(workspace):
    workspace.write_files(
        {"a.py": "class Chain:\n    def step(self):\n        return u < ratio['a']  # note\n"}
    )
    finding = Finding("MH001", "error", "any", Span("a.py", None, 3, 16, 3, 30))
    [fingerprinted] = add_fingerprints([finding], Project(["a.py"]), lambda location: location.name)
    assert fingerprinted.fingerprint == "e1e69fd46f59c159769c00bc3781be05"


def test_since_reports_only_what_the_commit_did_not_have(workspace, samplers):
    workspace.commit_files(
        {"old.py": samplers.faulty, "moved.py": samplers.faulty + "# other", "edited.py": samplers.right}
    )
    workspace.run_git("mv", "moved.py", "renamed.py")
    workspace.write_files(
        {"old.py": shift_lines(samplers.faulty), "edited.py": samplers.faulty, "new.py": samplers.faulty}
    )
    assert workspace.get_findings("--since", "HEAD") == [("edited.py", "MH001"), ("new.py", "MH001")]
    assert "names no commit" in workspace.run_command("check", "--since", "absent").err


def test_since_sees_a_fault_that_a_changed_helper_causes_in_an_unchanged_file(workspace, samplers):
    workspace.commit_files({"a.py": samplers.caller, "helper.py": samplers.right_helper})
    workspace.write_files({"helper.py": samplers.faulty_helper})
    assert workspace.get_findings("--since", "HEAD") == [("a.py", "MH001")]
    workspace.commit_files({})
    assert workspace.get_findings("--since", "HEAD") == []


def test_since_compares_with_the_merge_base(workspace, samplers):
    workspace.commit_files({"a.py": samplers.faulty})
    workspace.run_git("switch", "-c", "fixed")
    workspace.commit_files({"a.py": samplers.right})
    workspace.run_git("switch", "-")
    assert workspace.get_findings("--since", "fixed") == []
    assert "not a range" in workspace.run_command("check", "--since", "fixed...HEAD").err


def build_stale_script(*powers):
    """Each power of x is derived once, and read by one fit after x has been imputed."""
    return f"""\
import numpy as np
import pandas as pd
data = pd.read_csv("data.csv")
{"; ".join(f'data["x{power}"] = data["x"] ** {power}' for power in powers)}
columns = {[f"x{power}" for power in powers]}
data["x"] = data["x"].fillna(data["x"].mean())
np.linalg.lstsq(data[columns], data["y"])
"""


@pytest.mark.parametrize("options", [("--baseline", "known.json"), ("--since", "HEAD")])
@pytest.mark.parametrize(
    ("powers", "is_new"), [((2, 3), False), ((3,), False), ((2, 4), True), ((2, 3, 4), True)]
)
def test_old_finding_does_not_hide_a_new_subject_at_its_location(workspace, options, powers, is_new):
    workspace.commit_files({"a.py": build_stale_script(2, 3)})
    workspace.run_command("check", "--write-baseline", "known.json")
    workspace.write_files({"a.py": build_stale_script(*powers)})
    assert workspace.get_findings(*options) == [("a.py", "PAS001")] * is_new


def test_version_1_baseline_is_read_and_rewritten_without_loss(workspace, samplers):
    entry = {
        "path": "a.py",
        "code": "PAS001",
        "fingerprint": "335f5e5c5417d359752836c7e563461a",
        "message": "`x2` is read",
    }
    workspace.write_files({"a.py": build_stale_script(2, 3), "b.py": samplers.faulty})
    workspace.write_files({"known.json": json.dumps({"version": 1, "findings": [entry]})})
    assert workspace.get_findings("--baseline", "known.json") == [("b.py", "MH001")]
    workspace.run_command("check", "b.py", "--write-baseline", "known.json")
    assert json.loads(Path("known.json").read_text())["findings"][0] == entry | {"subjects": []}
    assert workspace.get_findings("--baseline", "known.json") == []


def test_since_without_a_merge_base_is_a_usage_error(workspace, samplers):
    workspace.commit_files({"a.py": samplers.faulty})
    workspace.run_git("branch", "unrelated")
    workspace.run_git("checkout", "--orphan", "feature")
    workspace.commit_files({"b.py": ""})
    status, _, err = workspace.run_command("check", "--since", "unrelated")
    assert (status, "no common ancestor" in err) == (2, True)


def test_since_compares_a_submodule_with_its_recorded_commit(workspace, samplers):
    Path("library").mkdir()
    with chdir("library"):
        workspace.commit_files({"a.py": samplers.faulty})
    workspace.commit_files({"main.py": ""})
    assert workspace.get_findings("--since", "HEAD") == []
    workspace.write_files({"library/b.py": samplers.faulty})
    assert workspace.get_findings("--since", "HEAD") == [("library/b.py", "MH001")]


def test_exported_revision_has_old_settings_and_current_untracked_data(workspace):
    workspace.commit_files({"settings.json": "old", "unused.json": "old"})
    workspace.write_files({"settings.json": "new", "data/cohort.csv": "age,bmi"})
    data_paths = [Path(name).resolve() for name in ("settings.json", "data/cohort.csv", "absent.csv")]
    with Revision.find_merge_base("HEAD", Path.cwd()).export_files(data_paths) as root:
        contents = {path.name: path.read_text() for path in root.rglob("*") if path.is_file()}
    assert contents == {"settings.json": "old", "cohort.csv": "age,bmi"}
