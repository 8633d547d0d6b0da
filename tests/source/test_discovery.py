import subprocess
from pathlib import Path

import pytest

from auditor.source.config import Configuration
from auditor.source.discovery import discover_files
from auditor.source.errors import UsageError


def list_files(*paths):
    return [Path(path).as_posix() for path in discover_files(paths, Configuration()).files]


def test_environments_checkpoints_and_other_files_are_skipped(write_files):
    skipped = [
        "any/pyvenv.cfg",
        "any/x.py",
        "c/conda-meta/h",
        "c/x.py",
        ".ipynb_checkpoints/b.ipynb",
        "x.txt",
    ]
    write_files(dict.fromkeys(["a.py", "env/b.ipynb", *skipped], ""))
    assert list_files(".") == ["a.py", "env/b.ipynb"]


@pytest.mark.parametrize("start", [".", "src"])
def test_what_git_ignores_is_skipped_unless_it_is_named(write_files, start):
    names = ["src/a.py", "src/out/b.py", "src/out/deep/c.py", "src/tmp_d.py", "src/tmp_tracked.py"]
    write_files({".gitignore": "out/\ntmp_*", **dict.fromkeys(names, "")})
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "-f", "src/tmp_tracked.py"], check=True)
    assert list_files(start) == ["src/a.py", "src/tmp_tracked.py"]
    assert list_files("src/out", "src/tmp_d.py") == ["src/out/b.py", "src/out/deep/c.py", "src/tmp_d.py"]
    assert list_files("src/out/deep") == ["src/out/deep/c.py"]


def test_directory_symlink_loop_terminates(write_files):
    write_files({"a/b.py": ""})
    Path("a/again").symlink_to("..")
    assert list_files(".") == ["a/b.py"]


@pytest.mark.parametrize("pattern", ["old", "old/", "a/old", "./a/old/", "a/*/b.py", "**/old/**", "b.p?"])
def test_excludes_apply_to_walked_and_named_files(write_files, pattern):
    write_files(
        {"pyproject.toml": f"[tool.auditor]\nexclude = ['{pattern}']", "a/old/b.py": "", "a/older.py": ""}
    )
    assert list_files(".") == ["a/older.py"]
    assert discover_files(["a/old/b.py"], Configuration()).excluded_count == 1


@pytest.mark.parametrize(
    ("table", "command_line", "enabled"),
    [
        ("", {}, ["MH001", "MH002", "PAS001"]),
        ("select = ['mh']", {}, ["MH001", "MH002"]),
        ("select = 'MH002, PAS'", {}, ["MH002", "PAS001"]),
        ("select = ['ALL', 'MH001']\nignore = ['MH']", {}, ["MH001", "PAS001"]),
        ("per_file_ignores = {'a.py' = ['MH'], 'b.py' = ['PAS']}", {}, ["PAS001"]),
        ("ignore = ['MH001']", {"ignore": ["PAS"]}, ["MH002"]),
        ("select = ['PAS']\nignore = ['MH001']", {"select": ["MH001"]}, ["MH001"]),
    ],
)
def test_rules_are_chosen_by_the_nearest_table_and_the_command_line(
    write_files, table, command_line, enabled
):
    root = write_files(
        {
            "pyproject.toml": "[tool.auditor]\nignore = ['ALL']",
            "near/pyproject.toml": f"[tool.auditor]\n{table}",
            "near/nearer/pyproject.toml": "[project]\nname = 'no-auditor-table'",
        }
    )
    file = root / "near/nearer/a.py"
    settings = Configuration(**command_line).get_settings(file.parent)
    assert [code for code in ("MH001", "MH002", "PAS001") if settings.is_rule_enabled(code, file)] == enabled


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("selct = []", "no setting 'selct'"),
        ("strict = 'yes'", "true or false"),
        ("select = [1]", "strings"),
        ("=", "line 2"),
        ("select = []", "names no rule"),
        ("outcome = 1", "strings"),
    ],
)
def test_invalid_table_is_rejected_with_the_cause(write_files, table, cause):
    write_files({"pyproject.toml": f"[tool.auditor]\n{table}\n"})
    with pytest.raises(UsageError, match=cause):
        list_files(".")
