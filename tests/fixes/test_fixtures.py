"""Patches to whole scripts, compared by output with a correct reference script."""

import difflib
import json

import pytest

from auditor.findings import Edit
from auditor.fixes import hastings

PULSE = 'completed["pulse"] = completed["sbp"] - completed["dbp"]\n'
WIDE = 'completed["wide"] = (completed["pulse"] > 50).astype(float)\n'
# Unlike the patch, each reference derives the value just before the read.
READ = "    slopes.append(np.polyfit"
REFERENCE_EDITS = {
    "PAS001/faulty_after_loop": (
        "draw_fit(design, y)",
        "draw_fit(np.column_stack([np.ones(n), x, x**2]), y)",
    ),
    "PAS001/faulty_cached_predictor": ("(y - predictor)", "(y - (beta[0] + beta[1] * x))"),
    "PAS001/faulty_one_branch": (READ, f"    {PULSE}{READ}"),
    "PAS001/faulty_one_source": (READ, f"    {PULSE}{READ}"),
    "PAS001/faulty_visited_early": (READ, f"    {PULSE}{READ}"),
    "PAS001/faulty_wrong_order": (READ, f"    {WIDE}{READ}"),
}


@pytest.mark.parametrize(
    "name", [*(f"{code}/faulty" for code in ("MH001", "MH002", "MH009", "PAS003")), *REFERENCE_EDITS]
)
def test_a_patched_fixture_has_the_output_of_its_reference(script, fixture_code, name):
    faulty = fixture_code(name)
    right = (
        faulty.replace(*REFERENCE_EDITS[name])
        if name in REFERENCE_EDITS
        else fixture_code(name.replace("faulty", "right"))
    )
    faulty, right = (
        code.replace(":.3f", ":.9f").replace("range(200)", "range(60)") for code in (faulty, right)
    )
    user_script, expected = script(faulty), script(right, "reference.py").capture_output()
    assert user_script.capture_output() != expected
    user_script.apply_fixes()
    assert (user_script.get_reported_codes(), user_script.capture_output()) == ([], expected)
    assert (
        sum(
            line.startswith("+ ")
            for line in difflib.ndiff(faulty.splitlines(), user_script.code.splitlines())
        )
        == 1
    )


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("PAS002/right", "design[:, 2] = design[:, 1] ** 2"),
        ("MH009/right_pseudo_marginal", "cached = estimate"),
    ],
)
def test_a_line_removed_from_correct_code_is_restored(script, fixture_code, name, line):
    right = fixture_code(name)
    user_script = script(
        "".join(line_text for line_text in right.splitlines(True) if line_text.strip() != line)
    )
    assert user_script.code != right
    user_script.apply_fixes()
    assert sorted(user_script.code.splitlines()) == sorted(right.splitlines())
    assert user_script.get_reported_codes() == []


def test_a_column_is_refreshed_in_the_copy_that_was_imputed(script, fixture_code):
    user_script = script(fixture_code("PAS001/faulty"))
    user_script.apply_fixes()
    assert (
        user_script.code.replace("  # expect: PAS001", "").splitlines()[1:]
        == fixture_code("PAS001/right").splitlines()[1:]
    )


FRAME = """\
import numpy as np
import pandas as pd

rng = np.random.default_rng(1)
data = pd.DataFrame({{"x": rng.normal(3, 1, 80)}})
data["y"] = data["x"] ** 2 + rng.normal(0, 1, 80)
data.loc[rng.random(80) < 0.3, "x"] = np.nan
{before}
data["x"] = data["x"].fillna(data["x"].median())
{after}
print(np.polyfit(data["term"], data["y"], 1).round(8))
"""
HELPER = "def derive(frame):\n    return frame.assign({})\ndata = derive(data)"


@pytest.mark.parametrize(
    "definition",
    [
        'data["half"] = data["x"] / 2\ndata["term"] = data["half"] ** 2',
        'CUT = 3\ndata["term"] = (data.x > CUT).astype(float)',
        HELPER.format('term=frame["x"] ** 2'),
    ],
    ids=["chain", "constant", "helper"],
)
def test_a_definition_is_repeated_with_its_dependencies(script, definition):
    user_script = script(FRAME.format(before=definition, after=""))
    assert user_script.get_reported_codes() == ["PAS001"]
    user_script.apply_fixes()
    assert (user_script.get_reported_codes(), user_script.capture_output()) == (
        [],
        script(FRAME.format(before="", after=definition), "reference.py").capture_output(),
    )


@pytest.mark.parametrize(
    "definition",
    [
        'power = 2\ndata["term"] = data["x"] ** power\npower = 3',
        HELPER.format('term=frame["x"] ** 2, y=frame["y"] / 10'),
        'data["term"] = data["x"] ** 2\ndata["term"] = data["term"] / 10',
        'data = pd.concat([data, pd.DataFrame({"term": data["x"] ** 2})], axis=1)',
    ],
    ids=["a name has changed", "the helper also rescales", "defined in two steps", "joined on"],
)
def test_a_definition_that_cannot_be_repeated_gets_no_patch(script, definition):
    code = FRAME.format(before=definition, after="")
    user_script = script(code)
    assert user_script.get_reported_codes() == ["PAS001"]
    assert (user_script.apply_fixes().fixed, user_script.code) == ([], code)


def test_a_notebook_is_patched_in_the_cell_of_the_write(script):
    before, after = FRAME.format(before='data["term"] = data["x"] ** 2', after="").split('data["x"] = ')
    cells = [
        {"cell_type": "code", "source": source}
        for source in ("%matplotlib inline\n" + before, f'data["x"] = {after}')
    ]
    user_script = script(json.dumps({"cells": cells}), "analysis.ipynb")
    user_script.apply_fixes()
    first, second = json.loads(user_script.code)["cells"]
    assert first == cells[0]
    assert "".join(second["source"]).splitlines()[1] == 'data["term"] = data["x"] ** 2'
    assert user_script.get_reported_codes() == []


def test_a_patch_that_would_leave_a_fault_is_not_made(script, fixture_code, monkeypatch):
    useless = "log_ratio += 0"
    monkeypatch.setattr(
        hastings, "build_addition_patch", lambda _, fault: (Edit(fault.site.span, "insert-after", useless),)
    )
    code = fixture_code("MH001/faulty")
    user_script = script(code)
    [note] = user_script.apply_fixes().skipped
    assert (note.message, user_script.code) == (
        "MH001 was not patched: the patched code would have MH001",
        code,
    )


def test_a_read_that_is_stale_after_two_writes_is_fixed_in_the_writing_function(script, fixture_code):
    right = fixture_code("PAS001/right_some_rows")
    head, body = right.removesuffix(right[right.index("    slopes.append") :]).split(
        "slopes = []\nfor _ in range(5):\n"
    )
    analysis = 'done = impute()\nprint(np.polyfit(done["pulse"], done["mass"], 1), done["age"].mean())\n'
    right = f"{head}def impute():\n{body}    return completed\n{analysis}"
    user_script = script("".join(line for line in right.splitlines(True) if " | " not in line))
    user_script.apply_fixes()
    assert (user_script.get_reported_codes(), user_script.capture_output()) == (
        [],
        script(right, "reference.py").capture_output(),
    )
