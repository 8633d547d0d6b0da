"""Computes the summary of each file once, and caches it between runs."""

from auditor.prefilter.function_summary import ModuleSummary, summarize_module
from auditor.source.errors import SourceError
from auditor.source.project import SourceFile


class SummaryStore:
    def __init__(self) -> None:
        # The summary of each file, or the message of the error that prevented it.
        self.entries: dict[SourceFile, ModuleSummary | str] = {}

    def get_summary(self, file: SourceFile) -> ModuleSummary:
        """Raise `SourceError` if `file` cannot be read or parsed."""
        entry = self.load_entry(file)
        if isinstance(entry, str):
            raise SourceError(entry)
        return entry

    def get_error(self, file: SourceFile) -> str | None:
        """Return the reason why `file` cannot be read or parsed, if any."""
        entry = self.load_entry(file)
        return entry if isinstance(entry, str) else None

    def load_entry(self, file: SourceFile) -> ModuleSummary | str:
        if file not in self.entries:
            try:
                self.entries[file] = _load_summary(file)
            except SourceError as error:
                self.entries[file] = str(error)
        return self.entries[file]


def _load_summary(file: SourceFile) -> ModuleSummary:
    cache, text = file.project.cache, file.text
    if (stored := cache.get("summary", file.location, text.content_hash)) is not None:
        return ModuleSummary.from_json(stored)
    summary = summarize_module(text)
    cache.put("summary", file.location, text.content_hash, summary)
    return summary
