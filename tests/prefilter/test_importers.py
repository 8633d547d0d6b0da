from auditor.prefilter.importers import find_possible_importers
from auditor.source.project import Project


def test_importers_are_found_through_packages_and_other_importers(write_files):
    write_files(
        {
            "pyproject.toml": "",
            "pkg/a.py": "",
            "pkg/sub/__init__.py": "",
            "pkg/__init__.py": "from .a import *",
            "pkg/b.py": "lazy from . import (\n    step,\n)",
            "pkg/sub/c.py": "def f():\n    from ..b import step",
            "scripts/run.py": "lazy import os, pkg.sub.c as c",
            "scripts/unrelated.py": "import os\na = 1",
        }
    )
    project = Project(["pkg/a.py"])
    result = find_possible_importers([project.get_file("pkg/a.py")], project)
    assert {file.location.name for file in result} == {"__init__.py", "b.py", "c.py", "run.py"}
