import os
from pathlib import Path

import pytest

EQUIVALENT_VARIANTS = {
    "crlf": lambda code: code.replace("\n", "\r\n").encode(),
    "cr": lambda code: code.replace("\n", "\r").encode(),
    "bom": lambda code: code.encode("utf-8-sig"),
    "cookie": lambda code: ("# coding: latin-1\n" + code.replace("\n\n", "  # é\n", 1)).encode("latin-1"),
    "tabs": lambda code: code.replace("    ", "\t"),
    "no final newline": str.rstrip,
    "form feed": lambda code: code.replace("\n\n\n", "\n\f\n\n"),
    "newest syntax": lambda code: code + 'type A[T] = list[T]\nprint(f"{x["a"]}", t"{x}")\n',
    "600 terms": lambda code: code.replace("1 + x, 1)", "1 + x" + " + 0.001" * 600 + ", 1)"),
    "600 terms elsewhere": lambda code: code + "total = x[0]" + "".join(f" + y[{i}]" for i in range(600)),
}
INVALID_FILES = {
    "20,000 terms": ("x = a" + " + a" * 20_000, "too deeply nested"),
    "20,000 conditions": ("x = a" + " and a" * 20_000, "too deeply nested"),
    "20,000 branches": ("if a: pass\n" + "elif a: pass\n" * 20_000, "too deeply nested"),
    "deep brackets": ("x = " + "(" * 5000 + ")" * 5000, "too deeply nested"),
    "deep blocks": (
        "".join(" " * depth + "if a:\n" for depth in range(500)) + " " * 500 + "a",
        "indentation",
    ),
    "binary": (bytes(range(256)) * 9, "not Python source"),
    "null bytes": (b"x = 1\0", "not Python source"),
    "unknown encoding": ("# coding: klingon\n", "not Python source"),
    "python 2": ("x = 1\nprint 'x'\n", "line 2"),
    "too large": ("x = 1\n" * 700_000, "limit"),
}
EXPONENTIAL_PROGRAMS = {
    "recursion": "def f(v): return f(v) + g(v)\ndef g(v): return f(v) * f(v)\nx[missing] = f(x[missing])",
    "doubling expression": "v = x[missing]\n" + "v = v * v + np.exp(v)\n" * 100 + "x[missing] = v",
    "doubling calls": "def f0(v):\n    return v\n"
    + "".join(f"def f{i + 1}(v):\n    return f{i}(v + 1) + f{i}(v * 2)\n" for i in range(40))
    + "x[missing] = f40(x[missing])",
}


@pytest.mark.parametrize("variant", EQUIVALENT_VARIANTS.values(), ids=EQUIVALENT_VARIANTS)
def test_encoding_and_formatting_do_not_change_findings(workspace, samplers, variant):
    workspace.write_files({"a.py": variant(samplers.faulty)})
    report = workspace.get_report()
    assert [(finding["code"], finding["line"]) for finding in report["findings"]] == [
        ("MH001", samplers.accept_line)
    ]
    assert not report["failures"]


@pytest.mark.parametrize(
    "name", ["with space.py", "-dash.py", "données 名.py", "[b]%s#.py", "v1.2.py", "SHOUT.PY"]
)
def test_unusual_file_names_are_checked(workspace, samplers, name):
    workspace.write_files({name: samplers.faulty})
    assert workspace.get_findings() == workspace.get_findings("--", name) == [(name, "MH001")]


@pytest.mark.parametrize(("content", "cause"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_fails_and_other_files_are_checked(workspace, samplers, content, cause):
    workspace.write_files({"bad.py": content, "good.py": samplers.faulty})
    report = workspace.get_report()
    [failure] = report["failures"]
    assert failure["path"] == "bad.py"
    assert cause in failure["message"]
    assert [finding["path"] for finding in report["findings"]] == ["good.py"]
    assert workspace.run_command("check").status == 2


@pytest.mark.parametrize("code", EXPONENTIAL_PROGRAMS.values(), ids=EXPONENTIAL_PROGRAMS)
def test_analysis_of_exponential_program_terminates(workspace, samplers, code):
    workspace.write_files({"grows.py": samplers.right + code, "good.py": samplers.faulty})
    report = workspace.get_report()
    assert ("good.py", "MH001") in [(finding["path"], finding["code"]) for finding in report["findings"]]
    assert not report["failures"]


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_unreadable_files_are_reported(workspace, samplers):
    workspace.write_files({"good.py": samplers.faulty, "cut.ipynb": '{"cells": [{"cell_type": "co'})
    Path("loop.py").symlink_to("loop.py")
    Path("again").symlink_to(".")
    os.mkfifo("pipe.py")
    report = workspace.get_report(".", "absent.py")
    assert {failure["path"] for failure in report["failures"]} == {
        "cut.ipynb",
        "loop.py",
        "pipe.py",
        "absent.py",
    }
    assert [finding["path"] for finding in report["findings"]] == ["good.py"]


def test_file_in_another_language_fails(workspace):
    workspace.write_files({"impute.R": "x <- 1\n"})
    result = workspace.run_command("check", "impute.R")
    assert (result.status, "not a Python script" in result.out) == (2, True)
