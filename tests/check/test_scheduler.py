"""The prefilter, the cache and worker processes never change a report."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from auditor import registry
from auditor.check import Options, analysis, check
from auditor.source import cache

FIXTURES = Path(__file__).parents[2] / "fixtures"
FAULT = [("a.py", "MH001")]


@pytest.fixture
def analyzed_paths(monkeypatch):
    """The paths of the files that have been analysed."""
    paths, original = [], analysis.Analyzer.analyze_file
    monkeypatch.setattr(
        analysis.Analyzer, "analyze_file", lambda self, file: paths.append(file.path) or original(self, file)
    )
    return paths


def test_optimizations_do_not_change_the_report_of_any_fixture(tmp_path):
    expected = check([FIXTURES], Options(prefilter=False))
    options = Options(cache_directory=tmp_path, jobs=2)
    assert expected.findings
    for report in (check([FIXTURES], options), check([FIXTURES], options)):
        assert (report.findings, report.not_understood) == (expected.findings, expected.not_understood)
        assert report.failures == expected.failures == []


def test_only_affected_files_are_reanalyzed(workspace, samplers, analyzed_paths):
    workspace.write_files(
        {"a.py": samplers.caller, "helper.py": samplers.right_helper, "b.py": samplers.right}
    )
    first = workspace.get_report()
    analyzed_paths.clear()
    assert (workspace.get_report(), analyzed_paths) == (first, [])
    workspace.write_files({"helper.py": samplers.faulty_helper})
    assert workspace.get_findings() == FAULT
    assert "b.py" not in analyzed_paths


def test_skipped_file_is_rechecked_when_its_import_changes(workspace, samplers):
    workspace.write_files({"a.py": "import helper\nhelper.run()", "helper.py": "def run(): pass"})
    assert workspace.get_findings("a.py") == []
    workspace.write_files({"helper.py": "def run():\n    " + samplers.faulty.replace("\n", "\n    ")})
    assert workspace.get_findings("a.py") == [("helper.py", "MH001")]


def test_new_or_shadowed_module_invalidates_the_cache(workspace, samplers):
    workspace.write_files({"a.py": samplers.caller})
    assert workspace.get_findings("a.py") == []
    workspace.write_files({"helper.py": samplers.faulty_helper})
    assert workspace.get_findings("a.py") == FAULT
    workspace.write_files({"helper/__init__.py": samplers.right_helper})
    assert workspace.get_findings("a.py") == []


def test_configuration_change_invalidates_the_cache(workspace, samplers):
    workspace.write_files({"a.py": samplers.caller, "lib/helper.py": samplers.faulty_helper})
    table = "[tool.auditor]\nsource-roots = ['lib']\n"
    for configuration, expected in [
        ("", []),
        (table, FAULT),
        (table + "ignore = ['MH']", []),
        (table, FAULT),
    ]:
        workspace.write_files({"pyproject.toml": configuration})
        assert workspace.get_findings() == expected


@pytest.mark.parametrize(
    ("module", "name"), [(cache, "compute_code_version"), (registry, "compute_rules_version")]
)
def test_tool_or_rule_change_invalidates_the_cache(
    workspace, samplers, analyzed_paths, monkeypatch, module, name
):
    workspace.write_files({"a.py": samplers.right})
    workspace.get_report()
    monkeypatch.setattr(module, name, lambda *paths: "another version")
    assert (workspace.get_findings(), analyzed_paths) == ([], ["a.py", "a.py"])


def test_editing_a_source_file_changes_the_code_version(workspace):
    workspace.write_files({"package/deep/rule.py": "a = 1"})
    before = cache.compute_code_version(["package"])
    workspace.write_files({"package/deep/rule.py": "a = 10"})
    assert cache.compute_code_version(["package"]) != before


def test_paths_follow_the_working_directory(workspace, samplers, monkeypatch):
    workspace.write_files({"pyproject.toml": "", "lib/a.py": samplers.faulty})
    assert workspace.get_findings() == [("lib/a.py", "MH001")]
    monkeypatch.chdir("lib")
    assert workspace.get_findings() == FAULT


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: b"\xff\x80",
        lambda data: data.replace(b"MH001", b"MH002"),
    ],
)
def test_corrupt_cache_is_ignored(workspace, samplers, corrupt):
    workspace.write_files({"a.py": samplers.faulty})
    first = workspace.get_report()
    entries = list(Path(".auditor_cache").glob("*.json"))
    assert entries
    for entry in entries:
        entry.write_bytes(corrupt(entry.read_bytes()))
    assert workspace.get_report() == first


def test_unwritable_cache_is_ignored(workspace, samplers):
    workspace.write_files({"a.py": samplers.faulty, ".auditor_cache": "a file is in the way"})
    assert workspace.get_findings() == FAULT


def test_concurrent_runs_can_share_a_cache(workspace, samplers):
    workspace.write_files({"a.py": samplers.faulty, "b.py": samplers.right})
    runs = [
        subprocess.Popen([sys.executable, "-m", "auditor", "check"], stdout=subprocess.PIPE, text=True)
        for _ in range(3)
    ]
    outputs = {run.communicate()[0] for run in runs}
    assert (
        outputs == {workspace.run_command("check").out} == {workspace.run_command("check", "--no-cache").out}
    )


def test_cache_stays_out_of_git_and_is_optional(workspace, samplers):
    workspace.commit_files({"a.py": samplers.faulty})
    workspace.get_report("--no-cache")
    assert not Path(".auditor_cache").exists()
    workspace.get_report()
    assert Path(".auditor_cache").exists()
    assert subprocess.run(["git", "status", "--porcelain"], capture_output=True, check=True).stdout == b""


def test_settings_files_and_outcome_invalidate_the_cache(workspace, samplers, monkeypatch):
    inputs = []

    def read_inputs(analyzer, result, file):
        module = analyzer._loader.get_module(file)
        inputs.append((module.data_files.read_settings("settings.json"), module.outcome_names))

    monkeypatch.setattr(analysis.Analyzer, "_run_rules", read_inputs)
    outcome = {"pyproject.toml": "[tool.auditor]\noutcome = 'y'"}
    for files in ({"a.py": samplers.right}, {}, {"settings.json": "1"}, {}, {"settings.json": "2"}, outcome):
        workspace.write_files(files)
        workspace.get_report()
    assert inputs == [(None, ()), ("1", ()), ("2", ()), ("2", ("y",))]


def test_prefilter_does_not_change_the_report_of_fixtures_inside_functions(workspace):
    """Without a script, entry points are selected only by the flow analysis."""
    for path in FIXTURES.glob("*/faulty.py"):
        body = textwrap.indent(path.read_text("utf-8"), "    ")
        workspace.write_files({f"{path.parent.name}.py": f"def run_study():\n{body}"})
    expected, report = check(["."], Options(prefilter=False)), check(["."])
    assert expected.findings
    assert report == expected


def test_importer_without_a_site_is_not_analyzed(workspace, samplers, analyzed_paths):
    importer = (
        "import numpy as np\nfrom helper import propose\ndef f(x):\n    return propose(x[~np.isnan(x)], 0)"
    )
    workspace.write_files({"helper.py": samplers.right_helper, "a.py": samplers.caller, "b.py": importer})
    workspace.get_report("helper.py")
    assert analyzed_paths == ["a.py"]
