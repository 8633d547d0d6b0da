"""Obtains each file's result in the cheapest way: from the cache, from the prefilter, or by analysis."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from auditor import registry
from auditor.check.file_result import FileResult, merge_function_results
from auditor.check.parallel import map_in_processes
from auditor.source.project import Project, SourceFile
lazy from auditor.check.analysis import Analyzer
lazy from auditor.prefilter.entry_filter import Prefilter
lazy from auditor.prefilter.importers import find_possible_importers

# Receives the name of a stage, the number of finished files and the total number.
ProgressCallback = Callable[[str, int, int], None]

# The amount of code, in characters, whose processing takes longer than starting another worker.
_CHARACTERS_PER_SUMMARY_JOB = 600_000
_CHARACTERS_PER_ANALYSIS_JOB = 30_000


class Scheduler:
    def __init__(
        self, project: Project, *, jobs: int, use_prefilter: bool, progress: ProgressCallback | None
    ) -> None:
        self._project = project
        self._jobs = jobs
        self._use_prefilter = use_prefilter
        self._progress = progress
        self._results: dict[SourceFile, FileResult] = {}

    @cached_property
    def prefilter(self) -> Prefilter:
        return Prefilter(is_enabled=self._use_prefilter)

    def get_results(self, files: Sequence[SourceFile]) -> dict[SourceFile, FileResult]:
        results = self._results
        results |= {
            file: result
            for file in files
            if file not in results and (result := self._load_cached_result(file))
        }
        outdated = [file for file in files if file not in results]
        self._summarize_files(outdated)
        candidates = []
        for file in outdated:
            if message := self.prefilter.get_error(file):
                results[file] = FileResult(failures={"": message})
            elif self._use_prefilter and not self.prefilter.select_entry_points(file).scopes:
                results[file] = self._store_result(file, FileResult(), ())
            else:
                candidates.append(file)
        if candidates:
            self.prefilter.release_flow_graphs()
            _ = self._analyzer  # Load the rules once, before workers are forked.
        with _freeze_live_objects():
            analyzed = self._map_files(
                "Analyzing", self._analyze_file, candidates, _CHARACTERS_PER_ANALYSIS_JOB
            )
            for file, result in analyzed:
                results[file] = result or FileResult(failures={"": "the process that was analyzing it died"})
        return merge_function_results({file: results[file] for file in files})

    def find_dependents(self, changed: Sequence[SourceFile]) -> list[SourceFile]:
        """Return the other files of the project whose findings can depend on a file in `changed`."""
        project, locations = self._project, {str(file.location) for file in changed}
        importers = find_possible_importers(changed, project) if changed else []
        dependencies: dict[SourceFile, list[str]] = {}
        for file in importers:
            stored = project.cache.get("dependencies", file.location, file.version)
            if stored and project.is_up_to_date(stored[1]):
                dependencies[file] = stored[0]
        outdated = [file for file in importers if file not in dependencies]
        self._summarize_files(outdated)
        for file in outdated:
            if self.prefilter.get_error(file) is None:
                dependencies[file] = [str(other.location) for other in self.prefilter.find_used_files(file)]
                versions = project.get_versions(self.prefilter.find_dependencies(file))
                project.cache.put("dependencies", file.location, file.version, [dependencies[file], versions])
        return [file for file in importers if not locations.isdisjoint(dependencies.get(file, ()))]

    def _load_cached_result(self, file: SourceFile) -> FileResult | None:
        """Return the cached result of `file` if it is up to date."""
        stored = self._project.cache.get("result", file.location, self._get_cache_key(file))
        result = FileResult.from_json(stored) if stored else None
        if result is None or not self._project.is_up_to_date(result.dependency_versions):
            return None
        is_current = not result.rules_version or result.rules_version == registry.compute_rules_version()
        return result if is_current else None

    def _store_result(
        self, file: SourceFile, result: FileResult, imported: Iterable[SourceFile]
    ) -> FileResult:
        files = {*imported, *self.prefilter.find_dependencies(file)}
        result.import_errors = {
            other.path: message for other in files if (message := self.prefilter.get_error(other))
        }
        if self._project.cache.directory and not result.failures:
            result.dependency_versions = self._project.get_versions(files, result.data_paths)
            self._project.cache.put("result", file.location, self._get_cache_key(file), result.to_json())
        return result

    def _get_cache_key(self, file: SourceFile) -> str:
        return f"{file.version} {self._use_prefilter}" if self._project.cache.directory else ""

    def _analyze_file(self, path: str) -> FileResult:
        file = self._project.get_file(path)
        result, imported = self._analyzer.analyze_file(file)
        if self._project.cache.directory:
            result.rules_version = registry.compute_rules_version()
        return self._store_result(file, result, imported)

    def _summarize_file(self, path: str) -> object:
        return self.prefilter.summaries.load_entry(self._project.get_file(path))

    def _summarize_files(self, files: Sequence[SourceFile]) -> None:
        missing = [file for file in files if file not in self.prefilter.summaries.entries]
        for file, entry in self._map_files(
            "Reading", self._summarize_file, missing, _CHARACTERS_PER_SUMMARY_JOB
        ):
            self.prefilter.summaries.entries[file] = entry or "the process that was reading it died"

    def _map_files(
        self, stage: str, function: Callable[[str], Any], files: Sequence[SourceFile], characters_per_job: int
    ) -> Iterator[tuple[SourceFile, Any]]:
        jobs = min(self._jobs, len(files), 1 + sum(len(file.code) for file in files) // characters_per_job)
        paths = [str(file.location) for file in files]
        for finished_count, (path, result) in enumerate(map_in_processes(function, paths, jobs), 1):
            if self._progress:
                self._progress(stage, finished_count, len(files))
            yield self._project.get_file(path), result

    @cached_property
    def _analyzer(self) -> Analyzer:
        return Analyzer(registry.load_rules(), self.prefilter)

    def __getstate__(self) -> dict[str, Any]:
        """Send only the settings to a spawned worker, which reads the files that it needs."""
        return {"_project": self._project, "_use_prefilter": self._use_prefilter}


@contextmanager
def _freeze_live_objects() -> Iterator[None]:
    """Exclude the existing objects, chiefly the call graph, from each garbage collection in the block."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
