import json
import re
import subprocess
from dataclasses import replace
from html import unescape
from io import StringIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from auditor.findings import Failure, Finding, Note, Report, Span
from auditor.registry import Rule
from auditor.report import concise, diff, github, json_format, markdown, progress, sarif, terminal
from auditor.source.text import decode_file

SOURCE = "new = walk(old)\nr = ratio(new)\nif 名 and u < r:\n\told = new\n"
FINDING = Finding(
    "MH001",
    "error",
    "the ratio lacks `log(new)`",
    Span("a.py", None, 3, 10, 3, 15),
    (Note(Span("a.py", None, 1, 7, 1, 16), "proposal drawn here"),),
    "values are too small",
    "add the term",
    fingerprint="abc",
)
REPORT = Report(
    [FINDING],
    [Note(Span("b.ipynb", 2, 4, 1, 4, 2), "an unknown proposal")],
    [Failure("c d.py", "cannot be parsed")],
    {"file": 2, "update": 1},
)
SUMMARY = "Checked 2 files (1 update): 1 error; 1 location not understood; 1 file failed."
RULES = [Rule("LIK001", "other", lambda program: iter(())), Rule("MH001", "hastings-missing", len)]
MARKUP_TEXT = st.lists(
    st.sampled_from([*"`*_[]()<>&|~\\#!%:,\n\r\x1b a", "<b>", "::error::", "&amp;", "[a](b)", "\u202e"]),
    min_size=1,
).map("".join)


def read_source(path):
    return decode_file(path, SOURCE.encode())


def build_report_with_text(text):
    span = replace(FINDING.span, path=text)
    finding = Finding("MH001", "error", text, span, (Note(span, text),), text, text)
    return Report([finding], [Note(span, text)], [Failure(text, text)])


def test_terminal_shows_the_evidence_in_source_order():
    assert terminal.render_report(REPORT, read_source).splitlines() == [
        "error[MH001]: the ratio lacks `log(new)`",
        " --> a.py:3:10",
        "  |",
        "1 | new = walk(old)",
        "  |       --------- proposal drawn here",
        "...",
        "3 | if 名 and u < r:",
        "  |           ^^^^^",
        "  |",
        "  = consequence: values are too small",
        "  = help: add the term",
        "",
        "b.ipynb:cell 2:4:1: not understood: an unknown proposal",
        "c d.py: failed: cannot be parsed",
        "",
        SUMMARY,
        "To leave a file out, list it in `exclude` under [tool.auditor] in pyproject.toml.",
    ]


def test_color_changes_no_text():
    colored = terminal.render_report(REPORT, read_source, color=True)
    assert "\x1b[" in colored
    assert re.sub(r"\x1b\[[\d;]*m", "", colored) == terminal.render_report(REPORT, read_source)


def test_long_line_is_truncated_around_the_span():
    line = "x = " + "a + " * 500 + "target" + " + a" * 500
    span = Span("a.py", None, 1, line.index("target") + 1, 1, line.index("target") + 7)
    report = Report([replace(FINDING, span=span, related=())])
    code, marks = terminal.render_report(report, lambda path: decode_file(path, line.encode())).splitlines()[
        3:5
    ]
    assert len(code) < 120
    assert code[marks.index("^") : marks.rindex("^") + 1] == "target"


def test_concise_has_one_line_for_each_entry():
    first, *_, last = lines = concise.render_report(REPORT).splitlines()
    assert (first, last, len(lines)) == ("a.py:3:10: error[MH001]: the ratio lacks `log(new)`", SUMMARY, 4)


def test_json_keeps_the_contract():
    document = json.loads(json_format.render_report(REPORT))
    [finding], [note] = document["findings"], document["not_understood"]
    expected = {"code": "MH001", "severity": "error", "path": "a.py", "cell": None, "line": 3, "column": 10}
    assert finding.items() >= expected.items()
    assert finding["related"][0].items() >= {"line": 1, "message": "proposal drawn here"}.items()
    assert note.items() >= {"path": "b.ipynb", "cell": 2, "line": 4, "message": "an unknown proposal"}.items()
    assert document["failures"] == [{"path": "c d.py", "message": "cannot be parsed"}]


