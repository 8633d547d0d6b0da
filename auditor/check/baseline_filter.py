"""Removes the findings that a baseline lists or that an earlier commit already had."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from auditor.check.baseline import BaselineEntry, read_baseline, write_baseline
from auditor.check.fingerprints import get_relative_name
from auditor.check.run import Check, Options
from auditor.findings import Finding, Report
from auditor.source.project import resolve_path
lazy from auditor.check.revision import Revision


def filter_by_baseline(run: Check, report: Report, baseline: Path) -> Report:
    return _remove_known_findings(
        run, report, read_baseline(baseline), _get_baseline_root(run, baseline), "in the baseline"
    )


def update_baseline(run: Check, baseline: Path) -> None:
    root = _get_baseline_root(run, baseline)
    entries = [
        BaselineEntry(
            get_relative_name(run.project.get_file(finding.span.path).location, root),
            finding.code,
            finding.fingerprint,
            finding.message,
            finding.subjects,
        )
        for finding in run.add_fingerprints(run.report.findings, root)
    ]
    write_baseline(baseline, entries, run.list_applied_rules(root))


def filter_by_revision(run: Check, report: Report, name: str) -> Report:
    revision = Revision.find_merge_base(name, run.directory)
    if not report.findings:
        return report
    new_names = revision.find_renames()
    old_names = {new: old for old, new in new_names.items()}
    # A finding is reproduced from the files whose analysis reported it, which need not contain it.
    origins = {
        get_relative_name(file.location, revision.root) for file in run.find_entry_files(report.findings)
    }
    with revision.export_files(run.data_paths) as export_root:
        paths = [
            export_root / old_names.get(name, name)
            for name in sorted(origins)
            if not Path(name).is_absolute()
        ]
        options = Options(select=("ALL",), jobs=run.options.jobs, progress=run.options.progress)
        earlier = Check([path for path in paths if path.is_file()], options)
        findings = earlier.add_fingerprints(
            earlier.report.findings, export_root, lambda name: new_names.get(name, name)
        )
    return _remove_known_findings(run, report, findings, revision.root, f"already in {name}")


def _get_baseline_root(run: Check, baseline: Path) -> Path:
    """Return the directory that baseline paths are relative to, which is the same in every checkout."""
    return run.project.import_resolver.find_project_root(run.directory) or resolve_path(baseline).parent


def _remove_known_findings(
    run: Check, report: Report, old: Iterable[BaselineEntry | Finding], root: Path, reason: str
) -> Report:
    accepted = {(entry.fingerprint, subject) for entry in old for subject in entry.subjects or [None]}

    def is_known(finding: Finding) -> bool:
        keys = {(finding.fingerprint, subject) for subject in finding.subjects}
        return (finding.fingerprint, None) in accepted or (bool(keys) and keys <= accepted)

    pairs = zip(run.report.findings, run.add_fingerprints(run.report.findings, root), strict=True)
    known = {finding for finding, fingerprinted in pairs if is_known(fingerprinted)}
    findings = [finding for finding in report.findings if finding not in known]
    count = len(report.findings) - len(findings)
    return replace(report, findings=findings, left_out=report.left_out | ({reason: count} if count else {}))
