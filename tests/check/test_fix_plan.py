import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.check.fix_plan import plan_fixes
from auditor.findings import Edit, Finding
from auditor.fixes.file_rewriting import rewrite_file
from auditor.fixes.patching import apply_edits
from auditor.source.errors import SourceError, UsageError
from auditor.source.project import Project
from auditor.source.text import decode_file, read_source


def build_edit(text, target, action, code):
    start = text.code.index(target)
    end = start + len(target)
    first, last = (
        (text.code.count("\n", 0, offset) + 1, offset - text.code.rfind("\n", 0, offset) - 1)
        for offset in (start, end)
    )
    return Edit(text.create_span(*first, *last), action, code)


def apply_patch(data, *change, path="a.py"):
    text = decode_file(path, data)
    return rewrite_file(data, text, apply_edits(text, [build_edit(text, *change)]))


def build_finding(*edits):
    return Finding("MH001", "error", "message", edits[0].span, patch=edits)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("ok = u  <  old  # why\n", "ok = u  <  a + b  # why\n"),
        ("ok = 2 * old\n", "ok = 2 * (a + b)\n"),
        ("ok = c - old\n", "ok = c - (a + b)\n"),
        ("ok = old.sum()\n", "ok = (a + b).sum()\n"),
        ("ok = 2 * ( old )\n", "ok = 2 * ( a + b )\n"),
        ("type X = int\nok = 2 * old\n", "type X = int\nok = 2 * (a + b)\n"),
    ],
)
def test_replacement_is_parenthesized_only_if_necessary(before, after):
    assert apply_patch(before.encode(), "old", "replace", "a + b").decode() == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("if ok:\n\tx = old  # why\ny = 1\n", "if ok:\n\tx = old  # why\n\tz = x\ny = 1\n"),
        ("if ok: x = old\n", "if ok: x = old; z = x\n"),
        ("x = old; y = z\n", "x = old; z = x; y = z\n"),
        ("x = f(\n  old,\n)\n\n# next\ny = 1", "x = f(\n  old,\n)\nz = x\n\n# next\ny = 1"),
        ("x = old", "x = old\nz = x"),
        ("if a:\n  pass\nelif old:\n  pass\n", "if a:\n  pass\nelif old:\n  pass\nz = x\n"),
    ],
)
def test_insertion_follows_the_statement_in_its_block(before, after):
    assert apply_patch(before.encode(), "old", "insert-after", "z = x").decode() == after


@settings(derandomize=True, database=None, max_examples=40, deadline=None)
@given(
    ends=st.lists(st.sampled_from(["\n", "\r\n", "\r"]), min_size=3, max_size=3),
    last=st.sampled_from(["", "\n", "\r\n\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]),
)
def test_encoding_and_each_line_end_are_kept(ends, last, encoding):
    cookie = "# coding: latin-1\n" if encoding == "latin-1" else ""
    source = f"{cookie}name = 'é'  {ends[0]}if ok:{ends[1]}\tx = old{ends[2]}\fy = 1{last}"
    assert apply_patch(source.encode(encoding), "old", "replace", "new") == source.replace(
        "old", "new"
    ).encode(encoding)
    expected = source.replace("\f", f"\tz = x{ends[2]}\f")
    assert apply_patch(source.encode(encoding), "old", "insert-after", "z = x") == expected.encode(encoding)


@pytest.mark.parametrize("style", [{"indent": 1}, {"indent": 2, "ensure_ascii": False}, {}])
@pytest.mark.parametrize("form", [str, lambda source: source.splitlines(keepends=True)])
def test_only_the_patched_cell_of_a_notebook_changes(style, form):
    def build_document(source):
        cells = [
            {"cell_type": "markdown", "source": form("%%time\nx = old  # é")},
            {"cell_type": "code", "outputs": [{"data": {"source": "é", "n": 1.50}}], "source": form(source)},
            {"cell_type": "code", "source": form("y = 1")},
        ]
        return json.dumps({"cells": cells}, **style).encode()

    after = apply_patch(
        build_document("%%time\nx = old  # é"), "old", "insert-after", "z = x", path="a.ipynb"
    )
    assert after == build_document("%%time\nx = old  # é\nz = x")


def test_line_with_a_magic_is_not_rewritten():
    data = json.dumps({"cells": [{"cell_type": "code", "source": "%time x = old"}]}).encode()
    with pytest.raises(SourceError, match="magic"):
        apply_patch(data, "old", "replace", "new", path="a.ipynb")


def accept_patch(finding, contents):
    """Skip validation, because these findings are synthetic."""


def test_finding_is_patched_whole_or_not_at_all(write_files):
    write_files({"a.py": "x = one + two\ny = three\n"})
    text = read_source("a.py")
    findings = [
        build_finding(build_edit(text, "one", "replace", "1")),
        build_finding(
            build_edit(text, "three", "replace", "3"), build_edit(text, "one + two", "replace", "0")
        ),
        build_finding(
            build_edit(text, "three", "replace", "3"), build_edit(text, "two", "replace", "not python !")
        ),
        build_finding(build_edit(text, "two", "replace", "2")),
    ]
    fixes = plan_fixes(findings, Project(["a.py"]), accept_patch)
    fixes.write_files()
    assert Path("a.py").read_text() == "x = 1 + 2\ny = three\n"
    assert (len(fixes.fixed), len(fixes.skipped)) == (2, 2)


def test_symlinks_and_permissions_are_preserved(write_files):
    write_files({"real.py": "x = old\n"})
    Path("real.py").chmod(0o751)
    Path("a.py").symlink_to("real.py")
    plan_fixes(
        [build_finding(build_edit(read_source("a.py"), "old", "replace", "new"))],
        Project(["a.py"]),
        accept_patch,
    ).write_files()
    assert Path("a.py").is_symlink()
    assert (Path("real.py").read_text(), Path("real.py").stat().st_mode & 0o777) == ("x = new\n", 0o751)


def test_no_file_changes_if_one_cannot_be_written(write_files):
    root = write_files({"a.py": "x = old\n", "b.py": "x = old\n"})
    Path("b.py").chmod(0o444)
    edits = [build_edit(read_source(name), "old", "replace", "new") for name in ("a.py", "b.py")]
    with pytest.raises(UsageError, match="read-only"):
        plan_fixes([build_finding(*edits)], Project(["a.py"]), accept_patch).write_files()
    assert {path.name: path.read_text() for path in root.iterdir()} == {
        "a.py": "x = old\n",
        "b.py": "x = old\n",
    }


def test_file_edited_during_the_run_is_not_patched(write_files):
    write_files({"a.py": "x = old\n"})
    project = Project(["a.py"])
    found = build_finding(build_edit(project.get_text("a.py"), "old", "replace", "new"))
    write_files({"a.py": "x = old + 1\n"})
    fixes = plan_fixes([found], project, accept_patch)
    assert not fixes.changes
    assert "changed while" in fixes.skipped[0].message
