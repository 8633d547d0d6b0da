"""Checks patched code in memory before a patch is shown or applied."""

from collections import Counter
from collections.abc import Collection, Mapping

from auditor.check.file_result import FileResult
from auditor.check.filter_findings import deduplicate_findings
from auditor.check.run import Check
from auditor.check.scheduler import Scheduler
from auditor.findings import Finding, Span
from auditor.source.cache import Cache
from auditor.source.errors import SourceError
from auditor.source.project import Project, SourceFile


class PatchChecker:
    def __init__(self, run: Check) -> None:
        self._run = run
        self._fixed: set[tuple[str, Span]] = set()

    def validate_patch(self, finding: Finding, contents: Mapping[SourceFile, bytes]) -> None:
        """Raise `SourceError` unless `contents` removes `finding` and adds nothing, in importers either.

        `contents` includes the patches that were validated earlier. All rules count, selected or not.
        """
        run, options = self._run, self._run.options
        patched_files = [run.project.get_file(edit.span.path) for edit in finding.patch]
        files = list(dict.fromkeys([*patched_files, *run.find_entry_files([finding])]))
        before = run.scheduler.get_results([*files, *run.scheduler.find_dependents(files)])

        unsaved = {**options.unsaved, **{file.path: data for file, data in contents.items()}}
        paths = [file.path for file in (*before, *contents)]
        # A separate directory keeps the cache entries of the unpatched files.
        cache = Cache(options.cache_directory and options.cache_directory / "patched")
        project = Project(paths, cache=cache, configuration=run.project.configuration, unsaved=unsaved)
        scheduler = Scheduler(project, jobs=options.jobs, use_prefilter=options.prefilter, progress=None)
        after = scheduler.get_results([project.get_file(file.path) for file in before])

        fixed = self._fixed | {(finding.code, finding.span)}
        if added := _count_problems(after.values(), ()) - _count_problems(before.values(), fixed):
            raise SourceError(f"the patched code would have {' and '.join(sorted(added))}")
        self._fixed = fixed


def _count_problems(results: Collection[FileResult], excluded: Collection[tuple[str, Span]]) -> Counter[str]:
    findings = deduplicate_findings(finding for result in results for finding in result.findings)
    counts = Counter(finding.code for finding in findings if (finding.code, finding.span) not in excluded)
    spans = {note.span for result in results for note in result.not_understood}
    counts["a location that is not understood"] = len(spans)
    counts["a failure"] = sum(len(result.failures) for result in results)
    return counts
