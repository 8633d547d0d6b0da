from pathlib import Path

import pytest

from auditor.prefilter.loader import load_module

PACKAGE = {
    "pkg/__init__.py": "",
    "pkg/a.py": "",
    "pkg/b.py": "",
    "pkg/sub/__init__.py": "",
    "pkg/sub/c.py": "",
}
ROOT = {"pyproject.toml": ""}
SOURCE_ROOTS = {"pyproject.toml": "[tool.auditor]\nsource-roots = ['code/lib']"}


@pytest.mark.parametrize(
    ("files", "importer", "name", "level", "expected"),
    [
        ({"helper.py": ""}, "main.py", "helper", 0, "helper.py"),
        ({"helper.py": ""}, "main.py", "helper.inner", 0, None),
        (PACKAGE, "main.py", "pkg", 0, "pkg/__init__.py"),
        ({**PACKAGE, "pkg.py": ""}, "main.py", "pkg.sub.c", 0, "pkg/sub/c.py"),
        (PACKAGE, "pkg/sub/c.py", "pkg.a", 0, "pkg/a.py"),
        (PACKAGE, "pkg/a.py", "b", 1, "pkg/b.py"),
        (PACKAGE, "pkg/a.py", "", 1, "pkg/__init__.py"),
        (PACKAGE, "pkg/a.py", ".b", 1, "pkg/b.py"),
        (PACKAGE, "pkg/sub/c.py", "a", 2, "pkg/a.py"),
        (PACKAGE, "pkg/sub/__init__.py", "c", 1, "pkg/sub/c.py"),
        (PACKAGE, "pkg/a.py", "b", 0, "pkg/b.py"),
        (PACKAGE, "pkg/a.py", "b", 99, None),
        ({"space/a.py": ""}, "main.py", "space", 0, "space"),
        ({"space/a.py": ""}, "main.py", "space.a", 0, "space/a.py"),
        ({**ROOT, "src/lib/__init__.py": ""}, "scripts/run.py", "lib", 0, "src/lib/__init__.py"),
        ({**ROOT, "lib/data.py": "", "src/lib/__init__.py": ""}, "run.py", "lib", 0, "src/lib/__init__.py"),
        ({**ROOT, "helper.py": ""}, "notebooks/deep/run.py", "helper", 0, "helper.py"),
        ({**ROOT, "helper.py": "", "run/helper.py": ""}, "run/main.py", "helper", 0, "run/helper.py"),
        ({**SOURCE_ROOTS, "code/lib/helper.py": ""}, "main.py", "helper", 0, "code/lib/helper.py"),
        ({"a/main.py": "sys.path.append('../lib')", "lib/h.py": ""}, "a/main.py", "h", 0, "lib/h.py"),
        (
            {"a/main.py": "sys.path.insert(0, str(UP / 'lib'))", "lib/h.py": ""},
            "a/main.py",
            "h",
            0,
            "lib/h.py",
        ),
        ({"statistics.py": ""}, "main.py", "statistics", 0, "statistics.py"),
        ({**PACKAGE, "pkg/typing.py": ""}, "pkg/a.py", "typing", 0, None),
        ({**PACKAGE, "pkg/numpy.py": ""}, "pkg/a.py", "numpy", 0, None),
        ({**PACKAGE, "other/__init__.py": "", "other-1.dist-info/RECORD": ""}, "pkg/a.py", "other", 0, None),
        ({**PACKAGE, "other-1.dist-info/RECORD": ""}, "pkg/a.py", "pkg.b", 0, "pkg/b.py"),
        ({"broken.py": "def"}, "main.py", "broken", 0, None),
        ({}, "main.py", "absent", 0, None),
    ],
)
def test_import_resolves_as_in_python(write_files, files, importer, name, level, expected):
    write_files({importer: "", **files})
    result = load_module(importer).resolve_import(name, level)
    assert (result and Path(result.path).as_posix()) == expected


def test_modules_have_dotted_names_and_one_object_each(write_files):
    write_files(PACKAGE)
    module = load_module("pkg/sub/c.py")
    assert module.name == "pkg.sub.c"
    assert module.resolve_import("", 1).name == "pkg.sub"
    assert module.resolve_import("pkg.a", 0) is module.resolve_import("a", 2)
