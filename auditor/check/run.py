"""One run of `check`, from paths to a report."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from auditor import registry
from auditor.check.file_result import FileResult
from auditor.check.filter_findings import ReportBuilder
from auditor.check.fingerprints import add_fingerprints, get_relative_name
from auditor.check.scheduler import ProgressCallback, Scheduler
from auditor.findings import Finding, Report
from auditor.source.cache import Cache
from auditor.source.config import Configuration, Settings
from auditor.source.discovery import discover_files
from auditor.source.errors import UsageError
from auditor.source.import_resolver import is_directory
from auditor.source.project import Project, SourceFile, resolve_path


@dataclass(frozen=True)
class Options:
    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    cache_directory: Path | None = None
    jobs: int = 1
    # Whether to analyze the importers of each file that is passed explicitly.
    importers: bool = True
    # Disabling the prefilter affects only the run time.
    prefilter: bool = True
    # File contents that override those on disk, by path.
    unsaved: Mapping[str, bytes] = field(default_factory=dict)
    progress: ProgressCallback | None = None


def check(paths: Iterable[str | Path], options: Options | None = None) -> Report:
    return Check(paths, options or Options()).report


class Check:
    def __init__(self, paths: Iterable[str | Path], options: Options) -> None:
        self._paths = [str(path) for path in paths]
        self.options = options
        configuration = Configuration(options.select, options.ignore)
        self._discovery = discover_files(self._paths, configuration)
        self.project = Project(
            self._discovery.files,
            cache=Cache(options.cache_directory),
            configuration=configuration,
            unsaved=options.unsaved,
        )
        self.files = list(dict.fromkeys(map(self.project.get_file, self._discovery.files)))
        self.scheduler = Scheduler(
            self.project, jobs=options.jobs, use_prefilter=options.prefilter, progress=options.progress
        )
        self._validate_selectors()

    @cached_property
    def directory(self) -> Path:
        """The directory of the first path, whose settings apply to the whole run."""
        location = resolve_path(self._paths[0] if self._paths else ".")
        return location if is_directory(location) else location.parent

    @property
    def settings(self) -> Settings:
        return self.project.configuration.get_settings(self.directory)

    @cached_property
    def report(self) -> Report:
        project = self.project
        report = ReportBuilder(project).build_report(self._results, set(self.files))
        report.failures += self._discovery.failures
        report.findings = self.add_fingerprints(
            report.findings, project.import_resolver.find_project_root(self.directory) or resolve_path(".")
        )
        if self._discovery.excluded_count:
            report.left_out["excluded by the configuration"] = self._discovery.excluded_count
        return report

    def add_fingerprints(
        self, findings: Iterable[Finding], root: Path, rename: Callable[[str], str] = str
    ) -> list[Finding]:
        return add_fingerprints(
            findings, self.project, lambda location: rename(get_relative_name(location, root))
        )

    def has_imputation_code(self, file: SourceFile) -> bool:
        """Return whether the analysis of `file` found an update or an imputation."""
        return bool(self._results[file].checked)

    def find_entry_files(self, findings: Iterable[Finding]) -> list[SourceFile]:
        """Return the files whose analysis reported `findings`."""
        keys = {(finding.code, finding.span) for finding in findings}
        return [
            file
            for file, result in self._results.items()
            if any((finding.code, finding.span) in keys for finding in result.findings)
        ]

    @property
    def data_paths(self) -> set[Path]:
        """The settings files and tables that the analysis tried to read."""
        return {Path(path) for result in self._results.values() for path in result.data_paths}

    def list_applied_rules(self, root: Path) -> set[tuple[str, str]]:
        """Return (path relative to `root`, rule code) for each requested file that did not fail."""
        return {
            (get_relative_name(file.location, root), rule.code)
            for file in self.files
            if not self._results[file].failures
            for rule in registry.load_rules()
            if file.settings.is_rule_enabled(rule.code, file.location)
        }

    @cached_property
    def _results(self) -> dict[SourceFile, FileResult]:
        explicit_paths = self._discovery.explicit_files if self.options.importers else []
        dependents = self.scheduler.find_dependents([self.project.get_file(path) for path in explicit_paths])
        return self.scheduler.get_results(list(dict.fromkeys([*self.files, *dependents])))

    def _validate_selectors(self) -> None:
        selectors = self.project.configuration.collect_selectors()
        if not selectors:
            return
        # Loading the rules imports libcst, which most runs do not need.
        codes = self.project.cache.get("rules", Path(), registry.compute_rules_version())
        if codes is None:
            codes = [rule.code for rule in registry.load_rules()]
            self.project.cache.put("rules", Path(), registry.compute_rules_version(), codes)
        for selector in sorted(selectors):
            if not any(code.startswith(selector) for code in codes):
                raise UsageError(f"no rule's code starts with {selector!r}; `auditor rule` lists the rules")
