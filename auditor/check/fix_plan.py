"""Selects the patches that can be applied together, and applies them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from auditor.findings import Edit, Finding, Note
from auditor.fixes.file_rewriting import rewrite_file
from auditor.fixes.patching import apply_edits, has_overlapping_edits
from auditor.source.atomic_write import replace_files
from auditor.source.errors import SourceError, UsageError
from auditor.source.project import Project, SourceFile
from auditor.source.text import decode_file, read_bytes

# Raises `SourceError` unless the given file contents remove the finding.
PatchValidator = Callable[[Finding, Mapping[SourceFile, bytes]], None]


class FileChange(NamedTuple):
    before: bytes
    after: bytes


@dataclass
class FixPlan:
    fixed: list[Finding] = field(default_factory=list)
    # The location of each finding whose patch was rejected, with the reason.
    skipped: list[Note] = field(default_factory=list)
    changes: dict[SourceFile, FileChange] = field(default_factory=dict)

    def write_files(self) -> None:
        try:
            replace_files({file.location: change.after for file, change in self.changes.items()})
        except OSError as error:
            raise UsageError(f"cannot apply the patches: {error.filename}: {error.strerror}") from error


def plan_fixes(findings: Iterable[Finding], project: Project, validate: PatchValidator) -> FixPlan:
    """Accept the edits of each finding atomically: all of them or none."""
    plan = FixPlan()
    accepted: list[Edit] = []
    for finding in findings:
        if not finding.patch:
            continue
        edits = [*accepted, *finding.patch]
        try:
            if has_overlapping_edits(edits):
                raise SourceError("it overlaps another patch; run the command again after that one")
            paths = dict.fromkeys(edit.span.path for edit in finding.patch)
            changes = plan.changes | {
                project.get_file(path): _build_file_change(path, edits, project) for path in paths
            }
            validate(finding, {file: change.after for file, change in changes.items()})
        except SourceError as error:
            plan.skipped.append(Note(finding.span, f"{finding.code} was not patched: {error}"))
        else:
            accepted, plan.changes = edits, changes
            plan.fixed.append(finding)
    return plan


def _build_file_change(path: str, edits: Iterable[Edit], project: Project) -> FileChange:
    file = project.get_file(path)
    if file.settings.is_excluded(file.location):
        raise SourceError(f"{path} is excluded by the configuration")
    before = project.unsaved.get(file.location) or read_bytes(str(file.location))
    if decode_file(path, before).content_hash != file.text.content_hash:
        raise SourceError(f"{path} changed while it was being checked")
    code = apply_edits(file.text, [edit for edit in edits if edit.span.path == path])
    return FileChange(before, rewrite_file(before, file.text, code))
