import os
import pickle

import pytest

from auditor.check.parallel import map_in_processes
from auditor.source.project import Project


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs forked workers")
def test_worker_crash_loses_only_its_own_file():
    paths = ["a", "b", "fatal", "c", "d", "e"]
    results = dict(map_in_processes(lambda path: os._exit(1) if path == "fatal" else path.upper(), paths, 2))
    assert results == {path: None if path == "fatal" else path.upper() for path in paths}


def test_project_can_be_sent_to_a_worker_that_is_not_forked(write_files):
    write_files({"a.py": "on_disk = 1"})
    project = Project(["a.py"], unsaved={"a.py": b"unsaved = 1"})
    assert pickle.loads(pickle.dumps(project)).get_file("a.py").version == project.get_file("a.py").version
