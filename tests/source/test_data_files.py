import gzip

import pytest

from auditor.source.data_files import DataFileReader
from auditor.source.limits import MAX_HEADER_CHARACTERS, MAX_SETTINGS_BYTES
from auditor.source.project import Project

TABLE = 'âge,"blood, pressure"\n1,2\n'


def create_reader(script="main.py"):
    return DataFileReader(Project([script]).get_file(script))


@pytest.mark.parametrize(
    "data",
    [
        TABLE.encode(),
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        TABLE.replace("\n", "\r\n").encode(),
        TABLE.replace("\n", "\r").encode(),
        f"\n{TABLE}".encode(),
        TABLE.encode() + b"\xff,3\n",
    ],
)
def test_header_does_not_depend_on_how_the_table_was_saved(write_files, data):
    write_files({"data.csv": data})
    assert create_reader().read_header("data.csv") == ["âge", "blood, pressure"]


def test_header_uses_the_given_delimiter_and_encoding(write_files):
    write_files({"data.csv": "âge;y\n".encode("latin-1")})
    assert create_reader().read_header("data.csv", delimiter=";", encoding="latin-1") == ["âge", "y"]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        TABLE.encode("latin-1"),
        gzip.compress(TABLE.encode(), mtime=0),
        b"version https://git-lfs.github.com/spec/v1\n",
        b"a," * MAX_HEADER_CHARACTERS,
    ],
    ids=["empty", "wrong encoding", "compressed", "LFS pointer", "too long"],
)
def test_unreadable_header_is_unknown(write_files, data):
    write_files({"data.csv": data})
    assert create_reader().read_header("data.csv") is None


def test_only_settings_files_within_the_size_limit_are_read_whole(write_files):
    write_files(
        {"a.toml": "m = 5".encode("utf-8-sig"), "a.csv": TABLE, "b.json": b" " * (MAX_SETTINGS_BYTES + 1)}
    )
    texts = [create_reader().read_settings(name) for name in ("a.toml", "a.csv", "b.json", "absent.ini")]
    assert texts == ["m = 5", None, None, None]


def test_relative_path_is_searched_up_to_the_project_root(write_files):
    root = write_files({"outside.json": "0", "project/pyproject.toml": "", "project/a.json": "1"})
    reader = create_reader("project/scripts/main.py")
    assert reader.read_settings("a.json") == "1"
    assert reader.accessed_paths == {str(root / "project/scripts/a.json"), str(root / "project/a.json")}
    assert reader.read_settings("../outside.json") is reader.read_settings("outside.json") is None
