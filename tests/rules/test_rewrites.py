"""The accuracy benchmark's rewrites and planted faults have their stated effects."""

import ast

import pytest

from benchmarks.accuracy import ScriptUnderTest
from benchmarks.rewrites import mutations
from benchmarks.rewrites.catalog import REWRITES
from benchmarks.rewrites.datasets import FIXTURES, read_script
from benchmarks.rewrites.syntax import MAIN, normalize_script

SAMPLER = ScriptUnderTest("sampler", read_script(FIXTURES / "MH001" / "faulty.py"))


@pytest.mark.parametrize("name", REWRITES)
def test_rewrite_changes_the_code_but_not_the_results_or_findings(name):
    rewritten = ScriptUnderTest(name, REWRITES[name](SAMPLER.script))
    assert normalize_script(rewritten.script) != normalize_script(SAMPLER.script)
    assert rewritten.has_same_output(SAMPLER)
    assert rewritten.findings == SAMPLER.findings == {("MH001", "error")}


def test_renaming_reaches_columns_formulas_and_import_aliases():
    original = ScriptUnderTest("original", read_script(FIXTURES / "PAS001" / "faulty.py"))
    renamed = ScriptUnderTest("renamed", REWRITES["rename"](original.script))
    tree = ast.parse(renamed.script[MAIN])
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assert {name for name in names if not name.startswith("zq")} == {"len", "print", "range"}
    assert not any(column in ast.unparse(tree.body[1:]) for column in ("sbp", "dbp", "mass", "pulse"))
    assert renamed.has_same_output(original)


def test_planted_faults_change_the_results_and_are_found():
    right = ScriptUnderTest("right", read_script(FIXTURES / "MH001" / "right.py"))
    mutants = [
        (family, ScriptUnderTest(name, script))
        for name, family, script in mutations.generate_mutants(right.script)
    ]
    assert {family for family, _ in mutants} == {"MH", "LIK"}
    for family, mutant in mutants:
        assert not mutant.has_same_output(right), mutant.name
        assert mutant.compute_score(family, is_faulty=True)["found"], mutant.name