def test_sarif_has_rules_related_locations_fingerprints_and_failures():
    [run] = json.loads(sarif.render_report(REPORT, RULES, "1.0"))["runs"]
    [result], [invocation] = run["results"], run["invocations"]
    rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
    assert (rule["id"], rule["help"]["text"]) == ("MH001", len.__doc__)
    region = {"startLine": 3, "startColumn": 10, "endLine": 3, "endColumn": 15}
    assert result["locations"] == [
        {"physicalLocation": {"artifactLocation": {"uri": "a.py"}, "region": region}}
    ]
    assert result["relatedLocations"][0]["message"] == {"text": "proposal drawn here"}
    assert result["partialFingerprints"] == {"auditor/v1": "abc", "primaryLocationLineHash": "abc:1"}
    note, failure = invocation["toolExecutionNotifications"]
    assert not invocation["executionSuccessful"]
    assert note["message"]["text"].startswith("Cell 2, line 4")
    assert failure["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "c%20d.py"


def test_github_annotates_the_span():
    first, notebook, failure, _ = github.render_report(REPORT).splitlines()
    assert first.startswith("::error title=auditor%3A MH001,file=a.py,line=3,endLine=3,col=10,endColumn=15::")
    assert "line=" not in notebook
    assert failure == "::error title=auditor%3A failed,file=c d.py::cannot be parsed"


@settings(derandomize=True, database=None, max_examples=150, deadline=None)
@given(MARKUP_TEXT)
def test_users_text_stays_text(text):
    report = build_report_with_text(text)

    def read_markup_source(path):
        return decode_file("a.py", f"\n\n{text}".encode())

    assert all(line.isprintable() for line in terminal.render_report(report, read_markup_source).split("\n"))
    assert len(concise.render_report(report).splitlines()) == 4
    *commands, _ = github.render_report(report).removesuffix("\n").split("\n")
    assert len(commands) == 3
    assert all(re.fullmatch(r"::(error|notice) (\w+=[^:,\r]*,?)+::[^\r]*", line) for line in commands)
    html = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render(markdown.render_report(report, read_markup_source))
    )
    assert set(re.findall(r"<(\w+)", html)) <= {"h2", "h3", "p", "strong", "code", "pre", "ul", "li"}
    assert html.count("<strong>") == 3


def test_markdown_loses_no_character():
    message = "x_1 * <b> [a](b) &amp; `y[m] * 2` \\"
    html = MarkdownIt().renderInline(markdown.escape_markdown(message))
    assert unescape(re.sub("</?code>", "`", html)) == message


@pytest.mark.parametrize(("before", "after"), [(b"a\r\n\xe9\r\n", b"b\r\n\xe9\r\n"), (b"a\nb", b"a\nb\nc")])
def test_git_applies_the_diff(tmp_path, before, after):
    (tmp_path / "a b.py").write_bytes(before)
    subprocess.run(
        ["git", "apply"], input=diff.render_diff("a b.py", before, after), cwd=tmp_path, check=True
    )
    assert (tmp_path / "a b.py").read_bytes() == after


@pytest.mark.parametrize(
    ("is_terminal", "expected"),
    [(True, f"\rReading: 2 of 9 files\r{' ' * 21}\r"), (False, "Reading: 2 of 9 files\n")],
)
def test_progress_appears_only_once_a_run_is_long(monkeypatch, is_terminal, expected):
    stream, now = StringIO(), 0
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    line = progress.ProgressLine(stream)
    line("Reading", 1, 9)
    now = 60
    line("Reading", 2, 9)
    line.clear()
    assert stream.getvalue() == expected
