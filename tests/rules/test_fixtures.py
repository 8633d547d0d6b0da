"""The fixtures are the rules' tests: each marks its findings with `# expect: CODE [warning]`."""

import math
import re
from functools import cache

import pytest

from auditor.ir.context import open_analysis_context
from auditor.ir.validator import validate_events
from auditor.model.fault import NOT_UNDERSTOOD
from auditor.model.program import analyze_module
from auditor.prefilter.loader import load_module
from auditor.registry import load_detectors, load_rules
from auditor.stubs.library import STUBS
from auditor_rules import precedence
from benchmarks.rewrites import execution
from benchmarks.rewrites.datasets import FIXTURES, read_script
from benchmarks.rewrites.renaming import rename_identifiers
from benchmarks.rewrites.syntax import MAIN

PATHS = sorted(FIXTURES.glob("*/*.py"))
MARKER = re.compile(r"# expect: ([A-Z]+\d{3})( warning)?$")
CODES = [rule.code for rule in load_rules() if rule.query.__module__.startswith("auditor_rules.")]

parametrize_fixtures = pytest.mark.parametrize(
    "path", PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}"
)


def read_expected_findings(path):
    lines = enumerate(path.read_text("utf-8").splitlines(), 1)
    markers = [(number, MARKER.search(line)) for number, line in lines if "# expect" in line]
    return [(number, marker[1], "warning" if marker[2] else "error") for number, marker in markers]


@cache
@open_analysis_context()
def check_fixture(path, prefilter=False):
    programs = list(analyze_module(load_module(path, prefilter=prefilter), STUBS, load_detectors()))
    for program in programs:
        validate_events(program.events)
    return [finding for program in programs for rule in load_rules() for finding in rule.query(program)]


def summarize_findings(findings):
    return sorted((finding.span.line, finding.code, finding.severity) for finding in findings)


@parametrize_fixtures
def test_fixture_gives_exactly_its_marked_findings(path):
    assert summarize_findings(check_fixture(path)) == read_expected_findings(path)


@parametrize_fixtures
def test_renaming_changes_no_finding(path):
    with execution.create_temporary_script(rename_identifiers(read_script(path))) as directory:
        assert summarize_findings(check_fixture(directory / MAIN)) == read_expected_findings(path)


@parametrize_fixtures
def test_prefilter_changes_no_finding(path):
    assert check_fixture(path, prefilter=True) == check_fixture(path)


@pytest.mark.parametrize("code", CODES)
def test_rule_has_faulty_and_right_fixtures(code):
    marked = {
        path.stem: {entry[1] for entry in read_expected_findings(path)}
        for path in (FIXTURES / code).glob("*.py")
    }
    assert {"faulty", "right"} <= marked.keys()
    assert all(code in codes for name, codes in marked.items() if name.startswith("faulty"))
    assert all(name.startswith(("faulty", "right")) for name in marked)
    assert not any(codes for name, codes in marked.items() if name.startswith("right"))


def test_every_fixture_belongs_to_a_rule():
    assert {path.parent.name for path in PATHS} == set(CODES)


@pytest.mark.parametrize("code", ["PAS001", "TRF001", "LIK001", "MH001", "FCS003"])
def test_faulty_and_right_fixtures_run_and_print_different_results(code):
    faulty, right = (
        execution.run_script(read_script(FIXTURES / code / name)) for name in ("faulty.py", "right.py")
    )
    assert right
    assert all(map(math.isfinite, right))
    assert faulty != right


def test_precedence_names_only_registered_rules():
    listed = {*precedence.ORDER, *precedence.SUPERSEDES}.union(*precedence.SUPERSEDES.values())
    assert listed - {NOT_UNDERSTOOD} <= {rule.name for rule in load_rules()}
