from pathlib import Path

import pytest

from auditor import registry
from auditor.registry import load_rules, rule
from auditor.source.errors import UsageError

REPOSITORY = Path(__file__).parents[2]


def test_list_has_every_rule(workspace):
    listed = {
        line.split()[0] for line in workspace.run_command("rule").out.splitlines() if line.startswith(" ")
    }
    assert listed == {item.code for item in load_rules()}
    assert "PAS001" not in workspace.run_command("rule", "mh").out


def test_rule_is_shown_with_its_examples(workspace):
    out = workspace.run_command("rule", "mh001").out
    assert out == workspace.run_command("rule", "hastings-missing").out
    assert "Why it is bad:" in out
    assert "# expect: MH001" in out
    assert "\n    +" in out


def test_printed_example_shows_its_fault(workspace):
    workspace.write_files(
        {
            f"{name}.py": workspace.run_command("rule", "MH001", "--example", name).out
            for name in ("faulty", "right")
        }
    )
    assert workspace.get_findings() == [("faulty.py", "MH001")]


def test_every_rule_is_documented():
    for item in load_rules():
        assert "\n\nWhy it is bad:" in item.documentation, item.code
        assert "\n\nUse instead:" in item.documentation, item.code
        assert item.read_example("faulty") and item.read_example("right"), item.code


def test_rules_page_is_current(workspace):
    page = (REPOSITORY / "docs/rules.md").read_text("utf-8")
    assert page == workspace.run_command("rule", "--format", "markdown").out, (
        "run: auditor rule --format markdown > docs/rules.md"
    )


def test_malformed_rule_code_is_rejected():
    with pytest.raises(ValueError, match="three digits"):
        rule("mh1", "mine")


def test_duplicate_rule_code_is_rejected(workspace, monkeypatch):
    workspace.write_files(
        {"duplicate.py": "from auditor.registry import rule\nmine = rule('MH001', 'mine')(iter)"}
    )
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(registry, "_find_rule_modules", lambda: ("auditor_rules", "duplicate"))
    with pytest.raises(UsageError, match="MH001 is taken"):
        load_rules.__wrapped__()
