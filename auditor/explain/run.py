"""Builds the explanation of some files, together with the report of `check` on them."""

from dataclasses import dataclass, replace

from auditor.check import baseline_filter
from auditor.check.analysis import run_guarded
from auditor.check.run import Check
from auditor.explain.entry import Entry, EntryKind
from auditor.explain.module_entries import describe_module
from auditor.findings import Failure, Report, Span
from auditor.source.module import ModuleLoader
from auditor.source.project import SourceFile


@dataclass(frozen=True)
class Explanation:
    entries: list[Entry]
    report: Report


def build_explanation(run: Check) -> Explanation:
    origins: dict[tuple[EntryKind, Span], dict[SourceFile, list[Entry]]] = {}
    imports: dict[SourceFile, set[SourceFile]] = {}
    baseline = run.settings.baseline
    report = baseline_filter.filter_by_baseline(run, run.report, baseline) if baseline else run.report
    failures = list(report.failures)
    failed = {failure.path for failure in failures}

    def collect_entries(file: SourceFile) -> None:
        modules = ModuleLoader(run.scheduler.prefilter)
        for entry in describe_module(modules.get_module(file)):
            origins.setdefault((entry.kind, entry.span), {}).setdefault(file, []).append(entry)
            imports[file] = modules.find_imported_files(file)

    for file in run.files:
        if (
            file.path not in failed
            and run.has_imputation_code(file)
            and (error_message := run_guarded(collect_entries, file))
        ):
            failures.append(Failure(file.path, error_message))
    # Prefer the analysis of a function from a file that calls it to the analysis of it alone.
    entries = dict.fromkeys(
        entry
        for by_file in origins.values()
        for file, file_entries in by_file.items()
        if not any(imports[file] < imports[other] and file in imports[other] for other in by_file)
        for entry in file_entries
    )
    return Explanation(
        sorted(entries, key=lambda entry: entry.span.sort_key), replace(report, failures=failures)
    )
