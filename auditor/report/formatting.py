"""Text formatting that all report formats share."""

from collections import Counter

from auditor.findings import Report, Span

# To a statistician, "5 imputations" would mean five imputed data sets.
_DISPLAY_NOUNS = {"imputation": "imputing statement"}


def escape_unprintable(text: str) -> str:
    """Return `text` with line breaks and other control characters replaced by escape sequences."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_single_line(message: str) -> str:
    """Collapse the whitespace of `message`, which may quote several lines of code."""
    return escape_unprintable(" ".join(message.split()))


def format_location(span: Span) -> str:
    cell = "" if span.cell is None else f":cell {span.cell}"
    return f"{escape_unprintable(span.path)}{cell}:{span.line}:{span.column}"


def format_count(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def format_summary(report: Report) -> str:
    """Return the closing line: the counts of checked items, findings and locations not understood."""
    checked = dict(report.checked)
    file_count = checked.pop("file", None)
    site_counts = ", ".join(
        format_count(count, _DISPLAY_NOUNS.get(noun, noun))
        for noun, count in sorted(checked.items())
        if count
    )
    if file_count is None:
        subject = site_counts or "nothing"
    else:
        subject = (
            f"{format_count(file_count, 'file')} ({site_counts or 'no update or imputation seen'})"
            if file_count
            else "0 files"
        )

    severities = Counter(finding.severity for finding in report.findings)
    counts = ", ".join(format_count(count, name) for name, count in sorted(severities.items()))
    results = [
        counts or ("no findings" if report.is_complete else "no findings, but the check is incomplete")
    ]
    if report.not_understood:
        results.append(f"{format_count(len(report.not_understood), 'location')} not understood")
    if report.failures:
        results.append(f"{format_count(len({failure.path for failure in report.failures}), 'file')} failed")
    if report.unused_suppressions:
        results.append(format_count(len(report.unused_suppressions), "unused suppression"))
    results += [f"{count:,} {escape_unprintable(reason)}" for reason, count in report.left_out.items()]
    return f"Checked {subject}: {'; '.join(results)}."
