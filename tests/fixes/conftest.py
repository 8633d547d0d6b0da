import contextlib
import io
import runpy
from pathlib import Path

import pytest

from auditor.check import Check, Options, check
from auditor.check.fix_plan import plan_fixes
from auditor.check.patch_validation import PatchChecker


class Script:
    """A user's file, to be checked, patched and run."""

    def __init__(self, path, code):
        self.path = path
        path.write_text(code, "utf-8")

    @property
    def code(self):
        return self.path.read_text("utf-8")

    def get_reported_codes(self):
        report = check([self.path])
        assert not report.failures
        return [finding.code for finding in report.findings] + [
            note.message for note in report.not_understood
        ]

    def apply_fixes(self):
        run = Check([self.path], Options())
        assert not run.report.failures
        fixes = plan_fixes(run.report.findings, run.project, PatchChecker(run).validate_patch)
        fixes.write_files()
        return fixes

    def run_module(self):
        return runpy.run_path(str(self.path))

    def capture_output(self):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            self.run_module()
        return output.getvalue()


@pytest.fixture
def script(tmp_path):
    return lambda code, name="sampler.py": Script(tmp_path / name, code)


@pytest.fixture
def fixture_code():
    return lambda name: (Path(__file__).parents[2] / "fixtures" / f"{name}.py").read_text("utf-8")
